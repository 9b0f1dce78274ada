// The errors of PyTorch, Megatron, DeepSpeed, Lightning, vLLM, JAX and TensorFlow, in their words.

#include <fmt/format.h>

#include "coordinator/diagnosis/catalogue/rules.h"

namespace shakedown {
namespace {

using enum Tier;

// A figure in a line of progress: "loss=0.3", "'loss': nan" or "| lm loss: 1.9E+00 |".
std::string logged(std::string_view name, std::string_view value) {
  return fmt::format(R"((?:{})['"]? *(?:[:=]|is| ) *(?:tensor\(|\[|['"])?(?:{}))", name, value);
}

constexpr const char* kLoss = R"((?P<figure>[\w/]*loss(?:[_/]\w+)?))";
constexpr const char* kGradientNorm = R"(grad(?:ient)?[ _]?norm|gnorm)";
constexpr const char* kNotFinite = R"(-?(?:nan|inf)\b)";
constexpr const char* kFinite = R"(-?\d)";
constexpr unsigned kSeries = kBlameless | kStopsNobody | kSummary;

std::vector<Rule> pytorch_rules() {
  return {
      // PyTorch tries another plan, and TensorFlow a smaller workspace.
      {"framework", F::UNCLASSIFIED, harmless, "",
       "Warning: Plan failed with a cudnnException|caller indicates that this is not a failure"
       R"(|Unable to register cu\w+ factory|Could not load dynamic library 'libnvinfer)"
       "|dlerror: libcudart|cuda error:? (?:no error|0\\b|cudaSuccess|none)"
       "|peer access is already enabled|PEER_ACCESS_ALREADY_ENABLED|PeerAccessAlreadyEnabled"},
      {"framework", F::LIBRARY_EXECUTION, wrapper, "The framework's GPU back end failed",
       R"((?:(?:Xla|Jax)RuntimeError: (?:INTERNAL|UNKNOWN|FAILED_PRE))"
       R"(|(?:\.Internal|\.Unknown)Error: ))"
       ".*(?:gpu|cuda|dnn|blas|ptx)|INTERNAL ASSERT FAILED at .*(?:cuda|cudnn|c10d)"},
      {"framework", F::UNSUPPORTED_SHAPE, fault, "A batch norm got one value a channel",
       "Expected more than 1 (?:value per channel|spatial element) when training", 0,
       "short-batch"},
      {"framework", F::UNSUPPORTED_SHAPE, fault, "A tensor is too large or ill-shaped for a kernel",
       R"(canUse32BitIndexMath.* to be true|must fit into 32-bit index math|than INT_MAX elements)"
       R"(|only supports .*tensors with less than INT_MAX|No operator found for `memory_efficient)"
       R"(|No available kernel\. +Aborting|FlashAttention \w* ?only supports? (?:head|fp16))"
       R"(|Expected (?:trailing dimension of mat1|self.size\(1\)) to be divisible by)"
       R"(|FP8 execution requires|Input tensor is too large|Head size \d+ is not supported)"
       R"(|No dot product attention (?:backend|support)|Leading dimension requirement on)"},
      {"framework", F::UNSUPPORTED_SHAPE, fault,
       "Each GPU's share of a quantised weight is not a whole number of blocks",
       R"(caused by too large tensor parallel size|Consider reducing tensor_parallel_size)"
       R"(|is not divisible by weight quantization block)",
       0, "quantised-shards"},
      {"framework", F::MISALIGNED_ACCESS, fault, "A kernel refuses a tensor that is not aligned",
       R"((?:data_ptr|pointer|address) (?:to|must) be (?:\w+ )?(?:\d+.bytes? )?aligned)"
       R"(|is not correctly aligned)"},
      {"framework", F::UNSUPPORTED_SHAPE, fault, "The GPU is too old for this type",
       R"(only supported on GPUs with compute capab|Device does not support bfloat16)"
       R"(|not supported in this architecture|setup doesn't support bf16/gpu)",
       0, "old-gpu"},
      {"framework", F::UNSUPPORTED_SHAPE, fault, "No kernel of the GPU takes this type",
       R"((?:cuda|gpu)(?:_\w+)?" not implemented for ')"
       R"(|Could not run '\S+' with arguments from the '\w*CUDA)"
       R"(|No (?:registered '\w+' OpKernel|supported kernel) for '?GPU)",
       kOfTheModel, "", "Cast that operation's inputs to fp32, or keep it on the CPU."},
      {"framework", F::VERSION_MISMATCH, fault,
       "NCCL's kernels need more shared memory than this GPU has",
       R"(\d exceeds device/fn maxSharedMem)", 0, "",
       "Update NCCL to a version that knows this GPU."},
      {"framework", F::VERSION_MISMATCH, fault, "Parts were built for different versions of CUDA",
       R"(The detected CUDA version \(.* mismatches|compiled with different CUDA (?:major )?vers)"
       R"(|Installed CUDA version .* does not match the version torch)"
       "|being compiled with a version of Cuda that does not match"
       R"(|Outdated cu\w+ installation found|version of cu\w+ .*, but JAX was built against)"
       R"(|CUDA version mismatch! DeepSpeed|PyTorch version mismatch! DeepSpeed)"
       R"(|operator torchvision::nms does)"
       R"(|Couldn't load custom C\+\+ ops|xFormers can't load C\+\+/CUDA extensions.*Error)"
       R"(|ptxas [\d.]+ has a bug|CUDA version is older than the ptxas.*Error)",
       0, "toolkit-mismatch"},
      {"framework", F::CONFIGURATION, fault, "The framework was built without CUDA or NCCL",
       "Torch not compiled with CUDA enabled|Distributed package doesn't have NCCL built in", 0, "",
       "Install a build of the framework for CUDA. Windows and macOS have no NCCL, so use Gloo "
       "there."},
      {"framework", F::CONFIGURATION, fault, "The framework cannot find the CUDA toolkit",
       "CUDA_HOME (?:environment variable is not set|does not exist)|CUDA Setup failed|Couldn't "
       "(?:invoke|find a suitable version of) ptxas|libcuda.so cannot found|cannot find -lcuda",
       0, "", "Install the toolkit, and set CUDA_HOME."},
      {"framework", F::CONFIGURATION, fault, "A process forked after it had used CUDA",
       "Cannot re-initialize CUDA in forked subprocess"
       R"(|can't create new processes if CUDA is already init)",
       kOfTheModel, "", "Start child processes with the spawn method."},
      {"framework", F::CONFIGURATION, fault, "Tensors are on different devices",
       "Expected all tensors to be on the same device|module must have its parameters and buffers"
       R"(|arguments are located on different GPUs|to have the same device as tensor for argument)"
       R"(|Input type \(torch\S+ and weight type \(torch\S+ should be the same)"
       R"(|but got \w+ is on \S+ different from other tensors)"
       R"(|indices should be either on cpu or on the same)"
       R"(|allocated on device \d+ mismatchs with NCCL device)"
       R"(|Inconsistent compute device and `device_id`)"
       R"(|Tensor found on device \S+ but backend constrained)"
       R"(|this nccl communicator is created to work on)"
       R"(|All input tensors need to be on the same GPU|Expected a '\w+' device type for generator)"
       R"(|Pointer argument \(at \d+\) cannot be accessed from Triton)",
       kOfTheModel, "devices-differ"},
      {"framework", F::CONFIGURATION, fault, "An RNN's weights cannot be flattened in a replica",
       "set_storage is not allowed on (?:a )?Tensor created from", kOfTheModel, "rnn-flatten"},
      {"framework", F::CONFIGURATION, fault, "An RNN ran backward outside training mode",
       "cudnn RNN backward can only be called in training mode", kOfTheModel, "",
       "Call train() on the model before the forward pass."},
  };
}

std::vector<Rule> parallel_rules() {
  return {
      {"framework", F::COLLECTIVE_MISMATCH, fault, "The ranks ran different collectives",
       R"(Detected mismatch between collectives on ranks(?:\. Rank (?P<rank>\d+))?)"
       R"(|Mismatch(?:ed)? (?:\w+ ){1,2}(?:tensor shapes|data types|collective operations):)"
       R"(|op.preamble.length <= op.nbytes|message truncated : receiv|collective mismatch error)"
       R"(|Cannot apply desired operation due to shape mismatches)"
       R"(|Split sizes doesn't match total dim)",
       kBlameless},
      {"framework", F::COLLECTIVE_MISMATCH, fault, "The ranks have different models",
       "DDP expects same model across all ranks|appears not to match (?:sizes|strides) of the same "
       "param|Forward order differs across ranks",
       kBlameless, "models-differ"},
      {"framework", F::CONFIGURATION, fault,
       "DDP waits for the gradient of a parameter that got none",
       R"(Expected to have finished reduction in the prior iteration)"
       R"(|has parameters that were not used in producing|Your training graph has changed in this)"
       R"(|Encountered gradient which is undefined, but still|did not receive grad for rank)",
       kOfTheModel, "unused-parameters"},
      {"framework", F::CONFIGURATION, fault, "A parameter's gradient arrived twice in one step",
       R"(Expected to mark a variable ready only once|has been marked as ready twice)"
       R"(|Gradient computed twice for this partition)",
       kOfTheModel, "ready-twice"},
      {"framework", F::CONFIGURATION, fault,
       "A tensor was changed before the backward pass had used it",
       R"(needed for gradient computation has been modified by an inplace)", kOfTheModel,
       "changed-in-place"},
      {"framework", F::CONFIGURATION, fault,
       "The loss depends on no parameter that needs a gradient",
       R"(does not require grad and does not have a grad_fn|No inf checks were recorded)"
       R"(|DistributedDataParallel is not needed when a module doesn't have any)",
       kOfTheModel, "no-gradient"},
      {"framework", F::CONFIGURATION, fault,
       "Checkpointing's second forward pass differs from the first",
       R"(torch.utils.checkpoint: (?:Recomputed values|A different number of tensors))",
       kOfTheModel, "recomputation"},
      {"framework", F::CONFIGURATION, fault, "A sharded parameter was used without being gathered",
       R"('weight' must be 2-D|Cannot partition a param in flight|still have inflight params)"
       R"(|\{'id': \d+, 'status': '(?:NOT_AVAILABLE|INFLIGHT)|Cannot free a ZeRO-3 parameter)"
       R"(|got mixed torch.Tensor and DTensor|its data is not allocated yet)"
       R"(|Cannot writeback when the param)"
       R"(|out of bounds for storage of size 0|Non-root FSDP instance's `_is_root`)",
       kOfTheModel, "sharded"},
      {"framework", F::CONFIGURATION, fault, "FSDP cannot flatten these parameters together",
       R"(Must flatten tensors with uniform|FlatParameter`? requires uniform)"
       R"(|FSDP \S* ?expects uniform|Cannot flatten integer dtype)",
       kOfTheModel, "",
       "Give the parameters of each wrapped module one type, and set use_orig_params=True if some "
       "are frozen."},
      {"framework", F::CONFIGURATION, fault, "Mixed precision was given fp16 weights",
       R"(Attempting to unscale FP16 gradients)", kOfTheModel, "",
       "Keep the trainable parameters in fp32, and let autocast use fp16; or train in bf16 without "
       "a scaler."},
      {"framework", F::CONFIGURATION, fault,
       "A collective was called without a process group for it",
       R"(Default process group has not been initialized)"
       R"(|No backend type associated with device type)"
       R"(|trying to initialize the default process group twice|Tensors must be CUDA and dense)",
       kOfTheModel, "process-group"},
      {"framework", F::CONFIGURATION, fault,
       "A collective was given a tensor that is not contiguous", R"(Tensors must be contiguous)",
       kOfTheModel, "",
       "Call contiguous() on it, or on the parameters before the model is wrapped."},
      {"framework", F::CONFIGURATION, fault,
       "The wrapper for several GPUs hides the model's own attributes",
       R"(DataParallel' object has no attribute)", kOfTheModel, "",
       "Reach them through model.module, or unwrap the model."},
      {"framework", F::CONFIGURATION, fault, "The job's sizes do not fit its number of ranks",
       R"(world.size:? \(?\d+\)? (?:is not divisible by|must be (?:divisible by|equal to)))"
       R"(|must be divisible by tensor parallel size)"
       R"(|train_batch_size is not equal to micro_batch_per_gpu)"
       R"(|does not match the world size \(|multiplied should equal the world size)"
       R"(|but the number of (?:tasks per node|nodes) configured in SLURM)"
       R"(|is not divisible by micro batch size)"
       R"(|used a DP world size of \d+ but the current|MPI world size \d+ does not match)"
       R"(|must divide distributed world size|Loading a checkpoint for MP=\d+ but world size)"
       R"(|mpiSize == tp \* pp)",
       kBlameless, "",
       "Change the launcher's hosts and GPUs, or the parallel sizes and the batch, so that the "
       "numbers in the message agree."},
      {"framework", F::CONFIGURATION, fault,
       "The framework needs an environment variable or a setting",
       R"(requires? (?:setting the environment variable )?CUDA_DEVICE_MAX_CONNECTIONS)"
       R"(|you must set an environment variable before running)"
       R"(|RTX \d+ series doesn't support faster comm)"
       R"(|has been loaded with `device_map='auto'` in any distributed|DeepEP\w* requires NCCL GIN)"
       R"(|ZeRORuntimeException: |DeepSpeedConfigError:)",
       0, "", "Set what the message names, on every rank."},
      {"framework", F::CONFIGURATION, fault, "A CUDA extension was not built",
       R"(Error building extension '|Ninja is required to load C|Unable to JIT load the)"
       R"(|unsupported GNU version!|Failed to find C compiler)"
       R"(|fatal error: (?:cu\w+|Python|nccl)\.h: No such)"
       R"(|Adam' object has no attribute 'ds_opt_adam|No module named '(?:\w+_cuda|amp_C)[.'])",
       kSummary, "extension"},
      {"framework", F::CONFIGURATION, fault,
       "The hosts' addresses are not what the framework expects",
       R"(Every node should have a unique IP address|The DP master node \(ip: \S+ is missing)"
       R"(|No available node types can fulfill resource request)",
       0, "",
       "Give each host its own reachable address (VLLM_HOST_IP), and the same one that Ray knows "
       "it by."},
      {"framework", F::OUT_OF_MEMORY, fault,
       "Another process uses the GPU's memory while the engine starts",
       R"(Error in memory profiling\. Initial free memory|The memory capacity is unbalanced)", 0,
       "",
       "Give the engine the GPU to itself, or start the processes that share it one after "
       "another."},
      {"framework", F::COLLECTIVE_MISMATCH, fault, "The ranks ran different modules",
       R"(disagreement (?:on list length )?between rank0 and rank)"
       R"(|Rank \d+ has different values for|tracing error at step \d+)",
       kBlameless, "branches-differ"},
      {"framework", F::REPLICA_DRIFT, fault, "Weights that should be equal differ between ranks",
       R"(Parameter hashes not matching across DP replicas)"
       R"(|Hash not matching for \S+ in model chunk)",
       kBlameless},
      {"framework", F::HANG, witness, "An engine's worker stopped answering",
       R"(RPC call to \w+ timed out|Engine iteration timed out)"
       R"(|Watchdog timeout \(self\.watchdog_timeout)"
       R"(|Timed out waiting for (?:new )?engine(?:s| core)|RayChannelTimeoutError)"
       R"(|No available shared memory broadcast block found in)",
       0, "engine-stuck", "",
       R"(Avg generation throughput: [1-9]|startup complete|Graph capturing finished)"},
  };
}

std::vector<Rule> numeric_rules() {
  return {
      // The best loss so far begins as infinity.
      {"framework", F::UNCLASSIFIED, harmless, "",
       logged(R"((?:best|min|lowest)[ _](?:\w+[ _])?loss)", "inf")},
      {"framework", F::SILENT_CORRUPTION, fault,
       "A step gave another result when Megatron ran it again",
       R"(Rank (?P<rank>\d+), node (?P<host>[\w.-]+), device \d+, iteration #?\d+: Possible )"
       R"((?:tran|pers))"},
      {"framework", F::NOT_FINITE, fault, "A rank's own loss or gradient is NaN or infinite",
       R"(Rank (?P<rank>\d+): found (?:NaN|Inf) in local .*node: (?P<host>[\w.-]+))"
       R"(|Rank (?P<rank2>\d+), node (?P<host2>[\w.-]+), device \d+, .*Unexpected result -?)"
       R"((?:nan|inf)|found (?:NaN|Inf) in local (?:grad norm|forward loss))"
       R"(|Detected NaN or Inf in wgrad)"},
      {"framework", F::NOT_FINITE, fault,
       "The loss scale has fallen to its minimum, and the gradients still overflow",
       R"(Current loss scale already at minimum|Minimum loss scale reached)", kBlameless,
       "loss-scale"},
      {"framework", F::NOT_FINITE, fault, "A check of the program found NaN or infinite values",
       R"(' returned nan values in its \d+th output)"
       R"(|for gradients from `parameters` is non-finite|The loss returned in `training_step` is)"
       R"(|Detected nan and/or inf values in|Loss is -?(?:nan|inf), stop)"
       R"(|Monitored metric \S+ = -?(?:nan|inf) is not finite|inf/nan found, aborting)"
       R"(|NanLossDuringTraining)"
       R"(|(?:Error|Exception): .*(?:loss(?:es)? (?:is|became|was|contains?) (?:infinite or )?)"
       R"((?:nan|inf)\b))"
       R"(|(?:Error|Exception): .*(?:\bNaNs? (?:loss|detected|found|encountered|in ))"
       R"(|contains? (?:\w+ )?NaN)|probability tensor contains either `inf`, `nan`)"
       R"(|Tensor had (?:NaN|Inf) values|with all NaNs was pro|FloatingPointError: )"
       R"(|but found invalid values|Training has diverged|Model diverged with loss)",
       kBlameless},
      // A scaler skips some steps as a matter of course. These count only if they do not end.
      {"framework", F::NOT_FINITE, fault, "The loss scale has collapsed",
       R"((?:Attempted loss scale: [\d.]+, reducing to|reducing loss scale to) )"
       R"((?:[01](?:\.\d+)?(?:\s|$)|[\d.]+e-))",
       kSeries, "loss-scale", "",
       R"((?:reducing (?:loss scale )?to|loss.scale'?[:=]) ?(?:[2-9]|[1-9]\d+)(?:\.\d+)?)"
       R"((?:[\s,|]|$))"},
      {"framework", F::NOT_FINITE, fault, "The loss is NaN or infinite, and stays so",
       logged(kLoss, kNotFinite), kSeries, "", "", logged(kLoss, kFinite)},
      {"framework", F::NOT_FINITE, fault, "The gradients are NaN or infinite, and stay so",
       logged(kGradientNorm, kNotFinite), kSeries, "", "", logged(kGradientNorm, kFinite)},
      {"framework", F::NOT_FINITE, fault, "Steps are skipped for NaN, and go on being skipped",
       logged("number of nan iterations", "[1-9]"), kSeries, "", "",
       logged("number of nan iterations", "0")},
  };
}

}  // namespace

std::vector<Rule> framework_rules() {
  return join_rules({pytorch_rules(), parallel_rules(), numeric_rules()});
}

}  // namespace shakedown
