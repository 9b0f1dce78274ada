#pragma once

#include <list>
#include <map>
#include <set>

#include "coordinator/experiments/repeat_trial.h"
#include "coordinator/trial/trial_runner.h"

namespace shakedown {

// Has each device that gave a wrong bit repeat that operation. The run no longer uses such a
// device, so this goes on whenever anybody polls the fleet, while the others run this workload and
// the next. Only the controls take a healthy device's time.
class RepeatExperiments {
 public:
  struct Settings {
    Milliseconds budget{};          // For each finding.
    std::uint64_t clean_calls = 0;  // With 0, no finding's operation is repeated.
  };

  struct FollowUp {
    ReplicaIds failed;
    ReplicaIds unfinished;  // With the workload's `repeat`.
  };

  RepeatExperiments(Fleet& fleet, RunObserver& observer, ReportBuilder& builder, Settings settings);
  RepeatExperiments(const RepeatExperiments&) = delete;
  RepeatExperiments& operator=(const RepeatExperiments&) = delete;
  ~RepeatExperiments() { fleet_.on_each_poll(nullptr); }

  // Begins with the findings that this trial has left in the report.
  void look_into(const TrialRunner::Ended& trial);

  bool may_change_a_finding() const;
  // Whether that replica repeats an operation now, and whether it has done so and is idle again.
  bool is_using(std::uint32_t replica) const;
  bool has_finished_with(std::uint32_t replica) const;

  // The rest wait, and no other trial may run.

  // Has the members of trials that passed repeat the workload's `repeat`. Without one, a GPU that
  // had no peer compares its parts on the model's largest product, once for each unit: one that is
  // always wrong in the same way agrees with itself.
  FollowUp follow_passes(const std::vector<TrialRunner::Ended>& trials);
  // Waits for those that would disturb another replica, and runs the controls that are due.
  void catch_up();
  void finish();

 private:
  struct Inquiry {
    Inquiry(const TrialRunner::Ended& trial, const Member& member, pb::Finding finding);

    bool is_busy() const { return !repeats->trial().is_over() || (units && !units->is_over()); }

    TrialSpec spec;
    pb::Finding base;   // As it was before the repeats.
    pb::Finding known;  // With what they have shown.
    bool is_reported = true;
    bool has_news = true;  // Until the repeats' end has been judged.
    bool wants_controls = false;
    Milliseconds time_left{};  // For the controls.
    std::optional<RepeatTrial> repeats;
    std::optional<PlannedWorkload> units_model;
    std::optional<Trial> units;
  };

  Inquiry& begin(const TrialRunner::Ended& trial, const Member& member, const pb::Finding& finding,
                 std::uint64_t clean_calls);
  std::optional<pb::Operation> choose_operation(const TrialRunner::Ended& trial,
                                                const Member& member);
  bool is_available(const Member& suspect, const TrialSpec& spec) const;
  void advance(const std::vector<Fleet::Event>& events);
  void take_news(Inquiry& inquiry);
  void begin_units(Inquiry& inquiry);
  void run_controls(Inquiry& inquiry);
  void publish(Inquiry& inquiry, const pb::Finding& finding);
  bool are_alike(const Member& suspect, const Member& other) const;
  Members like_devices(const Member& suspect) const;
  const pb::Finding* find_in_report(const pb::Finding& finding) const;
  bool may_go_on(const Inquiry& inquiry) const;
  void wait_while(const std::function<bool()>& is_busy);

  Fleet& fleet_;
  RunObserver& observer_;
  ReportBuilder& builder_;
  Settings settings_;
  // Its own copies, since an inquiry can outlast its workload.
  std::map<const pb::Workload*, PlannedWorkload> models_;
  std::list<Inquiry> inquiries_;
  std::list<RepeatTrial> controls_;
  std::set<std::pair<std::string, std::string>> compared_;  // The device and the unit.
};

}  // namespace shakedown
