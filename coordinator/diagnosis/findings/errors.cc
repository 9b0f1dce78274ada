#include "coordinator/diagnosis/findings/errors.h"

#include "coordinator/diagnosis/catalogue/rules.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using F = pb::Finding;

// A library that cannot get memory for its handle or its kernels seldom says so.
bool is_starved(const pb::ReplicaError& error) {
  constexpr std::uint64_t kLeastRoom = 256 << 20;
  const bool library = error.library() == "cudnn" || error.library() == "cublas" ||
                       error.status() == "ncclUnhandledCudaError";
  return library && error.has_memory() && error.memory().free() < kLeastRoom;
}

// A run need not guess from a vague error: its experiments and its other replicas tell more.
const Rule* deciding_rule(const pb::ReplicaError& error) {
  const Rule* rule = find_rule(error.library(), error.status() + " " + error.message());
  const bool decides = rule != nullptr && rule->tier != Tier::harmless &&
                       (rule->tier <= Tier::fault || error.status() == "ncclInvalidUsage");
  // NCCL's error quotes the warnings before it, and those may have stopped nothing.
  return decides && !(rule->is(kMinor) && error.library() == "nccl") ? rule : nullptr;
}

bool is_a_transports(const pb::ReplicaError& error) {
  return error.library() == "nccl" || error.library() == "gloo";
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
  const std::string& library = error.library();
  if (library == kWorkerLibrary) return F::WORKER_LOST;
  if (error.status() == kStalledStatus) return F::HANG;
  if (library == "shakedown")
    return error.status() == kShapeStatus ? F::UNSUPPORTED_SHAPE : F::UNCLASSIFIED;
  if (const Rule* rule = deciding_rule(error)) return rule->kind;
  if (library == "process") return F::CRASH;
  if (library == "system") return F::CONFIGURATION;
  return is_a_transports(error) ? F::NETWORK : F::LIBRARY_EXECUTION;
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
  // A transport's words seldom say what to change.
  const Rule* rule = is_a_transports(error) ? deciding_rule(error) : nullptr;
  if (rule != nullptr && rule->kind == kind && rule->tier == Tier::fault && !rule->remedy.empty()) {
    finding.set_summary(rule->meaning);
    finding.set_action(std::string(rule->remedy));
  }
  if (!error.status().empty()) finding.set_error(quote_error(error));
  return finding;
}

}  // namespace shakedown
