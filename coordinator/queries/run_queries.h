#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "base/errors.h"
#include "base/hosts/known_hosts.h"
#include "coordinator/queries/live_run.h"
#include "coordinator/registry/registry.h"

namespace shakedown {

// What a client's request can fail with, besides InputError and StoreError.
class NotFound : public InputError {
 public:
  using InputError::InputError;
};

// A stated limit has been reached.
class Overload : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Answers what clients ask by gRPC and HTTP, from the live runs and the database. Any thread may
// call it. The answers throw NotFound, InputError, Overload and StoreError.
class RunQueries {
 public:
  using Submit = std::function<pb::RunSummary(const pb::RunSpec&)>;

  // That of `shakedown run`, which has its one run and takes no other.
  RunQueries() = default;
  RunQueries(Store& store, Registry& registry, Submit submit)
      : store_(&store), registry_(&registry), submit_(std::move(submit)) {}

  void add(std::shared_ptr<LiveRun> run);
  // Once the database has its end.
  void retire(const std::string& id);
  std::vector<std::shared_ptr<LiveRun>> live_runs() const;  // The oldest first.
  void forget_ended();                                      // After runs have been deleted.
  void set_hosts(std::vector<pb::RunList::Host> hosts, std::shared_ptr<const KnownHosts> known);
  std::shared_ptr<const KnownHosts> known_hosts() const;
  void set_storage_error(std::string error);
  bool has_lost_its_database() const { return store_ != nullptr && store_->is_lost(); }
  Clock::time_point last_asked() const { return last_asked_; }

  pb::RunSummary submit(const pb::RunSpec& spec);
  pb::RunSummary cancel(const pb::RunQuery& query);
  pb::RunList list(const pb::ListQuery& query);
  pb::RunStatus status(const pb::RunQuery& query);
  pb::Report report(const pb::RunQuery& query);
  pb::Records records(const pb::RecordQuery& query);
  pb::History history(const pb::HistoryQuery& query);
  pb::FleetStatus fleet(const pb::FleetQuery& query);
  pb::FleetStatus mark(const pb::FleetMark& mark);
  std::string metrics();

 private:
  std::shared_ptr<LiveRun> find_live(const std::string& id) const;
  LiveRun::Snapshot find(const std::string& id);
  std::string storage_error() const;
  Registry& registry() const;

  Store* store_ = nullptr;
  Registry* registry_ = nullptr;
  Submit submit_;
  std::atomic<Clock::time_point> last_asked_;
  mutable std::mutex mutex_;  // Guards the rest.
  std::vector<std::shared_ptr<LiveRun>> live_;
  std::list<LiveRun::Snapshot>
      ended_;  // The latest that were asked for: a large one is slow to read.
  std::vector<pb::RunList::Host> hosts_;
  std::shared_ptr<const KnownHosts> known_hosts_ = std::make_shared<KnownHosts>();
  std::string storage_error_;
};

}  // namespace shakedown
