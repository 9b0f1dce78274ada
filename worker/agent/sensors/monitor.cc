#include "worker/agent/sensors/monitor.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/environment.h"
#include "base/ranges.h"
#include "worker/agent/sensors/gpu_sensors.h"
#include "worker/agent/sensors/host_sensors.h"
#include "worker/agent/sensors/unread.h"

namespace shakedown {
namespace {

constexpr auto kSampleInterval = 500ms;
constexpr auto kStartTimeout = 20s;
// With half of --timeout, it is less than the coordinator waits for a checkup.
constexpr Milliseconds kLongestReading = 8s;
constexpr auto kStopTimeout = 300ms;

// All that is read, in two halves, so that a driver that hangs does not hide the host's.
class Sensors {
 public:
  explicit Sensors(const Monitor::Task& task) : task_(task) {
    if (task.whole_host) log_.emplace(task.root / "dev/kmsg");
  }

  void read_host(Depth depth, pb::Readings& readings) {
    if (!log_ || depth == Depth::sample) return;
    if (depth == Depth::identity) read_host_topology(task_.root, readings);
    read_infiniband(readings, task_.root, variable("NCCL_IB_HCA"));
    log_->read(readings);
  }

  void read_gpus(Depth depth, pb::Readings& readings) {
    if (depth == Depth::identity) open(readings);
    if (depth != Depth::sample) readings.set_nvml_failure(failure_);
    if (sensors_) sensors_->read(depth, readings);
    if (depth != Depth::identity) return;
    if (!task_.whole_host) readings.clear_topology();
    for (pb::GpuReading& gpu : *readings.mutable_gpus()) place_on_bus(gpu);
  }

  void close_gpus() { sensors_.reset(); }

 private:
  void open(pb::Readings& readings) {
    std::string why = "this build was made without nvml.h";
    try {
      sensors_ = open_nvml(mapped(task_.gpus, [](const auto& gpu) { return gpu.first; }));
    } catch (const std::runtime_error& error) {
      why = failure_ = to_utf8(error.what());
    }
    if (!sensors_) *readings.add_unread() = make_unread(kAllOfNvml, why);
  }

  void place_on_bus(pb::GpuReading& gpu) const {
    pb::GpuTopology& topology = *gpu.mutable_identity()->mutable_topology();
    std::string address = topology.pci().link().address();
    if (address.empty()) address = task_.gpus.at(gpu.device());
    if (address.empty()) return;
    if (const auto device = read_pci_device(task_.root / kPciDevices / address))
      *topology.mutable_pci() = *device;
  }

  const Monitor::Task& task_;
  std::optional<KernelLog> log_;
  std::unique_ptr<GpuSensors> sensors_;
  std::string failure_;
};

}  // namespace

struct Monitor::Shared {
  std::mutex mutex;  // Guards the rest.
  std::condition_variable_any changed;
  pb::Readings first;  // As far as they have been read, and not yet taken.
  bool first_is_whole = false;
  std::uint64_t readings_begun = 0;
  std::atomic<bool> is_reading = false;  // In NVML.
  Report report;
  std::uint32_t checkup = 0;
  bool stopping = false;
  bool stopped = false;
};

Monitor::Monitor(Task task)
    : shared_(std::make_shared<Shared>()),
      watchdog_([this, timeout = std::min(task.timeout / 2, kLongestReading)](
                    const std::stop_token& stop) { report_hangs(stop, timeout); }),
      thread_(watch, shared_, std::move(task)) {}

Monitor::~Monitor() {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_all();
  const bool stopped =
      shared_->changed.wait_for(lock, kStopTimeout, [&] { return shared_->stopped; });
  lock.unlock();
  stopped ? thread_.join() : thread_.detach();
}

pb::Readings Monitor::first_readings(const std::stop_token& stop) {
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait_for(lock, stop, kStartTimeout, [&] { return shared_->first_is_whole; });
  pb::Readings readings = std::exchange(shared_->first, {});
  if (!shared_->first_is_whole) readings.set_nvml_failure("NVML has not answered since the start");
  return readings;
}

void Monitor::report_to(Report report) {
  const std::lock_guard lock(shared_->mutex);
  shared_->report = std::move(report);
}

void Monitor::check_up(std::uint32_t number) {
  const std::lock_guard lock(shared_->mutex);
  shared_->checkup = number;
  shared_->changed.notify_all();
}

void Monitor::report_hangs(const std::stop_token& stop, Milliseconds timeout) const {
  constexpr int kLooks = 8;  // Counted, so that time for which the worker was suspended is not.
  std::condition_variable_any alarm;
  std::unique_lock lock(shared_->mutex);
  std::uint64_t watched = 0;
  int looks = 0;
  while (!alarm.wait_for(lock, stop, timeout / kLooks, [&] { return stop.stop_requested(); })) {
    const bool is_same = std::exchange(watched, shared_->readings_begun) == shared_->readings_begun;
    looks = is_same && shared_->is_reading ? looks + 1 : 0;
    if (looks != kLooks || shared_->stopping) continue;
    pb::Readings readings;
    readings.set_nvml_failure("NVML has stopped answering");
    shared_->report(std::move(readings));
  }
}

void Monitor::watch(const std::shared_ptr<Shared>& shared, const Task& task) {
  Sensors sensors(task);
  pb::Readings readings;
  sensors.read_host(Depth::identity, readings);
  std::unique_lock lock(shared->mutex);
  shared->first = std::exchange(readings, {});
  lock.unlock();
  sensors.read_gpus(Depth::identity, readings);
  lock.lock();
  shared->first.MergeFrom(std::exchange(readings, {}));
  shared->first_is_whole = true;
  shared->changed.notify_all();

  const auto send = [&](pb::Readings& news) {
    if (!shared->stopping && news.ByteSizeLong() > 0) shared->report(std::exchange(news, {}));
  };
  while (!shared->stopping) {
    shared->changed.wait_for(lock, kSampleInterval,
                             [&] { return shared->stopping || shared->checkup != 0; });
    if (shared->stopping || !shared->report) continue;
    send(shared->first);
    readings.set_checkup(std::exchange(shared->checkup, 0));
    const Depth depth = readings.checkup() == 0 ? Depth::sample : Depth::counters;
    ++shared->readings_begun;
    shared->is_reading = true;
    lock.unlock();
    sensors.read_gpus(depth, readings);
    shared->is_reading = false;
    sensors.read_host(depth, readings);
    lock.lock();
    send(readings);
  }
  lock.unlock();
  sensors.close_gpus();
  lock.lock();
  shared->stopped = true;
  shared->changed.notify_all();
}

}  // namespace shakedown
