#pragma once

#include <filesystem>
#include <functional>

#include "coordinator/handoff/handoff.h"
#include "coordinator/service/dispatcher.h"

namespace shakedown {

struct ServiceOptions {
  std::filesystem::path database;
  std::optional<std::chrono::milliseconds> retention;
  Endpoint listen;
  Access access;
  Log log;
  HandoffOptions handoff;
};

// Calls `listen` again for a moment while it throws: a coordinator that was killed just now can
// give up its database before its ports.
void listen_with_retries(const std::function<void()>& listen, const Log& log);

// `shakedown serve`, but for its web server.
class Service {
 public:
  static constexpr int kMostQueued = 256;

  // Opens the database, queues its waiting runs and its burn-ins again, ends the others, and
  // listens. Throws InputError and std::runtime_error.
  explicit Service(const ServiceOptions& options);

  RunQueries& queries() { return queries_; }
  int port() const { return server_->port(); }

  // Until `stopping`. The runs that have started are then interrupted, and burn-ins pause. Returns
  // whether all is saved.
  bool serve(const std::function<bool()>& stopping);

 private:
  void restore();
  pb::RunSummary submit(pb::RunSpec spec);
  std::vector<ReportPointer> find_earlier_launches(const pb::Report& report);

  Log log_;
  HandoffOptions handoff_;
  Store store_;
  Registry registry_;
  RunQueries queries_;
  RunWriter writer_;
  std::mutex accepting_;  // Held for all of a run's way into the database and the queue.
  std::mutex mutex_;      // Guards the next.
  std::vector<Ticket> accepted_;
  std::optional<RpcServer> server_;
};

}  // namespace shakedown
