// simulated-workers PORT WORKERS GPUS_OF_A_WORKER STEP_MS
//
// Standing workers for a `shakedown serve` on loopback, eight GPUs to a host. Each has a connection
// and streams of its own and the real EventBatcher, so the coordinator gets what real ones would
// send. It ends with the coordinator, and prints when each injected flip's step began, by
// CLOCK_MONOTONIC.
#include <fmt/format.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <sys/resource.h>

#include <cmath>
#include <list>

#include "base/clock.h"
#include "base/mix.h"
#include "base/scalars.h"
#include "bench/simulated_replica.h"
#include "proto/control.grpc.pb.h"
#include "proto/protocol.h"
#include "proto/version.h"
#include "worker/agent/session/connection.h"
#include "worker/agent/session/event_batcher.h"

namespace shakedown {
namespace {

using Completion = std::function<void(bool)>;  // What a tag of the queue points to.

constexpr int kGpusOfAHost = 8;
constexpr auto kTick = 20ms;
constexpr auto kSampleInterval = 500ms;  // As the monitor's.

class Stream {
 public:
  using Hear = std::function<void(const pb::WorkerCommand&)>;

  Stream(const Connection& connection, const std::string& run, grpc::CompletionQueue& queue,
         Hear hear)
      : hear_(std::move(hear)) {
    if (!run.empty()) context_.AddMetadata(kRunKey, run);
    call_ = pb::Coordinator::NewStub(connection.channel())->PrepareAsyncWork(&context_, &queue);
    call_->StartCall(&on_start_);
  }

  void write(pb::WorkerEvent event) {
    if (!is_open()) return;
    outgoing_.push_back(std::move(event));
    if (!writing_) on_write_(true);
  }
  bool is_open() const { return !ended_; }
  bool is_done() const { return ended_ && !writing_; }

 private:
  Hear hear_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<pb::WorkerEvent, pb::WorkerCommand>> call_;
  pb::WorkerCommand incoming_;
  std::deque<pb::WorkerEvent> outgoing_;
  bool writing_ = true;
  bool ended_ = false;

  Completion on_write_ = [this](bool ok) {
    writing_ = ok && !ended_ && !outgoing_.empty();
    if (!writing_) return;
    call_->Write(outgoing_.front(), &on_write_);
    outgoing_.pop_front();
  };
  Completion on_read_ = [this](bool ok) {
    ended_ = !ok;
    if (ended_) return;
    pb::Commands batch;
    if (!batch.ParseFromString(incoming_.batch()) || batch.commands().empty()) hear_(incoming_);
    for (const pb::WorkerCommand& command : batch.commands()) hear_(command);
    call_->Read(&incoming_, &on_read_);
  };
  Completion on_start_ = [this](bool ok) {
    ended_ = !ok;
    if (ok) call_->Read(&incoming_, &on_read_);
    on_write_(ok);
  };
};

class Worker {
 public:
  Worker(const pb::Invitation& coordinator, grpc::CompletionQueue& queue, int first_gpu, int gpus,
         Clock::duration step)
      : connection_(coordinator),
        queue_(queue),
        first_gpu_(first_gpu),
        lobby_(connection_, "", queue,
               [this](const pb::WorkerCommand& command) { join(command.assignment()); }) {
    standby_.set_id(std::to_string(first_gpu));
    standby_.set_host(fmt::format("node{}", first_gpu / kGpusOfAHost + 1));
    standby_.set_local_rank(first_gpu % kGpusOfAHost);
    standby_.set_backend("cuda");
    for (int slot = 0; slot < gpus; ++slot) {
      standby_.add_gpus(fmt::format("GPU-{:016x}-simulated", derive(0, first_gpu + slot)));
      replicas_.emplace_back(step, [this, slot](pb::WorkerEvent event) {
        event.set_slot(slot);
        post(std::move(event));
      });
    }
    stand_by();
  }

  bool is_connected() const { return lobby_.is_open(); }

  void advance(Clock::time_point now) {
    if (!run_) return;
    if (run_->is_done()) {
      run_.reset();
      return stand_by();
    }
    for (SimulatedReplica& replica : replicas_) replica.advance(now);
    if (now >= next_sample_) {
      next_sample_ = now + kSampleInterval;
      read_sensors(0);
    }
    if (now >= batcher_.due()) run_->write(batcher_.take());
  }

 private:
  void stand_by() {
    pb::WorkerEvent event;
    *event.mutable_standby() = standby_;
    lobby_.write(std::move(event));
  }

  void join(const pb::RunAssignment& assignment) {
    batcher_ = {};
    joined_ = Clock::now();
    next_sample_ = joined_ + kSampleInterval;
    run_ = std::make_unique<Stream>(connection_, assignment.run_id(), queue_,
                                    [this](const pb::WorkerCommand& command) { obey(command); });
    pb::WorkerEvent event;
    event.mutable_arrival()->set_rank(assignment.rank());
    post(event);
    pb::Hello& hello = *event.mutable_hello();
    hello.set_rank(assignment.rank());
    hello.set_host(standby_.host());
    hello.set_version(kVersion);
    hello.set_backend("cuda");
    for (const std::string& gpu : standby_.gpus()) {
      pb::DeviceInfo& device = *hello.add_slots();
      device.set_device(gpu);
      device.set_host(standby_.host());
      device.set_model("Simulated GPU");
      device.set_index(standby_.local_rank() + hello.slots_size() - 1);
      for (const char* library : {"cuda", "cudnn", "cublas", "nccl"})
        (*device.mutable_libraries())[library] = "1.0";
    }
    post(std::move(event));
  }

  void obey(const pb::WorkerCommand& command) {
    batcher_.note(command);
    if (command.has_checkup()) return read_sensors(command.checkup());
    replicas_.at(command.slot()).obey(command, Clock::now());
  }

  // Each GPU warms up to a temperature of its own.
  void read_sensors(std::uint32_t checkup) {
    const double seconds = std::chrono::duration<double>(Clock::now() - joined_).count();
    pb::WorkerEvent event;
    event.mutable_readings()->set_checkup(checkup);
    for (int number = first_gpu_; const std::string& gpu : standby_.gpus()) {
      const auto own = static_cast<double>(derive(1, number++) % 12);
      pb::GpuReading& reading = *event.mutable_readings()->add_gpus();
      reading.set_device(gpu);
      pb::GpuSample& sample = *reading.mutable_sample();
      sample.set_celsius(std::lround(35 + (28 + own) * (1 - std::exp(-seconds / 8))));
      sample.set_watts(640 + 3 * own + 8 * std::sin(seconds + own));
      sample.set_memory_celsius(sample.celsius());
      sample.set_sm_mhz(1980);
      sample.set_memory_mhz(2619);
      sample.set_throttle_reasons(0);
    }
    post(std::move(event));
  }

  void post(pb::WorkerEvent event) {
    const Clock::time_point now = Clock::now();
    batcher_.post(std::move(event), now);
    if (now >= batcher_.due()) run_->write(batcher_.take());
  }

  Connection connection_;
  grpc::CompletionQueue& queue_;
  int first_gpu_;
  pb::Standby standby_;
  Stream lobby_;
  std::unique_ptr<Stream> run_;
  EventBatcher batcher_;
  std::vector<SimulatedReplica> replicas_;
  Clock::time_point joined_;
  Clock::time_point next_sample_;
};

[[noreturn]] void simulate(int port, int count, int gpus, Clock::duration step) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
  pb::Invitation coordinator;
  coordinator.set_address(kLoopback);
  coordinator.set_port(port);
  grpc::CompletionQueue queue;
  std::list<Worker> workers;
  for (auto next_tick = Clock::now(); workers.empty() || workers.front().is_connected();) {
    void* tag = nullptr;
    bool ok = false;
    const auto deadline = std::chrono::system_clock::now() + (next_tick - Clock::now());
    if (queue.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT)
      (*static_cast<Completion*>(tag))(ok);
    const Clock::time_point now = Clock::now();
    if (now < next_tick) continue;
    // A few at a time, or their connections would overflow the listener's backlog.
    for (int fresh = 0; fresh < 32 && std::ssize(workers) < count; ++fresh)
      workers.emplace_back(coordinator, queue, static_cast<int>(workers.size()) * gpus, gpus, step);
    for (Worker& worker : workers) worker.advance(now);
    next_tick = Clock::now() + kTick;
  }
  std::_Exit(0);
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  using namespace shakedown;
  try {
    if (argc != 5) throw std::runtime_error("needs PORT WORKERS GPUS_OF_A_WORKER STEP_MS");
    const auto number = [&](int i, int most) {
      return static_cast<int>(parse_whole(argv[i], 1, most));
    };
    simulate(number(1, 65'535), number(2, 16'384), number(3, kGpusOfAHost),
             Milliseconds(number(4, 10'000)));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "simulated-workers: %s\n", error.what());
    return 2;
  }
}
