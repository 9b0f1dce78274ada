#include "coordinator/queries/run_queries.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "coordinator/report/metrics.h"
#include "coordinator/report/status.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kMostListed = 1000;
constexpr int kMostRecordsByName = 64;
constexpr std::size_t kMostEndedInMemory = 2;
constexpr std::size_t kLongestReason = 200;

}  // namespace

void RunQueries::add(std::shared_ptr<LiveRun> run) {
  const std::lock_guard lock(mutex_);
  live_.push_back(std::move(run));
}

void RunQueries::retire(const std::string& id) {
  const std::lock_guard lock(mutex_);
  std::erase_if(live_, [&](const auto& run) { return run->id() == id; });
}

std::vector<std::shared_ptr<LiveRun>> RunQueries::live_runs() const {
  const std::lock_guard lock(mutex_);
  return live_;
}

void RunQueries::forget_ended() {
  const std::lock_guard lock(mutex_);
  ended_.clear();
}

void RunQueries::set_hosts(std::vector<pb::RunList::Host> hosts,
                           std::shared_ptr<const KnownHosts> known) {
  const std::lock_guard lock(mutex_);
  hosts_.swap(hosts);
  known_hosts_.swap(known);
}

std::shared_ptr<const KnownHosts> RunQueries::known_hosts() const {
  const std::lock_guard lock(mutex_);
  return known_hosts_;
}

void RunQueries::set_storage_error(std::string error) {
  const std::lock_guard lock(mutex_);
  storage_error_ = std::move(error);
}

std::string RunQueries::storage_error() const {
  const std::lock_guard lock(mutex_);
  return storage_error_;
}

std::shared_ptr<LiveRun> RunQueries::find_live(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(live_, id, &LiveRun::id);
  return found == live_.end() ? nullptr : *found;
}

LiveRun::Snapshot RunQueries::find(const std::string& id) {
  if (const std::shared_ptr<LiveRun> live = find_live(id)) return live->shown();
  std::unique_lock lock(mutex_);
  for (const LiveRun::Snapshot& known : ended_) {
    if (known.summary.run_id() == id) return known;
  }
  lock.unlock();
  std::optional<Store::Run> stored = store_ == nullptr ? std::nullopt : store_->find(id);
  if (!stored) throw NotFound("there is no run " + quote(id));
  LiveRun::Snapshot snapshot{std::move(stored->summary),
                             std::make_shared<const pb::Report>(std::move(stored->report))};
  lock.lock();
  if (is_over(snapshot.summary.state())) ended_.push_front(snapshot);
  if (ended_.size() > kMostEndedInMemory) ended_.pop_back();
  return snapshot;
}

pb::RunSummary RunQueries::submit(const pb::RunSpec& spec) {
  if (!submit_)
    throw InputError("this is the coordinator of one `shakedown run`; submit to `shakedown serve`");
  return submit_(spec);
}

pb::RunSummary RunQueries::cancel(const pb::RunQuery& query) {
  if (const std::shared_ptr<LiveRun> live = find_live(query.run_id())) {
    live->interrupt(pb::RunSummary::CANCELLED,
                    query.reason().empty() ? "cancelled on request"
                                           : to_utf8(query.reason().substr(0, kLongestReason)));
  }
  return find(query.run_id()).summary;
}

pb::RunList RunQueries::list(const pb::ListQuery& query) {
  last_asked_ = Clock::now();
  // Those that are live now: one that ends meanwhile is then seen whole in either place.
  std::vector<std::shared_ptr<LiveRun>> live = live_runs();
  std::ranges::reverse(live);
  pb::RunList list;
  if (store_ != nullptr) {
    pb::ListQuery bounded = query;
    if (query.limit() == 0 || query.limit() > kMostListed) bounded.set_limit(kMostListed);
    list = store_->list(bounded);
  }
  // Whatever the limit, the first page has every run that has not ended.
  for (const std::shared_ptr<LiveRun>& run : live) {
    const auto known = std::ranges::find(*list.mutable_runs(), run->id(), &pb::RunSummary::run_id);
    if (known != list.mutable_runs()->end()) {
      *known = run->shown().summary;
    } else if (query.before().empty()) {
      *list.add_runs() = run->shown().summary;
    }
  }
  const std::lock_guard lock(mutex_);
  list.mutable_hosts()->Add(hosts_.begin(), hosts_.end());
  list.set_storage_error(storage_error_);
  return list;
}

pb::RunStatus RunQueries::status(const pb::RunQuery& query) {
  last_asked_ = Clock::now();
  pb::RunStatus status;
  if (const std::shared_ptr<LiveRun> live = find_live(query.run_id())) {
    status = live->status(query.brief());
  } else {
    const LiveRun::Snapshot snapshot = find(query.run_id());
    status = make_status(snapshot.summary, *snapshot.report, query.brief());
  }
  status.set_storage_error(storage_error());
  return status;
}

pb::Report RunQueries::report(const pb::RunQuery& query) { return *find(query.run_id()).report; }

pb::Records RunQueries::records(const pb::RecordQuery& query) {
  if (query.replicas_size() > kMostRecordsByName)
    throw InputError("name at most " + counted(kMostRecordsByName, "replica") +
                     ", or none for all");
  const LiveRun::Snapshot snapshot = find(query.run_id());
  pb::Records records;
  if (const std::shared_ptr<LiveRun> live = find_live(query.run_id()))
    records = live->records({query.replicas().begin(), query.replicas().end()});
  if (records.records().empty() && store_ != nullptr) records = store_->records(query);
  if (!query.replicas().empty()) return records;
  std::vector<std::uint32_t> named;
  for (const pb::Finding& finding : snapshot.report->findings())
    named.insert(named.end(), finding.replicas().begin(), finding.replicas().end());
  abridge(records, named);
  return records;
}

pb::History RunQueries::history(const pb::HistoryQuery& query) {
  return store_ == nullptr ? pb::History() : store_->history(query.device());
}

Registry& RunQueries::registry() const {
  if (registry_ == nullptr)
    throw NotFound("this is the coordinator of one `shakedown run`; ask a `shakedown serve`");
  return *registry_;
}

pb::FleetStatus RunQueries::fleet(const pb::FleetQuery& query) {
  std::optional<pb::FleetStatus> status = registry().status(query.name());
  if (!status) throw NotFound("there is no host or device " + quote(query.name()));
  status->set_storage_error(storage_error());
  return std::move(*status);
}

pb::FleetStatus RunQueries::mark(const pb::FleetMark& mark) {
  try {
    return registry().mark(mark);
  } catch (const StoreError& error) {
    throw StoreError(std::string("the change holds for now, but is not saved: ") + error.what());
  }
}

std::string RunQueries::metrics() {
  Metrics metrics;
  std::set<std::string> seen;
  for (const std::shared_ptr<LiveRun>& run : live_runs()) {
    seen.insert(run->id());
    metrics.add_run(run->status(false));
  }
  if (store_ == nullptr) return metrics.text();
  if (const std::optional<std::string> id = store_->latest_ended(); id && !seen.contains(*id)) {
    const LiveRun::Snapshot snapshot = find(*id);
    metrics.add_run(make_status(snapshot.summary, *snapshot.report));
  }
  pb::ListQuery query;
  query.set_limit(1);
  metrics.add_service(list(query));
  metrics.add_fleet(fleet({}));
  return metrics.text();
}

}  // namespace shakedown
