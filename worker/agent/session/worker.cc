#include "worker/agent/session/worker.h"

#include <fstream>
#include <future>
#include <map>

#include "base/clock.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/launch/private_files.h"
#include "worker/agent/replicas/child.h"
#include "worker/agent/replicas/supervisor.h"
#include "worker/agent/sensors/host_sensors.h"
#include "worker/agent/sensors/monitor.h"
#include "worker/agent/session/coordinator_stream.h"

namespace shakedown {
namespace {

constexpr auto kConnectTimeout = 30s;

// All that is behind one stream.
class Worker {
 public:
  Worker(CoordinatorStream& coordinator_stream, const WorkerConfig& config, std::string address,
         const std::stop_token& stop)
      : coordinator_stream_(coordinator_stream), config_(config), address_(std::move(address)) {
    pb::WorkerEvent event;
    event.mutable_arrival()->set_rank(config.position.rank);
    report(event);
    hello_ = make_hello(config, stop);
    if (stop.stop_requested()) return;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> *hello_.mutable_boot_id();
    if (config.backend == "cuda") watch_hardware(config, stop);
    if (config.libraries) note_other_libraries(*config.libraries, hello_);
    *event.mutable_hello() = hello_;
    report(event);
    if (monitor_) {
      monitor_->report_to([this](pb::Readings readings) {
        pb::WorkerEvent news;
        *news.mutable_readings() = std::move(readings);
        report(std::move(news));
      });
    }
  }

  void obey(const pb::WorkerCommand& command) {
    if (command.has_start()) return start(command.slot(), command.start());
    if (command.has_checkup() && monitor_) return monitor_->check_up(command.checkup());
    if (command.has_reach_test()) return start_reach_test(command.reach_test());
    const auto running = by_slot_.find(command.slot());
    if (running == by_slot_.end()) return;
    if (command.has_replica()) running->second.send(command.replica());
    if (command.has_ping()) running->second.report_recorder(true);
    if (command.has_stop()) running->second.stop(Milliseconds(command.stop().grace_ms()));
  }

  // All at once, so that the waits for them overlap.
  void kill_all() {
    for (auto& [slot, supervisor] : by_slot_) supervisor.stop(0ms);
  }

 private:
  void watch_hardware(const WorkerConfig& config, const std::stop_token& stop) {
    Monitor::Task task{.root = config.host_root,
                       .whole_host = config.position.local_rank == 0,
                       .timeout = config.timeout};
    for (const pb::DeviceInfo& slot : hello_.slots()) task.gpus[slot.device()] = slot.pci();
    monitor_.emplace(std::move(task));
    *hello_.mutable_readings() = monitor_->first_readings(stop);
    if (const auto limit = locked_memory_limit(config.host_root))
      hello_.mutable_readings()->set_locked_memory_bytes(*limit);
  }

  // On a thread of its own, or a worker that tries to reach many dead hosts would seem dead itself.
  void start_reach_test(const pb::ReachTest& request) {
    std::erase_if(reach_tests_,
                  [](const auto& one) { return one.wait_for(0s) == std::future_status::ready; });
    reach_tests_.push_back(std::async(std::launch::async, [this, request] {
      pb::WorkerEvent event;
      *event.mutable_reach_result() = request;
      event.mutable_reach_result()->set_answered(reach_test(request.address(), request.port()));
      report(event);
    }));
  }

  void start(std::uint32_t slot, const pb::Start& request) {
    if (slot >= static_cast<std::uint32_t>(hello_.slots_size()))
      throw std::runtime_error("no such slot");
    by_slot_.erase(slot);
    const pb::DeviceInfo& device = hello_.slots(static_cast<int>(slot));
    Environment inherited = replica_environment();
    if (config_.libraries) prefer(*config_.libraries, inherited);
    const std::vector<std::string> command = {replica_program(hello_.backend()), device.device(),
                                              address_, std::to_string(request.replicas_on_host())};
    const auto report_own = [this, slot, life = request.life()](pb::WorkerEvent event) {
      event.set_slot(slot);
      event.set_life(life);
      report(std::move(event));
    };
    try {
      by_slot_.try_emplace(slot, command, environment_for(request, device, address_, inherited),
                           report_own);
    } catch (const std::system_error& error) {
      pb::WorkerEvent event;
      *event.mutable_exited()->mutable_status() = describe_spawn_error(error);
      report_own(std::move(event));
    }
  }

  void report(pb::WorkerEvent event) { coordinator_stream_.post(std::move(event)); }

  CoordinatorStream& coordinator_stream_;
  const WorkerConfig& config_;
  pb::Hello hello_;
  std::string address_;
  std::optional<Monitor> monitor_;
  std::vector<std::future<void>> reach_tests_;
  std::map<std::uint32_t, Supervisor> by_slot_;
};

}  // namespace

void work(const Connection& connection, const std::string& run_id, const WorkerConfig& config,
          const std::string& address, const std::stop_token& stop) {
  raise_limits();
  const bool hosts_the_coordinator = run_id.empty() && config.position.rank == 0;
  CoordinatorStream coordinator_stream(connection, run_id, stop, !hosts_the_coordinator);
  {
    Worker worker(coordinator_stream, config, address, stop);
    while (const std::optional<pb::WorkerCommand> command = coordinator_stream.next())
      worker.obey(*command);
    worker.kill_all();
  }
  coordinator_stream.finish();
}

void run_worker(const WorkerConfig& config, const pb::Invitation& invitation,
                const std::stop_token& stop) {
  const Connection connection(invitation);
  if (!connection.await(kConnectTimeout, stop))
    throw std::runtime_error("cannot reach the coordinator at " + target_of(invitation));
  work(connection, "", config, own_address_towards(connection.address()), stop);
}

}  // namespace shakedown
