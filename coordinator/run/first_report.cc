// What a report says before anything has run.
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <random>

#include "base/mix.h"
#include "coordinator/diagnosis/speed/baseline.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/run/criteria.h"
#include "coordinator/run/workload_run.h"
#include "proto/version.h"

namespace shakedown {
namespace {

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

// The seed is left out, since a command without --seed draws a new one each time.
std::string fingerprint_of_burn_in(const pb::RunSpec& spec) {
  pb::RunSpec work;
  *work.mutable_workloads() = spec.workloads();
  *work.mutable_set() = spec.set();
  *work.mutable_inject() = spec.inject();
  *work.mutable_min() = spec.min();
  *work.mutable_expect_hosts() = spec.expect_hosts();
  *work.mutable_duration() = spec.duration();
  *work.mutable_cycle() = spec.cycle();
  work.set_sweep(spec.sweep());
  work.set_expect_gpus(spec.expect_gpus());
  work.mutable_baseline()->set_run_id(spec.baseline().run_id());
  return fmt::format("{:016x}", hash_text(work.SerializeAsString() + kVersion));
}

}  // namespace

void summarise_sweeps(const RunRequest& request, pb::Report& report) {
  report.clear_sweeps();
  for (const SweepPlan& plan : request.sweeps) *report.add_sweeps() = summarise_sweep(plan, report);
}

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
  if (request.cycle) {
    *report.mutable_schedule() = Timetable::first_schedule(request.slots, request.cycle);
    report.mutable_schedule()->set_fingerprint(fingerprint_of_burn_in(request.spec));
  }
  for (const pb::LeftOutHost& host : request.expected.left_out) {
    *report.add_left_out() = host;
    report.add_not_covered(fmt::format("{}: it was left out. {}", host.host(), host.reason()));
  }
  report.add_inconclusive(kUnfinished);
  return report;
}

}  // namespace shakedown
