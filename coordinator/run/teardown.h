// How a run lets go of its hosts and its replicas.
#pragma once

#include "coordinator/experiments/repeat_experiments.h"
#include "coordinator/report/builder/report_builder.h"

namespace shakedown {

// A burn-in goes on with the other GPUs of a host that it has failed, until a retest waits for it.
void drop_wanted_hosts(const Fleet& fleet, RunObserver& observer, ReportBuilder& builder);

// Releases each host whose replicas have all been dropped, once no experiment needs them.
void release_dropped_hosts(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
                           const RepeatExperiments& repeats, bool during_a_workload);

// A process that has died while idle, or that dies or hangs as it leaves, is a finding too.
void stop_replicas(Fleet& fleet, RunObserver& observer, ReportBuilder& builder,
                   Milliseconds step_timeout);

}  // namespace shakedown
