#include "coordinator/diagnosis/catalogue/rules.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

// A library that cannot get memory for its handle or its kernels seldom says so.
bool lacked_memory(const pb::ReplicaError& error) {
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

bool is_from_a_transport(const pb::ReplicaError& error) {
  return error.library() == "nccl" || error.library() == "gloo";
}

}  // namespace

F::Kind classify(const pb::ReplicaError& error) {
  if (lacked_memory(error)) return F::OUT_OF_MEMORY;
  const std::string& library = error.library();
  if (library == kWorkerLibrary) return F::WORKER_LOST;
  if (error.status() == kStalledStatus) return F::HANG;
  if (library == "shakedown")
    return error.status() == kShapeStatus ? F::UNSUPPORTED_SHAPE : F::UNCLASSIFIED;
  if (const Rule* rule = deciding_rule(error)) return rule->kind;
  if (library == "process") return F::CRASH;
  if (library == "system") return F::CONFIGURATION;
  return is_from_a_transport(error) ? F::NETWORK : F::LIBRARY_EXECUTION;
}

F start_finding(F::Kind kind, const pb::ReplicaError& error) {
  const FindingKind& row = about(kind);
  F finding;
  finding.set_kind(kind);
  finding.set_disposition(row.disposition);
  if (row.cause == F::ENVIRONMENT) finding.set_cause(row.cause);
  finding.set_summary(row.summary);
  finding.set_action(row.action);
  // A transport's words seldom say what to change.
  const Rule* rule = is_from_a_transport(error) ? deciding_rule(error) : nullptr;
  if (rule != nullptr && rule->kind == kind && rule->tier == Tier::fault && !rule->remedy.empty()) {
    finding.set_summary(rule->meaning);
    finding.set_action(std::string(rule->remedy));
  }
  if (!error.status().empty()) finding.set_error(quote_error(error));
  return finding;
}

}  // namespace shakedown
