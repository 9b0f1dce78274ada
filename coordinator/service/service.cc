#include "coordinator/service/service.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include "base/hosts/host_names.h"
#include "base/scalars.h"
#include "base/text.h"
#include "coordinator/queries/run_queries.h"
#include "coordinator/report/status.h"

namespace shakedown {
namespace {

using S = pb::RunSummary;

constexpr Milliseconds kPortTimeout = 2s;
constexpr std::uint32_t kMostRunsSearched = 1000;

}  // namespace

void listen_with_retries(const std::function<void()>& listen, const Log& log) {
  const auto deadline = Clock::now() + kPortTimeout;
  for (bool first = true;; first = false) {
    try {
      listen();
      return;
    } catch (const std::runtime_error& error) {
      if (Clock::now() > deadline) throw;
      if (first) log(fmt::format("Trying for {}: {}", format_duration(kPortTimeout), error.what()));
      std::this_thread::sleep_for(kPortTimeout / 20);
    }
  }
}

Service::Service(const ServiceOptions& options)
    : log_(options.log),
      handoff_(options.handoff),
      store_(options.database, log_),
      registry_(store_, log_),
      queries_(store_, registry_, [this](const pb::RunSpec& spec) { return submit(spec); }),
      writer_(store_, registry_, queries_, options.retention, log_) {
  if (options.retention)
    log_(fmt::format(
        "--retention deletes each run {} after its end, with its part of the devices' histories",
        format_duration(*options.retention)));
  restore();
  listen_with_retries(
      [&] { server_.emplace(options.listen, options.access, options.access.token, queries_); },
      log_);
}

void Service::restore() {
  for (const std::string& id : store_.unfinished()) {
    std::optional<Store::Run> stored = store_.find(id);
    if (!stored) continue;
    const auto run = std::make_shared<LiveRun>(stored->summary, std::move(stored->report), true);
    queries_.add(run);
    pb::RunSpec spec = store_.spec(id);
    const bool is_launch = !spec.own_workers().empty();
    if (std::optional<pb::Report> paused = pause_if_possible(*run->draft().report, is_launch)) {
      pb::RecordQuery records;
      records.set_run_id(id);
      run->restore(store_.records(records));
      run->post(S::QUEUED, std::move(*paused));
      accepted_.push_back({std::move(spec), run, true});
    } else if (!is_launch && run->draft().report->replicas().empty() &&
               (stored->summary.state() == S::QUEUED || stored->summary.has_schedule())) {
      if (stored->summary.state() != S::QUEUED) run->post(S::QUEUED, *run->draft().report);
      accepted_.push_back({std::move(spec), run, true});
    } else {
      run->abandon(S::INTERRUPTED, "the coordinator ended before the run did");
    }
  }
  writer_.write();
}

pb::RunSummary Service::submit(pb::RunSpec spec) {
  if (std::cmp_greater(spec.own_workers_size(), kMostHosts))
    throw Overload("a spec can have at most " + counted(kMostHosts, "worker") + " of its own");
  // What is ambiguous already is refused now, and not when its turn comes.
  if (const auto& named = spec.hosts().empty() ? spec.expect_hosts() : spec.hosts();
      spec.own_workers().empty())
    queries_.known_hosts()->match({named.begin(), named.end()});
  const RunRequest request = make_request(spec);
  spec.set_seed(request.spec.seed());

  const std::lock_guard accepting(accepting_);
  if (std::ranges::count_if(queries_.live_runs(), [](const auto& run) {
        return run->draft().summary.state() == S::QUEUED;
      }) >= kMostQueued)
    throw Overload(fmt::format("the queue is full: {} runs are waiting", kMostQueued));
  std::vector<ReportPointer> earlier;
  if (request.cycle && !spec.fresh() && !spec.own_workers().empty())
    earlier = find_earlier_launches(start_report(request));
  pb::Report report;
  pb::RunSummary summary;
  do {
    report = start_report(request);
    summary = summarise_run(report, S::QUEUED);
    *summary.mutable_submitted() = google::protobuf::util::TimeUtil::GetCurrentTime();
  } while (!store_.create(spec, summary, report));
  log_(fmt::format("Run {} is queued: {}", summary.run_id(), summary.title()));
  const auto run = std::make_shared<LiveRun>(summary, std::move(report), true);
  queries_.add(run);
  const std::lock_guard lock(mutex_);
  accepted_.push_back({std::move(spec), run, false, std::move(earlier)});
  return summary;
}

std::vector<ReportPointer> Service::find_earlier_launches(const pb::Report& report) {
  pb::ListQuery query;
  query.set_limit(kMostRunsSearched);
  const pb::RunList list = store_.list(query);
  std::vector<ReportPointer> earlier;
  for (const S& run : list.runs()) {
    if (!may_be_resumed_by(run.schedule(), report) || earlier.size() == kMostEarlierLaunches ||
        store_.spec(run.run_id()).own_workers().empty())
      continue;
    if (std::optional<Store::Run> stored = store_.find(run.run_id()))
      earlier.push_back(std::make_shared<const pb::Report>(std::move(stored->report)));
  }
  return earlier;
}

bool Service::serve(const std::function<bool()>& stopping) {
  {
    // On a thread of its own, so that a slow disk holds up no run.
    const std::jthread writer([this](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) writer_.write();
    });
    const Handoff handoff(handoff_,
                          {std::bind_front(&Registry::hosts, &registry_),
                           std::bind_front(&Registry::record_handoffs, &registry_), log_});
    Dispatcher dispatcher(*server_, queries_, registry_, log_);
    while (!stopping()) {
      std::unique_lock lock(mutex_);
      for (Ticket& ticket : std::exchange(accepted_, {})) dispatcher.enqueue(std::move(ticket));
      lock.unlock();
      dispatcher.advance();
    }
  }
  writer_.write(true);
  return writer_.is_up_to_date();
}

}  // namespace shakedown
