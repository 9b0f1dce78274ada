#include "coordinator/service/perform.h"

#include <fmt/format.h>

#include "base/errors.h"

namespace shakedown {
namespace {

void assign(const Ticket& ticket, const WorkerPool::Selection& selection, WorkerStreams& lobby) {
  const std::vector<pb::RunAssignment> all = assign_workers(ticket.spec, selection);
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (selection.workers[rank].offer.id().empty()) continue;
    pb::WorkerCommand command;
    pb::RunAssignment& assignment = *command.mutable_assignment() = all[rank];
    assignment.set_run_id(ticket.run->id());
    assignment.set_timeout_ms(ticket.spec.has_timeout() ? to_time(ticket.spec.timeout()).count()
                                                        : RunRequest().timeout.count());
    assignment.set_resumes(ticket.run->draft().report->has_schedule());
    lobby.send(selection.workers[rank].stream, std::move(command));
  }
}

RunRequest request_for(const Ticket& ticket, const WorkerPool::Selection& selection) {
  RunRequest request = make_request(ticket.spec, platform_of(ticket.spec, selection));
  request.home = CoordinatorPlace::elsewhere;
  request.paused = ticket.paused();
  request.earlier = ticket.earlier;
  request.frees_hosts = ticket.spec.own_workers().empty();
  request.expected.left_out = selection.left_out;
  for (const WorkerPool::Worker& worker : selection.workers)
    request.workers.push_back(
        {.host = worker.offer.host(), .absent = request.paused && worker.offer.id().empty()});
  for (int rank = 0; rank < ticket.spec.own_workers_size(); ++rank)
    request.workers[rank].absent |= ticket.spec.own_workers(rank).absent();
  return request;
}

}  // namespace

ReportPointer Ticket::paused() const {
  const ReportPointer draft = run->draft().report;
  return draft->replicas().empty() ? nullptr : draft;
}

void perform(const Ticket& ticket, const WorkerPool::Selection& selection, WorkerStreams& streams,
             WorkerStreams& lobby) {
  LiveRun& live = *ticket.run;
  try {
    assign(ticket, selection, lobby);
    const RunRequest request = request_for(ticket, selection);
    pb::Report report = start_report(request);
    report.set_run_id(live.id());
    live.post(pb::RunSummary::RUNNING, request.paused ? *request.paused : report);
    report = run(streams, request, std::move(report), live);
    // A launch that is lost does not come back, but the next one resumes its burn-in.
    const bool may_resume = !live.is_called_off() && (request.frees_hosts || live.interruption());
    if (auto paused = may_resume ? pause_if_possible(report, !request.frees_hosts) : std::nullopt) {
      live.post(pb::RunSummary::QUEUED, std::move(*paused));
      return streams.break_off();
    }
    live.finish(std::move(report));
  } catch (const InputError& error) {
    live.abandon(
        ticket.paused() && ticket.restored ? pb::RunSummary::INTERRUPTED : pb::RunSummary::REFUSED,
        error.what());
  } catch (const std::exception& error) {
    live.abandon(pb::RunSummary::INTERRUPTED,
                 fmt::format("the coordinator failed: {}", error.what()));
  }
  streams.close();
}

}  // namespace shakedown
