#include "worker/agent/sensors/survey.h"

#include <fmt/format.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "base/environment.h"
#include "proto/host_check.h"
#include "proto/protocol.h"
#include "worker/agent/sensors/gpu_sensors.h"
#include "worker/agent/sensors/host_sensors.h"
#include "worker/agent/sensors/sysfs.h"
#include "worker/agent/sensors/unread.h"

namespace shakedown {
namespace {

// Shared with threads that may never end.
struct SurveyState {
  std::mutex mutex;  // Guards the rest.
  std::condition_variable changed;
  bool is_counted = false;
  std::optional<unsigned> count;
  std::string failure;
  std::map<unsigned, pb::Hello> gpus;  // What is known of each so far.
  std::set<unsigned> unfinished;
};

// By NVML's bits. A GeForce holds its temperature by the software's slowdown.
bool is_slowed_down(const pb::DeviceInfo& gpu, const pb::GpuSample& sample) {
  constexpr std::uint64_t kIdle = 0x01;
  constexpr std::uint64_t kByHardware = 0x08;
  constexpr std::uint64_t kBySoftware = 0x20;
  constexpr std::uint64_t kByHeatOrBrake = 0xc0;
  const bool is_geforce = gpu.model().find("GeForce") != std::string::npos;
  const std::uint64_t reasons = sample.throttle_reasons();
  const std::uint64_t under_load = is_geforce ? kByHardware : kByHardware | kBySoftware;
  return (reasons & (kByHeatOrBrake | ((reasons & kIdle) == 0 ? under_load : 0))) != 0;
}

// One sample will do, unless it shows what a healthy GPU shows only for a moment.
void confirm_sample(GpuSensors& sensors, Clock::time_point deadline, pb::Hello& own) {
  constexpr int kLinkSamples = 4;
  constexpr std::uint32_t kWidestLink = 16;
  const pb::GpuCounters most = own.readings().gpus(0).counters();
  for (int lasted = 0;;) {
    const pb::GpuSample& sample = own.readings().gpus().rbegin()->sample();
    lasted = is_slowed_down(own.slots(0), sample) ? lasted + 1 : 0;
    const bool is_short =
        sample.pcie_generation() < most.pcie_max_generation() || sample.pcie_width() < kWidestLink;
    const bool is_open = lasted > 0 ? lasted < kLastingCheckSamples
                                    : is_short && own.readings().gpus_size() < kLinkSamples;
    const Milliseconds pause = lasted > 0 ? 500ms : 100ms;
    if (!is_open || Clock::now() + 2 * pause > deadline) return;
    std::this_thread::sleep_for(pause);
    sensors.read(Depth::sample, *own.mutable_readings());
  }
}

void survey_gpu(const std::shared_ptr<SurveyState>& state, unsigned index,
                Clock::time_point deadline) {
  pb::Hello own;
  const auto publish = [&](bool is_whole) {
    const std::lock_guard lock(state->mutex);
    state->gpus[index] = own;
    if (is_whole) state->unfinished.erase(index);
    state->changed.notify_all();
  };
  try {
    pb::DeviceInfo info;
    const std::unique_ptr<GpuSensors> sensors = open_nvml_gpu(index, info);
    *own.add_slots() = info;
    publish(false);
    sensors->read(Depth::identity, *own.mutable_readings());
    publish(false);
    confirm_sample(*sensors, deadline, own);
  } catch (const NvmlRefusal& refusal) {
    const std::string gpu = fmt::format("GPU {}", index);
    if (refusal.is_lost) {
      pb::ReplicaError& error = *own.add_device_errors();
      error.set_library("nvml");
      error.set_call(gpu);
      error.set_message(refusal.what());
    } else {
      *own.mutable_readings()->add_unread() = make_unread(gpu, refusal.what());
    }
  }
  publish(true);
}

// A thread for each GPU: most of the time goes into waiting for it, and one may hang.
void start_survey(const std::shared_ptr<SurveyState>& state, Clock::time_point deadline) {
  std::unique_lock lock(state->mutex, std::defer_lock);
  try {
    const std::optional<unsigned> count = count_nvml_gpus();
    lock.lock();
    state->count = count;
    for (unsigned index = 0; index < std::min(count.value_or(0), kMaxReplicasOfAWorker); ++index) {
      std::thread(survey_gpu, state, index, deadline).detach();
      state->unfinished.insert(index);
    }
  } catch (const std::runtime_error& error) {
    if (!lock) lock.lock();
    state->failure = to_utf8(error.what());
  }
  state->is_counted = true;
  state->changed.notify_all();
}

// Without a module for peer memory, NCCL needs DMA-BUF, which only NVIDIA's open kernel module has.
std::optional<std::string> find_rdma_route(const std::filesystem::path& root) {
  if (variable("NCCL_IB_DISABLE") == "1" || lower_case(variable("NCCL_NET")) == "socket")
    return kRdmaTurnedOff;
  for (const char* module : {"sys/module/nvidia_peermem", "sys/kernel/mm/memory_peers/nv_mem",
                             "sys/kernel/mm/memory_peers/nv_mem_nc"}) {
    if (std::error_code ignored; exists(root / module / "version", ignored))
      return kRdmaByPeerMemory;
  }
  if (first_line(root / "sys/module/nvidia/taint").find('P') == std::string::npos) return {};
  return kRdmaThroughHost;
}

void place_surveyed_gpu(const std::filesystem::path& root, pb::Hello& own) {
  if (own.slots().empty()) return;
  pb::DeviceInfo& gpu = *own.mutable_slots(0);
  if (const auto route = find_rdma_route(root)) (*gpu.mutable_libraries())[kRdmaRoute] = *route;
  if (gpu.pci().empty() || own.readings().gpus().empty()) return;
  pb::GpuReading& first = *own.mutable_readings()->mutable_gpus(0);
  if (const auto device = read_pci_device(root / kPciDevices / gpu.pci(), true))
    *first.mutable_identity()->mutable_topology()->mutable_pci() = *device;
}

}  // namespace

pb::Hello survey_kernel(const std::filesystem::path& root) {
  pb::Hello hello;
  pb::Readings& readings = *hello.mutable_readings();
  read_host_topology(root, readings);
  read_infiniband(readings, root, variable("NCCL_IB_HCA"));
  KernelLog(root / "dev/kmsg").read(readings);
  return hello;
}

void survey_gpus(const std::filesystem::path& root, Clock::time_point deadline, pb::Hello& hello) {
  const auto state = std::make_shared<SurveyState>();
  std::thread(start_survey, state, deadline).detach();
  std::unique_lock lock(state->mutex);
  state->changed.wait_until(lock, deadline,
                            [&] { return state->is_counted && state->unfinished.empty(); });
  for (auto& [index, own] : state->gpus) {
    place_surveyed_gpu(root, own);
    hello.MergeFrom(own);
  }
  pb::Readings& readings = *hello.mutable_readings();
  if (state->count)
    readings.mutable_topology()->set_nvml_gpus(*state->count - hello.device_errors_size());
  const bool has_no_gpu =
      readings.topology().gpus().empty() && readings.topology().device_files() == 0;
  if (!state->is_counted) {
    readings.set_nvml_failure(kNvmlHangs);
  } else if (!state->unfinished.empty()) {
    readings.set_nvml_failure(
        fmt::format("{} for GPU {}", kNvmlHangs, fmt::join(state->unfinished, ", ")));
  } else if (state->failure.empty()) {
    if (!state->count)
      *readings.add_unread() = make_unread(kAllOfNvml, "this build was made without nvml.h");
  } else if (has_no_gpu) {
    *readings.add_unread() = make_unread(kAllOfNvml, state->failure);
  } else {
    readings.set_nvml_failure(state->failure);
  }
}

}  // namespace shakedown
