#include "coordinator/diagnosis/speed/baseline.h"

#include <algorithm>

#include "coordinator/diagnosis/speed/meter.h"

namespace shakedown {
namespace {

// A fault of a model or a library says nothing against the speeds of other workloads.
std::set<std::uint32_t> doubtful_replicas(const pb::Report& report) {
  std::set<std::uint32_t> doubtful;
  std::set<std::string> hosts;
  for (const F& finding : report.findings()) {
    const bool of_speed = finding.kind() == F::BELOW_EXPECTED || finding.kind() == F::STRAGGLER;
    if (finding.severity() != F::ERROR || (finding.hosts().empty() && !of_speed)) continue;
    doubtful.insert(finding.replicas().begin(), finding.replicas().end());
    doubtful.insert(finding.suspects().begin(), finding.suspects().end());
    if (finding.replicas().empty() && finding.suspects().empty())
      hosts.insert(finding.hosts().begin(), finding.hosts().end());
  }
  for (const pb::ReplicaResult& replica : report.replicas()) {
    if (hosts.contains(replica.host())) doubtful.insert(replica.replica());
  }
  return doubtful;
}

void keep_the_lowest(Standard& standard, SpeedKey key, double value) {
  double& lowest = standard.try_emplace(std::move(key), value).first->second;
  lowest = std::min(lowest, value);
}

}  // namespace

SpeedKey key_of(const pb::Measurement& measurement) {
  return {measurement.metric(), {measurement.devices().begin(), measurement.devices().end()}};
}

Standard standard_of(const pb::Report& baseline, const std::string& fingerprint) {
  const std::set<std::uint32_t> doubtful = doubtful_replicas(baseline);
  const bool may_add =
      baseline.verdict() == pb::PASS ||
      std::ranges::count(baseline.criteria(), kBaselineFlag, &pb::Criterion::name) == 0;
  Standard handed_on;
  Standard own;
  for (const pb::WorkloadResult& earlier : baseline.workloads()) {
    if (earlier.fingerprint() != fingerprint) continue;
    for (const pb::Measurement& measured : earlier.measurements()) {
      if (!(measured.value() > 0)) continue;
      SpeedKey key = key_of(measured);
      if (is_standard(measured)) {
        key.first.erase(0, kStandardPrefix.size());
        keep_the_lowest(handed_on, std::move(key), measured.value());
      } else if (may_add && earlier.verdict() == pb::PASS && is_speed(measured) &&
                 std::ranges::none_of(measured.replicas(),
                                      [&](std::uint32_t id) { return doubtful.contains(id); })) {
        keep_the_lowest(own, std::move(key), measured.value());
      }
    }
  }
  handed_on.merge(own);
  return handed_on;
}

void hand_on_standard(const pb::Report& baseline, pb::WorkloadResult& result) {
  auto& all = *result.mutable_measurements();
  all.erase(std::remove_if(all.begin(), all.end(), is_standard), all.end());
  for (const auto& [key, value] : standard_of(baseline, result.fingerprint())) {
    pb::Measurement& row = *all.Add();
    row.set_metric(std::string(kStandardPrefix) + key.first);
    row.set_value(value);
    row.mutable_devices()->Add(key.second.begin(), key.second.end());
  }
}

}  // namespace shakedown
