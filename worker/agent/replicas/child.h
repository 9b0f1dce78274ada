#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "proto/control.pb.h"
#include "proto/pb.h"
#include "proto/report.pb.h"
#include "worker/ipc/channel.h"
#include "worker/ipc/flight_recorder.h"

namespace shakedown {

using Environment = std::map<std::string, std::string>;

// This process's environment, without the launcher's variables or Shakedown's own.
Environment replica_environment();

// A running replica program, with its channel, its flight recorder and its output.
// The kernel kills it when the *thread* that started it ends.
class Child {
 public:
  // Throws std::system_error.
  Child(const std::vector<std::string>& command, const Environment& environment);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  WorkerChannel& channel() { return channel_; }
  const FlightRecorder& recorder() const { return recorder_; }

  // Waits until the channel or the output has something, or that time is over.
  void wait_for_activity(Milliseconds most);

  // What it has printed since the last call. One thread calls these three.
  std::string read_output();
  // For how long it has been stopped or frozen, as far as frequent calls of this have seen.
  Milliseconds watch_pulse();
  // How it ended and its last words, or nothing if it still runs after that time.
  std::optional<pb::ReplicaError> wait_for_exit(Milliseconds most);

  // Any thread may call it.
  void kill();

 private:
  bool reap();

  WorkerChannel channel_;
  FlightRecorder recorder_;
  FileDescriptor output_;
  std::string output_tail_;
  pid_t pid_ = 0;
  Markers markers_;
  Clock::time_point pulse_watched_ = Clock::now();
  Clock::duration frozen_{};
  std::mutex mutex_;  // Guards the rest, so that a reused pid is never signalled.
  std::optional<int> status_;
  Clock::time_point killed_ = Clock::time_point::max();
};

// For a child that could not be started.
pb::ReplicaError describe_spawn_error(const std::system_error& error);

// Adds NCCL's settings to the `environment` that the replica would inherit. NCCL reads them once in
// a process. The user's own win, but for the workload's, the host id and an experiment's transport.
// `address` is the worker's own.
Environment environment_for(const pb::Start& start, const pb::DeviceInfo& device,
                            const std::string& address, Environment environment);

}  // namespace shakedown
