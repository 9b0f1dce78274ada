#include "coordinator/service/dispatcher.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>
#include <sys/resource.h>

#include "base/errors.h"
#include "base/scalars.h"
#include "base/text.h"
#include "coordinator/report/host_check.h"
#include "coordinator/report/status.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using google::protobuf::util::TimeUtil;
using S = pb::RunSummary;

constexpr std::size_t kMostWorkers = 16'384;
constexpr std::size_t kLongestOffer = 16 << 10;

constexpr auto kJoinTimeout = 5min;
constexpr auto kOwnJoinTimeout = 30s;
constexpr auto kFirstWorkerTimeout = 1h;  // Of a paused burn-in, as after a power cut.
// Workers that start together arrive one by one, and a run must not take the first few for all.
constexpr auto kSettling = 1s;
constexpr auto kSettlingAfterARestart = 4s;
// For that, and for workers that are still ending their last run.
constexpr auto kLongestSettling = 30s;

// A quarter of the descriptors is left to clients and files.
std::size_t find_most_workers() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<std::size_t>(kMostWorkers, files.rlim_cur / 4 * 3);
}

void keep_the_deadline(const Ticket& ticket) {
  if (!ticket.spec.has_deadline() ||
      TimeUtil::GetCurrentTime() < ticket.run->draft().summary.submitted() + ticket.spec.deadline())
    return;
  ticket.run->interrupt(S::FINISHED, fmt::format("the deadline of {} passed",
                                                 format_duration(to_time(ticket.spec.deadline()))));
}

Milliseconds join_timeout_of(const pb::RunSpec& spec) {
  if (spec.has_join_timeout()) return to_time(spec.join_timeout());
  return spec.own_workers().empty() ? kJoinTimeout : kOwnJoinTimeout;
}

void end_for_want_of_a_good_host(LiveRun& run, const std::vector<pb::LeftOutHost>& left_out) {
  pb::Report report = *run.draft().report;
  report.mutable_left_out()->Assign(left_out.begin(), left_out.end());
  run.post(S::QUEUED, std::move(report));
  run.abandon(
      S::FINISHED,
      fmt::format("every host with a worker is left out: {}. `shakedown fleet` says why; to "
                  "retest a host, name it with --hosts",
                  fmt::join(shortened(mapped(left_out, &pb::LeftOutHost::host)), ", ")));
}

}  // namespace

Dispatcher::Dispatcher(RpcServer& server, RunQueries& queries, Registry& registry, Log log)
    : server_(server),
      queries_(queries),
      registry_(registry),
      log_(std::move(log)),
      lobby_(server.main_hub()),
      most_workers_(find_most_workers()) {}

Dispatcher::~Dispatcher() {
  for (const Started& started : started_)
    started.ticket.run->interrupt(S::INTERRUPTED, "the coordinator was told to end");
  started_.clear();
}

void Dispatcher::advance() {
  for (const WorkerStreams::Event& event : lobby_->take(20ms)) hear(event);
  follow_the_started();
  if (std::erase_if(queue_, [](const Queued& queued) {
        keep_the_deadline(queued.ticket);
        return queued.ticket.run->end_if_interrupted();
      }) > 0)
    changed_ = true;

  // However many workers and runs there are, this takes a tenth of the thread at most.
  const auto began = Clock::now();
  const bool due = changed_ || (!queue_.empty() && began - dispatched_ >= 100ms);
  if (!due || began - dispatched_ < 10 * dispatch_time_) return;
  changed_ = false;
  dispatch();
  dispatched_ = Clock::now();
  dispatch_time_ = dispatched_ - began;
}

// By what is shown, so that the registry knows of a bad host before another run can take it.
void Dispatcher::follow_the_started() {
  for (auto started = started_.begin(); started != started_.end();) {
    keep_the_deadline(started->ticket);
    const bool done = started->done;
    const LiveRun::Snapshot shown = started->ticket.run->shown();
    if (done && shown.report == started->ticket.run->draft().report) {
      if (!is_over(shown.summary.state())) {
        log_(fmt::format("Run {} pauses until its workers are back", shown.summary.run_id()));
        started->ticket.restored = true;
        queue_.push_front({std::move(started->ticket)});
      }
      started = started_.erase(started);
      changed_ = true;
      continue;
    }
    if (std::exchange(started->seen, shown.report) != shown.report &&
        !hosts_still_in(*shown.report).empty()) {
      for (const pb::HostResult& host : shown.report->hosts()) {
        if (host.released() && started->hosts.erase(host.host()) > 0) changed_ = true;
      }
    }
    ++started;
  }
}

void Dispatcher::hear(const WorkerStreams::Event& event) {
  if (event.message && event.message->has_health()) {
    const auto worker = pool_.workers().find(event.stream);
    if (worker != pool_.workers().end() &&
        worker->second.offer.host() == event.message->health().host())
      registry_.take_check(judge_host(event.message->health()));
    return;
  }
  changed_ = true;
  if (!event.message) return pool_.leave(event.stream);
  const pb::Standby& offer = event.message->standby();
  if (offer.id().empty() || offer.ByteSizeLong() > kLongestOffer)
    return lobby_->cancel(event.stream);
  if (pool_.workers().size() >= most_workers_ && !pool_.workers().contains(event.stream)) {
    if (!std::exchange(said_full_, true))
      log_(fmt::format("Refusing workers beyond {}, which is the limit with this `ulimit -Hn`.",
                       most_workers_));
    return lobby_->cancel(event.stream);
  }
  if (const std::optional<int> before = pool_.enter(event.stream, offer)) lobby_->cancel(*before);
  if (offer.run_id().empty())
    registry_.meet_worker(offer.host(), {offer.aliases().begin(), offer.aliases().end()});
}

void Dispatcher::dispatch() {
  Claims claims;
  const auto claim_the_started = [&] {
    claims.clear();
    for (const Started& started : started_) {
      for (const std::string& host : started.hosts) claims[host] = started.ticket.run->id();
    }
  };
  claim_the_started();
  const auto bad = queue_.empty() ? std::vector<pb::LeftOutHost>() : registry_.left_out();
  for (auto queued = queue_.begin(); queued != queue_.end();)
    queued = consider(*queued, bad, claims) ? queue_.erase(queued) : std::next(queued);
  dismiss_strays();
  std::vector<std::string> wanted;
  for (const Queued& queued : queue_) append(wanted, queued.wanted);
  for (const Started& started : started_) started.ticket.run->set_wanted_hosts(wanted);

  claim_the_started();
  std::vector<pb::RunList::Host> hosts = pool_.hosts();
  for (pb::RunList::Host& host : hosts) {
    if (const auto claim = claims.find(host.host()); claim != claims.end())
      host.set_run_id(claim->second);
  }
  registry_.set_workers(hosts);
  queries_.set_hosts(std::move(hosts), pool_.known_hosts());
}

// A run that waits for other runs claims its hosts, so that later ones cannot starve it. One that
// waits for workers does not, since they may never come, unless it has begun already.
bool Dispatcher::consider(Queued& queued, const std::vector<pb::LeftOutHost>& bad, Claims& claims) {
  LiveRun& run = *queued.ticket.run;
  queued.wanted.clear();
  const auto wait = [&](const std::string& what) {
    run.on_progress({.phase = "waiting for " + what});
    return false;
  };
  const pb::RunSpec& spec = queued.ticket.spec;
  const ReportPointer paused = queued.ticket.paused();
  WorkerPool::Selection selection;
  try {
    selection = paused ? pool_.select_again(spec, *paused) : pool_.select(spec, run.id(), bad);
  } catch (const InputError& error) {
    run.abandon(S::REFUSED, error.what());
    return true;
  }
  if (has_every_worker_left_out(queued, selection)) {
    end_for_want_of_a_good_host(run, selection.left_out);
    return true;
  }
  Milliseconds timeout = join_timeout_of(spec);
  if (paused) {
    for (const std::string& host : hosts_still_in(*paused)) claims.emplace(host, run.id());
    if (selection.present == 0 && spec.own_workers().empty() && !spec.has_join_timeout()) {
      timeout = kFirstWorkerTimeout;
      queued.complete = Clock::now() - queued.since < timeout ? Clock::now() : queued.since;
    }
  }
  if (selection.lack.empty()) {
    queued.complete = Clock::now();
  } else if (Clock::now() - queued.complete < timeout) {
    queued.ready.reset();
    return wait(selection.lack);
  } else if (selection.present == 0) {
    run.abandon(S::FINISHED, fmt::format("it gave up after waiting {} for {}",
                                         format_duration(timeout), selection.lack));
    return true;
  }
  std::string blocker;
  std::vector<std::string> taken;
  for (const WorkerPool::Worker& worker : selection.workers) {
    if (worker.offer.host().empty()) continue;
    const auto claim = claims.emplace(worker.offer.host(), run.id()).first;
    if (claim->second == run.id()) continue;
    blocker = claim->second;
    taken.push_back(claim->first);
  }
  if (!blocker.empty()) {
    const auto is_bad = [&](const std::string& host) {
      return contains(bad, host, &pb::LeftOutHost::host);
    };
    if (std::ranges::all_of(taken, is_bad)) queued.wanted = std::move(taken);
    queued.ready.reset();
    return wait("run " + blocker);
  }
  if (!is_settled(queued, selection)) return wait("the workers");
  start(std::move(queued.ticket), selection);
  return true;
}

bool Dispatcher::is_settled(Queued& queued, const WorkerPool::Selection& selection) const {
  const Ticket& ticket = queued.ticket;
  const auto now = Clock::now();
  if (!queued.ready) queued.ready = now;
  if (!ticket.spec.own_workers().empty() || now - *queued.ready >= kLongestSettling) return true;
  const bool counted = (ticket.spec.has_expect_gpus() || ticket.paused()) && selection.lack.empty();
  return std::ranges::all_of(selection.workers, &WorkerPool::Worker::free) &&
         (counted || is_pool_quiet(ticket));
}

bool Dispatcher::is_pool_quiet(const Ticket& ticket) const {
  return Clock::now() - pool_.latest_arrival() >=
         (ticket.restored ? kSettlingAfterARestart : kSettling);
}

// It still waits for the hosts that it expects and that are not left out.
bool Dispatcher::has_every_worker_left_out(const Queued& queued,
                                           const WorkerPool::Selection& selection) const {
  return selection.lack == kAnyWorker && !selection.left_out.empty() &&
         contains(pool_.workers(), "", [](const auto& one) { return one.second.offer.run_id(); }) &&
         is_pool_quiet(queued.ticket);
}

void Dispatcher::start(Ticket ticket, const WorkerPool::Selection& selection) {
  Started& started = started_.emplace_back();
  started.ticket = std::move(ticket);
  for (const WorkerPool::Worker& worker : selection.workers) {
    if (!worker.offer.host().empty()) started.hosts.insert(worker.offer.host());
    if (worker.free) pool_.occupy(worker.stream);
  }
  const std::string& id = started.ticket.run->id();
  log_(fmt::format("Run {} {} on {}", id, started.ticket.paused() ? "resumes" : "starts",
                   counted(std::ssize(started.hosts), "host")));
  started.thread =
      std::jthread([&started, selection, streams = server_.open_streams(id), lobby = lobby_] {
        perform(started.ticket, selection, *streams, *lobby);
        started.done = true;
      });
}

// A worker that is there for one run may come before the run's ticket does, but not before the
// queries see it.
void Dispatcher::dismiss_strays() {
  std::set<std::string> queued;
  for (const std::shared_ptr<LiveRun>& run : queries_.live_runs()) {
    if (run->draft().summary.state() == S::QUEUED) queued.insert(run->id());
  }
  for (const auto& [stream, worker] : pool_.workers()) {
    if (!worker.free || worker.offer.run_id().empty() || queued.contains(worker.offer.run_id()))
      continue;
    pb::WorkerCommand command;
    command.set_dismissal(true);
    lobby_->send(stream, command);
    pool_.occupy(stream);
  }
}

}  // namespace shakedown
