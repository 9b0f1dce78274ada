// The speeds of the same work on the same devices.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/thresholds.h"
#include "coordinator/report/comparison/run_pair.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using SpeedChange = Comparison::Speed::Change;
using Boards = std::vector<std::size_t>;

// All that a run has measured under one fingerprint. Of several figures it has the lowest, as a
// baseline does.
struct MeasuredWork {
  const pb::WorkloadResult* result = nullptr;
  std::map<std::string, std::map<Boards, const pb::Measurement*>> speeds;  // By metric.
};

std::vector<MeasuredWork> measured_work(const ComparedRun& run) {
  std::vector<MeasuredWork> all;
  std::map<std::string, std::size_t> places;
  for (const pb::WorkloadResult& result : run.report.workloads()) {
    const auto [place, fresh] = places.emplace(result.fingerprint(), all.size());
    const bool alone = fresh || result.fingerprint().empty();
    MeasuredWork& work = alone ? all.emplace_back(MeasuredWork{&result}) : all[place->second];
    for (const pb::Measurement& measured : result.measurements()) {
      if (!is_speed(measured) || !std::isfinite(measured.value()) || measured.value() <= 0)
        continue;
      Boards boards;
      for (const std::string& id : measured.devices()) {
        if (const ComparedRun::Device* device = run.device(id)) boards.push_back(device->board);
      }
      if (boards.empty() || std::ssize(boards) < measured.devices_size()) continue;
      std::ranges::sort(boards);
      const pb::Measurement*& lowest = work.speeds[measured.metric()][boards];
      if (lowest == nullptr || measured.value() < lowest->value()) lowest = &measured;
    }
  }
  return all;
}

using MeasuredDevices = std::vector<const ComparedRun::Device*>;

std::string name_measured(const MeasuredDevices& devices) {
  const pb::DeviceInfo& first = *devices.front()->info;
  if (devices.size() == 1) return name_compared(first);
  if (devices.size() == 2)
    return name_compared(first) + " with " + name_compared(*devices.back()->info);
  std::set<std::string> hosts;
  for (const ComparedRun::Device* device : devices) hosts.insert(device->info->host());
  return fmt::format("{} of {}",
                     counted(std::ssize(devices), is_gpu(first.device()) ? "GPU" : "replica"),
                     list_a_few({hosts.begin(), hosts.end()}, 1));
}

// A model's speed as a whole is timed by the wall clock, where one late wake-up spoils a short run.
bool is_timed_too_briefly(const pb::WorkloadResult& result, const std::string& metric) {
  constexpr double kLeastMilliseconds = 1000;
  const bool by_the_wall = metric == kTflops || metric == kTokens || metric == kScaling;
  return result.kind() == "train" && by_the_wall && result.has_step_ms() &&
         result.step_ms() * result.steps() < kLeastMilliseconds;
}

double middle_value(const std::vector<double>& values) {
  return (median(values, Middle::lower) + median(values, Middle::upper)) / 2;
}

class SpeedComparer {
 public:
  SpeedComparer(const RunPair& runs, Comparison& comparison)
      : runs_(runs), comparison_(comparison) {}

  void compare(const MeasuredWork& before, const MeasuredWork& after) {
    const std::size_t rows = comparison_.workloads.size();
    std::int64_t unmatched = 0;
    for (const auto& [metric, speeds] : before.speeds) unmatched += std::ssize(speeds);
    for (const auto& [metric, speeds] : after.speeds) {
      const auto earlier = before.speeds.find(metric);
      if (earlier == before.speeds.end()) {
        only_after_ += std::ssize(speeds);
        continue;
      }
      if (is_timed_too_briefly(*before.result, metric) &&
          is_timed_too_briefly(*after.result, metric)) {
        too_brief_.push_back(name_of(*after.result) + "." + metric);
        unmatched -= std::ssize(earlier->second);
        continue;
      }
      const std::int64_t matched =
          compare_metric(name_of(*after.result), metric, earlier->second, speeds);
      only_after_ += std::ssize(speeds) - matched;
      unmatched -= matched;
    }
    only_before_ += unmatched;
    if (comparison_.workloads.size() == rows) uncompared_.push_back(name_of(*after.result));
  }

  void say_what_was_left() {
    auto& gaps = comparison_.not_compared;
    if (!uncompared_.empty())
      gaps.push_back("No speed could be compared in " + list_a_few(uncompared_));
    if (!too_brief_.empty())
      gaps.push_back(list_a_few(too_brief_) +
                     ": the steps took less than 1 s in all, which is too short to time");
    if (only_before_ + only_after_ > 0) {
      gaps.push_back(fmt::format(
          "{} of the first run and {} of the second: the other run did not measure the same "
          "device, link or group",
          counted(only_before_, "speed"), with_commas(only_after_)));
    }
    if (shared_otherwise_ > 0) {
      gaps.push_back(counted(shared_otherwise_, "speed") +
                     ": the two runs put different numbers of replicas on the device");
    }
  }

 private:
  using Speeds = std::map<Boards, const pb::Measurement*>;

  // Returns how many are in both.
  std::int64_t compare_metric(const std::string& workload, const std::string& metric,
                              const Speeds& before, const Speeds& after) {
    std::vector<double> earlier;
    std::vector<double> later;
    std::vector<double> ratios;
    std::int64_t matched = 0;
    const std::size_t changes = comparison_.speeds.size();
    double noise = 0;
    for (const auto& [boards, measured] : after) {
      const auto found = before.find(boards);
      if (found == before.end()) continue;
      ++matched;
      const MeasuredDevices devices = mapped(
          measured->devices(), [&](const std::string& id) { return runs_.after.device(id); });
      if (std::ranges::any_of(devices,
                              [](auto* one) { return one->replicas != one->twin->replicas; })) {
        ++shared_otherwise_;
        continue;
      }
      const SpeedThresholds thresholds = speed_thresholds(std::ranges::all_of(
          devices, [](auto* one) { return is_gpu(one->info->device()) && one->replicas <= 1; }));
      noise = std::max(noise, 1 - thresholds.warning);
      const double was = earlier.emplace_back(found->second->value());
      const double is = later.emplace_back(measured->value());
      ratios.push_back(is / was);
      if (is >= thresholds.warning * was && was >= thresholds.warning * is) continue;
      const SpeedChange change = is > was                      ? SpeedChange::faster
                                 : is < thresholds.error * was ? SpeedChange::error
                                                               : SpeedChange::warning;
      comparison_.speeds.push_back(
          {change, workload, metric, name_measured(devices), measured, was, is / was});
    }
    if (ratios.empty()) return matched;
    const double ratio = middle_value(ratios);
    // A median is steadier than one figure, so half the margin will do.
    const bool notable = comparison_.speeds.size() > changes || std::abs(1 - ratio) >= noise / 2;
    comparison_.workloads.push_back({workload, metric, ratios.size(), middle_value(earlier),
                                     middle_value(later), ratio, std::ranges::min(ratios),
                                     notable});
    return matched;
  }

  const RunPair& runs_;
  Comparison& comparison_;
  std::vector<std::string> uncompared_;
  std::vector<std::string> too_brief_;
  std::int64_t only_before_ = 0;
  std::int64_t only_after_ = 0;
  std::int64_t shared_otherwise_ = 0;
};

std::string why_other_work(const pb::WorkloadResult& before, const pb::WorkloadResult& after) {
  if (before.fitted() == after.fitted()) return name_of(after);
  const auto fitted = [](const pb::WorkloadResult& one) {
    return one.fitted().empty() ? "as written" : "fitted with " + one.fitted();
  };
  return fmt::format("{} (first {}, then {})", name_of(after), fitted(before), fitted(after));
}

}  // namespace

void compare_speeds(const RunPair& runs, Comparison& comparison) {
  const std::vector<MeasuredWork> before = measured_work(runs.before);
  std::map<std::string, const MeasuredWork*> by_fingerprint;
  std::map<std::string, const MeasuredWork*> by_name;
  for (const MeasuredWork& work : before) {
    if (!work.result->fingerprint().empty()) by_fingerprint[work.result->fingerprint()] = &work;
    by_name[name_of(*work.result)] = &work;
  }
  SpeedComparer comparer(runs, comparison);
  std::set<const MeasuredWork*> met;
  std::vector<std::string> other_work;
  std::vector<std::string> unknown_work;
  std::vector<std::string> only_after;
  for (const MeasuredWork& work : measured_work(runs.after)) {
    const std::string name = name_of(*work.result);
    if (const auto same = by_fingerprint.find(work.result->fingerprint());
        same != by_fingerprint.end()) {
      met.insert(same->second);
      if (!work.speeds.empty() || !same->second->speeds.empty())
        comparer.compare(*same->second, work);
    } else if (const auto namesake = by_name.find(name); namesake != by_name.end()) {
      met.insert(namesake->second);
      const pb::WorkloadResult& earlier = *namesake->second->result;
      (is_same_work(earlier, *work.result) ? unknown_work : other_work)
          .push_back(why_other_work(earlier, *work.result));
    } else {
      only_after.push_back(name);
    }
  }
  std::vector<std::string> only_before;
  for (const MeasuredWork& work : before) {
    if (!met.contains(&work)) only_before.push_back(name_of(*work.result));
  }
  for (const auto& [lead, names] :
       {std::pair{"The work differs between the runs in ", &other_work},
        {"One of the runs has no fingerprint of the work in ", &unknown_work},
        {"Only the first run has ", &only_before},
        {"Only the second run has ", &only_after}}) {
    if (!names->empty()) comparison.not_compared.push_back(lead + list_a_few(*names, 6));
  }
  comparer.say_what_was_left();
  std::ranges::stable_sort(comparison.workloads, {}, [](const Comparison::Workload& one) {
    return std::pair(!one.notable, one.lowest_ratio);
  });
  std::ranges::stable_sort(comparison.speeds, {}, [](const Comparison::Speed& one) {
    return std::pair(one.change, one.change == SpeedChange::faster ? -one.ratio : one.ratio);
  });
}

}  // namespace shakedown
