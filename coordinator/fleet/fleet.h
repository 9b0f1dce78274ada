#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "coordinator/diagnosis/failures/lost_workers.h"
#include "coordinator/diagnosis/hardware/hardware.h"
#include "coordinator/diagnosis/hardware/paths.h"
#include "coordinator/fleet/observer.h"
#include "coordinator/fleet/worker_streams.h"
#include "coordinator/planning/algorithms.h"

namespace shakedown {

// The workers of a run, and their replicas' processes. Replicas are numbered by rank, then by slot.
class Fleet {
 public:
  static constexpr Milliseconds kExitTimeout{10'000};  // For a process that has been killed.

  struct ExpectedWorker {
    std::string host;
    std::string address;  // Where to test a connection if it is lost; empty if there is no point.
    bool absent = false;  // It never came to the ranks' rendezvous, so it is not waited for.
  };

  struct Replica {
    std::uint32_t rank = 0;
    std::uint32_t slot = 0;
    std::uint32_t generation = 0;  // How many processes it has had.
    std::uint32_t pid = 0;
    bool alive = false;
    std::optional<Milliseconds> stopped;  // When its latest process was told to end.
    std::optional<pb::Exited> ending;     // How that did end.
    int beside_on_host = 0;               // Both count itself too.
    int beside_on_device = 0;
    std::string nccl;   // The settings of its latest process, serialised.
    double sm_mhz = 0;  // The sum of that many samples.
    std::uint32_t clock_samples = 0;
  };

  // A replica's own event, its flight recorder, or its exit, which a lost worker counts as.
  struct Event {
    std::uint32_t replica = 0;
    pb::WorkerEvent message;
  };

  Fleet(WorkerStreams& streams, RunObserver& observer) : streams_(streams), observer_(observer) {}

  // Waits for the workers. One that does not come is lost. Returns false if the run is interrupted.
  bool join(const std::vector<ExpectedWorker>& workers, Milliseconds timeout,
            CoordinatorPlace home);
  // Then this numbers the replicas. A lost worker is taken to have as many as the others. In a run
  // that resumes, the replicas keep their `earlier` numbers, and those that are not back are lost.
  void enrol(const google::protobuf::RepeatedPtrField<pb::ReplicaResult>& earlier);

  const std::vector<pb::Hello>& hellos() const { return hellos_; }
  const std::vector<WorkerState>& workers() const { return workers_; }
  const Members& members() const { return members_; }
  const Replica& replica(std::uint32_t id) const { return replicas_[id]; }
  const Hardware& hardware() const { return hardware_; }
  const Topology& topology() const { return topology_; }
  bool is_lost(std::uint32_t id) const { return workers_[replicas_[id].rank].loss.has_value(); }
  CoordinatorPlace home() const { return home_; }
  Algorithms& algorithms() { return algorithms_; }
  bool on_cpu() const { return on_cpu_; }
  bool shares_gpu(std::uint32_t id) const { return !on_cpu_ && replicas_[id].beside_on_device > 1; }
  // A GPU's SMs, or the cores that a replica on the CPU may use. None if they are not known.
  std::vector<std::uint32_t> sms_of(std::uint32_t id) const;

  // It leaves out the time for which this process was suspended, so that no worker seems silent.
  Milliseconds now() const { return std::chrono::duration_cast<Milliseconds>(awake_); }
  // For how long a worker keeps routine events, to send them together; 0 in a small fleet. It is
  // what bounds the coordinator's messages a second.
  Milliseconds hold() const { return hold_; }
  // It rises whenever something has happened to a worker or the hardware that could be a finding.
  std::uint64_t news() const { return news_ + hardware_.news(); }

  // Waits up to 50 ms. It holds no event of a process that has been told to end.
  std::vector<Event> poll();
  // `listener` also gets the events of each poll, whoever calls it. It must not poll.
  void on_each_poll(std::function<void(const std::vector<Event>&)> listener) {
    listener_ = std::move(listener);
  }
  // For when no trial runs. Returns at an interruption too, after `if_interrupted`.
  void await(Milliseconds most, const std::function<bool()>& done,
             Milliseconds if_interrupted = {});

  // Whether the processes that were told to end, of these or on their GPUs, have gone or been given
  // long enough.
  bool is_vacant(const Members& members) const;
  // Starts a process unless there is one. One that has died unnoticed is reported instead.
  void start(std::uint32_t id, pb::Start::Transport transport_off, const pb::Nccl& nccl);
  // NCCL reads its settings once, so this ends a process that has others.
  void prepare_for(std::uint32_t id, const pb::Nccl& nccl);
  // A round with `more_follow` goes with the next command for that worker.
  void send(std::uint32_t id, pb::ReplicaCommand inner);
  void ping(std::uint32_t id, bool urgent = false);
  void stop(std::uint32_t id, Milliseconds grace);

  // Takes a replica's worker for lost.
  void give_up(std::uint32_t id, const std::string& why) { lose(replicas_[id].rank, why); }
  // Ends the streams of a host's workers, which is no finding.
  void release(const std::string& host);
  // Asks every worker for a sign of life, and returns the hosts that gave one within a moment.
  std::set<std::string> find_live_hosts();
  // Whether it is still being asked who can reach the host of a lost worker.
  bool is_testing_reach() const;
  bool has_killed() const { return has_killed_; }

  // Has the hardware's counters read, and waits for them.
  void read_counters(Milliseconds timeout);

 private:
  struct Link {
    std::optional<int> stream;
    std::string address;
    std::uint32_t checkup = 0;  // The latest that it has answered.
    bool heard = false;         // Since find_live_hosts asked.
    std::string unsent;         // Commands, serialised; such messages merge when they are joined.
  };

  void seat(std::uint32_t id, std::uint32_t rank, const std::string& device);
  void seat_the_missing(
      const std::multimap<std::pair<std::string, std::string>, std::uint32_t>& ids);
  void route(WorkerStreams::Event event);
  void route_from(std::uint32_t rank, pb::WorkerEvent& message);
  void route_to_replica(std::uint32_t id, pb::WorkerEvent message);
  void lose(std::uint32_t rank, const std::string& why);
  void report_ending(std::uint32_t id);
  void test_reach(std::uint32_t rank);
  void command(std::uint32_t rank, std::uint32_t slot, pb::WorkerCommand command);

  WorkerStreams& streams_;
  RunObserver& observer_;
  std::vector<pb::Hello> hellos_;  // These three are by rank.
  std::vector<WorkerState> workers_;
  std::vector<Link> links_;
  std::map<int, std::uint32_t> rank_of_stream_;
  Members members_;
  std::vector<Replica> replicas_;
  Hardware hardware_;
  Topology topology_;
  Algorithms algorithms_;
  std::vector<Event> pending_;
  std::function<void(const std::vector<Event>&)> listener_;
  CoordinatorPlace home_ = CoordinatorPlace::with_rank_0;
  Milliseconds timeout_{};
  Milliseconds hold_{};
  bool on_cpu_ = true;
  std::uint64_t news_ = 0;
  std::uint32_t checkups_ = 0;
  bool has_killed_ = false;
  int reach_tests_ = 0;                                  // Unanswered.
  std::map<std::string, Milliseconds> reach_tested_at_;  // When last, by host.
  Milliseconds last_reach_test_{};
  Milliseconds excused_until_{};  // Workers that are lost before then have given this process up.
  Clock::duration awake_{};
  Clock::time_point last_poll_ = Clock::now();
};

}  // namespace shakedown
