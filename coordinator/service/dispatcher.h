#pragma once

#include <atomic>
#include <list>
#include <set>
#include <thread>

#include "coordinator/service/perform.h"
#include "coordinator/service/rpc_server.h"
#include "coordinator/service/run_writer.h"
#include "coordinator/service/worker_pool.h"

namespace shakedown {

// Gives the queued runs their workers, in order, and runs each on a thread of its own. A host has
// one run at a time. One thread calls it.
class Dispatcher {
 public:
  Dispatcher(RpcServer& server, RunQueries& queries, Registry& registry, Log log);
  // Interrupts the runs that have started, and waits for them. The others stay queued.
  ~Dispatcher();

  void enqueue(Ticket ticket) {
    queue_.push_back({std::move(ticket)});
    changed_ = true;
  }
  // Waits up to 20 ms for news of the workers.
  void advance();

 private:
  struct Queued {
    Ticket ticket;
    Clock::time_point complete = Clock::now();  // When it last lacked no worker.
    Clock::time_point since = Clock::now();
    std::vector<std::string> wanted;         // Its hosts, if all that other runs have are bad.
    std::optional<Clock::time_point> ready;  // Since when it has had its hosts.
  };

  struct Started {
    Ticket ticket;
    std::set<std::string> hosts;
    ReportPointer seen;  // The draft that says which hosts it has released.
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  using Claims = std::map<std::string, std::string>;  // The run that has or awaits each host.

  void hear(const WorkerStreams::Event& event);
  void follow_the_started();
  void dispatch();
  // Returns whether it leaves the queue.
  bool consider(Queued& queued, const std::vector<pb::LeftOutHost>& bad, Claims& claims);
  bool is_settled(Queued& queued, const WorkerPool::Selection& selection) const;
  bool has_every_worker_left_out(const Queued& queued,
                                 const WorkerPool::Selection& selection) const;
  bool is_pool_quiet(const Ticket& ticket) const;
  void start(Ticket ticket, const WorkerPool::Selection& selection);
  void dismiss_strays();

  RpcServer& server_;
  RunQueries& queries_;
  Registry& registry_;
  Log log_;
  std::shared_ptr<WorkerStreams> lobby_;
  std::size_t most_workers_;
  WorkerPool pool_;
  std::list<Queued> queue_;
  std::list<Started> started_;
  bool changed_ = false;
  Clock::time_point dispatched_;
  Clock::duration dispatch_time_{};
  bool said_full_ = false;
};

}  // namespace shakedown
