// The errors of CUDA and its libraries, by name, by number and by their words.

#include <fmt/format.h>

#include "coordinator/diagnosis/catalogue/rules.h"

namespace shakedown {
namespace {

using enum Tier;

// A runtime or driver error. Its `words` count only where the line has spoken of CUDA. Most
// numbers under 100 are left out, since CUDA 10.1 gave them other meanings.
std::string cuda(std::string_view runtime, std::string_view driver, std::string_view numbers,
                 std::string_view words) {
  std::string pattern = fmt::format(
      R"(cudaError(?:{0})|CUDA_ERROR_(?:{1})|(?:cuda|gpuassert|cu failure).*[:'"()=\d] *(?:{2}))"
      R"(|\(error code (?:{2}))",
      runtime, driver, words);
  if (numbers.empty()) return pattern;
  return pattern +
         fmt::format(R"(|cuda (?:runtime |driver )?(?:error|failure)(?: code)?[ :=(#]+(?:{})\b)",
                     numbers);
}

// cuBLAS, cuSPARSE, cuSOLVER, cuRAND and cuFFT name their statuses alike.
std::string status(std::string_view names) {
  return fmt::format("CU(?:(?:BLAS|SPARSE|SOLVER|RAND|TENSOR)_STATUS|FFT)_(?:{})", names);
}

std::vector<Rule> runtime_rules() {
  return {
      {"cuda", F::ECC, hardware, "An uncorrectable memory error",
       cuda("ECCUncorrectable", "ECC_UNCORRECTABLE", "214", "uncorrectable ECC") +
           "|uncorrectable ECC error encountered",
       kSticky | kFollows},
      {"cuda", F::NVLINK, hardware, "An uncorrectable NVLink error",
       cuda("NvlinkUncorrectable", "NVLINK_UNCORRECTABLE", "220", "uncorrectable NVLink") +
           "|uncorrectable NVLink error detected",
       kSticky | kFollows | kBlameless},
      {"cuda", F::DEVICE_ASSERT, fault, "An assertion failed in a kernel",
       R"(block: ?\[[\d, ]+\], thread: ?\[[\d, ]+\],? Assertion)", kSticky},
      {"cuda", F::DEVICE_ASSERT, fault, "An assertion failed on the device",
       cuda("Assert", "ASSERT", "710", "device-side assert") + "|device-side assert triggered",
       kSticky},
      {"cuda", F::MISALIGNED_ACCESS, fault, "Misaligned address",
       cuda("MisalignedAddress", "MISALIGNED_ADDRESS", "716", "misaligned address") +
           R"(|error[=: ]+\d* ?:? ?misaligned address|=== +(?:and |Address \w+ )is misaligned)",
       kSticky | kFollows},
      {"cuda", F::ILLEGAL_ACCESS, fault, "Illegal memory access",
       cuda("IllegalAddress|InvalidAddressSpace", "ILLEGAL_ADDRESS|INVALID_ADDRESS_SPACE",
            "700|717", "an illegal memory|operation not supported on global/shared") +
           "|an illegal memory access was",
       kSticky | kFollows},
      // compute-sanitizer says a few lines later if the address was only misaligned.
      {"framework", F::ILLEGAL_ACCESS, trace, "A kernel made an invalid access",
       R"(=== Invalid __(?:global|shared|local)__ (?:read|write))", kSticky},
      {"cuda", F::LAUNCH_TIMEOUT, fault, "A watchdog ended a kernel",
       cuda("LaunchTimeout", "LAUNCH_TIMEOUT", "702", "the launch timed out") +
           "|launch timed out and was terminated",
       kSticky | kFollows},
      {"cuda", F::OUT_OF_MEMORY, fault, "The GPU is out of memory",
       R"(CUDA out of memory[.:]|OutOfMemoryError: (?:CUDA|Allocation on device))"
       R"(|OOM when allocating|RESOURCE.?EXHAUSTED.*(?:out of memory|failed to allocate|OOM))"
       R"(|Allocator \(GPU\w+\) ran out of memory|OutOfMemoryError: Out of memory allocating)"
       R"(|No available memory for the cache blocks)"
       R"(|larger than the (?:maximum number of tokens that can be stored in|available) KV cache)"
       R"(|Free memory on device .* is less than desired|BFCArena.*Failed to allocate memory)"
       R"(|Out of memory error on GPU|Dst tensor is not init|OutOfMemory \(no further)"
       R"(|NVML_SUCCESS == r INTERNAL ASSERT|Out of GPU memory)"
       R"(|(?:failed|unable) to allocate (?:CUDA\d* buffer|GPU memory|device memory))"
       R"(|Out of memory while warming up|CUDA out of memory occurred)"
       R"(|not enough GPU memory available|Not enough memory\. Please try to increase --mem)"
       R"(|enough GPU RAM to fit the quantized|OutOfMemoryError: +(?:HIP|Tried to))"
       R"(|KV cache is needed, which is larger|exceed the desired GPU memory util)"
       R"(|Tried to allocate [\d.]+ \w+(?:\. GPU \d+ has a total| \(GPU \d+;))"
       R"(|is reserved by PyTorch but unall)"},
      {"cuda", F::OUT_OF_MEMORY, fault, "CUDA could not allocate memory",
       cuda("MemoryAllocation", "OUT_OF_MEMORY", "2",
            "out of memory|(?:cannot|could not|failed to) allocate (?:device )?memory|memory "
            "allocation (?:error|fail)") +
           R"(|cudaMalloc\w* failed|error: CUDA out of memory)"},
      {"cuda", F::VERSION_MISMATCH, fault, "The driver is too old for this CUDA",
       cuda("InsufficientDriver|CallRequiresNewerDriver|UnsupportedPtxVersion",
            "CALL_REQUIRES_NEWER_DRIVER|UNSUPPORTED_PTX_VERSION", "35|222",
            "API call is not supported in the installed") +
           "|driver version is insufficient for CUDA|NVIDIA driver on your system is too old"
           "|PTX was compiled with an unsupported toolchain|unsatisfied condition: cuda>="
           R"(|Unsupported \.version [\d.]+; current version)"
           R"(|nvidia-container-cli.* requirement error)"
           R"(|Could not find CUDA driver entry point)",
       0, "old-driver"},
      {"cuda", F::VERSION_MISMATCH, fault, "The kernel's driver and its libraries do not match",
       cuda("SystemDriverMismatch|CompatNotSupportedOnDevice",
            "SYSTEM_DRIVER_MISMATCH|COMPAT_NOT_SUPPORTED_ON_DEVICE", "803|804",
            "system has unsupported display") +
           "|unsupported display driver / cuda driver|forward compatibility was attempted on"
           "|Driver/library version mismatch|LIB_RM_VERSION_MISMATCH"
           R"(|LibRmVersionMismatch|kernel version [\d.]+ does not match DSO version)"
           R"(|NVML: Function Not Found|NVMLError_FunctionNotFound|NVML_ERROR_FUNCTION_NOT_FOUND)",
       0, "driver-mismatch"},
      {"cuda", F::VERSION_MISMATCH, fault, "The program has no code for this GPU",
       cuda("NoKernelImageForDevice|InvalidDeviceFunction|InvalidKernelImage|InvalidPtx",
            "NO_BINARY_FOR_GPU|INVALID_IMAGE|INVALID_PTX", "200|209|218",
            "invalid device function|device kernel image is invalid|a PTX JIT compilation failed") +
           "|no kernel image is available|is not compatible with the current PyTorch installation"
           R"(|Unsupported gpu architecture '|'sm_\w+' is not defined for option)"
           R"(|only supports? (?:Ampere|Hopper) GPUs|invalid value for --gpu-architecture)"
           R"(|Expected is_sm\w+ .*to be true|requires \.target sm_)"
           R"(|too old to be supported by the triton|no longer supports this GPU)"
           R"(|Minimum capability: \d|Unknown CUDA arch \()"
           R"(|(?:Unsupported|Incompatible) (?:CUDA )?compute capability)"
           R"(|requires CUDA compute capability|requires an? (?:Hopper|Ampere)\+? GPU)"
           R"(|Device compute capability [\d.]+ or higher required)"
           R"(|FP8 reduction support begins with|does not support '?CC [\d.]+)"
           R"(|not supported on \.target 'sm_|No valid attention backend found.*capability)",
       0, "no-kernel-image"},
      {"cuda", F::CONFIGURATION, fault, "CUDA finds no usable GPU",
       cuda("NoDevice|StubLibrary|DeviceNotLicensed", "NO_DEVICE|STUB_LIBRARY|DEVICE_NOT_LICENSED",
            "100|102", "device doesn't have valid Grid") +
           "|no CUDA-capable device is detected|No CUDA GPUs are available|Found no NVIDIA driver"
           "|CUDA driver is a stub library|only supported with GPUs, no GPUs found"
           R"(|on a CUDA device but torch.cuda.is_available\(\) is False)"
           R"(|could not select device driver .*gpu|Torch is not able to use GPU)"
           "|Error: .*(?:CUDA is not available|No (?:supported )?GPU (?:backend )?(?:is |was "
           ")?found)"
           R"(|GPUs requested but none are avail|Failed to infer device type)"
           R"(|no GPU resources available)"
           R"(|No GPU found\. A GPU is needed|can only be used when CUDA is available)"
           R"(|no GPUs? found on the sys)"
           R"(|No supported gpu backend found|can only be used on CUDA devices)"
           R"(|Skipping registering GPU devices)"
           R"(|CUDA-enabled jaxlib is not installed|No GPU/TPU found, falling back)"
           R"(|Current node has no GPU available|Ray does not allocate any GPUs on the driver)",
       kFollows, "no-gpu"},
      {"nccl", F::CONFIGURATION, fault, "NCCL cannot open the GPU of another rank on its host",
       "(?-i:Cuda failure (?:101 )?'invalid device ordinal')", kBlameless, "",
       "Let each rank open all of the job's GPUs on its host. Under Slurm, add "
       "--gres-flags=allow-task-sharing, or give --gpus-per-node and --gpu-bind=none in the place "
       "of --gpus-per-task. With containers, give one container all of a host's GPUs."},
      {"cuda", F::CONFIGURATION, fault, "The program asked for a GPU that it does not have",
       cuda(R"(InvalidDevice\b)", "INVALID_DEVICE", "101", "invalid device ordinal") +
           "|Error: Invalid device id|device >= 0 && device < num_gpus"
           R"(|But your machine only has: |local_rank \d+ exceeds available GPUs)"
           R"(|is not visible \(CUDA_VISIBLE)"
           R"(|Invalid number of GPUs: \d+ requested|The number of required GPUs exceeds the total)"
           R"(|larger than the number of available GPUs)"
           R"(|Attempting to deserialize object on CUDA device \d+ but)"
           R"(|Cannot provide a placement group|Not enough resources to allocate \d+ placement)",
       0, "device-ordinal"},
      {"cuda", F::CONFIGURATION, fault, "The GPU is busy or unavailable",
       cuda("DevicesUnavailable|DeviceAlreadyInUse", "DEVICE_UNAVAILABLE|CONTEXT_ALREADY_IN_USE",
            "46|216", "exclusive-thread device already") +
           R"(|CUDA-capable device\S* (?:is/)?are busy or unavailable)",
       kFollows, "gpu-busy"},
      {"cuda", F::CONFIGURATION, fault, "The NVSwitch fabric is not ready",
       cuda("SystemNotReady", "SYSTEM_NOT_READY", "802", "system not yet initialized") +
           R"(|Error 802: system not yet)",
       kFollows, "fabric-manager"},
      {"cuda", F::CONFIGURATION, fault, "The MPS server cannot be used",
       cuda("Mps", "MPS_", "80[5-9]|810", "MPS (?:client failed|server is not ready)"), 0, "",
       "Restart the MPS control daemon, or run without it."},
      {"cuda", F::PEER_TO_PEER, fault, "One GPU cannot reach another's memory",
       cuda("PeerAccess(?:Unsupported|NotEnabled)|TooManyPeers",
            "PEER_ACCESS_(?:UNSUPPORTED|NOT_ENABLED)|TOO_MANY_PEERS", "217|705|711",
            "peer access (?:is not supported|has not been)|peer mapping resources") +
           "|failed to peer with device|peer access is not supported between these",
       kBlameless},
      {"cuda", F::UNSUPPORTED_SHAPE, fault, "A kernel cannot be launched at this size",
       cuda("InvalidConfiguration|LaunchOutOfResources|CooperativeLaunchTooLarge|InvalidCluster",
            "LAUNCH_OUT_OF_RESOURCES|COOPERATIVE_LAUNCH_TOO_LARGE|INVALID_CLUSTER", "701|720|912",
            "invalid configuration argument|too many (?:resources requested|blocks in coop)") +
           "|out of resource: (?:shared memory|threads|registers|tensor memory)",
       0, "launch-size"},
      {"cuda", F::NVLINK, vague, "A bad access to a peer's memory, or a hardware error",
       cuda("Contained", "CONTAINED", "226", "Invalid access of peer GPU memory"),
       kSticky | kBlameless, "peer-access"},
      {"cuda", F::LIBRARY_EXECUTION, vague, "A kernel failed on the device",
       cuda("(?:Prior)?LaunchFailure|IllegalInstruction|HardwareStack|InvalidPc|TensorMemoryLeak"
            "|ExternalDevice",
            "LAUNCH_FAILED|ILLEGAL_INSTRUCTION|HARDWARE_STACK|INVALID_PC|TENSOR_MEMORY_LEAK"
            "|EXTERNAL_DEVICE",
            "71[4589]|721|911",
            "an illegal instruction|hardware stack error|invalid program counter|tensor memory not"
            "|an async error has") +
           "|unspecified launch failure|an illegal instruction was encountered",
       kSticky, "kernel-failed"},
      {"cuda", F::CONFIGURATION, vague, "CUDA could not start",
       cuda("InitializationError|StartupFailure|OperatingSystem|JitComp|SharedObject",
            "NOT_INITIALIZED|OPERATING_SYSTEM|JIT_COMP|SHARED_OBJECT", "22[13]|30[234]",
            "initialization error|OS call failed|PTX JIT compil(?:er library|ation was)") +
           "|CUDA driver initialization failed|CUDA unknown error - this may|failed call to cuInit"
           "|cuInit (?:err|failed)|CUDA backend failed to initialize|Unable to initialize backend "
           "'cuda'",
       0, "cuda-start"},
      {"cuda", F::LIBRARY_EXECUTION, vague, "A call that a CUDA graph's capture does not allow",
       cuda("StreamCapture|CapturedEvent|GraphExecUpdate", "STREAM_CAPTURE|CAPTURED_EVENT|GRAPH_EX",
            "90[0-8]|910",
            "operation (?:not permitted (?:when stream|on an event)|failed due to a previous error"
            "|would (?:make the legacy|result in a merge))|captur(?:e was not|ing stream has)"),
       kOfTheModel, "graph-capture"},
      {"cuda", F::LIBRARY_EXECUTION, vague, "A CUDA call failed",
       cuda("Unknown|Invalid(?:Value|Resource|Pitch|Symbol|Texture|Memcpy|\\w+Pointer)|IllegalState"
            "|Not(?:Supported|Permitted|Mapped)|DeviceUninitialized|ContextIsDestroyed|MapBuffer"
            "|SymbolNotFound|HostMemory|AlreadyMapped|Timeout",
            "UNKNOWN|INVALID_(?:VALUE|HANDLE|CONTEXT|SOURCE)|ILLEGAL_STATE|CONTEXT_IS_DESTROYED"
            "|NOT_(?:SUPPORTED|PERMITTED|MAPPED|FOUND)|MAP_FAILED|HOST_MEMORY|TIMEOUT",
            "20[158]|40[01]|500|709|71[23]|80[01]|909|999",
            "unknown error|invalid (?:argument|resource handle|pitch|texture|copy direction"
            "|device (?:context|pointer|symbol))|operation not (?:supported|permitted)"
            "|context is destroyed|mapping of buffer|named symbol not found|device not ready"
            "|the operation cannot be performed|part or all of the requested|resource already"),
       0, "cuda-call"},
      {"cuda", F::UNCLASSIFIED, ending, "CUDA was shutting down",
       cuda("CudartUnloading", "DEINITIALIZED", "", "driver shutting down")},
  };
}

std::vector<Rule> library_rules() {
  return {
      {"cudnn", F::OUT_OF_MEMORY, fault, "cuDNN could not allocate memory",
       R"(CUDNN_STATUS_\w*ALLOC|CUDNN_STATUS_.*out of memory)", kFollows, "library-memory"},
      {"cudnn", F::VERSION_MISMATCH, fault, "cuDNN does not fit its parts, CUDA or the GPU",
       R"(CUDNN_STATUS_\w*(?:SUBLIBRARY|(?:ARCH|VERSION)_MISMATCH|INCOMPATIBLE_CUDA|PREREQUISITE))"
       R"(|cuDNN version (?:incompatibility|mismatch)|Loaded runtime CuDNN library: .* but source)",
       0, "cudnn-version"},
      {"cudnn", F::MISALIGNED_ACCESS, fault, "cuDNN was given a misaligned pointer",
       "CUDNN_STATUS_BAD_PARAM_MISALIGNED"},
      {"cudnn", F::UNSUPPORTED_SHAPE, fault, "cuDNN does not support this shape, layout or type",
       "CUDNN_STATUS_(?:NOT_SUPPORTED|BAD_PARAM_SHAPE)|No execution plans support the graph"
       "|No valid (?:execution plans|engine configs)"},
      {"cudnn", F::LIBRARY_EXECUTION, vague, "cuDNN found no algorithm that works",
       "Unable to find a valid cuDNN algorithm|was unable to find an engine to execute"
       "|Failed to get convolution algorithm|No algorithm worked!"
       "|Failed to determine best cudnn convolution|DNN library (?:initialization failed|is not "
       "fo)",
       0, "no-algorithm"},
      {"cudnn", F::LIBRARY_EXECUTION, vague, "cuDNN failed, and its status was lost",
       "error: CUDNN_STATUS_SUCCESS", 0, "no-algorithm"},
      {"cudnn", F::LIBRARY_EXECUTION, vague, "A cuDNN call failed",
       "CUDNN_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR|NOT_INITIALIZED|BAD_PARAM"
       "|INVALID_VALUE|LICENSE_ERROR|RUNTIME_FP_OVERFLOW)|cuDNN launch failure"
       "|cuDNN Frontend error|could not create cudnn handle"
       R"(|CUDNN_FE failure|CUDNN_BACKEND_API_FAILED)"
       R"(|Check failed: .*CUDNN_STATUS_SUCCESS)"},
      {"cublas", F::OUT_OF_MEMORY, fault, "A CUDA library could not allocate memory",
       status("ALLOC") + "|(?:cublas|cuda).*resource allocation failed", kFollows,
       "library-memory"},
      {"cublas", F::VERSION_MISMATCH, fault, "A CUDA library does not fit the GPU or its header",
       status("(?:ARCH|VERSION)_MISMATCH|INSUFFICIENT_DRIVER")},
      {"cublas", F::UNSUPPORTED_SHAPE, fault,
       "A CUDA library does not support this shape, alignment or type",
       status(R"(\w*NOT_SUPPORTED|INVALID_SIZE|LENGTH_NOT_MULTIPLE)") +
           "|(?:cublas|cuda).*the requested functionality is not supported"},
      {"cublas", F::LIBRARY_EXECUTION, vague, "A call of a CUDA library failed",
       status("EXEC|INTERNAL_ERROR|MAPPING_ERROR|NOT_INITIALIZED|IN(?:VALID|SUFFICIENT)_|LICENSE"
              "|SETUP_FAILED|LAUNCH_FAILURE|INITIALIZATION_FAILED|PREEXISTING|IRS_") +
           R"(|cublas runtime error ?:|Blas x?GEM[MV]\w* launch failed|Blas SGEMM launch failed)"
           "|cublasLt ran into an error|NVRTC_ERROR_|On entry to .* had an illegal value"
           "|cutlass error: |(?:failed to|could not) create cublas handle"
           "|(?:cublas|cuda).*(?:the function failed to launch|the library was not initialized|an "
           "internal operation failed|an unsupported value or parameter|an access to GPU memory "
           "space)"
           R"(|cu(?:Solver|Sparse|FFT|Blas) )"
           R"((?:internal error|execution failed|has not been init))"},
  };
}

}  // namespace

std::vector<Rule> cuda_rules() { return join_rules({runtime_rules(), library_rules()}); }

}  // namespace shakedown
