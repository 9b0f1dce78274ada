#include "coordinator/diagnosis/speed/stragglers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace shakedown {
namespace {

constexpr std::size_t kMostKept = 512;
constexpr std::size_t kFewestSteps = 6;

// docs/speeds.md states these.
struct StragglerThresholds {
  double warning = 0;  // Times the typical replica's median.
  double error = 0;
  // Below this excess it is the launching of kernels, or a cold cache, that is measured,
  double least_ms = 0;
  double beyond_doubt = INFINITY;  // unless it takes so many times as long.
};
constexpr StragglerThresholds kOnGpu = {1.10, 1.16, 1.0};
constexpr StragglerThresholds kOnCpu = {1.75, 1.75, 0.1, 2.5};
constexpr StragglerThresholds kOverPcie = {
    1.5, 1.75, 1.0};  // GPUs can share a switch, or lie far from the memory.
constexpr double kLeastDeviations = 3;
constexpr double kDeviationsInMad = 1.4826;

double quantile(const std::vector<double>& sorted, double share) {
  return sorted[static_cast<std::size_t>(share * static_cast<double>(sorted.size() - 1))];
}

// `like` is sorted by median. The typical replica is a third of the way up, so that it is a healthy
// one even if half are slow.
void judge_class(const std::vector<const Timing*>& like, const StragglerThresholds& thresholds,
                 bool trains, Findings& findings) {
  const Timing& typical = *like[(like.size() - 1) / 3];
  const std::vector<double> distances =
      mapped(like, [&](const Timing* one) { return std::abs(one->median() - typical.median()); });
  const double spread = like.size() < 5 ? 0 : kDeviationsInMad * median(distances, Middle::lower);

  for (const Timing* timing : like) {
    const double excess = timing->median() - typical.median();
    const bool apart = quantile(timing->milliseconds, 0.25) > quantile(typical.milliseconds, 0.75);
    const double times = timing->median() / typical.median();
    const bool slight = excess < thresholds.least_ms && times < thresholds.beyond_doubt;
    if (!apart || slight || times < thresholds.warning || excess < kLeastDeviations * spread)
      continue;
    pb::Finding& finding = findings.emplace_back(start_finding(F::STRAGGLER));
    if (times < thresholds.error) finding.set_severity(F::WARNING);
    accuse(finding, {timing->member});
    finding.set_summary(
        fmt::format("The same work takes {:.2f} times as long as on like devices", times));
    if (trains) {
      finding.set_pass(F::FORWARD);
      finding.set_summary(fmt::format(
          "A forward pass takes {:.2f} times as long as on like devices ({:.3g} ms, not {:.3g} ms)",
          times, timing->median(), typical.median()));
    }
    finding.set_action(
        "Every step of a job waits for this device. Compare its clocks, temperature, power limit "
        "and PCIe link with the others', and look for other work on it.");
  }
}

}  // namespace

void TimeSample::add(std::uint64_t nanoseconds) {
  if (seen_++ % stride_ == 0) kept_.push_back(nanoseconds);
  if (kept_.size() < kMostKept) return;
  for (std::size_t i = 0; i < kMostKept / 2; ++i) kept_[i] = kept_[2 * i];
  kept_.resize(kMostKept / 2);
  stride_ *= 2;
}

std::vector<double> TimeSample::milliseconds() const {
  std::vector<double> times;
  const std::size_t first = kept_.size() < 2 * kFewestSteps ? 0 : kept_.size() / 2;
  for (std::size_t i = first; i < kept_.size(); ++i)
    times.push_back(1e-6 * static_cast<double>(kept_[i]));
  std::ranges::sort(times);
  return times;
}

Speeds judge_speeds(std::span<const Timing> timings, bool on_cpu, const WorkloadKind& kind) {
  std::map<std::string, std::vector<const Timing*>> classes;
  for (const Timing& timing : timings) {
    // A clock that is too coarse for the pass reads zero.
    if (timing.milliseconds.size() >= kFewestSteps && timing.median() > 0)
      classes[timing.signature].push_back(&timing);
  }
  Speeds speeds;
  for (auto& [signature, like] : classes) {
    if (like.size() < 2) continue;
    std::ranges::sort(like, {}, &Timing::median);
    judge_class(like,
                on_cpu                 ? kOnCpu
                : kind.times_host_link ? kOverPcie
                                       : kOnGpu,
                !kind.is_drill, speeds.findings);
    for (const Timing* timing : like) speeds.compared.push_back(timing->member.id);
  }
  return speeds;
}

}  // namespace shakedown
