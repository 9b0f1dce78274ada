#include "coordinator/diagnosis/job/job_hangs.h"

#include <fmt/ranges.h>

#include <array>

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using Pulse = pb::RankPulse;

constexpr auto kLongestSilence = 5s;

template <class Condition>
ReplicaIds ranks_where(const JobView& job, const Condition& holds) {
  ReplicaIds found;
  for (const auto& [number, rank] : job.ranks) {
    if (holds(number, rank)) found.push_back(number);
  }
  return found;
}

bool is_waiting(const WatchedRank& rank) {
  return rank.pulse.phase() == Pulse::WAIT && rank.pulse.frozen().empty();
}

std::string describe_the_wait(const JobView& job, const ReplicaIds& culprits) {
  for (const CallLedger::OpenCall& open : job.calls.open_calls()) {
    if (contains(open.behind, culprits[0]))
      return fmt::format(" {} waited for it in {}, at {}.", name_ranks_first(open.made.ranks),
                         name_call(open.made.call), open.made.call.line());
  }
  return culprits.size() < job.ranks.size() ? " The other ranks waited for it." : "";
}

F describe_hang(const JobView& job, const ReplicaIds& culprits) {
  constexpr std::array<const char*, Pulse::Phase_ARRAYSIZE> kPlaces = {
      "outside the model, where data is loaded",
      "in the forward pass",
      "in the backward pass",
      "in a collective",
      "in the optimizer",
      "while it evaluated, saved or compiled",
      "in DDP's communication hook"};
  const WatchedRank& first = job.ranks.at(culprits[0]);
  const Pulse& pulse = first.pulse;
  std::string why = fmt::format("It stopped {}.", kPlaces.at(pulse.phase()));
  if (pulse.device_is_behind())
    why = fmt::format("Its GPU has not finished the work {}.", kPlaces.at(pulse.phase()));
  if (!pulse.frozen().empty()) why = fmt::format("The process {}.", pulse.frozen());
  if (first.is_lost || job.now - first.heard > kLongestSilence)
    why = fmt::format("The worker on {} has gone silent too, so the host may be down.", first.host);
  F finding = start_job_finding(
      F::HANG, "No progress", why + describe_the_wait(job, culprits),
      pulse.device_is_behind()
          ? "Run the job again with CUDA_LAUNCH_BLOCKING=1, so that the stack names the kernel."
          : "Find out what that line waits for. If it is only slow, raise the process group's "
            "timeout and --timeout.");
  set_culprits(finding, culprits);
  set_stack(finding, pulse.stack(), std::max(pulse.step(), first.steps));
  finding.set_summary(finding.summary() + place_of(finding));
  add_bystanders(finding, job.ranks);
  return finding;
}

F describe_absence(const JobView& job, const ReplicaIds& absent) {
  F finding = start_job_finding(
      F::HANG, "The ranks wait for a rank that has not been heard of",
      "It has not reached init_process_group, or it does not run under `shakedown watch`.",
      "Check that the launcher has started it, and that all ranks have the same MASTER_ADDR, "
      "MASTER_PORT and WORLD_SIZE.");
  finding.mutable_suspects()->Assign(absent.begin(), absent.end());
  add_bystanders(finding, job.ranks);
  return finding;
}

// Each of them waits, and for a call that another has not made.
F describe_deadlock(const JobView& job, const std::vector<CallLedger::OpenCall>& open) {
  CallLedger::Disagreement disagreement{.variants = mapped(open, &CallLedger::OpenCall::made)};
  if (open.size() > 1) {
    F finding = describe_disagreement(disagreement, job.ranks);
    finding.set_explanation(finding.explanation() + " Those are in different process groups.");
    return finding;
  }
  CallLedger::Variant& other = disagreement.variants.emplace_back();
  other.ranks =
      filtered(open[0].behind, [&](std::uint32_t one) { return job.ranks.contains(one); });
  const Pulse& pulse = job.ranks.at(other.ranks[0]).pulse;
  other.call.set_operation("something else that waits");
  other.call.set_line(pulse.stack().line());
  other.call.set_step(pulse.step());
  return describe_disagreement(disagreement, job.ranks);
}

F describe_silent_network(const JobView& job) {
  const auto& [number, first] = *job.ranks.begin();
  const pb::CollectiveCall* call = job.calls.latest_call(number);
  F finding = start_finding(F::COLLECTIVE_TIMEOUT);
  finding.set_workload(kJob);
  finding.set_explanation(
      call == nullptr ? "Every rank waited, and none had come to its first collective."
                      : fmt::format("Every rank waited. The last call of rank {} was {}, at {}.",
                                    number, name_call(*call), call->line()));
  finding.set_action(
      call != nullptr && call->group().empty()
          ? "Check the order of send and recv: two ranks must not both receive first, or both send "
            "first. If it is right, check the network between the hosts."
          : "Check the network between the hosts. If the job uses isend and irecv, check their "
            "order.");
  set_stack(finding, first.pulse.stack(), first.pulse.step());
  for (const auto& one : job.ranks) finding.add_suspects(one.first);
  return finding;
}

}  // namespace

bool has_stalled(const JobView& job, std::chrono::milliseconds timeout) {
  bool any_waits = false;
  bool any_moves = false;
  bool any_runs = false;
  for (const auto& [number, rank] : job.ranks) {
    // Once a rank has finished, the others may have work left that we do not see.
    any_moves = any_moves || (rank.leaving && !rank.failure);
    if (rank.is_over()) continue;
    // A rank whose checks have failed tells nothing of its progress.
    if (job.now - rank.progressed < timeout || !rank.stopped.empty()) return false;
    any_runs = true;
    any_waits = any_waits || is_waiting(rank);
    any_moves = any_moves || job.now - rank.moved < timeout;
  }
  return any_runs && (any_waits || !any_moves);
}

F find_hang(const JobView& job, const ReplicaIds& witnesses) {
  const auto could_be_it = [&](std::uint32_t number, const WatchedRank& rank) {
    return !rank.leaving && !contains(witnesses, number);
  };
  const ReplicaIds silent = ranks_where(job, [&](std::uint32_t number, const WatchedRank& rank) {
    return could_be_it(number, rank) && !rank.ending &&
           (rank.is_lost || !rank.pulse.frozen().empty() || job.now - rank.heard > kLongestSilence);
  });
  if (!silent.empty()) return describe_hang(job, silent);

  const std::vector<CallLedger::OpenCall> open = job.calls.open_calls();
  const ReplicaIds busy = ranks_where(job, [&](std::uint32_t number, const WatchedRank& rank) {
    return could_be_it(number, rank) && !is_waiting(rank);
  });
  // A rank that waits for an asynchronous collective seems busy too, but has made its call.
  const ReplicaIds behind = filtered(busy, [&](std::uint32_t number) {
    return std::ranges::any_of(open, [&](const auto& one) { return contains(one.behind, number); });
  });
  if (!behind.empty()) return describe_hang(job, behind);
  if (const std::optional<F> early = find_early_finishers(job)) return *early;
  if (!busy.empty()) return describe_hang(job, busy);

  ReplicaIds absent;
  for (std::uint32_t number = 0; number < job.size; ++number) {
    if (!job.ranks.contains(number)) absent.push_back(number);
  }
  if (!absent.empty()) return describe_absence(job, absent);
  return open.empty() ? describe_silent_network(job) : describe_deadlock(job, open);
}

std::optional<F> find_early_finishers(const JobView& job) {
  for (const CallLedger::OpenCall& open : job.calls.open_calls()) {
    const ReplicaIds gone = ranks_where(job, [&](std::uint32_t number, const WatchedRank& rank) {
      return rank.leaving && contains(open.behind, number);
    });
    if (gone.empty()) continue;
    CallLedger::Variant finished{.ranks = gone};
    finished.call.set_operation("nothing more, and finished");
    finished.call.set_step(job.ranks.at(gone[0]).steps);
    F finding = describe_disagreement({.variants = {open.made, finished}}, job.ranks);
    finding.set_summary(
        fmt::format("Some ranks had finished when others called a collective in step {}",
                    open.made.call.step()));
    finding.set_explanation(fmt::format("{} finished after {} steps. {} went on to {}, at {}.",
                                        name_ranks_first(gone), finished.call.step(),
                                        name_ranks_first(open.made.ranks),
                                        name_call(open.made.call), open.made.call.line()));
    finding.set_line(open.made.call.line());
    if (open.made.call.by_ddp())
      finding.set_action("Give every rank the same number of batches, or use DDP's join().");
    return finding;
  }
  return std::nullopt;
}

}  // namespace shakedown
