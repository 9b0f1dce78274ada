#include "coordinator/diagnosis/hardware/hardware.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "coordinator/diagnosis/xid.h"

namespace shakedown {
namespace {

// In the order of NVML's bits.
constexpr std::array kThrottleReasons = {
    "idle",       "application_clocks", "power_cap",      kHardwareSlowdown,
    "sync_boost", kSoftwareThermal,     kHardwareThermal, kPowerBrake};

void add_identity(Hardware::Gpu& gpu, const pb::GpuReading::Identity& identity) {
  pb::GpuHealth& health = *gpu.info.mutable_health();
  if (identity.has_serial()) gpu.info.set_serial(identity.serial());
  if (identity.has_vbios()) gpu.info.set_vbios(identity.vbios());
  if (identity.has_driver()) (*gpu.info.mutable_libraries())["driver"] = identity.driver();
  if (identity.has_slowdown_celsius()) health.set_slowdown_celsius(identity.slowdown_celsius());
  if (identity.has_limit_watts()) health.set_limit_watts(identity.limit_watts());
  gpu.processes.assign(identity.processes().begin(), identity.processes().end());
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

}  // namespace

void Hardware::add_worker(const pb::Hello& hello) {
  for (const pb::DeviceInfo& slot : hello.slots())
    devices_.try_emplace(slot.device(), Gpu{slot, hello.rank()});
  add_readings(hello.rank(), hello.host(), hello.readings());
}

void Hardware::add_readings(std::uint32_t rank, const std::string& host,
                            const pb::Readings& readings) {
  for (const pb::Unread& unread : readings.unread()) add_unread(host, unread.what(), unread.why());
  if (!readings.ports().empty()) {
    pb::HostResult& ports = hosts_[host];
    *(readings.checkup() == 0 ? ports.mutable_ports_before() : ports.mutable_ports_after()) =
        readings.ports();
  }
  for (const pb::GpuReading& reading : readings.gpus()) {
    const auto found = devices_.find(reading.device());
    if (found == devices_.end() || found->second.reader != rank) continue;
    Gpu& gpu = found->second;
    pb::GpuHealth& health = *gpu.info.mutable_health();
    for (const pb::Unread& unread : reading.unread()) add_unread(host, unread.what(), unread.why());
    if (reading.has_identity()) add_identity(gpu, reading.identity());
    if (reading.has_sample()) add_sample(gpu, reading.sample());
    if (reading.has_counters())
      *(readings.checkup() == 0 ? health.mutable_before() : health.mutable_after()) =
          reading.counters();
    for (const std::uint32_t xid : reading.xids()) news_ += add_xid(health, xid) ? 1 : 0;
    if (health.lost().empty() && !reading.lost().empty()) {
      health.set_lost(reading.lost());
      ++news_;
    }
  }
}

void Hardware::add_sample(Gpu& gpu, const pb::GpuSample& sample) {
  pb::GpuHealth& health = *gpu.info.mutable_health();
  health.set_samples(health.samples() + 1);
  if (sample.has_celsius())
    health.set_max_celsius(std::max(health.max_celsius(), sample.celsius()));
  if (sample.has_memory_celsius())
    health.set_max_memory_celsius(std::max(health.max_memory_celsius(), sample.memory_celsius()));
  if (sample.has_memory_mhz())
    health.set_max_memory_mhz(std::max(health.max_memory_mhz(), sample.memory_mhz()));
  if (sample.has_sm_mhz()) health.set_max_sm_mhz(std::max(health.max_sm_mhz(), sample.sm_mhz()));
  if (sample.has_sm_mhz() && (sample.throttle_reasons() & 1) == 0)
    health.set_min_sm_mhz(health.has_min_sm_mhz() ? std::min(health.min_sm_mhz(), sample.sm_mhz())
                                                  : sample.sm_mhz());
  if (sample.has_watts()) {
    health.set_max_watts(std::max(health.max_watts(), sample.watts()));
    gpu.watts += sample.watts();
    ++gpu.power_samples;
  }
  for (std::size_t bit = 0; bit < kThrottleReasons.size(); ++bit) {
    if ((sample.throttle_reasons() >> bit & 1) == 0) continue;
    // The rules tell one sample from two or more.
    if (++(*health.mutable_throttled())[kThrottleReasons.at(bit)] <= 2 && bit > 2) ++news_;
  }
}

void Hardware::add_unread(const std::string& host, const std::string& what,
                          const std::string& why) {
  unread_[what + ": " + why].insert(host);
}

std::vector<std::string> Hardware::gaps() const {
  constexpr std::size_t kMostNamed = 4;
  std::vector<std::string> gaps;
  gaps.reserve(unread_.size());
  for (const auto& [gap, hosts] : unread_) {
    gaps.push_back(hosts.size() > kMostNamed
                       ? fmt::format("{} (on {} hosts)", gap, hosts.size())
                       : fmt::format("{} (on {})", gap, fmt::join(hosts, ", ")));
  }
  return gaps;
}

}  // namespace shakedown
