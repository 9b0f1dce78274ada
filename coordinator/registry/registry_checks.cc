// How the health checks of idle workers change the registry.
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>

#include "base/ranges.h"
#include "coordinator/registry/registry.h"

namespace shakedown {
namespace {

constexpr std::int64_t kSecondsOfAnHour = 3600;
constexpr int kChecksToTrustAPort = 10;

}  // namespace

void Registry::take_check(const pb::Report& report) {
  if (report.hosts().empty()) return;
  const std::lock_guard lock(mutex_);
  roster_.begin(google::protobuf::util::TimeUtil::GetCurrentTime());
  const std::int64_t now = roster_.now().seconds();
  const Boards boards = roster_.enter(report);
  pb::FleetHost& host = roster_.host(report.hosts(0).host());
  if (host.last_checked().seconds() / kSecondsOfAnHour != now / kSecondsOfAnHour)
    roster_.update(host);
  *host.mutable_last_checked() = roster_.now();

  // The links of a host that has just booted are still coming up, so they get a second check.
  std::vector<Charge> charges = charges_of_check(report);
  for (auto& [name, device, concern] : charges) {
    if (concern.state() == pb::Concern::BAD && concern.finding().cause() != pb::Finding::DEVICE &&
        !contains(host.concerns(), concern.key(), &pb::Concern::key))
      concern.set_state(pb::Concern::SUSPECT);
  }
  raise(charges, boards);
  if (report.inconclusive().empty()) end_what_checks_no_longer_find(charges, report, boards);
  take_counters(report, boards);
}

// A port also goes down with its switch or its subnet manager, which is no fault of the host.
void Registry::end_what_checks_no_longer_find(const std::vector<Charge>& charges,
                                              const pb::Report& report, const Boards& boards) {
  int& sound = checks_with_a_sound_network_[report.hosts(0).host()];
  sound = contains(report.findings(), pb::Finding::NETWORK, &pb::Finding::kind) ? 0 : sound + 1;
  withdraw_all_but(
      charges, report, boards,
      [&](const pb::Concern& one) {
        return one.source() == pb::Concern::HEALTH &&
               (one.state() == pb::Concern::SUSPECT ||
                (one.finding().kind() == pb::Finding::NETWORK && sound >= kChecksToTrustAPort));
      },
      "The health check no longer finds it");
}

void Registry::take_counters(const pb::Report& report, const Boards& boards) {
  const std::string& host = report.hosts(0).host();
  const std::int64_t now = roster_.now().seconds();
  pb::DeviceReadings counters = readings_of(report, boards, false);
  const bool changed = std::ranges::any_of(counters.columns(), [&](const auto& column) {
    for (int place = 0; place < column.values_size(); ++place) {
      const auto& known = roster_.devices().at(counters.devices(place)).readings();
      const auto old = known.find(column.metric());
      if (!std::isnan(column.values(place)) &&
          (old == known.end() || old->second != column.values(place)))
        return true;
    }
    return false;
  });
  if (!changed || now - counters_noted_[host] < kSecondsOfAnHour) return;
  counters_noted_[host] = now;
  take_readings(std::move(counters), "");
  for (pb::FleetDevice* device : distinct(boards)) roster_.update(*device);
}

}  // namespace shakedown
