#include "coordinator/report/comparison/comparison.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/comparison/run_pair.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

std::vector<std::string> what_got_worse(const Comparison& comparison) {
  using C = Comparison;
  std::vector<std::string> reasons;
  const auto count = [&](const auto& items, const auto& is_worse, const char* noun,
                         const char* rest) {
    if (const auto number = std::ranges::count_if(items, is_worse); number > 0)
      reasons.push_back(counted(number, noun) + rest);
  };
  count(
      comparison.findings,
      [](const C::Finding& one) {
        return one.change == C::Finding::Change::fresh && one.finding->severity() == F::ERROR;
      },
      "new error", "");
  count(comparison.hosts, &C::Host::worse, "host", " with a worse verdict");
  count(
      comparison.devices, [](const C::Device& one) { return one.worse && one.after != nullptr; },
      "GPU", " with a worse verdict");
  count(
      comparison.devices, [](const C::Device& one) { return one.worse && one.after == nullptr; },
      "GPU", " missing");
  count(
      comparison.counters,
      [](const C::Counter& one) {
        return one.name == kUncorrectedCounter && one.after > one.before;
      },
      "GPU", " with more uncorrectable memory errors");
  count(
      comparison.speeds, [](const C::Speed& one) { return one.change == C::Speed::Change::error; },
      "speed", " far lower");
  if (reasons.empty() && comparison.after->verdict() == pb::FAIL &&
      comparison.before->verdict() != pb::FAIL)
    reasons.emplace_back("the second run failed");
  return reasons;
}

// Why it means nothing that nothing got worse.
std::vector<std::string> why_not_compared(const RunPair& runs) {
  const auto continues = [](const ComparedRun::Device& one) {
    return one.twin != nullptr || one.stand_in != nullptr;
  };
  // Such as one that never came, or whose driver failed.
  const auto had_no_device = [&](const pb::HostResult& host) {
    return runs.after.host(host.host()) != nullptr &&
           !contains(runs.before.report.devices(), host.host(), &pb::DeviceInfo::host);
  };
  const auto was_run_before = [&](const pb::WorkloadResult& later) {
    return std::ranges::any_of(runs.before.report.workloads(),
                               [&](const auto& earlier) { return is_same_work(earlier, later); });
  };
  std::vector<std::string> reasons;
  if (std::ranges::none_of(runs.after.devices, continues) &&
      std::ranges::none_of(runs.before.report.hosts(), had_no_device))
    reasons.emplace_back("the runs have no device in common");
  if (std::ranges::none_of(runs.after.report.workloads(), was_run_before))
    reasons.emplace_back("the runs have no work in common");
  if (!runs.after.is_finished()) {
    reasons.emplace_back("the second run has not finished");
  } else if (runs.after.report.verdict() == pb::INCONCLUSIVE) {
    reasons.emplace_back("the second run is inconclusive");
  }
  return reasons;
}

void add_notes(const RunPair& runs, Comparison& comparison) {
  const pb::Report& before = runs.before.report;
  const pb::Report& after = runs.after.report;
  if (before.run_id() == after.run_id()) {
    comparison.notes.emplace_back("Both reports are of the same run.");
  } else if (after.has_started() && before.started().seconds() > after.started().seconds()) {
    comparison.notes.emplace_back("The first run is the newer one. Usually the older comes first.");
  }
  for (const auto& [report, which] : {std::pair{&before, "first"}, {&after, "second"}}) {
    if (!report->inconclusive().empty()) {
      comparison.notes.push_back(
          fmt::format("The {} run is incomplete: {}", which, report->inconclusive(0)));
    }
    if (!report->injected().empty())
      comparison.notes.push_back(fmt::format("The {} run had a fault injected on purpose.", which));
    if (on_cpu(*report))
      comparison.notes.push_back(fmt::format("The {} run used the CPU, and tested no GPU.", which));
  }
}

}  // namespace

Comparison compare_reports(const pb::Report& before, const pb::Report& after) {
  const RunPair runs(before, after);
  Comparison comparison{.before = &before, .after = &after};
  for (const auto step : {compare_hosts, compare_devices, compare_findings, compare_settings,
                          compare_counters, compare_speeds, add_notes})
    step(runs, comparison);
  comparison.outcome = Comparison::Outcome::worse;
  comparison.reasons = what_got_worse(comparison);
  if (!comparison.reasons.empty()) return comparison;
  comparison.reasons = why_not_compared(runs);
  comparison.outcome = comparison.reasons.empty() ? Comparison::Outcome::not_worse
                                                  : Comparison::Outcome::not_compared;
  return comparison;
}

int exit_code(Comparison::Outcome outcome) {
  return outcome == Comparison::Outcome::not_worse ? kExitPass
         : outcome == Comparison::Outcome::worse   ? kExitFail
                                                   : kExitInconclusive;
}

}  // namespace shakedown
