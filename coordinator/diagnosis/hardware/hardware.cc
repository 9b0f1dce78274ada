#include "coordinator/diagnosis/hardware/hardware.h"

#include <algorithm>

#include "coordinator/diagnosis/catalogue/xid.h"

namespace shakedown {
namespace {

void add_identity(Hardware::Gpu& gpu, const pb::GpuReading::Identity& identity) {
  pb::GpuHealth& health = *gpu.info.mutable_health();
  if (identity.has_serial()) gpu.info.set_serial(identity.serial());
  if (identity.has_vbios()) gpu.info.set_vbios(identity.vbios());
  if (identity.has_driver()) (*gpu.info.mutable_libraries())["driver"] = identity.driver();
  if (identity.has_slowdown_celsius()) health.set_slowdown_celsius(identity.slowdown_celsius());
  if (identity.has_limit_watts()) health.set_limit_watts(identity.limit_watts());
  if (identity.has_default_limit_watts())
    health.set_default_limit_watts(identity.default_limit_watts());
  if (identity.has_topology()) gpu.info.mutable_topology()->MergeFrom(identity.topology());
  gpu.is_virtual = identity.is_virtual();
  gpu.processes.assign(identity.processes().begin(), identity.processes().end());
}

void add_later_counters(Hardware::Gpu& gpu, const pb::GpuCounters& counters) {
  // A shorter time would make a rate of one burst.
  constexpr double kLeastSeconds = 60;
  pb::GpuHealth& health = *gpu.info.mutable_health();
  const auto& earlier = (health.has_after() ? health.after() : health.before()).nvlinks();
  const double samples =
      health.samples() - std::exchange(gpu.samples_at_counters, health.samples());
  for (const pb::GpuCounters::NvLink& now : counters.nvlinks()) {
    if (now.corrected_errors() == 0) continue;
    const auto then = std::ranges::find(earlier, now.link(), &pb::GpuCounters::NvLink::link);
    if (then == earlier.end() || !then->has_corrected_errors() ||
        now.corrected_errors() <= then->corrected_errors())
      continue;
    double& rate = gpu.nvlink_error_rates[now.link()];
    rate = std::max(rate, static_cast<double>(now.corrected_errors() - then->corrected_errors()) /
                              std::max(kLeastSeconds, samples / kSamplesASecond));
  }
  *health.mutable_after() = counters;
}

// Returns whether it is the first of its number.
bool add_xid(pb::GpuHealth& health, std::uint32_t number) {
  const auto known = std::ranges::find(*health.mutable_xids(), number, &pb::Xid::xid);
  pb::Xid& xid = known == health.mutable_xids()->end() ? *health.add_xids() : *known;
  xid.set_xid(number);
  xid.set_count(xid.count() + 1);
  xid.set_meaning(look_up_xid(number).meaning);
  xid.set_action(look_up_xid(number).action);
  return xid.count() == 1;
}

void add_kernel_event(pb::HostResult& host, pb::KernelEvent event) {
  constexpr int kMostEvents = 1024;
  auto& events = *host.mutable_kernel_events();
  const auto like = std::ranges::find_if(events, [&](const pb::KernelEvent& other) {
    return other.kind() == event.kind() && other.pci() == event.pci() &&
           other.code() == event.code() && other.severity() == event.severity() &&
           other.before_the_run() == event.before_the_run();
  });
  if (like == events.end() && events.size() >= kMostEvents) return;
  pb::KernelEvent& kept = like == events.end() ? *events.Add() : *like;
  event.set_count(event.count() + kept.count());
  kept = std::move(event);
}

}  // namespace

void Hardware::add_worker(const pb::Hello& hello) {
  for (const pb::DeviceInfo& slot : hello.slots())
    devices_.try_emplace(slot.device(), Gpu{slot, hello.rank()});
  // One without devices has a finding of its own.
  if (!hello.slots().empty()) readers_[hello.rank()].host = hello.host();
  add_readings(hello.rank(), hello.host(), hello.readings(), true);
}

void Hardware::add_readings(std::uint32_t rank, const std::string& host,
                            const pb::Readings& readings, bool before_the_run) {
  for (const pb::Unread& unread : readings.unread()) add_unread(host, unread.what(), unread.why());
  if (const auto reader = readers_.find(rank); reader != readers_.end())
    add_to_reader(reader->second, readings);
  if ((readings.has_ports() || !readings.ports().empty() || readings.has_topology() ||
       !readings.kernel_events().empty()) &&
      host_readers_.try_emplace(host, rank).first->second == rank)
    add_to_host(host, readings);
  for (const pb::GpuReading& reading : readings.gpus()) {
    const auto found = devices_.find(reading.device());
    if (found == devices_.end() || found->second.reader != rank) continue;
    Gpu& gpu = found->second;
    pb::GpuHealth& health = *gpu.info.mutable_health();
    for (const pb::Unread& unread : reading.unread()) add_unread(host, unread.what(), unread.why());
    if (reading.has_identity()) add_identity(gpu, reading.identity());
    if (reading.has_sample() && add_sample(gpu, reading.sample(), before_the_run)) ++news_;
    if (reading.has_counters() && readings.checkup() == 0 && !health.has_before()) {
      *health.mutable_before() = reading.counters();
    } else if (reading.has_counters()) {
      add_later_counters(gpu, reading.counters());
    }
    // The answers to a checkup are judged together.
    if (reading.has_counters() && readings.checkup() == 0) ++news_;
    for (const std::uint32_t xid : reading.xids()) news_ += add_xid(health, xid) ? 1 : 0;
    if (health.lost().empty() && !reading.lost().empty()) {
      health.set_lost(reading.lost());
      ++news_;
    }
  }
}

void Hardware::add_to_reader(Reader& reader, const pb::Readings& readings) {
  if (readings.has_locked_memory_bytes())
    reader.locked_memory_bytes = readings.locked_memory_bytes();
  if (readings.nvml_failure().empty() && readings.gpus().empty()) return;
  if (readings.nvml_failure() != reader.nvml_failure) {
    reader.nvml_failure = readings.nvml_failure();
    reader.nvml_failure_is_final = false;
    ++news_;
  }
  if (readings.checkup() != 0) reader.nvml_failure_is_final = !reader.nvml_failure.empty();
}

void Hardware::add_to_host(const std::string& host, const pb::Readings& readings) {
  pb::HostResult& result = hosts_[host];
  if (readings.has_topology()) result.mutable_topology()->MergeFrom(readings.topology());
  for (const pb::KernelEvent& event : readings.kernel_events()) add_kernel_event(result, event);
  if (!readings.has_ports() && readings.ports().empty()) return;
  *(readings.checkup() == 0 ? result.mutable_ports_before() : result.mutable_ports_after()) =
      readings.ports();
  if (readings.checkup() != 0) checked_up_.insert(host);
}

void Hardware::add_unread(const std::string& host, const std::string& what,
                          const std::string& why) {
  unread_[what + ": " + why].insert(host);
}

}  // namespace shakedown
