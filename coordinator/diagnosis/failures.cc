#include "coordinator/diagnosis/failures.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "workloads/packing.h"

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
    Rule{"process", "error while loading shared libraries", F::CONFIGURATION},
    Rule{"process", "", F::CRASH},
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
    Rule{"shakedown", "", F::UNCLASSIFIED},
};

F::Kind classify(const pb::ReplicaError& error) {
  const std::string text = error.status() + " " + error.message();
  const auto* rule = std::ranges::find_if(kRules, [&](const Rule& row) {
    return (row.library.empty() || row.library == error.library()) &&
           text.find(row.text) != std::string::npos;
  });
  return rule == kRules.end() ? F::LIBRARY_EXECUTION : rule->kind;
}

struct Wording {
  const char* headline;
  F::Disposition disposition;
  const char* action;
};

Wording wording(F::Kind kind) {
  constexpr const char* kNarrowDown =
      "Run again on one replica, on another device, and with --set train.engine=native, to see "
      "what the failure follows.";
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
              "Free the device, or lower train.batch with --set; `shakedown check` prints what a "
              "workload needs."};
    case F::UNSUPPORTED_SHAPE:
      return {
          "Shapes that the library does not support", F::FIX_MODEL,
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

F start_finding(F::Kind kind, const pb::ReplicaError& error) {
  const Wording words = wording(kind);
  F finding;
  finding.set_kind(kind);
  finding.set_disposition(words.disposition);
  finding.set_summary(words.headline);
  finding.set_action(words.action);
  finding.set_error(quote_error(error));
  return finding;
}

// Packing explains a misaligned access in the layer that it predicts, if the one unpacked replica
// was spared.
void mention_packing(const Model& model, F& finding) {
  const std::optional<Misalignment> hazard = find_misalignment(model.graph);
  if (!hazard || hazard->layer != finding.layer() || finding.replicas(0) == 0) return;
  finding.set_disposition(F::FIX_MODEL);
  finding.set_action(fmt::format("{} {}", describe(*hazard), advise(*hazard)));
}

F group_finding(const Model& model, std::span<const ReplicaOutcome> outcomes, F::Kind kind,
                const ReplicaIds& group) {
  const pb::Failure& first =
      *outcomes[std::ranges::min(group, {}, [&](std::uint32_t replica) {
         const pb::Failure& failure = *outcomes[replica].failure;
         return std::tuple{!failure.has_position(), failure.position().step(),
                           failure.position().stage()};
       })].failure;
  F finding = start_finding(kind, first.errors(0));
  if (first.has_position()) locate(finding, model, first.position());
  finding.set_summary(finding.summary() + place_of(finding));
  // A transport's error comes from whoever noticed, who need not be at either end of the fault.
  if (kind != F::NETWORK) finding.mutable_replicas()->Add(group.begin(), group.end());
  if (kind == F::MISALIGNED_ACCESS) mention_packing(model, finding);
  return finding;
}

}  // namespace

Judgement judge_failures(const Model& model, std::span<const ReplicaOutcome> outcomes) {
  std::map<F::Kind, ReplicaIds> groups;
  for (std::uint32_t replica = 0; replica < outcomes.size(); ++replica) {
    if (outcomes[replica].failure)
      groups[classify(outcomes[replica].failure->errors(0))].push_back(replica);
  }
  if (groups.size() > 1) groups.erase(F::NETWORK);

  std::set<std::uint32_t> failed;
  for (const auto& [kind, group] : groups) {
    if (kind != F::NETWORK) failed.insert(group.begin(), group.end());
  }
  Judgement judgement;
  for (const auto& [kind, group] : groups) {
    if (kind == F::UNCLASSIFIED) {
      judgement.inconclusive.push_back(
          fmt::format("an internal error on {}: {}", name_replicas(group),
                      outcomes[group[0]].failure->errors(0).message()));
      continue;
    }
    F& finding = judgement.findings.emplace_back(group_finding(model, outcomes, kind, group));
    for (std::uint32_t replica = 0; replica < outcomes.size() && kind != F::NETWORK; ++replica) {
      if (!failed.contains(replica)) finding.add_bystanders(replica);
    }
  }
  return judgement;
}

pb::Finding judge_hang(const Model& model, std::span<const ReplicaOutcome> outcomes,
                       std::chrono::milliseconds silence) {
  constexpr std::size_t kMostPlaces = 8;
  std::map<std::string, ReplicaIds> by_place;
  for (std::uint32_t replica = 0; replica < outcomes.size(); ++replica) {
    const pb::Recorder& recorder = outcomes[replica].recorder;
    F place;
    if (recorder.has_position()) locate(place, model, recorder.position());
    by_place[!place.has_step()  ? " outside a step"
             : place.has_pass() ? place_of(place)
                                : fmt::format(" after step {}", place.step())]
        .push_back(replica);
  }
  std::vector<std::string> places;
  for (const auto& [place, replicas] : by_place) {
    if (places.size() < kMostPlaces) places.push_back(name_replicas(replicas) + place);
  }
  F finding;
  finding.set_kind(F::HANG);
  finding.set_disposition(F::RETEST);
  finding.set_summary(
      fmt::format("No progress for {:g} s", std::chrono::duration<double>(silence).count()));
  finding.set_action(fmt::format(
      "Look at the replica that is behind the others, or raise --timeout if the steps are "
      "only slow. They stood as follows: {}.",
      fmt::join(places, "; ")));
  return finding;
}

Findings judge_workers(std::span<const pb::Hello> hellos) {
  const bool any_gpu = std::ranges::count(hellos, "cuda", &pb::Hello::backend) > 0;
  std::map<std::string, F> by_error;  // Hosts with the same trouble share a finding.
  for (const pb::Hello& hello : hellos) {
    pb::ReplicaError error;
    F::Kind kind = F::CONFIGURATION;
    if (hello.version() != hellos[0].version()) {
      kind = F::VERSION_MISMATCH;
      error.set_status(
          fmt::format("shakedown {} here, but {} on rank 0", hello.version(), hellos[0].version()));
    } else if (!hello.device_errors().empty()) {
      error = hello.device_errors(0);
      if (classify(error) == F::VERSION_MISMATCH) kind = F::VERSION_MISMATCH;
    } else if (any_gpu && hello.backend() != "cuda") {
      error.set_status("no NVIDIA device here, although other hosts have one");
    } else {
      continue;
    }
    F& finding = by_error.try_emplace(quote_error(error), start_finding(kind, error)).first->second;
    if (std::ranges::count(finding.hosts(), hello.host()) == 0) finding.add_hosts(hello.host());
  }
  Findings findings;
  for (const auto& [error, finding] : by_error) findings.push_back(finding);
  return findings;
}

}  // namespace shakedown
