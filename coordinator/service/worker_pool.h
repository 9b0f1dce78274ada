#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/hosts/known_hosts.h"
#include "coordinator/fleet/observer.h"
#include "coordinator/run/request.h"
#include "proto/control.pb.h"

namespace shakedown {

// What a run lacks that asks for nothing else.
inline constexpr const char* kAnyWorker = "a worker";

// The workers that stand by, and which of them a run would take.
class WorkerPool {
 public:
  struct Worker {
    int stream = 0;
    pb::Standby offer;
    bool free = true;  // It has said so since it was last assigned a run.
  };

  struct Selection {
    // By rank. One of the run's own workers that has not come has only a host, and is not free.
    std::vector<Worker> workers;
    std::size_t present = 0;
    std::string lack;  // What the spec asks for and is not there, as "2 more GPUs".
    std::vector<pb::LeftOutHost> left_out;
  };

  // Returns the stream that this worker had before, if that is another.
  std::optional<int> enter(int stream, const pb::Standby& offer);
  void leave(int stream);
  void occupy(int stream) { workers_.at(stream).free = false; }

  // The `bad` hosts are left out, unless the spec names them. Throws InputError if it names a host
  // ambiguously.
  Selection select(const pb::RunSpec& spec, const std::string& run_id,
                   const std::vector<pb::LeftOutHost>& bad = {}) const;
  // For a burn-in that resumes.
  Selection select_again(const pb::RunSpec& spec, const pb::Report& paused) const;
  // Those of the standing workers, without their runs.
  std::vector<pb::RunList::Host> hosts() const;
  std::shared_ptr<const KnownHosts> known_hosts() const;

  const std::map<int, Worker>& workers() const { return workers_; }  // By stream.
  Clock::time_point latest_arrival() const { return latest_arrival_; }

 private:
  std::vector<Worker> standing_on(const std::function<bool(const std::string&)>& is_wanted) const;
  Selection select_own(const pb::RunSpec& spec, const std::string& run_id) const;

  std::map<int, Worker> workers_;
  std::map<std::string, int> streams_;  // By id.
  Clock::time_point latest_arrival_;
  mutable std::shared_ptr<const KnownHosts> known_;  // Made again after a worker has come or gone.
};

Platform platform_of(const pb::RunSpec& spec, const WorkerPool::Selection& selection);

// For each worker, without the run's id and time-out.
std::vector<pb::RunAssignment> assign_workers(const pb::RunSpec& spec,
                                              const WorkerPool::Selection& selection);

}  // namespace shakedown
