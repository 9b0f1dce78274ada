#include "coordinator/diagnosis/errors.h"

#include <algorithm>
#include <array>

#include "proto/protocol.h"

namespace shakedown {
namespace {

using F = pb::Finding;

// The first row whose library is the error's, and whose text its status or words hold, decides.
struct Rule {
  std::string_view library;  // Empty for any.
  std::string_view text;
  F::Kind kind;
};

constexpr std::array kRules = {
    Rule{kWorkerLibrary, "", F::WORKER_LOST},
    Rule{"", kStalledStatus, F::HANG},
    // The loader's words, and cuDNN's when it cannot load one of its parts.
    Rule{"process", "error while loading shared libraries", F::CONFIGURATION},
    Rule{"process", "symbol lookup error", F::VERSION_MISMATCH},
    Rule{"process", "not found (required by", F::VERSION_MISMATCH},
    Rule{"process", "Could not load library", F::CONFIGURATION},
    Rule{"process", "Unable to load any of", F::CONFIGURATION},
    Rule{"process", "Cannot load symbol", F::VERSION_MISMATCH},
    Rule{"process", kIllegalAccessWords, F::ILLEGAL_ACCESS},
    Rule{"process", "", F::CRASH},
    Rule{"system", kMisalignedStatus, F::MISALIGNED_ACCESS},
    Rule{"system", "ENOMEM", F::OUT_OF_MEMORY},
    Rule{"system", "", F::CONFIGURATION},
    Rule{"", "out of memory", F::OUT_OF_MEMORY},
    Rule{"cuda", "cudaErrorMemoryAllocation", F::OUT_OF_MEMORY},
    Rule{"", "_ALLOC", F::OUT_OF_MEMORY},
    Rule{"cuda", "cudaErrorMisalignedAddress", F::MISALIGNED_ACCESS},
    Rule{"cuda", "cudaErrorIllegalAddress", F::ILLEGAL_ACCESS},
    Rule{"cuda", "cudaErrorInvalidAddressSpace", F::ILLEGAL_ACCESS},
    Rule{"cuda", "cudaErrorAssert", F::DEVICE_ASSERT},
    Rule{"cuda", "cudaErrorLaunchTimeout", F::LAUNCH_TIMEOUT},
    Rule{"cuda", "cudaErrorECCUncorrectable", F::ECC},
    Rule{"cuda", "cudaErrorNvlinkUncorrectable", F::NVLINK},
    Rule{"cuda", "cudaErrorInsufficientDriver", F::VERSION_MISMATCH},
    Rule{"cuda", "cudaErrorSystemDriverMismatch", F::VERSION_MISMATCH},
    Rule{"cuda", "cudaErrorCompatNotSupportedOnDevice", F::VERSION_MISMATCH},
    Rule{"cuda", "cudaErrorNoKernelImageForDevice", F::VERSION_MISMATCH},
    Rule{"cuda", "cudaErrorUnsupportedPtxVersion", F::VERSION_MISMATCH},
    Rule{"cuda", "cudaErrorNoDevice", F::CONFIGURATION},
    Rule{"cuda", "cudaErrorDevicesUnavailable", F::CONFIGURATION},
    Rule{"cuda", "cudaErrorSystemNotReady", F::CONFIGURATION},
    Rule{"cudnn", "CUDNN_STATUS_SUBLIBRARY", F::VERSION_MISMATCH},
    Rule{"", "ARCH_MISMATCH", F::VERSION_MISMATCH},
    Rule{"", "_STATUS_NOT_SUPPORTED", F::UNSUPPORTED_SHAPE},
    Rule{"nccl", "ncclInvalidUsage", F::CONFIGURATION},
    Rule{"nccl", "", F::NETWORK},
    Rule{"gloo", "", F::NETWORK},
    Rule{"shakedown", kShapeStatus, F::UNSUPPORTED_SHAPE},
    Rule{"shakedown", "", F::UNCLASSIFIED},
};

// A library that cannot get memory for its handle or its kernels seldom says so.
bool is_starved(const pb::ReplicaError& error) {
  constexpr std::uint64_t kLeastRoom = 256 << 20;
  const bool library = error.library() == "cudnn" || error.library() == "cublas" ||
                       error.status() == "ncclUnhandledCudaError";
  return library && error.has_memory() && error.memory().free() < kLeastRoom;
}

struct Wording {
  const char* headline;
  F::Disposition disposition;
  const char* action;
};

Wording wording(F::Kind kind) {
  constexpr const char* kNarrowDown =
      "Run again with the same --seed, beside other devices and with time for experiments "
      "(--diagnose-for), to see what the failure follows.";
  switch (kind) {
    case F::MISALIGNED_ACCESS: return {"Misaligned address", F::RETEST, kNarrowDown};
    case F::ILLEGAL_ACCESS: return {"Illegal memory access", F::RETEST, kNarrowDown};
    case F::DEVICE_ASSERT: return {"A failed assertion on the device", F::RETEST, kNarrowDown};
    case F::LAUNCH_TIMEOUT:
      return {"A kernel timed out", F::FIX_CONFIG, "Use a GPU that drives no display."};
    case F::ECC: return {"An uncorrectable memory error", F::RESET, "Reset the GPU and run again."};
    case F::NVLINK:
      return {"An uncorrectable NVLink error", F::RESET, "Reset the GPUs and run again."};
    case F::OUT_OF_MEMORY:
      return {"Out of memory", F::FIX_CONFIG,
              "Free the device, or lower train.batch or a size with --set; `shakedown check` "
              "prints what a "
              "workload needs."};
    case F::UNSUPPORTED_SHAPE:
      return {
          "An unsupported shape", F::FIX_MODEL,
          "Try a smaller train.batch, another layout or precision, or --set train.engine=native."};
    case F::VERSION_MISMATCH:
      return {"Versions that do not fit together", F::FIX_CONFIG,
              "Install an NVIDIA driver, CUDA, cuDNN and NCCL that suit each other and the GPU."};
    case F::CONFIGURATION:
      return {"A device or library that cannot be used", F::FIX_CONFIG,
              "Correct what the error names. To test the CPU alone, give --backend cpu."};
    case F::CRASH:
      return {"A replica's process ended", F::RETEST,
              "Read its log and the kernel's (dmesg), and run again."};
    case F::HANG:
      return {"A process made no progress", F::RETEST,
              "Read the host's kernel log (dmesg) for Xid events, and run again."};
    case F::WORKER_LOST:
      return {"A worker was lost", F::RETEST,
              "Check that the host is up and reachable, and read its kernel log."};
    case F::NETWORK:
      return {"The replicas' connection failed", F::RETEST,
              "Check the network between the hosts; for NCCL, run again with NCCL_DEBUG=INFO and "
              "read the logs."};
    default: return {"A library call failed", F::RETEST, kNarrowDown};
  }
}

}  // namespace

F::Kind classify(const pb::ReplicaError& error) {
  if (is_starved(error)) return F::OUT_OF_MEMORY;
  const std::string text = error.status() + " " + error.message();
  const auto* rule = std::ranges::find_if(kRules, [&](const Rule& row) {
    return (row.library.empty() || row.library == error.library()) &&
           text.find(row.text) != std::string::npos;
  });
  return rule == kRules.end() ? F::LIBRARY_EXECUTION : rule->kind;
}

F start_finding(F::Kind kind, const pb::ReplicaError& error) {
  const Wording words = wording(kind);
  F finding;
  finding.set_kind(kind);
  finding.set_disposition(words.disposition);
  if (kind == F::CONFIGURATION || kind == F::VERSION_MISMATCH || kind == F::LAUNCH_TIMEOUT)
    finding.set_cause(F::ENVIRONMENT);
  finding.set_summary(words.headline);
  finding.set_action(words.action);
  if (!error.status().empty()) finding.set_error(quote_error(error));
  return finding;
}

}  // namespace shakedown
