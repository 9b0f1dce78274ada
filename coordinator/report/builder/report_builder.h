#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "coordinator/diagnosis/speed/shortfalls.h"
#include "coordinator/fleet/fleet.h"

namespace shakedown {

// A run's report in the making. It joins the trials' findings to those about workers and hardware,
// and so knows which replicas are still fit to run.
class ReportBuilder {
 public:
  ReportBuilder(Fleet& fleet, RunObserver& observer, pb::Report report);

  // Before `open`: it goes on from the report of a burn-in that resumes.
  void take_over(pb::Report earlier);
  // For a burn-in. Each report then has the schedule of its moment.
  void keep_schedule(std::function<pb::Schedule()> source) { schedule_ = std::move(source); }
  // Enters the fleet's hosts and replicas. `preflight` are findings that no trial can add to.
  void open(Findings preflight, const std::vector<std::string>& expected_hosts);

  pb::Report& report() { return report_; }
  void note_gap(const std::string& gap);
  void note_gaps(const std::vector<std::string>& gaps) {
    for (const std::string& gap : gaps) note_gap(gap);
  }

  // Keeps only the first so many entries of not_covered and of inconclusive.
  void forget_notes_after(int gaps, int doubts);

  // In a burn-in, the workload's entry starts blank in each cycle. Between these two calls only
  // the snapshots have what the earlier cycles have put in it.
  void set_aside(int index);
  void join_back();
  // From now on, steps count towards this workload.
  void begin_workload(pb::WorkloadResult& result);
  // That replica has been checked up to this step of it.
  void reach(std::uint32_t replica, std::uint32_t steps);
  std::uint32_t reached(std::uint32_t replica) const { return reached_[replica]; }
  // Called often. Now and then it gives the observer a snapshot.
  void show_progress();
  // `listener` is called before each of those snapshots.
  void before_progress(std::function<void()> listener) { before_progress_ = std::move(listener); }

  // The findings of one trial.
  void add(const Findings& findings);
  // Of speeds against --min or a baseline, and against the hardware. Their replicas are fit to go
  // on.
  void add_missed_floors(const Findings& findings);
  void add_shortfalls(const Shortfalls& shortfalls);
  // Whether one of those names any of these as an error.
  bool falls_short(Area area, const Members& members, bool with_a_reason = false) const;
  // One of those, and the same with what has been learnt since.
  void replace(const pb::Finding& vague, const pb::Finding& better);
  // The same where its culprits stay the same, so that it is no more like any other than it was.
  void revise(const pb::Finding& known, const pb::Finding& better);
  // What the trials that still run have found so far.
  void set_pending(Findings findings);
  // From the next `refresh` on, no replica of this host is fit, though it has no finding of its
  // own.
  void drop_host(const std::string& host);
  bool has_dropped(const std::string& host) const { return dropped_hosts_.contains(host); }
  // Looks at the workers and the hardware again, if there is news of them; returns whether there
  // was.
  bool refresh();

  const Findings& findings() const { return all_; }
  bool has_error() const;
  bool has_pending() const { return !pending_.empty(); }
  double seconds() const;  // Since the run began, without its pauses.
  Members fit(Members members) const;
  bool are_fit(const Members& members) const { return fit(members).size() == members.size(); }

  // As it would stand if the run were killed now, and as it stands.
  pb::Report snapshot() const;
  // `live_hosts` are known to have outlived the run.
  pb::Report close(const std::set<std::string>& live_hosts);

 private:
  // A finding's kind, its workload, and a replica or a host that it names.
  using FindingKey = std::tuple<int, std::string, std::string>;

  void update();
  static std::vector<FindingKey> keys_of(const pb::Finding& finding);
  void note_the_dropped();
  pb::Report fill_in(pb::Report report) const;
  void fill_in_devices(pb::Report& report) const;
  void fill_in_hosts(pb::Report& report) const;

  Fleet& fleet_;
  RunObserver& observer_;
  pb::Report report_;
  Clock::time_point began_ = Clock::now();
  Milliseconds shown_{};
  pb::WorkloadResult* workload_ = nullptr;
  std::vector<std::uint32_t> reached_;
  std::function<pb::Schedule()> schedule_;
  std::function<void()> before_progress_;
  pb::Report earlier_;  // Its findings, devices, hosts and replicas, from before a pause.
  std::optional<std::pair<int, pb::WorkloadResult>> set_aside_;        // With its index.
  std::map<FindingKey, std::pair<double, std::uint32_t>> first_seen_;  // The seconds and the cycle.
  std::set<std::string> gaps_;
  Findings preflight_;
  Findings of_trials_;
  Findings pending_;
  Findings missed_floors_;
  Shortfalls shortfalls_;
  Findings of_shortfalls_;
  std::map<std::pair<Area, std::uint32_t>, bool> falling_short_;  // Whether it has a reason.
  Findings all_;
  std::set<std::uint32_t> unfit_;
  std::set<std::string> dropped_hosts_;
  std::optional<std::uint64_t> news_seen_ = 0;
  bool opened_ = false;
  bool closed_ = false;
};

}  // namespace shakedown
