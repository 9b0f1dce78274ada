#include "worker/agent/replicas/inventory.h"

#include "base/clock.h"
#include "proto/protocol.h"
#include "proto/version.h"
#include "worker/agent/launch/addresses.h"
#include "worker/agent/launch/private_files.h"
#include "worker/agent/replicas/child.h"
#include "worker/agent/sensors/sysfs.h"
#include "worker/ipc/handover.h"

namespace shakedown {
namespace {

constexpr auto kListingTimeout = 90s;

pb::ReplicaEvent failure(const pb::ReplicaError& error) {
  pb::ReplicaEvent event;
  *event.mutable_failure()->add_errors() = error;
  return event;
}

pb::ReplicaEvent failure(const std::string& status, const std::string& message) {
  pb::ReplicaError error;
  error.set_library("system");
  error.set_status(status);
  error.set_message(message);
  return failure(error);
}

pb::ReplicaEvent list_devices(const WorkerConfig& config, const std::stop_token& stop) {
  const std::string& backend = config.backend;
  if (backend == "cuda" && !std::filesystem::exists(replica_program(backend))) {
    return failure(
        "ENOENT",
        "this build has no GPU support; build it where nvcc, cuDNN 9 and NCCL are installed");
  }
  try {
    Environment environment = replica_environment();
    if (config.libraries) prefer(*config.libraries, environment);
    Child child({replica_program(backend), kListDevicesFlag}, environment);
    const auto deadline = Clock::now() + kListingTimeout;
    pb::ReplicaEvent event;
    while (!child.channel().receive(event) && !child.channel().ended()) {
      if (child.watch_pulse() > config.timeout)
        return failure(kStalledStatus, "the process that lists the devices is frozen");
      if (stop.stop_requested() || Clock::now() > deadline)
        return failure(kStalledStatus, "the driver did not list its devices within 90 s");
      child.wait_for_activity(50ms);
      child.read_output();
    }
    if (!child.channel().ended()) return event;
    child.read_output();
    const std::optional<pb::ReplicaError> ending = child.wait_for_exit(2s);
    return ending ? failure(*ending) : failure("EPIPE", "the replica program did not answer");
  } catch (const std::system_error& error) {
    return failure(describe_spawn_error(error));
  }
}

}  // namespace

bool has_nvidia_device(const std::filesystem::path& root) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root / "dev", ignored)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("nvidia") && name.find_first_of("0123456789") == 6) return true;
  }
  if (std::filesystem::exists(root / "usr/lib/wsl/lib/libcuda.so.1", ignored)) return true;
  // A card without a driver, or one that has fallen off the bus, has no device file.
  const std::filesystem::directory_iterator bus(root / "sys/bus/pci/devices", ignored);
  return std::any_of(begin(bus), end(bus), [](const auto& entry) {
    return first_line(entry.path() / "vendor") == "0x10de" &&
           first_line(entry.path() / "class").starts_with("0x03");
  });
}

std::vector<int> deal_gpus(int gpus, const LocalRank& position) {
  if (gpus < position.gpu_ranks) return {position.gpu_rank % gpus};
  std::vector<int> share;
  for (int gpu = 0; gpu < gpus; ++gpu) {
    if (gpu * position.gpu_ranks / gpus == position.gpu_rank) share.push_back(gpu);
  }
  return share;
}

void fill_slots(const WorkerConfig& config, const pb::DeviceList& found, pb::Hello& hello) {
  const bool cpu = config.backend == "cpu";
  const std::vector<int> share = deal_gpus(found.devices_size(), config.position);
  const int devices = static_cast<int>(share.size());
  const int replicas =
      config.replicas.value_or(cpu ? default_cpu_replicas(config.position) : devices);
  for (int slot = 0; slot < std::max(replicas, devices); ++slot) {
    pb::DeviceInfo& device = slot < replicas ? *hello.add_slots() : *hello.add_idle_devices();
    device = found.devices(share[slot % devices]);
    device.set_host(config.host);
    if (cpu) device.set_device("cpu:" + config.host);
  }
}

pb::Hello make_hello(const WorkerConfig& config, const std::stop_token& stop) {
  pb::Hello hello;
  hello.set_rank(config.position.rank);
  hello.set_host(config.host);
  for (const std::string& alias : host_aliases()) hello.add_aliases(alias);
  hello.set_version(kVersion);
  hello.set_backend(config.backend);
  std::error_code unreadable;
  const std::uintmax_t free_shm = std::filesystem::space("/dev/shm", unreadable).available;
  if (!unreadable) hello.set_free_shm_bytes(free_shm);
  pb::ReplicaEvent answer = list_devices(config, stop);
  if (!answer.has_failure() && answer.devices().devices().empty())
    answer = failure("ENODEV", "no GPU is visible");
  if (answer.has_failure()) {
    *hello.mutable_device_errors() = answer.failure().errors();
  } else {
    fill_slots(config, answer.devices(), hello);
  }
  return hello;
}

std::string ask_for_gpu_libraries() {
  if (!std::filesystem::exists(replica_program("cuda")))
    throw std::runtime_error("this build has no GPU support");
  Child child({replica_program("cuda"), kVersionsFlag}, replica_environment());
  const bool ended = child.wait_for_exit(20s).has_value();
  const std::string answer = child.read_output();
  const std::optional<pb::ReplicaError> ending = child.wait_for_exit(0s);
  if (!ended || !ending) throw std::runtime_error("the GPU replica did not answer within 20 s");
  if (ending->code() == 0) return answer;
  // The loader begins with the program's path.
  const std::string prefix = replica_program("cuda").string() + ": ";
  const std::string& words = ending->message();
  throw std::runtime_error(words.empty()
                               ? ending->status()
                               : words.substr(words.starts_with(prefix) ? prefix.size() : 0));
}

}  // namespace shakedown
