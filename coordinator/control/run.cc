#include "coordinator/control/run.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <set>

#include "coordinator/control/trial.h"
#include "coordinator/diagnosis/coverage.h"
#include "coordinator/diagnosis/failures.h"
#include "coordinator/diagnosis/verdict.h"
#include "proto/version.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr auto kJoinPatience = 120s;
constexpr auto kLeavingGrace = 2s;
constexpr const char* kUnfinished = "the run has not finished";

class Run {
 public:
  Run(Hub& hub, const RunRequest& request, pb::Report report, RunObserver& observer)
      : request_(request), report_(std::move(report)), observer_(observer), fleet_(hub, observer) {
    report_.clear_inconclusive();
  }

  pb::Report finish() && {
    int next = 0;
    if (join()) {
      const std::vector<PlacedFault> faults = place_faults(request_.faults, request_.workloads,
                                                           fleet_.replicas().size(), request_.seed);
      for (const PlacedFault& placed : faults) report_.add_injected(format_fault(placed.fault));
      observer_.on_joined(snapshot());
      while (next < report_.workloads_size() && may_go_on()) run_workload(next++, faults);
    }
    const bool complete = next == report_.workloads_size() &&
                          std::ranges::count(report_.workloads(), pb::INCONCLUSIVE,
                                             &pb::WorkloadResult::verdict) == 0;
    if (const std::optional<std::string> why = observer_.interruption(); why && !complete)
      report_.add_inconclusive(*why);
    for (; next < report_.workloads_size(); ++next)
      note_gap(report_.workloads(next).name() + ": not run");
    fleet_.stop(kLeavingGrace);
    update(report_);
    return std::move(report_);
  }

 private:
  bool join() {
    const std::vector<std::uint32_t> missing =
        fleet_.join(request_.worker_hosts.size(), kJoinPatience);
    if (!missing.empty()) {
      std::set<std::string> hosts;
      for (const std::uint32_t rank : missing) hosts.insert(request_.worker_hosts[rank]);
      report_.add_inconclusive(fmt::format("no worker joined for rank {} on {}",
                                           number_ranges(missing), fmt::join(hosts, ", ")));
      return false;
    }
    describe_workers();
    for (const pb::Finding& finding : judge_workers(fleet_.hellos()))
      *report_.add_findings() = finding;
    if (!report_.findings().empty()) return false;
    for (const std::string& gap : gaps_of_workers(fleet_.hellos())) note_gap(gap);
    return true;
  }

  void describe_workers() {
    std::set<std::string> hosts;
    std::set<std::string> devices;
    for (const pb::Hello& hello : fleet_.hellos()) {
      if (hosts.insert(hello.host()).second) report_.add_hosts()->set_host(hello.host());
      for (const pb::DeviceInfo& device : hello.slots()) {
        if (devices.insert(device.device()).second) *report_.add_devices() = device;
        pb::ReplicaResult& replica = *report_.add_replicas();
        replica.set_replica(report_.replicas_size() - 1);
        replica.set_host(hello.host());
        replica.set_backend(hello.backend());
        replica.set_device(device.device());
      }
    }
  }

  bool may_go_on() {
    const bool failed = !report_.findings().empty();
    return !observer_.interruption() &&
           !(failed && (request_.fail_fast || fleet_.has_lost_a_worker()));
  }

  void run_workload(int index, const std::vector<PlacedFault>& faults) {
    const pb::Workload& workload = request_.workloads[index];
    TrialOptions options{request_.seed, request_.timeout, request_.diagnose};
    for (const PlacedFault& placed : faults) {
      if (placed.workload == static_cast<std::size_t>(index))
        options.faults.push_back(placed.fault);
    }
    const Model model(workload.train());
    const TrialResult trial = run_trial(fleet_, observer_, workload, model, options);

    *report_.mutable_workloads(index) = trial.workload;
    report_.mutable_findings()->Add(trial.findings.begin(), trial.findings.end());
    for (const std::string& why : trial.inconclusive)
      report_.add_inconclusive(workload.name() + ": " + why);
    for (pb::ReplicaResult& total : *report_.mutable_replicas()) {
      const pb::ReplicaResult& own = trial.replicas[total.replica()];
      total.set_pid(fleet_.replicas()[total.replica()].pid);
      total.set_steps(total.steps() + own.steps());
      total.set_checked_bytes(total.checked_bytes() + own.checked_bytes());
      total.mutable_errors()->MergeFrom(own.errors());
    }
    for (const std::string& gap : gaps_of_trial(workload, model.graph, trial.schedule, report_))
      note_gap(gap);
    for (const pb::Fault& fault : options.faults) {
      if (fault.step() < trial.workload.steps()) continue;
      note_gap(fmt::format("The fault injected at step {}: {} ended before it", fault.step(),
                           workload.name()));
    }
    observer_.on_workload(snapshot(), trial.workload);
  }

  void note_gap(const std::string& gap) {
    if (gaps_.insert(gap).second) report_.add_not_covered(gap);
  }

  void update(pb::Report& report) const {
    report.set_seconds(std::chrono::duration<double>(Clock::now() - began_).count());
    decide_verdicts(report);
  }

  pb::Report snapshot() const {
    pb::Report report = report_;
    report.add_inconclusive(kUnfinished);
    update(report);
    return report;
  }

  const RunRequest& request_;
  pb::Report report_;
  RunObserver& observer_;
  Fleet fleet_;
  Clock::time_point began_ = Clock::now();
  std::set<std::string> gaps_;
};

}  // namespace

pb::Report start_report(const RunRequest& request) {
  pb::Report report;
  report.set_run_id(fmt::format("{:%Y%m%d-%H%M%S}-{:04x}", fmt::gmtime(std::time(nullptr)),
                                std::random_device()() & 0xffff));
  report.set_version(kVersion);
  report.set_seed(request.seed);
  for (const pb::Workload& workload : request.workloads)
    report.add_workloads()->set_name(workload.name());
  report.add_inconclusive(kUnfinished);
  return report;
}

pb::Report run(Hub& hub, const RunRequest& request, pb::Report report, RunObserver& observer) {
  return Run(hub, request, std::move(report), observer).finish();
}

}  // namespace shakedown
