// One run of the service, from its workers' assignment to its last draft.
#pragma once

#include "coordinator/queries/live_run.h"
#include "coordinator/service/worker_pool.h"

namespace shakedown {

struct Ticket {
  pb::RunSpec spec;
  std::shared_ptr<LiveRun> run;
  bool restored = false;               // Its workers may still be on their way back.
  std::vector<ReportPointer> earlier;  // As in RunRequest.

  // Its draft, if it is a burn-in that waits to resume; otherwise null.
  ReportPointer paused() const;
};

// On the run's own thread. A burn-in that can resume is QUEUED again afterwards.
void perform(const Ticket& ticket, const WorkerPool::Selection& selection, WorkerStreams& streams,
             WorkerStreams& lobby);

}  // namespace shakedown
