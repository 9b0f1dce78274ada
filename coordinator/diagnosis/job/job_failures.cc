#include "coordinator/diagnosis/job/job_failures.h"

#include <fmt/ranges.h>

#include <limits>

#include "base/text.h"
#include "coordinator/diagnosis/job/rank_failure.h"
#include "workloads/graph/packing.h"

namespace shakedown {
namespace {

using Failure = pb::RankFailure;

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr double kTogetherSeconds = 1;
constexpr double kClockErrorSeconds = 0.05;
constexpr double kDyingSeconds = 0.5;  // From a process's first closed socket to its last.
constexpr double kTieSeconds = 0.02;

bool was_waiting(const JobView& job, std::uint32_t number) {
  return job.ranks.at(number).pulse.phase() == pb::RankPulse::WAIT ||
         std::ranges::any_of(job.calls.open_calls(),
                             [&](const auto& open) { return contains(open.made.ranks, number); });
}

// NCCL's watchdog aborts a process that has waited too long, and tells Python nothing.
bool was_aborted_in_a_wait(const JobView& job, std::uint32_t number) {
  const WatchedRank& rank = job.ranks.at(number);
  return rank.ending && rank.ending->signal() == "SIGABRT" &&
         rank.heard - rank.progressed >= std::chrono::seconds(1) && was_waiting(job, number);
}

// The first rank that died without an exception of its own, and when. A busy worker sees the ends
// late and in any order, so one that may only follow from another counts as later than it seems.
std::optional<std::pair<double, std::uint32_t>> find_first_death(const JobView& job) {
  const ReplicaIds witnesses = find_witnesses(job);
  std::optional<std::pair<double, std::uint32_t>> first;
  double earliest = kNever;
  for (const auto& [number, rank] : job.ranks) {
    const Failure* failure = fatal_failure(rank);
    if (!rank.ending || !has_died(rank) || (failure != nullptr && !is_echo(*failure))) continue;
    const bool is_a_witness = contains(witnesses, number);
    const bool waited = is_a_witness || was_waiting(job, number);
    const bool may_follow = is_a_witness || rank.ending->signal() == "SIGTERM" ||
                            (waited && rank.ending->signal() == "SIGABRT");
    const double time =
        rank.ending->time() + (may_follow ? kDyingSeconds : 0) + (waited ? kTieSeconds : 0);
    if (time >= earliest) continue;
    earliest = time;
    first = {rank.ending->time(), number};
  }
  return first;
}

void explain_by_packing(F& finding, const pb::PackedReplicas& packed) {
  const pb::PackedReplicas::Unaligned& found = packed.unaligned();
  finding.set_kind(F::MISALIGNED_ACCESS);
  finding.set_cause(F::DATA_PARALLEL);
  finding.set_disposition(F::FIX_MODEL);
  finding.set_layer(found.operation().name());
  finding.set_pass(F::FORWARD);
  finding.set_tensor(found.tensor());
  finding.set_summary("Misaligned address" + place_of(finding));
  finding.set_explanation(describe(
      Misalignment{.tensors = static_cast<int>(found.tensors()),
                   .tensor = found.tensor(),
                   .remainder = found.remainder(),
                   .shifted_by = found.shifted_by(),
                   .shifted_by_bytes = static_cast<std::int64_t>(found.shifted_by_bytes())}));
  finding.set_action(fmt::format(
      "Declare {} after the batch norms, or keep the data out of the channels-last layout, or use "
      "DistributedDataParallel.",
      found.shifted_by()));
  if (!found.line().empty()) finding.set_line(found.line());
  finding.clear_stack();  // It is of whichever thread met the error first.
  finding.clear_replicas();
  for (int replica = 1; replica < packed.devices_size(); ++replica) finding.add_replicas(replica);
  finding.add_bystanders(0);
}

void explain_gpu_error(F& finding, const WatchedRank& rank, const Failure& failure) {
  if (rank.packed.has_unaligned() && finding.kind() != F::OUT_OF_MEMORY &&
      finding.kind() != F::DEVICE_ASSERT &&
      (finding.kind() == F::MISALIGNED_ACCESS || failure.step() <= 1))
    return explain_by_packing(finding, rank.packed);
  if (finding.cause() == F::ENVIRONMENT) return;
  finding.set_explanation(
      failure.is_inside() && finding.kind() != F::ILLEGAL_ACCESS &&
              finding.kind() != F::DEVICE_ASSERT
          ? ""
          : "A GPU reports some errors only at a later call, so the operation at fault may be an "
            "earlier one. With CUDA_LAUNCH_BLOCKING=1 it is the one that fails.");
  finding.set_action(
      finding.kind() == F::OUT_OF_MEMORY
          ? "Use a smaller batch, or free the GPU of other processes."
      : finding.kind() == F::DEVICE_ASSERT
          ? "Check that every label and index is in range. The job's output has the assertion."
          : "Find out whether the operation fails by itself, and on which devices.");
}

F describe_exception(const JobView& job, std::uint32_t number, const Failure& failure) {
  const Rule* rule = rule_for(failure);
  const bool is_a_librarys = rule != nullptr && rule->library != "framework";
  const bool keeps_its_kind =
      is_a_librarys || (rule != nullptr && rule->kind == F::COLLECTIVE_MISMATCH);
  F finding = start_job_finding(keeps_its_kind ? rule->kind : F::CRASH, "", "",
                                "Correct what the error names.");
  if (finding.kind() == F::VERSION_MISMATCH) finding.set_action(about(finding).action);
  if (rule != nullptr && !rule->remedy.empty()) finding.set_action(std::string(rule->remedy));
  finding.set_error(failure.message());
  set_stack(finding, failure.stack(), failure.step());
  if (failure.is_inside() || is_gpu_error(failure)) finding.set_layer(failure.operation().name());
  if (failure.phase() == pb::RankPulse::FORWARD) finding.set_pass(F::FORWARD);
  if (failure.phase() == pb::RankPulse::BACKWARD) finding.set_pass(F::BACKWARD);
  if (failure.phase() == pb::RankPulse::OPTIMIZER) finding.set_pass(F::OPTIMIZER);
  finding.set_summary((rule != nullptr ? rule->meaning : failure.type()) + place_of(finding));
  for (const auto& [other, rank] : job.ranks) {
    const Failure* own = fatal_failure(rank);
    if (own != nullptr && own->type() == failure.type() && own->step() == failure.step() &&
        own->stack().line() == failure.stack().line() && !is_echo(*own))
      finding.add_replicas(other);
  }
  if (is_gpu_error(failure)) {
    explain_gpu_error(finding, job.ranks.at(number), failure);
  } else if (!is_a_librarys && !contains(std::vector{"OSError", "MemoryError"}, failure.type())) {
    finding.set_disposition(F::FIX_MODEL);
  }
  if (finding.bystanders().empty()) add_bystanders(finding, job.ranks);
  return finding;
}

F describe_death(const JobView& job, std::uint32_t number) {
  const WatchedRank& rank = job.ranks.at(number);
  const pb::RankEnding& ending = *rank.ending;  // NOLINT(bugprone-unchecked-optional-access)
  const std::string how = !ending.signal().empty() ? "was killed by " + ending.signal()
                          : ending.has_code() ? fmt::format("exited with code {}", ending.code())
                                              : "ended abruptly";
  const bool from_outside =
      contains(std::vector{"SIGKILL", "SIGTERM", "SIGHUP", "SIGINT"}, ending.signal());
  F finding = start_job_finding(
      F::CRASH, "", from_outside ? "Another process, or the kernel, sent that signal." : "",
      from_outside ? "Check the scheduler's limits and log, and the kernel's log (dmesg)."
                   : "Read the job's output just before that rank ended.");
  if (!ending.killer().empty()) {
    finding.set_kind(F::OUT_OF_MEMORY);
    finding.set_cause(F::ENVIRONMENT);
    finding.set_disposition(F::FIX_CONFIG);
    finding.set_explanation("The kernel's OOM killer ended it, because host memory ran out.");
    finding.set_action("Give the job more memory, or use fewer data loader workers.");
  }
  set_stack(finding, ending.stack(), std::max(rank.steps, rank.pulse.step()));
  finding.set_summary(fmt::format("A rank {} in step {}", how, finding.step()));
  finding.set_error(ending.killer().empty() ? ending.signal() : ending.killer());
  for (const auto& [other, peer] : job.ranks) {
    // A launcher ends the other ranks with one of these.
    const bool alike = peer.ending && !from_outside && !ending.signal().empty() &&
                       peer.ending->signal() == ending.signal() && ending.signal() != "SIGABRT" &&
                       peer.ending->time() - ending.time() < kTogetherSeconds;
    if (other == number || alike) finding.add_replicas(other);
  }
  add_bystanders(finding, job.ranks);
  return finding;
}

}  // namespace

ReplicaIds find_timed_out(const JobView& job) {
  ReplicaIds found;
  for (const auto& [number, rank] : job.ranks) {
    const bool gave_up = rank.failure && is_timeout(*rank.failure) && !rank.failed_when_cancelled &&
                         rank.failure->step() >= rank.steps;
    if (gave_up || was_aborted_in_a_wait(job, number)) found.push_back(number);
  }
  return found;
}

ReplicaIds find_witnesses(const JobView& job) {
  ReplicaIds found = find_timed_out(job);
  for (const auto& [number, rank] : job.ranks) {
    if (rank.failure && is_echo(*rank.failure) && rank.failure->step() >= rank.steps)
      found.push_back(number);
  }
  return found;
}

bool is_in_trouble(const JobView& job) {
  return std::ranges::any_of(job.ranks, [](const auto& one) {
    return fatal_failure(one.second) != nullptr || has_died(one.second);
  });
}

std::optional<F> find_first_failure(const JobView& job, bool hangs) {
  const ReplicaIds timed_out = find_timed_out(job);
  double first_timeout = kNever;
  std::pair<double, std::uint32_t> raised{kNever, 0};
  for (const auto& [number, rank] : job.ranks) {
    const Failure* failure = fatal_failure(rank);
    // Its cleaning up may be what hangs.
    if (failure == nullptr && rank.failure && rank.failure->leaving() && hangs &&
        !contains(timed_out, number) && rank.failure->step() >= rank.steps)
      failure = &*rank.failure;
    if (contains(timed_out, number))
      first_timeout =
          std::min(first_timeout, rank.failure ? rank.failure->time() : rank.ending->time());
    if (failure != nullptr && !is_echo(*failure))
      raised = std::min(raised, {failure->time(), number});
  }
  if (const auto death = find_first_death(job)) {
    const auto [time, number] = *death;
    if (time < first_timeout && time + kClockErrorSeconds < raised.first &&
        !contains(timed_out, number) && fatal_failure(job.ranks.at(number)) == nullptr)
      return describe_death(job, number);
  }
  if (raised.first >= first_timeout) return std::nullopt;
  return describe_exception(job, raised.second,
                            job.ranks.at(raised.second).failure.value_or(Failure()));
}

F describe_broken_connection(const JobView& job) {
  F finding = start_finding(F::NETWORK);
  finding.set_workload(kJob);
  for (const auto& [number, rank] : job.ranks) {
    if (rank.is_lost) finding.add_replicas(number);
    if (!rank.failure || !finding.error().empty()) continue;
    finding.set_error(rank.failure->message());
    finding.set_step(rank.failure->step());
    finding.set_line(rank.failure->stack().line());
  }
  if (!finding.replicas().empty()) {
    F lost = start_finding(F::WORKER_LOST);
    lost.set_workload(kJob);
    lost.set_summary("A rank was lost together with its worker");
    *lost.mutable_replicas() = finding.replicas();
    add_bystanders(lost, job.ranks);
    return lost;
  }
  const bool all_are_watched = job.ranks.size() >= job.size;
  for (std::uint32_t number = 0; number < job.size; ++number) {
    if (all_are_watched || !job.ranks.contains(number)) finding.add_suspects(number);
  }
  if (all_are_watched) return finding;
  finding.set_kind(F::CRASH);
  finding.set_cause(F::UNKNOWN);
  finding.set_summary("The connection to a rank that is not watched has broken");
  finding.set_action("Read that rank's output, and start it under `shakedown watch` too.");
  return finding;
}

std::optional<F> find_unused_parameters(const JobView& job) {
  std::optional<F> finding;
  for (const auto& [number, rank] : job.ranks) {
    // DDP raises its error in the next forward pass, so an older one was harmless.
    if (!rank.unused || rank.unused->step() + 1 < rank.steps || rank.unused->tensors().empty())
      continue;
    const pb::UnusedParameters& unused = *rank.unused;
    if (!finding) {
      finding = start_job_finding(
          F::COLLECTIVE_MISMATCH, "",
          fmt::format(
              "The loss did not depend on {}{}, and DDP waits for every gradient.",
              fmt::join(unused.tensors(), ", "),
              static_cast<int>(unused.count()) > unused.tensors_size() ? " and others" : ""),
          "Use those parameters in every step on every rank, or freeze them, or give DDP "
          "find_unused_parameters=True.");
      blame_the_program(*finding);
      finding->set_step(unused.step());
      finding->set_tensor(unused.tensors(0));
      finding->set_line(unused.line());
      finding->set_summary(fmt::format("{} got no gradient in step {}",
                                       counted(unused.count(), "parameter"), unused.step()));
    }
    finding->add_replicas(number);
  }
  if (finding) add_bystanders(*finding, job.ranks);
  return finding;
}

}  // namespace shakedown
