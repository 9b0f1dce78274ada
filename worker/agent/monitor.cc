#include "worker/agent/monitor.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>

#include "worker/agent/gpu_sensors.h"
#include "worker/agent/infiniband.h"
#include "worker/agent/unread.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr auto kSampleInterval = 500ms;
constexpr auto kFirstPatience = 20s;
constexpr auto kLastPatience = 300ms;

pb::Readings without_nvml(const std::string& why) {
  pb::Readings readings;
  *readings.add_unread() = make_unread(kAllOfNvml, why);
  return readings;
}

}  // namespace

struct Monitor::Shared {
  std::mutex mutex;  // Guards the rest.
  std::condition_variable_any changed;
  std::optional<pb::Readings> first;
  Report report;
  std::uint32_t checkup = 0;
  bool stopping = false;
  bool stopped = false;
};

Monitor::Monitor(std::vector<std::string> gpus, bool with_ports)
    : shared_(std::make_shared<Shared>()), thread_(watch, shared_, std::move(gpus), with_ports) {}

Monitor::~Monitor() {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_all();
  const bool stopped =
      shared_->changed.wait_for(lock, kLastPatience, [&] { return shared_->stopped; });
  lock.unlock();
  stopped ? thread_.join() : thread_.detach();
}

pb::Readings Monitor::first_readings(const std::stop_token& stop) {
  std::unique_lock lock(shared_->mutex);
  shared_->changed.wait_for(lock, stop, kFirstPatience, [&] { return shared_->first.has_value(); });
  return shared_->first.value_or(without_nvml("NVML did not answer within 20 s"));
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

void Monitor::watch(const std::shared_ptr<Shared>& shared, const std::vector<std::string>& gpus,
                    bool with_ports) {
  std::unique_ptr<GpuSensors> sensors;
  pb::Readings readings;
  try {
    sensors = open_nvml(gpus);
  } catch (const std::runtime_error& error) {
    readings = without_nvml(error.what());
  }
  const auto read = [&](Depth depth) {
    if (sensors) sensors->read(depth, readings);
    if (with_ports && depth != Depth::sample) read_infiniband(readings);
  };
  read(Depth::identity);

  std::unique_lock lock(shared->mutex);
  shared->first = std::exchange(readings, {});
  shared->changed.notify_all();
  while (!shared->stopping) {
    shared->changed.wait_for(lock, kSampleInterval,
                             [&] { return shared->stopping || shared->checkup != 0; });
    if (shared->stopping || !shared->report) continue;
    readings.set_checkup(std::exchange(shared->checkup, 0));
    lock.unlock();
    read(readings.checkup() == 0 ? Depth::sample : Depth::counters);
    lock.lock();
    if (!shared->stopping && readings.ByteSizeLong() > 0)
      shared->report(std::exchange(readings, {}));
  }
  shared->stopped = true;
  shared->changed.notify_all();
}

}  // namespace shakedown
