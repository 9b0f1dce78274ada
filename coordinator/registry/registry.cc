// How runs change the registry.
#include "coordinator/registry/registry.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/report/fleet_text.h"
#include "coordinator/report/status.h"

namespace shakedown {
namespace {

using google::protobuf::util::TimeUtil;

constexpr std::size_t kRunsOfASave = 50;

}  // namespace

Registry::Registry(Store& store, Log log)
    : store_(store), log_(std::move(log)), roster_(store.fleet()) {
  store_.read_readings(
      [&](const pb::DeviceReadings& readings) { trends_.add(readings, roster_.devices()); });
  catch_up();
  warnings_ = trends_.warnings();
}

// Each save is whole, and says which runs it has, so a kill loses nothing and counts nothing twice.
void Registry::catch_up() {
  const std::vector<std::string> ids = store_.runs_without_readings();
  if (ids.empty()) return;
  log_(fmt::format("Reading {} for the hosts' states and the devices' trends",
                   counted(std::ssize(ids), "stored run")));
  const Log log = std::exchange(log_, [](const std::string& /*event*/) {});
  for (const std::string& id : ids) {
    std::optional<Store::Run> run;
    try {
      run = store_.find(id);
    } catch (const StoreError& error) {
      log(fmt::format("Run {} is passed over: {}", id, error.what()));
    }
    if (!run) continue;
    Roster::Time ended =
        run->report.has_started() ? run->report.started() : run->summary.submitted();
    ended.set_seconds(ended.seconds() + std::lround(run->report.seconds()));
    roster_.begin(ended, id);
    run->report.set_run_id(id);
    enter_run(run->report, true);
    if (new_readings_.size() >= kRunsOfASave) save();
  }
  save();
  log_ = log;
}

void Registry::take_run(const pb::RunSummary& summary, const pb::Report& report) {
  const std::lock_guard lock(mutex_);
  roster_.begin(TimeUtil::GetCurrentTime(), report.run_id());
  enter_run(report, is_over(summary.state()));
  if (is_over(summary.state())) warnings_ = trends_.warnings();
}

void Registry::enter_run(const pb::Report& report, bool is_over) {
  const Boards boards = roster_.enter(report);
  const std::vector<Charge> charges = charges_of_run(report, is_over);
  const std::string prefix = key_prefix_of(report);
  raise(charges, boards);
  withdraw_all_but(
      charges, report, boards,
      [&](const pb::Concern& one) { return one.key().starts_with(prefix); },
      "The run has found another cause");
  if (!is_over) return;
  take_passes(report, boards);
  take_readings(readings_of(report, boards, true), report.run_id());
  for (pb::FleetDevice* device : distinct(boards)) {
    device->set_run_count(device->run_count() + 1);
    judge_trends(*device);
    roster_.update(*device);
  }
}

void Registry::raise(const std::vector<Charge>& charges, const Boards& boards) {
  for (const auto& [host, device, concern] : charges) {
    if (device.empty()) {
      roster_.raise(roster_.host(host), concern);
    } else if (boards.contains(device)) {
      roster_.raise(*boards.at(device), concern);
    }
  }
}

void Registry::withdraw_all_but(const std::vector<Charge>& charges, const pb::Report& report,
                                const Boards& boards, const Roster::Choice& is_its_own,
                                const std::string& why) {
  std::set<std::pair<const void*, std::string>> upheld;
  for (const auto& [host, device, concern] : charges) {
    if (device.empty()) upheld.emplace(&roster_.host(host), concern.key());
    if (boards.contains(device)) upheld.emplace(boards.at(device), concern.key());
  }
  const auto withdraw = [&](auto& subject) {
    roster_.end(
        subject,
        [&](const pb::Concern& one) {
          return is_its_own(one) && !upheld.contains({&subject, one.key()});
        },
        why, true);
  };
  for (const pb::HostResult& host : report.hosts()) {
    if (roster_.hosts().contains(host.host())) withdraw(roster_.host(host.host()));
  }
  for (pb::FleetDevice* device : distinct(boards)) withdraw(*device);
}

void Registry::take_passes(const pb::Report& report, const Boards& boards) {
  for (const pb::HostResult& host : report.hosts()) {
    if (host.verdict() == pb::PASS) take_pass(roster_.host(host.host()), report);
  }
  std::map<pb::FleetDevice*, bool> passed;
  for (const pb::ReplicaResult& replica : report.replicas()) {
    if (const auto board = boards.find(replica.device()); board != boards.end())
      passed.emplace(board->second, true).first->second &= replica.verdict() == pb::PASS;
  }
  for (const auto& [device, has_passed] : passed) {
    if (has_passed) take_pass(*device, report);
  }
}

template <class Subject>
void Registry::take_pass(Subject& subject, const pb::Report& report) {
  const auto is_retested = [&](const pb::Concern& one) {
    if (one.source() == pb::Concern::RUN) return !one.key().starts_with(key_prefix_of(report));
    return one.source() != pb::Concern::TREND && one.since() <= report.started() &&
           one.run_id() != report.run_id();
  };
  *subject.mutable_last_passed() = roster_.now();
  roster_.end(
      subject,
      [&](const pb::Concern& one) {
        return is_retested(one) && lack_of_retest(one, report).empty();
      },
      "It has passed a retest");
  roster_.update(subject);
  if constexpr (std::is_same_v<Subject, pb::FleetHost>) {
    for (const pb::Concern& one : subject.concerns()) {
      if (one.state() < pb::Concern::BAD || !is_retested(one)) continue;
      roster_.note(subject, pb::FleetEvent::STATE,
                   "It has passed a run, but a retest needs " + lack_of_retest(one, report));
    }
  }
}

void Registry::take_readings(pb::DeviceReadings readings, const std::string& run_id) {
  *readings.mutable_time() = roster_.now();
  for (const pb::DeviceReadings::Column& column : readings.columns()) {
    for (int place = 0; column.workload().empty() && place < column.values_size(); ++place) {
      if (std::isnan(column.values(place))) continue;
      pb::FleetDevice& device = roster_.devices().at(readings.devices(place));
      (*device.mutable_readings())[column.metric()] = column.values(place);
    }
  }
  trends_.add(readings, roster_.devices());
  new_readings_.push_back({run_id, std::move(readings)});
}

void Registry::judge_trends(pb::FleetDevice& device) {
  const std::optional<std::string> decline = trends_.judge(device);
  if (!decline) {
    return roster_.end(
        device, [](const pb::Concern& one) { return one.source() == pb::Concern::TREND; },
        "Its speed no longer falls");
  }
  pb::Concern concern;
  concern.set_state(pb::Concern::SUSPECT);
  concern.set_source(pb::Concern::TREND);
  concern.set_key("trend/");
  concern.set_reason(*decline);
  roster_.raise(device, concern);
}

void Registry::forget_before(std::chrono::system_clock::time_point time) {
  const std::lock_guard lock(mutex_);
  trends_.forget_before(std::chrono::system_clock::to_time_t(time));
}

bool Registry::has_changes() {
  const std::lock_guard lock(mutex_);
  return roster_.has_changes() || !new_readings_.empty();
}

void Registry::save() {
  const std::lock_guard saving(saving_);
  std::unique_lock lock(mutex_);
  const Store::FleetRows rows = roster_.take_changes();
  const std::vector<Store::Readings> readings = std::exchange(new_readings_, {});
  lock.unlock();
  if (rows.hosts.empty() && rows.devices.empty() && rows.events.empty() && readings.empty()) return;
  try {
    store_.save(rows, readings);
  } catch (const StoreError&) {
    lock.lock();
    roster_.give_back(rows);
    new_readings_.insert(new_readings_.begin(), readings.begin(), readings.end());
    throw;
  }
  for (const pb::FleetEvent& event : rows.events) {
    if (event.kind() != pb::FleetEvent::HANDOFF) log_(describe_event(event));
  }
}

}  // namespace shakedown
