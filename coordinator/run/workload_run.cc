#include "coordinator/run/workload_run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ranges.h"
#include "coordinator/diagnosis/causes/causes.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "coordinator/diagnosis/speed/trial_speeds.h"
#include "coordinator/diagnosis/verdict/coverage.h"
#include "coordinator/experiments/cause_experiments.h"
#include "coordinator/experiments/culprit_search.h"
#include "coordinator/experiments/host_scaling.h"
#include "coordinator/experiments/speed_checks.h"
#include "coordinator/planning/groups.h"
#include "coordinator/run/request.h"
#include "coordinator/run/training_figures.h"
#include "proto/protocol.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

using Ended = TrialRunner::Ended;

// Loading the libraries shows no progress, nor does NCCL's connecting, and on a cold machine both
// take long.
constexpr Milliseconds kGpuStartUp = 120s;
constexpr Milliseconds kCpuStartUp = 10s;
constexpr Milliseconds kConnectingEachPeer = 250ms;  // An all-to-all joins all pairs.
constexpr double kEnoughMemoryPercent = 89.9;

class WorkloadRun {
 public:
  WorkloadRun(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
              RepeatExperiments& repeats, const RunRequest& request, int index,
              Milliseconds& budget)
      : fleet_(fleet),
        observer_(observer),
        builder_(builder),
        repeats_(repeats),
        request_(request),
        workload_(request.workloads[index]),
        model_(workload_),
        result_(*builder.report().mutable_workloads(index)),
        trials_(fleet, observer, builder),
        experiments_(fleet, trials_),
        culprit_search_(tools_),
        budget_(budget),
        coverage_{.replicas = fleet.members().size(), .on_cpu = fleet.on_cpu()} {}

  WorkloadOutcome run(const Assignment& assignment) && {
    builder_.begin_workload(result_);
    first_ = first_spec(assignment.faults);
    first_.seed = assignment.seed;
    first_.finish_by = assignment.finish_by;
    const std::vector<Members> groups = form_groups(workload_.groups(), able_members());
    const bool scales = !groups.empty() && measures_scaling(workload_, model_.graph, groups[0]);
    if (scales && first_.finish_by) {
      first_.finish_by = fleet_.now() + std::chrono::round<Milliseconds>(
                                            kShareOfAllHosts * (*first_.finish_by - fleet_.now()));
    }
    coverage_.groups = groups.size();
    for (const Members& group : groups) begin_turn(group, 0);
    do {
      while (const std::optional<Ended> ended = trials_.next()) take(*ended);
      repeats_.catch_up();
    } while (explain_the_rest());
    repeat_operations();
    builder_.add_shortfalls(wrong_transports_);
    const SpeedChecks::Outcome speeds = SpeedChecks(tools_, completed_).run(request_.floors);
    coverage_.untimed = finished_;
    for (const std::uint32_t replica : speeds.compared) coverage_.untimed.erase(replica);
    for (const std::uint32_t replica : speeds.doubtful) finished_.erase(replica);
    if (!model_.is_drill() && !completed_.empty()) add_figures(scales);
    sum_up(assignment.faults);
    finished_.insert(excused_.begin(), excused_.end());
    return {finished_,
            speeds.failed || contains(wrong_transports_, F::ERROR, &Shortfall::severity)};
  }

 private:
  struct Failed {
    Ended trial;
    bool went_on = false;  // Without its culprits.
  };

  Members able_members() {
    Members able;
    std::string lack;
    for (const Member& member : builder_.fit(fleet_.members())) {
      const std::optional<std::string> own =
          find_lack(workload_, fleet_.hardware().devices().at(member.device).info);
      own ? void(excused_.insert(member.id)) : able.push_back(member);
      lack = own.value_or(lack);
    }
    if (!excused_.empty())
      builder_.note_gap(fmt::format("{} on {}: the GPU has no {}", workload_.name(),
                                    name_replicas({excused_.begin(), excused_.end()}), lack));
    return able;
  }

  // A group's turns share the workload's duration.
  void begin_turn(const Members& group, std::uint32_t turn) {
    TrialSpec spec = first_;
    spec.group = group;
    spec.planned_for = group.size();
    spec.turn = turn;
    if (workload_.has_duration()) spec.duration /= count_turns(model_.graph, group.size());
    launch(spec);
  }

  void launch(TrialSpec spec) {
    spec.members = seat(model_.graph, spec.group, spec.turn);
    spec.faults = first_.faults;
    if (!fleet_.on_cpu())
      spec.connect_timeout =
          std::max(spec.timeout, kGpuStartUp + kConnectingEachPeer * std::ssize(spec.members));
    if (workload_.groups() == pb::Workload::RAILS) hold_to_own_ports(spec, fleet_.topology());
    trials_.launch(spec);
    std::erase_if(first_.faults, [&](const pb::Fault& fault) {
      return fault.kind() == pb::Fault::INIT_ONCE &&
             contains(spec.members, fault.replica(), &Member::id);
    });
  }

  TrialSpec first_spec(const std::vector<pb::Fault>& faults) const {
    TrialSpec spec{.workload = &workload_, .model = &model_, .setting = result_.setting()};
    spec.end_round = rounds_for(workload_.has_steps() ? workload_.steps() : kMaxSteps);
    if (workload_.has_duration()) spec.duration = to_time(workload_.duration());
    spec.timeout = request_.timeout;
    spec.start_up_timeout = std::max(spec.timeout, fleet_.on_cpu() ? kCpuStartUp : kGpuStartUp);
    spec.connect_timeout = spec.timeout;
    spec.diagnose = !request_.spec.no_diagnose();
    spec.faults = faults;
    return spec;
  }

  void take(const Ended& trial) {
    tally(trial);
    if (trial.result.completed) return go_on_after(trial);
    if (request_.spec.fail_fast() && builder_.has_error()) trials_.cancel_all();
    const bool went_on = go_on_without_the_culprits(trial);
    repeats_.look_into(trial);
    if (!request_.spec.no_diagnose()) unexplained_.push_back({trial, went_on});
  }

  // Speeds are compared among the groups' last trials, which have no replica in common.
  void go_on_after(const Ended& trial) {
    const Members group = builder_.fit(trial.spec.group);
    if (trial.spec.turn + 1 < count_turns(model_.graph, trial.spec.group.size())) {
      if (!group.empty() && !is_stopping())
        begin_turn(group, group.size() < trial.spec.group.size() ? 0 : trial.spec.turn + 1);
      return;
    }
    completed_.push_back(trial);
    for (const Member& member : trial.spec.group) finished_.insert(member.id);
  }

  // From the round that was bad or lost. Returns whether there are any culprits.
  bool go_on_without_the_culprits(const Ended& trial) {
    TrialSpec spec = trial.spec;
    if (builder_.are_fit(spec.members)) return false;
    spec.group = builder_.fit(spec.group);
    if (spec.group.empty() || request_.spec.fail_fast() || observer_.interruption()) return true;
    spec.turn = 0;  // Fewer replicas have other turns.
    spec.first_round = std::min(spec.first_round + trial.result.good_rounds, spec.end_round - 1);
    if (workload_.has_duration()) spec.duration -= trial.result.running;
    observer_.on_note(
        fmt::format("{}: going on with {}", workload_.name(), name_replicas(ids_of(spec.group))));
    launch(spec);
    return true;
  }

  bool is_stopping() const {
    return observer_.interruption() || (request_.spec.fail_fast() && builder_.has_error());
  }

  // Experiments borrow healthy replicas, so they wait until no trial runs. Returns whether there
  // was anything to explain.
  bool explain_the_rest() {
    const std::vector<Failed> all = std::exchange(unexplained_, {});
    for (const auto& [trial, went_on] : all) {
      for (const pb::Finding& finding : trial.result.findings) {
        if (observer_.interruption()) break;
        if (finding.suspects().empty()) {
          find_cause(finding, trial);
        } else if (!went_on && !was_explained(finding) && builder_.are_fit(trial.spec.members)) {
          builder_.replace(finding, culprit_search_.explain(finding, trial, spare_beside(trial)));
        }
      }
    }
    for (const auto& [trial, went_on] : all) {
      if (!went_on) go_on_without_the_culprits(trial);
      repeats_.look_into(trial);
    }
    return !all.empty();
  }

  void repeat_operations() {
    const auto [failed, unfinished] = repeats_.follow_passes(completed_);
    for (const std::uint32_t replica : unfinished) finished_.erase(replica);
    if (!unfinished.empty())
      builder_.report().add_inconclusive(fmt::format("{}: {} did not finish the repeats",
                                                     workload_.name(), name_replicas(unfinished)));
    for (const std::uint32_t replica : failed) {
      pb::TrialSummary& summary = *result_.add_trials();
      summary.add_replicas(replica);
      summary.set_verdict(pb::FAIL);
      summary.set_experiment(true);
    }
  }

  // Of the finding as the report builder has it now, unless it has been taken in or looked into.
  void find_cause(const pb::Finding& finding, const Ended& trial) {
    const auto known = std::ranges::find_if(builder_.findings(), [&](const pb::Finding& one) {
      return wants_diagnosis(one) && one.kind() == finding.kind() &&
             one.workload() == finding.workload() && one.setting() == finding.setting() &&
             one.layer() == finding.layer() &&
             std::ranges::includes(one.replicas(), finding.replicas()) &&
             !contains(investigated_, one.SerializeAsString());
    });
    if (known == builder_.findings().end()) return;
    if (model_.is_drill()) {
      if (known->cause() != F::UNKNOWN || known->kind() == F::WRONG_RESULT) return;
      const pb::Finding vague = pb::Finding(*known);  // The report builder changes meanwhile.
      return builder_.revise(
          vague, culprit_search_.repeat(vague, trial, !spare_beside(trial).empty(), budget_));
    }
    const pb::Finding better =
        investigate(tools_, pb::Finding(*known), trial, spare_beside(trial), budget_);
    investigated_.push_back(better.SerializeAsString());
  }

  // Those that have passed, outside that trial.
  Members spare_beside(const Ended& trial) const {
    ReplicaIds inside = ids_of(trial.spec.members);
    std::ranges::sort(inside);
    return filtered(builder_.fit(fleet_.members()), [&](const Member& other) {
      return finished_.contains(other.id) && !std::ranges::binary_search(inside, other.id);
    });
  }

  // In an earlier workload, and in vain.
  bool was_explained(const pb::Finding& finding) const {
    return std::ranges::any_of(builder_.findings(), [&](const pb::Finding& known) {
      return known.kind() == finding.kind() && known.workload() != finding.workload() &&
             !known.experiments().empty() && known.cause() != F::TRANSIENT &&
             std::ranges::equal(known.suspects(), finding.suspects());
    });
  }

  void tally(const Ended& trial) {
    const auto& [spec, result] = trial;
    const pb::WorkloadResult& totals = result.totals;
    const std::uint32_t reached =
        result.judged_rounds == 0 ? 0 : (spec.first_round + result.judged_rounds) * kStepsPerRound;
    *result_.add_trials() = summarise_trial(trial);
    result_.set_checked_bytes(result_.checked_bytes() + totals.checked_bytes());
    result_.set_clamped_gradients(result_.clamped_gradients() + totals.clamped_gradients());
    result_.set_non_finite_gradients(result_.non_finite_gradients() +
                                     totals.non_finite_gradients());
    result_.set_reference_elements(result_.reference_elements() + totals.reference_elements());
    if (totals.reference_elements() > 0)
      result_.set_reference_error(std::max(result_.reference_error(), totals.reference_error()));
    result_.set_self_test_passed(totals.self_test_passed() || result_.self_test_passed());
    if (totals.has_sms_tested() &&
        (!result_.has_sms_tested() || totals.sms_tested() < result_.sms_tested()))
      result_.set_sms_tested(totals.sms_tested());
    running_ += result.running;
    rounds_ += result.judged_rounds;
    if (result_.weights_digest().empty()) result_.set_weights_digest(totals.weights_digest());
    flops_ = spec.model->step_flops(spec.members.size());
    for (const std::string& why : result.inconclusive) {
      const std::string line = workload_.name() + ": " + why;
      if (!contains(builder_.report().inconclusive(), line))
        builder_.report().add_inconclusive(line);
    }
    for (std::size_t rank = 0; rank < spec.members.size(); ++rank) {
      const std::uint32_t id = spec.members[rank].id;
      pb::ReplicaResult& replica = *builder_.report().mutable_replicas(static_cast<int>(id));
      builder_.reach(id, reached);
      replica.set_checked_bytes(replica.checked_bytes() + result.replicas[rank].checked_bytes());
      for (const pb::ReplicaError& error : result.replicas[rank].errors()) {
        *replica.add_errors() = error;
        replica.mutable_errors()->rbegin()->set_workload(workload_.name());
      }
    }
    tally_transports(trial);
    if (!result.completed) return;
    for (const Member& member : spec.members) {
      if (!contains(result.without_a_peer, member.id)) with_a_peer_.insert(member.id);
    }
    if (spec.members.size() == 1) coverage_.lone.insert(spec.members[0].id);
    tally_figures(trial);
  }

  void tally_transports(const Ended& trial) {
    const auto& [spec, result] = trial;
    bool any = false;
    for (const auto& [id, own] : result.connections) {
      for (const std::string& transport : own.transports()) {
        any = true;
        if (!contains(result_.transports(), transport)) result_.add_transports(transport);
      }
    }
    if (workload_.has_collective() && spec.members.size() > 1 && result.completed && !any)
      builder_.note_gap(
          "Sockets in the place of RDMA, and GPUDirect: NCCL's log named no transport");
    const Shortfalls wrong =
        judge_transports(workload_, spec.members, fleet_.topology(),
                         {fleet_.hardware(), fleet_.topology(), result.connections});
    append(wrong_transports_, wrong);
  }

  void tally_figures(const Ended& trial) {
    const auto& [spec, result] = trial;
    const Figures& figures = result.figures;
    result_.mutable_measurements()->Add(figures.measurements.begin(), figures.measurements.end());
    result_.mutable_bandwidths()->Add(figures.bandwidths.begin(), figures.bandwidths.end());
    for (const std::string& gap : result.gaps) builder_.note_gap(workload_.name() + ": " + gap);
    if (model_.plan.swap_stage < 0) return;
    coverage_.pairs += spec.members.size() * (spec.members.size() - 1) / 2;
    coverage_.timed_pairs += figures.links.size();
    for (const Member& member : spec.members) {
      if (workload_.groups() == pb::Workload::RAILS &&
          !fleet_.topology().gpu(member).ports.own.empty())
        coverage_.with_untimed_ports.insert(member.id);
    }
    for (const Link& link : figures.links) {
      if (link.path.is_rdma()) {
        coverage_.with_untimed_ports.erase(link.one.id);
        coverage_.with_untimed_ports.erase(link.other.id);
      }
      if (link.relayed) coverage_.relayed.insert({link.one.id, link.other.id});
    }
  }

  void add_figures(bool scales) {
    const Ended& first = completed_[0];
    const std::optional<double> scaling = scales && by_host(first.spec.members).size() > 1
                                              ? measure_scaling(tools_, first)
                                              : std::nullopt;
    if (scales && !scaling)
      builder_.note_gap(fmt::format(
          "The speed of {} against one host's: no host completed it alone, or only one was left",
          workload_.name()));
    add_training_figures(result_, completed_, scaling, fleet_.topology());
    for (const Ended& trial : completed_) {
      builder_.note_gaps(gaps_of_sharding(workload_.name(), trial.spec.model->graph,
                                          trial.spec.sharding, trial.spec.refitted.changes));
    }
  }

  void set_forward_time() {
    std::vector<double> medians;
    for (const Ended& trial : completed_) {
      for (const Timing& timing : trial.result.timings) medians.push_back(timing.median());
    }
    if (!medians.empty()) result_.set_forward_ms(median(medians, Middle::upper));
  }

  void sum_up(const std::vector<pb::Fault>& faults) {
    result_.mutable_trials()->Add(experiments_.summaries().begin(), experiments_.summaries().end());
    if (rounds_ > 0) {
      const double step_seconds = running_.count() / static_cast<double>(rounds_ * kStepsPerRound);
      result_.set_step_ms(1e3 * step_seconds);
      if (!model_.is_drill() || flops_ > 0) result_.set_tflops(1e-12 * flops_ / step_seconds);
    }
    if (!model_.is_drill()) set_forward_time();
    set_headlines(result_);
    set_floors(request_.floors, result_);
    builder_.note_gaps(gaps_of_speeds(workload_, result_, fleet_.members(), fleet_.topology()));
    if (result_.has_memory_covered_percent() &&
        result_.memory_covered_percent() < kEnoughMemoryPercent) {
      builder_.note_gap(fmt::format("Much of the memory: {} tested {:.2g}% of what was free",
                                    workload_.name(), result_.memory_covered_percent()));
    }
    for (const Member& member : fleet_.members()) {
      if (excused_.contains(member.id)) continue;
      if (!finished_.contains(member.id)) {
        coverage_.unfinished.insert(member.id);
      } else if (!with_a_peer_.contains(member.id)) {
        coverage_.without_a_peer.insert(member.id);
      }
    }
    for (const std::string& why : find_differences(workload_, model_.graph, coverage_.replicas))
      result_.add_not_reproduced(why);
    builder_.note_gaps(gaps_of_workload(workload_, model_.graph, coverage_));
    for (const pb::Fault& fault : faults) {
      if (fault.step() < builder_.reached(fault.replica()) || !finished_.contains(fault.replica()))
        continue;
      builder_.note_gap(fmt::format("The fault injected at step {}: {} ended before it",
                                    fault.step(), workload_.name()));
    }
  }

  Fleet& fleet_;
  RunObserver& observer_;
  ReportBuilder& builder_;
  RepeatExperiments& repeats_;
  const RunRequest& request_;
  const pb::Workload& workload_;
  const PlannedWorkload model_;
  pb::WorkloadResult& result_;
  TrialRunner trials_;
  ExperimentRunner experiments_;
  ExperimentTools tools_{fleet_, experiments_, builder_, observer_};
  CulpritSearch culprit_search_;
  Milliseconds& budget_;

  TrialSpec first_;
  std::vector<Ended> completed_;
  std::vector<Failed> unexplained_;
  std::vector<std::string> investigated_;
  std::set<std::uint32_t> finished_;
  std::set<std::uint32_t> excused_;  // Their GPUs cannot do it.
  std::set<std::uint32_t> with_a_peer_;
  Shortfalls wrong_transports_;
  Coverage coverage_;
  Seconds running_{};
  std::uint64_t rounds_ = 0;
  double flops_ = 0;  // Of a step of role 0.
};

}  // namespace

WorkloadOutcome run_workload(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
                             RepeatExperiments& repeats, const RunRequest& request,
                             const Assignment& assignment, Milliseconds& budget) {
  return WorkloadRun(fleet, observer, builder, repeats, request, assignment.index, budget)
      .run(assignment);
}

}  // namespace shakedown
