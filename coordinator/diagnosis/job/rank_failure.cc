#include "coordinator/diagnosis/job/rank_failure.h"

#include <re2/re2.h>

#include "base/text.h"

namespace shakedown {
namespace {

using Failure = pb::RankFailure;

bool comes_from_a_collective(const Failure& failure) {
  static const RE2 kLibrary("(?i)gloo|nccl|c10d|monitoredBarrier|\\bDist[A-Z]\\w+Error");
  return failure.phase() == pb::RankPulse::WAIT || RE2::PartialMatch(failure.message(), kLibrary);
}

bool ended_badly(const WatchedRank& rank) {
  return rank.ending && (!rank.ending->signal().empty() || rank.ending->code() != 0 ||
                         (!rank.ending->has_code() && !rank.leaving));
}

}  // namespace

const Rule* rule_for(const Failure& failure) {
  const Rule* best = nullptr;
  for (const char* library : {"cuda", "cudnn", "cublas", "nccl", "system", "framework"}) {
    for (const std::string& line : split_on('\n', failure.message())) {
      const Rule* rule = find_rule(library, line);
      if (rule != nullptr && rule->tier != Tier::harmless &&
          (best == nullptr || rule->tier < best->tier))
        best = rule;
    }
  }
  return best != nullptr && best->tier <= Tier::vague ? best : nullptr;
}

bool is_gpu_error(const Failure& failure) {
  const Rule* rule = rule_for(failure);
  return rule != nullptr && rule->library.starts_with("cu");
}

bool is_timeout(const Failure& failure) {
  static const RE2 kWords("(?i)timed? ?out|failed to pass monitoredBarrier");
  return comes_from_a_collective(failure) && RE2::PartialMatch(failure.message(), kWords) &&
         rule_for(failure) == nullptr;
}

bool is_echo(const Failure& failure) {
  static const RE2 kWords(
      "(?i)connection (?:was likely )?(?:closed|reset)|broken pipe|remote process exited|"
      "ncclRemoteError|failed to recv|socket (?:unexpectedly )?closed|communicator was aborted");
  return is_timeout(failure) ||
         (comes_from_a_collective(failure) && RE2::PartialMatch(failure.message(), kWords));
}

const Failure* fatal_failure(const WatchedRank& rank) {
  if (!rank.failure) return nullptr;
  const Failure& failure = *rank.failure;
  const bool is_told_to_end =
      failure.type() == "KeyboardInterrupt" || failure.type() == "SystemExit" || is_echo(failure);
  if (rank.failed_when_cancelled && is_told_to_end) return nullptr;
  if (failure.state() == Failure::UNCAUGHT) return &failure;
  const bool is_recent = failure.step() >= rank.steps && failure.step() >= rank.pulse.step();
  if (!is_recent || !rank.ending) return nullptr;
  // A signal may come from anywhere, but a GPU's error can make a destructor abort.
  const bool ended_for_it = failure.leaving() ? !rank.ending->has_code() || rank.ending->code() != 0
                            : rank.ending->signal().empty()
                                ? ended_badly(rank)
                                : is_gpu_error(failure) && rank.ending->signal() == "SIGABRT";
  return ended_for_it ? &failure : nullptr;
}

bool has_died(const WatchedRank& rank) { return ended_badly(rank) && !rank.ended_when_cancelled; }

}  // namespace shakedown
