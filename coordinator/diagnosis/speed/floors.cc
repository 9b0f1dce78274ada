#include "coordinator/diagnosis/speed/floors.h"

#include <fmt/format.h>

#include <set>

#include "base/ranges.h"
#include "coordinator/diagnosis/speed/baseline.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/thresholds.h"

namespace shakedown {
namespace {

// One finding for each replica by itself, for each host's links and groups, and for those between
// hosts.
class MissedFloors {
 public:
  MissedFloors(const pb::WorkloadResult& result, const Members& members)
      : result_(result), members_(members) {}

  void add(const pb::Measurement& measured, double wanted, F::Severity severity,
           const std::string& source) {
    const Members of = picked(members_, measured.replicas());
    const std::string host = by_host(of).size() == 1 ? of[0].host : "";
    auto& [share, finding] = worst_[{measured.metric(), host, of.size() == 1 ? of[0].id + 1 : 0}];
    if (of.size() == 1 && finding.replicas().empty()) accuse(finding, of);
    if (of.size() > 1) {
      std::set<std::uint32_t> suspects(finding.suspects().begin(), finding.suspects().end());
      suspects.insert(measured.replicas().begin(), measured.replicas().end());
      finding.mutable_suspects()->Assign(suspects.begin(), suspects.end());
      if (!host.empty()) add_host(finding, host);
    }
    if (share && *share <= measured.value() / wanted) return;
    share = measured.value() / wanted;
    finding.set_severity(severity);
    finding.set_summary(fmt::format("{} is {:.4g}, below {} of {:.4g}", measured.metric(),
                                    measured.value(), source, wanted));
  }

  Findings findings(const char* action) const {
    Findings all;
    for (const auto& [place, worst] : worst_) {
      F& finding = all.emplace_back(worst.second);
      finding.set_kind(F::BELOW_EXPECTED);
      finding.set_disposition(F::RETEST);
      finding.set_workload(result_.name());
      finding.set_setting(result_.setting());
      finding.set_action(action);
    }
    return all;
  }

 private:
  const pb::WorkloadResult& result_;
  const Members& members_;
  std::map<std::tuple<std::string, std::string, std::uint32_t>, std::pair<std::optional<double>, F>>
      worst_;
};

}  // namespace

std::string Floor::name() const { return workload.empty() ? metric : workload + "." + metric; }

std::string Floor::text() const { return fmt::format("{}={:g}", name(), value); }

const Floor* find_floor(const std::vector<Floor>& floors, const std::string& workload,
                        const std::string& metric) {
  const Floor* found = nullptr;
  const auto weight = [](const Floor& floor) {
    return std::pair{!floor.workload.empty(), floor.value};
  };
  for (const Floor& floor : floors) {
    if (floor.covers(workload) && floor.metric == metric &&
        (found == nullptr || weight(floor) > weight(*found)))
      found = &floor;
  }
  return found;
}

void set_floors(const std::vector<Floor>& floors, pb::WorkloadResult& result) {
  for (pb::Measurement& measured : *result.mutable_measurements()) {
    if (const Floor* floor = find_floor(floors, result.name(), measured.metric()))
      measured.set_floor(floor->value);
  }
}

Findings judge_floors(const std::vector<Floor>& floors, const pb::WorkloadResult& result,
                      const Members& members) {
  MissedFloors misses(result, members);
  for (const pb::Measurement& measured : result.measurements()) {
    const Floor* floor = find_floor(floors, result.name(), measured.metric());
    if (floor != nullptr && measured.value() < floor->value)
      misses.add(measured, floor->value, F::ERROR, "the floor");
  }
  return misses.findings(
      "If the floor is right for this hardware, check clocks, power limits, cooling and "
      "links, and look for other work on it.");
}

bool is_measured(const Floor& floor, const pb::WorkloadResult& result) {
  return floor.covers(result.name()) &&
         contains(result.measurements(), floor.metric, &pb::Measurement::metric);
}

void LowestSpeed::add(const pb::WorkloadResult& result, const pb::Measurement& measured,
                      double floor, const std::string& source) {
  if (count_++ > 0 && measured.value() / floor >= lowest_.value() / lowest_.floor()) return;
  lowest_.set_required(fmt::format("{}.{} >= {:.4g}{}", result.name(), measured.metric(), floor,
                                   source.empty() ? "" : ", " + source));
  lowest_.set_measured(
      fmt::format("{:.4g} in {}{} on {}", measured.value(), result.name(),
                  result.setting().empty() ? "" : " with " + result.setting(),
                  name_replicas({measured.replicas().begin(), measured.replicas().end()})));
  lowest_.set_verdict(measured.value() < floor ? pb::FAIL : pb::PASS);
  lowest_.set_workload(result.name());
  lowest_.set_metric(measured.metric());
  lowest_.set_floor(floor);
  lowest_.set_value(measured.value());
}

pb::Criterion LowestSpeed::criterion(const std::string& name) const {
  pb::Criterion criterion = lowest_;
  criterion.set_name(name);
  if (count_ > 1)
    criterion.set_measured(fmt::format("{}, the lowest of {}", lowest_.measured(), count_));
  return criterion;
}

Regressions judge_baseline(const pb::Report& baseline, const pb::WorkloadResult& result,
                           const Members& members) {
  const Standard before = standard_of(baseline, result.fingerprint());
  Regressions regressions;
  MissedFloors misses(result, members);
  std::set<std::uint32_t> unknown;
  std::map<std::string, int> sharers;
  for (const Member& member : members) ++sharers[member.device];
  for (const pb::Measurement& measured : result.measurements()) {
    if (!is_speed(measured)) continue;
    const auto found = before.find(key_of(measured));
    if (found == before.end()) {
      unknown.insert(measured.replicas().begin(), measured.replicas().end());
      ++regressions.not_compared;
      continue;
    }
    const std::string& device = measured.devices(0);
    const bool own_gpu = is_gpu(device) && sharers.at(device) == 1;
    const SpeedThresholds thresholds = speed_thresholds(own_gpu);
    regressions.compared[measured.metric()].add(
        result, measured, thresholds.error * found->second,
        fmt::format("{:g}% of {:.4g}", 100 * thresholds.error, found->second));
    if (measured.value() >= thresholds.warning * found->second) continue;
    misses.add(measured, found->second,
               measured.value() < thresholds.error * found->second ? F::ERROR : F::WARNING,
               "the baseline");
  }
  regressions.findings = misses.findings(
      "The same devices were faster in that run. Compare the two reports' "
      "clocks, power limits, temperatures and library versions.");
  if (!unknown.empty()) {
    regressions.gaps.push_back(fmt::format(
        "Some speeds of {} against the baseline: it has no passing run of the same work on "
        "the devices of {}",
        result.name(), name_replicas({unknown.begin(), unknown.end()})));
  }
  return regressions;
}

}  // namespace shakedown
