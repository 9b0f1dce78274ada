#pragma once

#include <mutex>

#include "coordinator/registry/concerns.h"
#include "coordinator/registry/roster.h"

namespace shakedown {

// What the service knows of its hosts and devices over all runs. It answers from memory, and any
// thread may call it. A change shows at once, and is on disk after the next `save`.
class Registry {
 public:
  // It takes in the stored runs that it has not seen, such as those of an older version. Throws
  // StoreError.
  Registry(Store& store, Log log);

  // Any draft of a run that is stored, and its last one once.
  void take_run(const pb::RunSummary& summary, const pb::Report& report);
  // The report of an idle worker's health check.
  void take_check(const pb::Report& report);
  void meet_worker(const std::string& host, const std::vector<std::string>& aliases);
  void set_workers(const std::vector<pb::RunList::Host>& hosts);
  void forget_before(std::chrono::system_clock::time_point time);

  // These three throw StoreError; `mark` also InputError, and then has changed nothing.
  void save();
  pb::FleetStatus mark(const pb::FleetMark& mark);
  void record_handoffs(const std::string& host, const std::vector<pb::Handoff>& handoffs,
                       const std::string& event);

  bool has_changes();
  std::vector<pb::FleetHost> hosts();
  // For the runs that do not name them.
  std::vector<pb::LeftOutHost> left_out();
  // Nothing if there is no such host or device. Throws InputError if the name is ambiguous.
  std::optional<pb::FleetStatus> status(const std::string& name);

 private:
  struct Subjects {
    std::vector<pb::FleetHost*> hosts;
    std::vector<pb::FleetDevice*> devices;
  };

  void catch_up();
  void enter_run(const pb::Report& report, bool is_over);
  void raise(const std::vector<Charge>& charges, const Boards& boards);
  void withdraw_all_but(const std::vector<Charge>& charges, const pb::Report& report,
                        const Boards& boards, const Roster::Choice& is_its_own,
                        const std::string& why);
  void take_passes(const pb::Report& report, const Boards& boards);
  template <class Subject>
  void take_pass(Subject& subject, const pb::Report& report);
  void end_what_checks_no_longer_find(const std::vector<Charge>& charges, const pb::Report& report,
                                      const Boards& boards);
  void take_counters(const pb::Report& report, const Boards& boards);
  void take_readings(pb::DeviceReadings readings, const std::string& run_id);
  void judge_trends(pb::FleetDevice& device);
  template <class Subject>
  void set_by_hand(Subject& subject, const pb::FleetMark& mark, bool has_a_gpu);
  Subjects find(const std::string& name);

  Store& store_;
  Log log_;
  std::mutex saving_;  // Keeps the saves in order. It is taken before the next.
  std::mutex mutex_;   // Guards the rest.
  Roster roster_;
  Trends trends_;
  std::vector<std::string> warnings_;
  std::vector<Store::Readings> new_readings_;
  std::map<std::string, int> checks_with_a_sound_network_;  // In a row, by host.
  std::map<std::string, std::int64_t> counters_noted_;      // When a check's last were, by host.
};

}  // namespace shakedown
