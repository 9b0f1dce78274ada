#include "coordinator/run/run.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <ranges>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/speed/baseline.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "coordinator/diagnosis/verdict/coverage.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/run/criteria.h"
#include "coordinator/run/workload_run.h"
#include "coordinator/trial/trial_spec.h"
#include "proto/protocol.h"
#include "proto/version.h"

namespace shakedown {
namespace {

constexpr Milliseconds kCheckupTimeout = 10s;
constexpr Milliseconds kGpuExitTimeout = 10s;  // The driver takes its time to free much memory.
constexpr Milliseconds kKillTimeout = 800ms;
constexpr Milliseconds kHurriedKillTimeout = 150ms;

void summarise_sweeps(const RunRequest& request, pb::Report& report) {
  report.clear_sweeps();
  for (const SweepPlan& plan : request.sweeps) *report.add_sweeps() = summarise_sweep(plan, report);
}

// The first refusal stands for the others.
void plan_sweep(const SweepPlan& plan, pb::Report& report) {
  bool refused = false;
  for (const auto& [value, workload, refusal] : plan.points) {
    const std::string setting = plan.field + "=" + value;
    if (workload) {
      report.mutable_workloads(*workload)->set_setting(setting);
    } else if (!std::exchange(refused, true)) {
      report.add_not_covered(fmt::format("{} with {}, and the sweep's other refused values: {}",
                                         plan.name, setting, refusal));
    }
  }
}

// From the start, so that a run that is cut short hands them on too.
void hand_on_standards(const RunRequest& request, pb::Report& report) {
  if (!request.spec.has_baseline()) return;
  const auto& earlier = request.spec.baseline().workloads();
  for (pb::WorkloadResult& result : *report.mutable_workloads()) {
    // Its own is not known before it is fitted to the devices.
    const auto like = std::ranges::find_if(earlier, [&](const pb::WorkloadResult& one) {
      return one.name() == result.name() && one.setting() == result.setting();
    });
    if (result.fingerprint().empty() && like != earlier.end())
      result.set_fingerprint(like->fingerprint());
    hand_on_standard(request.spec.baseline(), result);
  }
}

class Run {
 public:
  Run(WorkerStreams& streams, RunRequest request, pb::Report report, RunObserver& observer)
      : request_(std::move(request)),
        observer_(observer),
        fleet_(streams, observer),
        builder_(fleet_, observer, std::move(report)),
        report_(builder_.report()),
        repeats_(fleet_, observer, builder_, {request_.repeat_budget, request_.repeats}),
        criteria_(request_) {
    request_.slots.resize(request_.workloads.size());
  }

  pb::Report finish() && {
    int next = 0;
    if (fleet_.join(request_.workers, request_.timeout, request_.home)) {
      const std::vector<PlacedFault> faults = begin();
      for (; next < report_.workloads_size() && may_go_on(); ++next)
        run(next, faults_of(faults, next));
      repeats_.finish();
      stop_replicas();
    } else {
      note_missing_ranks();
    }
    bool all_complete = !report_.replicas().empty();
    for (pb::ReplicaResult& replica : *report_.mutable_replicas()) {
      const bool complete = completed_[replica.replica()] == report_.workloads_size();
      replica.set_verdict(complete ? pb::PASS : pb::INCONCLUSIVE);
      all_complete =
          all_complete && (complete || !builder_.are_fit({fleet_.members()[replica.replica()]}));
    }
    if (const std::optional<std::string> why = observer_.interruption(); why && !all_complete)
      report_.add_inconclusive(*why);
    for (; next < report_.workloads_size(); ++next) {
      const pb::WorkloadResult& left = report_.workloads(next);
      builder_.note_gap(left.name() +
                        (left.setting().empty() ? ": not run" : ": not run at every value"));
    }
    for (const std::string& why : criteria_.unmeasured(report_)) note_doubt(why);
    for (const pb::Workload& workload : request_.workloads) {
      for (const std::string& why : find_doubts(workload)) note_doubt(why);
    }
    return builder_.close();
  }

 private:
  // Beside an error it is only a gap, or it would cost the good hosts their pass.
  void note_doubt(const std::string& why) {
    if (builder_.has_error()) {
      builder_.note_gap(why);
    } else if (!contains(report_.inconclusive(), why)) {
      report_.add_inconclusive(why);
    }
  }

  std::vector<PlacedFault> begin() {
    completed_.resize(fleet_.members().size());
    builder_.open(
        judge_preflight(fleet_.hellos(), fleet_.hardware(), fleet_.members(), request_.expected),
        request_.expected.hosts.value_or(std::vector<std::string>()));
    criteria_.add_workers(fleet_.hellos());
    criteria_.write_in(report_);
    if (fleet_.members().empty()) return {};
    fit_request(request_, fleet_, builder_);
    hand_on_standards(request_, report_);
    const FaultTargets targets{static_cast<std::uint32_t>(fleet_.members().size()), fleet_.on_cpu(),
                               [&](std::uint32_t id) { return fleet_.sms_of(id); }};
    std::vector<PlacedFault> faults = place_faults(request_.faults, request_.workloads, targets,
                                                   request_.spec.seed(), request_.timeout);
    for (const PlacedFault& placed : faults) report_.add_injected(format_fault(placed.fault));
    builder_.note_gaps(gaps_of_workers(fleet_.hellos(), fleet_.members()));
    builder_.note_gaps(gaps_of_suite(request_.workloads, fleet_.members(), fleet_.topology()));
    builder_.add_shortfalls(judge_power_limits(builder_.fit(fleet_.members()), fleet_.topology(),
                                               {fleet_.hardware(), fleet_.topology(), {}},
                                               contains(request_.floors, kTflops, &Floor::metric)));
    observer_.on_joined(builder_.snapshot());
    return faults;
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

  void run(int index, const std::vector<pb::Fault>& faults) {
    const Members started = builder_.fit(fleet_.members());
    pb::WorkloadResult& result = *report_.mutable_workloads(index);
    if (result.setting().empty() || index == 0 ||
        report_.workloads(index - 1).name() != result.name())
      budget_ = request_.diagnosis_budget;
    if (const auto obstacle = find_obstacle(request_.workloads[index], started, fleet_.hardware()))
      return skip(result, *obstacle, started);
    const Milliseconds began =
        fleet_.now() - std::chrono::ceil<Milliseconds>(Clock::now() - request_.began);
    const Milliseconds start = fleet_.now();
    const std::optional<Milliseconds> finish_by =
        timetable_.begin(std::span(request_.slots).subspan(index), start, began);
    const auto [finished, slow] = run_workload(fleet_, observer_, builder_, repeats_, request_,
                                               {index, faults, finish_by}, budget_);
    for (const std::uint32_t replica : finished) ++completed_[replica];
    fleet_.read_counters(std::min(request_.timeout, kCheckupTimeout));
    fleet_.await(request_.timeout, [&] { return !fleet_.is_testing_reach(); });
    builder_.refresh();

    const Regressions regressions = compare_with_baseline(result);
    const bool falls_short =
        misses_a_floor(request_.workloads[index], result, regressions.findings);
    const bool failed = slow || falls_short || !builder_.are_fit(started) ||
                        contains(result.trials(), pb::FAIL, &pb::TrialSummary::verdict);
    const bool clear =
        finished.size() == started.size() && find_doubts(request_.workloads[index]).empty();
    result.set_verdict(failed ? pb::FAIL : clear ? pb::PASS : pb::INCONCLUSIVE);
    result.set_seconds(Seconds(fleet_.now() - start).count());
    if (failed) timetable_.make_up_for_a_finding(fleet_.now());
    summarise_sweeps(request_, report_);
    note_unmeasured_floors(request_.workloads[index], result);
    criteria_.add_workload(result, regressions);
    criteria_.write_in(report_);
    observer_.on_workload(builder_.snapshot(), result);
  }

  // Those that are left after a fault may be too few, and that is not held against them.
  void skip(const pb::WorkloadResult& result, const std::string& obstacle, const Members& members) {
    const std::string why = fmt::format("{}: {}", result.name(), obstacle);
    builder_.note_gap(why);
    if (!builder_.has_error()) return report_.add_inconclusive(why);
    for (const Member& member : members) ++completed_[member.id];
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

  // A process that has died while idle, or that dies or hangs as it leaves, is a finding too.
  void stop_replicas() {
    Members leaving = builder_.fit(fleet_.members());
    std::erase_if(leaving, [&](const Member& member) {
      const Fleet::Replica& replica = fleet_.replica(member.id);
      return replica.generation == 0 || replica.stopped || observer_.interruption();
    });
    const Milliseconds timeout =
        fleet_.on_cpu() ? request_.timeout : std::max(request_.timeout, kGpuExitTimeout);
    for (const Member& member : leaving) fleet_.stop(member.id, 2 * timeout);
    fleet_.await(timeout, [&] { return have_ended(leaving); });
    builder_.refresh();
    Findings findings;
    for (const Member& member : observer_.interruption() ? Members() : builder_.fit(leaving)) {
      const std::optional<pb::Exited>& ending = fleet_.replica(member.id).ending;
      if (ending && ending->status().code() == 0) continue;
      pb::Finding& finding = findings.emplace_back(
          ending ? start_finding(F::CRASH, ending->status()) : start_finding(F::HANG));
      finding.set_summary(finding.summary() + " in teardown");
      accuse(finding, {member});
    }
    builder_.add(findings);
    kill_the_rest();
  }

  // A process that is stuck in the driver outlasts SIGKILL. The report does not wait for it.
  void kill_the_rest() {
    for (const Member& member : fleet_.members()) {
      if (fleet_.replica(member.id).alive) fleet_.stop(member.id, 0ms);
    }
    fleet_.await(
        kKillTimeout, [&] { return have_ended(fleet_.members()); }, kHurriedKillTimeout);
    builder_.refresh();
    for (const Member& member : fleet_.members()) {
      if (!fleet_.replica(member.id).alive || builder_.are_fit({member}) ||
          observer_.interruption())
        continue;
      pb::ReplicaError& error =
          *report_.mutable_replicas(static_cast<int>(member.id))->add_errors();
      error.set_library("process");
      error.set_status(kStalledStatus);
      error.set_message("SIGKILL had not ended it when the run did");
    }
  }

  bool have_ended(const Members& members) const {
    return std::ranges::none_of(
        members, [&](const Member& member) { return fleet_.replica(member.id).alive; });
  }

  RunRequest request_;
  RunObserver& observer_;
  Fleet fleet_;
  ReportBuilder builder_;
  pb::Report& report_;
  RepeatExperiments repeats_;
  Criteria criteria_;
  Timetable timetable_;
  std::vector<int> completed_;  // How many workloads, for each replica.
  Milliseconds budget_{};       // What is left for finding causes.
};

}  // namespace

pb::Report start_report(const RunRequest& request) {
  pb::Report report;
  report.set_run_id(fmt::format("{:%Y%m%d-%H%M%S}-{:04x}", fmt::gmtime(std::time(nullptr)),
                                std::random_device()() & 0xffff));
  report.set_title(request.title);
  report.set_version(kVersion);
  report.set_seed(request.spec.seed());
  for (const pb::Workload& workload : request.workloads) {
    pb::WorkloadResult& result = *report.add_workloads();
    result.set_name(workload.name());
    result.set_kind(kind_of(workload));
  }
  for (const SweepPlan& plan : request.sweeps) plan_sweep(plan, report);
  summarise_sweeps(request, report);
  *report.mutable_command() = request.spec.command();
  *report.mutable_environment() = request.spec.environment();
  Criteria(request).write_in(report);
  hand_on_standards(request, report);
  report.add_inconclusive(kUnfinished);
  return report;
}

pb::Report run(WorkerStreams& streams, const RunRequest& request, pb::Report report,
               RunObserver& observer) {
  return Run(streams, request, std::move(report), observer).finish();
}

}  // namespace shakedown
