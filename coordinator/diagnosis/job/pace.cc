#include "coordinator/diagnosis/job/pace.h"

#include <fmt/format.h>

#include "base/text.h"

namespace shakedown {
namespace {

using StepSeconds = pb::JobStep::Times;

// A CPU's steps vary far more than a GPU's.
struct PaceLimits {
  double seconds;       // A rank is late by at least this,
  double share;         // and by this much of the step.
  double wait_seconds;  // The least wait that a slow network is blamed for.
};
constexpr PaceLimits kGpuPace{0.003, 0.15, 0.02};
constexpr PaceLimits kCpuPace{0.025, 0.5, 0.25};

constexpr std::uint64_t kShortStreak = 4;
constexpr std::uint64_t kLongStreak = 32;  // Batches of random sizes never make one of these.
constexpr double kLeastLostSeconds = 0.3;
constexpr double kSlowerNetwork = 4;
constexpr double kLeastBytesASecond = 12.5e6;
constexpr std::uint64_t kLeastTimedBytes = 256 << 10;

double own_seconds(const StepSeconds& times) {
  return times.data() + times.compute() + times.send();
}

}  // namespace

void PaceCheck::SlowSteps::note(bool is_slow, std::uint32_t step) {
  streak = is_slow ? streak + 1 : 0;
  count += is_slow ? 1 : 0;
  if (streak == 1) began = step;
  if (is_slow && count == 1) first = step;
  if (streak == kShortStreak && longest < kShortStreak) first = began;
  longest = std::max(longest, streak);
}

void PaceCheck::add(const StepRow& row, const Setting& setting) {
  const auto is_unfit = [&](const auto& one) {
    return !one.second.has_seconds() ||
           one.second.seconds().aside() != row.begin()->second.seconds().aside();
  };
  if (row.size() < 2 || std::ranges::any_of(row, is_unfit)) return;
  ++judged_;
  judged_seconds_ += row.begin()->second.seconds().total();
  auto sorted = mapped(row, [](const auto& one) { return &one.second.seconds(); });
  std::ranges::sort(sorted, {}, [](const StepSeconds* one) { return own_seconds(*one); });
  const StepSeconds& usual = *sorted[(sorted.size() - 2) / 2];
  const PaceLimits& limits = setting.on_gpus ? kGpuPace : kCpuPace;
  for (const auto& [rank, step] : row) {
    const StepSeconds& own = step.seconds();
    const double late = own_seconds(own) - own_seconds(usual);
    const double rest = std::max(own.total() - late, 0.0);
    const bool is_slow = late >= std::max(limits.seconds, limits.share * rest) &&
                         usual.wait() - own.wait() >= late / 2;
    SlowSteps& slow = ranks_[rank];
    slow.note(is_slow, step.step());
    if (!is_slow) continue;
    slow.usual += rest;
    slow.data += own.data() - usual.data();
    slow.compute += own.compute() - usual.compute();
    slow.network += own.send() - usual.send();
    slow.line = step.line();
  }
  if (setting.spans_hosts) add_to_network(row, setting);
}

// The rank that came last waited for nobody, so its wait is the network's time.
void PaceCheck::add_to_network(const StepRow& row, const Setting& setting) {
  const pb::JobStep& last = std::ranges::min_element(row, {}, [](const auto& one) {
                              return one.second.seconds().wait();
                            })->second;
  const double wait = last.seconds().wait();
  shortest_wait_ = std::min(shortest_wait_, wait);
  const double allowed = setting.bytes >= kLeastTimedBytes
                             ? std::min(kSlowerNetwork * shortest_wait_,
                                        static_cast<double>(setting.bytes) / kLeastBytesASecond)
                             : kSlowerNetwork * shortest_wait_;
  const bool is_slow = wait > std::max({allowed, last.seconds().total() / 2,
                                        (setting.on_gpus ? kGpuPace : kCpuPace).wait_seconds});
  network_.note(is_slow, last.step());
  if (!is_slow) return;
  network_.network += wait;
  network_.usual += last.seconds().total() - wait;
}

// Slow steps that have cost the whole job much of its time.
bool PaceCheck::stands_out(const SlowSteps& slow) const {
  const bool is_repeated =
      slow.longest >= kShortStreak || (slow.count > kShortStreak && 2 * slow.count + 1 >= judged_);
  return is_repeated && slow.lost() >= slow.usual / 2 && slow.lost() >= judged_seconds_ / 5;
}

bool PaceCheck::is_lasting(const SlowSteps& slow) const {
  return slow.lost() >= kLeastLostSeconds && (stands_out(slow) || slow.longest >= kLongStreak);
}

Findings PaceCheck::findings() const {
  if (ranks_.empty()) return {};
  const auto milliseconds = [](double sum, const SlowSteps& slow) {
    return 1e3 * sum / static_cast<double>(slow.count);
  };
  auto counts = mapped(ranks_, [](const auto& one) { return one.second.count; });
  std::ranges::sort(counts);
  Findings findings;
  for (const auto& [rank, slow] : ranks_) {
    if (!is_lasting(slow) || slow.count < 3 * counts[(counts.size() - 2) / 2]) continue;
    const double most = std::max({slow.data, slow.compute, slow.network});
    const auto [part, action] =
        most == slow.data ? std::pair{"data loading",
                                      "Check that rank's input pipeline, storage and CPU cores, "
                                      "and what else it does between the steps."}
        : most == slow.compute
            ? std::pair{"compute",
                        "Compare the sizes of the ranks' batches. If they are equal, test that "
                        "rank's device."}
            : std::pair{"network code", "Check DDP's communication hook on that rank."};
    const std::string summary = fmt::format("Slow {} holds up the other ranks", part);
    if (const auto like = std::ranges::find(findings, summary, &F::summary);
        like != findings.end()) {
      like->add_replicas(rank);
      continue;
    }
    F& finding = findings.emplace_back(start_job_finding(
        F::STRAGGLER, summary,
        fmt::format("In {} from step {} on, rank {} took {:.0f} ms longer than the others, which "
                    "waited. Those steps would have taken {:.0f} ms.",
                    counted(static_cast<std::int64_t>(slow.count), "timed step"), slow.first, rank,
                    milliseconds(slow.lost(), slow), milliseconds(slow.usual, slow)),
        action));
    finding.add_replicas(rank);
    finding.set_step(slow.first);
    finding.set_line(slow.line);
    if (!stands_out(slow)) finding.set_severity(F::WARNING);
  }
  if (!findings.empty() || !is_lasting(network_)) return findings;
  F& finding = findings.emplace_back(start_job_finding(
      F::STRAGGLER, "A slow network holds up all ranks",
      fmt::format("From step {} on, even the rank that came last waited {:.0f} ms a step for the "
                  "collectives, beside {:.0f} ms of work.",
                  network_.first, milliseconds(network_.network, network_),
                  milliseconds(network_.usual, network_)),
      "Run `shakedown run collective` on the same hosts, to find the slow link."));
  finding.set_severity(F::WARNING);
  finding.set_cause(F::LINK);
  finding.set_step(network_.first);
  for (const auto& one : ranks_) finding.add_suspects(one.first);
  return findings;
}

}  // namespace shakedown
