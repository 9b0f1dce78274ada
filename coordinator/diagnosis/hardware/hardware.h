#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// All that the workers have read about their GPUs and ports, in bounded memory.
class Hardware {
 public:
  struct Gpu {
    pb::DeviceInfo info;
    std::uint32_t reader = 0;              // Of workers that share it, the one that is heard.
    std::vector<std::uint32_t> processes;  // Those that used it before the run.
    double watts = 0;                      // The sum of that many samples.
    std::uint32_t power_samples = 0;
  };

  void add_worker(const pb::Hello& hello);
  void add_readings(std::uint32_t rank, const std::string& host, const pb::Readings& readings);
  void add_unread(const std::string& host, const std::string& what, const std::string& why);

  const std::map<std::string, Gpu>& devices() const { return devices_; }  // By id; CPUs too.
  const std::map<std::string, pb::HostResult>& hosts() const { return hosts_; }
  std::vector<std::string> gaps() const;

  // It rises whenever something has come that could change a finding.
  std::uint64_t news() const { return news_; }

 private:
  void add_sample(Gpu& gpu, const pb::GpuSample& sample);

  std::map<std::string, Gpu> devices_;
  std::map<std::string, pb::HostResult> hosts_;
  std::map<std::string, std::set<std::string>> unread_;  // The hosts, by what and why.
  std::uint64_t news_ = 0;
};

// The keys of GpuHealth.throttled that the rules read.
inline constexpr const char* kSoftwareThermal = "software_thermal";
inline constexpr const char* kHardwareThermal = "hardware_thermal";
inline constexpr const char* kHardwareSlowdown = "hardware_slowdown";
inline constexpr const char* kPowerBrake = "power_brake";

}  // namespace shakedown
