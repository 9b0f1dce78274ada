#include "coordinator/run/run.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/speed/baseline.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "coordinator/diagnosis/verdict/coverage.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/planning/cycles.h"
#include "coordinator/report/progress.h"
#include "coordinator/run/criteria.h"
#include "coordinator/run/teardown.h"
#include "coordinator/run/workload_run.h"
#include "coordinator/trial/trial_spec.h"

namespace shakedown {
namespace {

constexpr Milliseconds kCheckupTimeout = 10s;

class Run {
 public:
  Run(WorkerStreams& streams, RunRequest request, pb::Report report, RunObserver& observer)
      : request_(std::move(request)),
        observer_(observer),
        fleet_(streams, observer),
        builder_(fleet_, observer, std::move(report)),
        report_(builder_.report()),
        repeats_(fleet_, observer, builder_, {request_.repeat_budget, request_.repeats}),
        criteria_(request_),
        timetable_(request_.slots, Timetable::first_schedule(request_.slots, request_.cycle)) {}

  pb::Report finish() && {
    if (fleet_.join(request_.workers, request_.timeout, request_.home)) {
      const std::vector<PlacedFault> faults = begin();
      while (!timetable_.is_over() && may_go_on()) visit(faults_of(faults, timetable_.workload()));
      repeats_.finish();
      stop_replicas(fleet_, observer_, builder_, request_.timeout);
    } else if (request_.paused) {
      pb::Report paused = *request_.paused;
      break_off(paused, observer_.interruption().value_or(""));
      return paused;
    } else {
      note_missing_ranks();
    }
    for (pb::ReplicaResult& replica : *report_.mutable_replicas()) {
      const bool complete =
          timetable_.is_over() && completed_[replica.replica()] == timetable_.position();
      replica.set_verdict(complete ? pb::PASS : pb::INCONCLUSIVE);
    }
    for (int next = static_cast<int>(timetable_.position()) + (halted_ ? 1 : 0);
         next < report_.workloads_size(); ++next) {
      const pb::WorkloadResult& left = report_.workloads(next);
      builder_.note_gap(left.name() +
                        (left.setting().empty() ? ": not run" : ": not run at every value"));
    }
    const std::optional<std::string> why = why_unfinished();
    if (why && request_.cycle) {
      report_.add_inconclusive(*why);
      return builder_.close(fleet_.find_live_hosts());
    }
    if (why) report_.add_inconclusive(*why);
    for (const std::string& doubt : criteria_.unmeasured(report_)) note_doubt(doubt);
    for (const pb::Workload& workload : request_.workloads) {
      for (const std::string& doubt : find_doubts(workload)) note_doubt(doubt);
    }
    is_complete_ = true;
    return builder_.close({});
  }

 private:
  std::optional<std::string> why_unfinished() {
    if (timetable_.is_over()) return std::nullopt;
    const bool is_anyone_left = !builder_.fit(fleet_.members()).empty();
    if (!is_anyone_left && request_.cycle &&
        pause_if_possible(builder_.snapshot(), !request_.frees_hosts))
      return observer_.interruption().value_or("all its workers were lost");
    return is_anyone_left || fleet_.members().empty() ? observer_.interruption() : std::nullopt;
  }

  // Beside an error it is only a gap, or it would cost the good hosts their pass.
  void note_doubt(const std::string& why) {
    if (builder_.has_error()) {
      builder_.note_gap(why);
    } else if (!contains(report_.inconclusive(), why)) {
      report_.add_inconclusive(why);
    }
  }

  std::vector<PlacedFault> begin() {
    std::optional<pb::Report> paused =
        request_.paused ? *request_.paused : choose_to_resume(request_.earlier, fleet_.hellos());
    fleet_.enrol(paused ? paused->replicas() : report_.replicas());
    completed_.resize(fleet_.members().size());
    paused ? go_on_from(std::move(*paused)) : begin_afresh();
    if (fleet_.members().empty()) return {};
    hand_on_standards(request_, report_);
    const FaultTargets targets{static_cast<std::uint32_t>(fleet_.members().size()), fleet_.on_cpu(),
                               [&](std::uint32_t id) { return fleet_.sms_of(id); }};
    std::vector<PlacedFault> faults = place_faults(request_.faults, request_.workloads, targets,
                                                   report_.seed(), request_.timeout);
    for (const PlacedFault& placed : faults) report_.add_injected(format_fault(placed.fault));
    builder_.note_gaps(gaps_of_workers(fleet_.hellos(), fleet_.members()));
    builder_.note_gaps(gaps_of_suite(request_.workloads, fleet_.members(), fleet_.topology()));
    builder_.add_shortfalls(judge_power_limits(builder_.fit(fleet_.members()), fleet_.topology(),
                                               {fleet_.hardware(), fleet_.topology(), {}},
                                               contains(request_.floors, kTflops, &Floor::metric)));
    if (request_.frees_hosts) {
      builder_.before_progress([this] {
        if (request_.cycle) drop_wanted_hosts(fleet_, observer_, builder_);
        release_dropped_hosts(fleet_, observer_, builder_, repeats_, true);
      });
    }
    observer_.on_joined(builder_.snapshot());
    return faults;
  }

  void open_report() {
    if (request_.cycle) builder_.keep_schedule([this] { return schedule(); });
    builder_.open(
        judge_preflight(fleet_.hellos(), fleet_.hardware(), fleet_.members(), request_.expected),
        request_.expected.hosts.value_or(std::vector<std::string>()));
  }

  void begin_afresh() {
    open_report();
    criteria_.add_workers(fleet_.hellos());
    criteria_.write_in(report_);
    fit_request(request_, fleet_, builder_);
    timetable_ = {request_.slots, request_.cycle ? report_.schedule()
                                                 : Timetable::first_schedule(request_.slots, {})};
    timetable_.count_start_up(std::chrono::ceil<Milliseconds>(Clock::now() - request_.began));
  }

  // The hosts and GPUs that it expects were counted when it began.
  void go_on_from(pb::Report paused) {
    resume(paused, fleet_);
    observer_.on_note(describe_resumption(paused) +
                      (request_.paused ? "" : ". To start from the beginning, give --fresh"));
    for (const pb::ReplicaResult& replica : paused.replicas())
      completed_[replica.replica()] = replica.workloads_completed();
    builder_.take_over(std::move(paused));
    timetable_ = {request_.slots, report_.schedule()};
    request_.expected.gpus.reset();
    request_.expected.hosts.reset();
    open_report();
    criteria_.go_on_from(report_, timetable_.workload());
    fit_resumed_request(request_, fleet_, builder_);
    timetable_ = {request_.slots, report_.schedule()};
  }

  pb::Schedule schedule() const {
    pb::Schedule schedule = timetable_.state(fleet_.now());
    schedule.set_fingerprint(report_.schedule().fingerprint());
    schedule.set_settled_seconds(report_.schedule().settled_seconds());
    schedule.set_complete(is_complete_);
    return schedule;
  }

  void note_missing_ranks() {
    builder_.open({}, {});
    std::vector<std::uint32_t> ranks;
    for (std::uint32_t rank = 0; rank < fleet_.hellos().size(); ++rank) {
      if (fleet_.hellos()[rank].version().empty()) ranks.push_back(rank);
    }
    if (!ranks.empty())
      report_.add_inconclusive("no worker had joined for rank " + number_ranges(ranks));
  }

  bool may_go_on() {
    return !observer_.interruption() && !(request_.spec.fail_fast() && builder_.has_error()) &&
           !builder_.fit(fleet_.members()).empty();
  }

  // The next workload of the timetable.
  void visit(const std::vector<pb::Fault>& faults) {
    const int index = timetable_.workload();
    if (index == 0 && timetable_.cycle() > 1) criteria_.go_on_from(report_, 0);
    if (request_.cycle) report_.mutable_schedule()->set_cycle(timetable_.cycle());
    const Members started = builder_.fit(fleet_.members());
    const std::optional<Milliseconds> finish_by = timetable_.begin(fleet_.now());
    if (const auto obstacle = find_obstacle(request_.workloads[index], started, fleet_.hardware()))
      return skip(report_.workloads(index), *obstacle, started);

    if (request_.cycle) builder_.set_aside(index);
    const std::pair notes{report_.not_covered_size(), report_.inconclusive_size()};
    const std::set<std::uint32_t> finished =
        run({index, faults, finish_by, seed_of_cycle(report_.seed(), timetable_.cycle())}, started);
    const pb::WorkloadResult result = report_.workloads(index);
    builder_.join_back();
    const Members left = builder_.fit(fleet_.members());
    halted_ = left.empty() ? finished.empty()
                           : observer_.interruption() && std::ranges::any_of(left, [&](auto& one) {
                               return !finished.contains(one.id);
                             });
    if (halted_) {
      timetable_.halt(fleet_.now());
      if (request_.cycle) builder_.forget_notes_after(notes.first, notes.second);
    } else {
      end_workload({finished.begin(), finished.end()}, result.verdict() == pb::FAIL);
    }
    summarise_sweeps(request_, report_);
    observer_.on_workload(builder_.snapshot(), result);
  }

  void end_workload(const ReplicaIds& finished, bool with_a_finding) {
    timetable_.end(fleet_.now(), with_a_finding);
    for (const std::uint32_t id : finished) {
      ++completed_[id];
      if (request_.cycle)
        report_.mutable_replicas(static_cast<int>(id))->set_workloads_completed(completed_[id]);
    }
    if (request_.cycle && !repeats_.may_change_a_finding())
      report_.mutable_schedule()->set_settled_seconds(builder_.seconds());
    if (request_.frees_hosts && !timetable_.is_over())
      release_dropped_hosts(fleet_, observer_, builder_, repeats_, false);
  }

  // Returns the replicas that have finished it.
  std::set<std::uint32_t> run(const Assignment& assignment, Members started) {
    const int index = assignment.index;
    const pb::Workload& workload = request_.workloads[index];
    pb::WorkloadResult& result = *report_.mutable_workloads(index);
    if (result.setting().empty() || index == 0 ||
        report_.workloads(index - 1).name() != result.name())
      budget_ = request_.diagnosis_budget;
    const Milliseconds start = fleet_.now();
    const auto [finished, slow] =
        run_workload(fleet_, observer_, builder_, repeats_, request_, assignment, budget_);
    fleet_.read_counters(std::min(request_.timeout, kCheckupTimeout));
    fleet_.await(request_.timeout, [&] { return !fleet_.is_testing_reach(); });
    builder_.refresh();
    std::erase_if(started, [&](const Member& one) { return builder_.has_dropped(one.host); });

    const Regressions regressions = compare_with_baseline(result);
    const bool falls_short = misses_a_floor(workload, result, regressions.findings);
    const bool failed = slow || falls_short || !builder_.are_fit(started) ||
                        contains(result.trials(), pb::FAIL, &pb::TrialSummary::verdict);
    const bool clear = finished.size() >= started.size() && find_doubts(workload).empty();
    result.set_verdict(failed ? pb::FAIL : clear ? pb::PASS : pb::INCONCLUSIVE);
    result.set_seconds(Seconds(fleet_.now() - start).count());
    note_unmeasured_floors(workload, result);
    criteria_.add_workload(result, regressions);
    criteria_.write_in(report_);
    return finished;
  }

  // Those that are left after a fault may be too few, and that is not held against them.
  void skip(const pb::WorkloadResult& result, const std::string& obstacle, const Members& members) {
    const std::string why = fmt::format("{}: {}", result.name(), obstacle);
    builder_.note_gap(why);
    note_doubt(why);
    end_workload(builder_.has_error() ? ids_of(members) : ReplicaIds(), false);
  }

  Regressions compare_with_baseline(pb::WorkloadResult& result) {
    if (!request_.spec.has_baseline()) return {};
    hand_on_standard(request_.spec.baseline(), result);  // Now after the run's own measurements.
    Regressions regressions = judge_baseline(request_.spec.baseline(), result, fleet_.members());
    builder_.note_gaps(regressions.gaps);
    return regressions;
  }

  void note_unmeasured_floors(const pb::Workload& workload, const pb::WorkloadResult& result) {
    for (const Floor& floor : request_.floors) {
      if (floor.covers(result.name()) && contains(metrics_of(workload), floor.metric) &&
          !is_measured(floor, result))
        builder_.note_gap(
            fmt::format("--min {} in {}: it was not measured there", floor.text(), result.name()));
    }
  }

  // Returns whether one is an error.
  bool misses_a_floor(const pb::Workload& workload, const pb::WorkloadResult& result,
                      const Findings& regressions) {
    Findings findings = judge_floors(request_.floors, result, fleet_.members());
    append(findings, regressions);
    for (pb::Finding& finding : findings) {
      if (finding.replicas().empty()) continue;
      const Member& member = fleet_.members()[finding.replicas(0)];
      const Area area = definition_of(workload).times_host_link ? Area::host_link : Area::device;
      for (const std::string& part : name_parts(member, area, fleet_.topology()))
        add_part(finding, part);
      if (const auto reason =
              SlowReasons(fleet_.hardware(), fleet_.topology(), {}).find(area, {member}))
        finding.set_explanation(reason->text);
    }
    builder_.add_missed_floors(findings);
    return contains(findings, F::ERROR, &F::severity);
  }

  RunRequest request_;
  RunObserver& observer_;
  Fleet fleet_;
  ReportBuilder builder_;
  pb::Report& report_;
  RepeatExperiments repeats_;
  Criteria criteria_;
  Timetable timetable_;
  std::vector<std::uint32_t> completed_;             // How many workloads, for each replica.
  Milliseconds budget_ = request_.diagnosis_budget;  // What is left for finding causes.
  bool halted_ = false;                              // In the middle of a workload.
  bool is_complete_ = false;
};

}  // namespace

pb::Report run(WorkerStreams& streams, const RunRequest& request, pb::Report report,
               RunObserver& observer) {
  return Run(streams, request, std::move(report), observer).finish();
}

}  // namespace shakedown
