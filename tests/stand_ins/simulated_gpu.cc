// A replica program that computes nothing, and reports the times that a GPU of a simulated cluster
// would take. STAND_IN_CLUSTER is the cluster's directory, and STAND_IN_HOST the host's number.
// Rounds end at once, unless STAND_IN_PACED is set.
#include <fcntl.h>
#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "base/mix.h"
#include "base/text.h"
#include "bench/simulated_replica.h"
#include "proto/protocol.h"
#include "tests/stand_ins/simulated_cluster.h"
#include "worker/ipc/channel.h"
#include "worker/ipc/handover.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using C = pb::Collective;

constexpr double kNoise = 0.03;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

pb::DeviceInfo info_of(const SimulatedGpu& gpu) {
  pb::DeviceInfo info;
  if (!google::protobuf::util::JsonStringToMessage(gpu.info, &info).ok())
    throw std::runtime_error("not a device: " + gpu.info);
  return info;
}

class Gpu {
 public:
  Gpu(const SimulatedCluster& cluster, const std::string& uuid, const Channel& channel)
      : cluster_(cluster),
        channel_(channel),
        gpu_(*std::ranges::find(cluster.gpus(), uuid, &SimulatedGpu::uuid)),
        facts_({}, [this](pb::WorkerEvent event) { answer(*event.mutable_replica()); }) {}

  void obey(const pb::ReplicaCommand& command) {
    if (command.has_prepare()) {
      request_ = command.prepare();
      group_.clear();
    }
    if (command.has_connect()) return connect();
    if (command.has_rendezvous()) return take_a_seat(command.rendezvous().value());
    if (command.has_round()) round_ = command.round().round();
    pb::WorkerCommand wrapped;
    *wrapped.mutable_replica() = command;
    facts_.obey(wrapped, {});
    facts_.advance({});
  }

 private:
  // A trial's replicas learn of each other through a file, which the first of them names.
  void connect() {
    if (request_.replica() != 0) return;
    pb::ReplicaEvent event;
    event.mutable_rendezvous()->set_value(
        fmt::format("{}/trials/{}-{}", setting("STAND_IN_CLUSTER"), gpu_.uuid,
                    std::chrono::steady_clock::now().time_since_epoch().count()));
    channel_.send(event);
    take_a_seat(event.rendezvous().value());
  }

  void take_a_seat(const std::string& file) {
    SimulatedSeat seat{static_cast<int>(&gpu_ - cluster_.gpus().data())};
    const std::string allowed = setting("NCCL_IB_HCA") + ",";
    for (std::size_t i = 0; i < gpu_.near_ports.size(); ++i)
      seat.ports |= allowed.find(gpu_.near_ports[i].name + ",") == std::string::npos ? 0 : 1U << i;
    seats_ = FileDescriptor(open(file.c_str(), O_RDWR | O_CREAT, 0600));
    if (pwrite(seats_.get(), &seat, sizeof seat,
               static_cast<off_t>(request_.replica() * sizeof seat)) < 0)
      throw std::runtime_error("cannot write " + file);
    pb::ReplicaEvent event;
    event.mutable_connected()->set_network(gpu_.network);
    channel_.send(event);
  }

  const SimulatedGroup& group() {
    if (!group_.empty()) return group_;
    group_.resize(request_.replicas());
    if (pread(seats_.get(), group_.data(), group_.size() * sizeof group_[0], 0) < 0)
      throw std::runtime_error("cannot read the seats");
    ring_gbps_ = request_.drill().has_collective() ? cluster_.ring_gbps(group_, is_crowded()) : 0;
    return group_;
  }

  // Only the trials that count compare with the reference, and only those fill the cluster.
  bool is_crowded() const { return request_.reference(); }

  void answer(pb::ReplicaEvent& event) {
    if (event.event_case() == pb::ReplicaEvent::EVENT_NOT_SET) return;
    if (event.has_prepared()) {
      event.mutable_prepared()->set_signature(gpu_.model);
      event.mutable_prepared()->set_free_bytes(info_of(gpu_).memory_bytes() / 100 * 98);
    }
    if (event.has_finished())
      *event.mutable_finished() =
          cluster_.connections(group(), static_cast<int>(request_.replica()));
    if (event.has_round()) {
      for (pb::StepFacts& step : *event.mutable_round()->mutable_steps()) time(step);
      const std::uint64_t step_ns =
          event.round().steps(1).forward_ns() * (request_.has_train() ? 3 : 1);
      event.mutable_round()->set_step_ns(step_ns);
      if (!setting("STAND_IN_PACED").empty())
        std::this_thread::sleep_for(kStepsPerRound * step_ns * 1ns);
      // The worker keeps the digests, and the coordinator asks for them where a flip is planted.
      pb::WorkerCommand recall;
      recall.mutable_replica()->mutable_recall()->set_ticket(event.round().ticket());
      if (request_.has_train()) facts_.obey(recall, {});
    }
    channel_.send(event);
  }

  // At so many billions a second.
  std::uint64_t nanoseconds(double amount, double rate) {
    const auto draw =
        static_cast<double>(derive(request_.seed(), hash_text(gpu_.uuid), ++draws_) % 2001);
    return static_cast<std::uint64_t>(amount / rate / (1 + kNoise * (draw / 1000 - 1)));
  }

  void time(pb::StepFacts& step) {
    const PlannedWorkload& model = facts_.model();
    const pb::Workload& drill = request_.drill();
    if (request_.has_train()) {
      const double rate =
          gpu_.tflops.at(lower_case(pb::Train::Precision_Name(request_.train().precision())));
      step.set_forward_ns(nanoseconds(model.graph.step_flops() / 3, 600 * rate) + 500'000);
    } else if (drill.has_gemm()) {
      const double rate =
          gpu_.tflops.at(lower_case(pb::Gemm::Precision_Name(drill.gemm().precision())));
      step.set_forward_ns(
          nanoseconds(step_flops(drill.gemm()), (drill.gemm().k() < 4096 ? 860 : 1000) * rate));
    } else if (drill.has_memory()) {
      step.set_forward_ns(
          nanoseconds(2.0 * static_cast<double>(step.checked_bytes()), gpu_.memory_gbps));
    } else if (!drill.has_units()) {
      std::uint64_t total = 0;
      for (int stage = 0; stage < step.transfer_ns_size(); ++stage) {
        step.set_transfer_ns(stage,
                             drill.has_copy() ? time_copy(stage, step) : time_call(model, stage));
        total += step.transfer_ns(stage);
      }
      step.set_forward_ns(total);
    }
  }

  double to_partner(bool by_nccl) {
    const std::uint32_t partner = partner_of({request_.replica(), request_.replicas()}, round_);
    if (partner == request_.replica()) return gpu_.memory_gbps / 2;
    return cluster_.link_gbps(group(), static_cast<int>(request_.replica()),
                              static_cast<int>(partner), by_nccl, is_crowded());
  }

  std::uint64_t time_copy(int stage, pb::StepFacts& step) {
    step.set_relayed(!gpu_.peer_access);
    const double to_host = gpu_.host_gbps / (request_.replicas() > 2 ? gpu_.uplink_sharers : 1);
    return nanoseconds(static_cast<double>(request_.drill().copy().size()),
                       static_cast<Direction>(stage) == Direction::to_peer
                           ? to_partner(!gpu_.peer_access)
                           : to_host);
  }

  std::uint64_t time_call(const PlannedWorkload& model, int stage) {
    const Transfer call(model.graph, model.plan, model.plan.stages[stage], request_.replicas());
    const auto bytes = static_cast<double>(call.bytes());
    if (call.operation == C::SEND_RECEIVE) return nanoseconds(bytes, to_partner(true)) + 20'000;
    const std::uint64_t latency = 20'000 + 3'000 * group().size();
    return nanoseconds(bytes * call.bus_factor, ring_gbps_) + latency;
  }

  const SimulatedCluster& cluster_;
  const Channel& channel_;
  const SimulatedGpu& gpu_;
  SimulatedReplica facts_;
  pb::Prepare request_;
  FileDescriptor seats_;
  SimulatedGroup group_;
  double ring_gbps_ = 0;
  std::uint32_t round_ = 0;
  std::uint64_t draws_ = 0;
};

void serve(const std::string& argument) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const SimulatedCluster cluster(setting("STAND_IN_CLUSTER") + "/speeds.json");
  const Channel channel{FileDescriptor(kChannelDescriptor)};
  if (argument == kListDevicesFlag) {
    pb::ReplicaEvent event;
    pb::DeviceList& list = *event.mutable_devices();
    for (const SimulatedGpu& gpu : cluster.gpus()) {
      if (std::to_string(gpu.host) == setting("STAND_IN_HOST")) *list.add_devices() = info_of(gpu);
    }
    channel.send(event);
    return;
  }
  Gpu gpu(cluster, argument, channel);
  for (pb::ReplicaCommand command; channel.receive(command);) gpu.obey(command);
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  try {
    shakedown::serve(argc > 1 ? argv[1] : "");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "simulated-gpu: %s\n", error.what());
    return 1;
  }
}
