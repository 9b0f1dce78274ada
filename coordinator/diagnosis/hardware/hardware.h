#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

// All that the workers have read about their GPUs and hosts, in bounded memory.
class Hardware {
 public:
  struct Gpu {
    pb::DeviceInfo info;
    std::uint32_t reader = 0;              // Of workers that share it, the one that is heard.
    std::vector<std::uint32_t> processes;  // Those that used it before the run.
    double watts = 0;                      // The sum of that many samples.
    std::uint32_t power_samples = 0;
    std::optional<pb::GpuSample> latest;
    bool is_virtual = false;  // A vGPU, which takes turns with other guests.

    // For each reason, the samples under load since its last break.
    std::map<std::string, std::uint32_t> throttling;
    std::uint32_t pcie_samples = 0;            // Those in which its link was awake,
    std::uint32_t worse_pcie_samples = 0;      // and the latest of them that were below its best.
    std::optional<pb::GpuSample> fallen_pcie;  // One of those, once they have lasted.
    std::uint32_t samples_at_counters = 0;
    // By NVLink, the most corrected errors a second between two readings.
    std::map<std::uint32_t, double> nvlink_error_rates;
  };

  // What a worker says of itself.
  struct Reader {
    std::string host;
    std::optional<std::uint64_t> locked_memory_bytes;
    std::string nvml_failure;
    bool nvml_failure_is_final = false;  // Else NVML may only be slow.
  };

  void add_worker(const pb::Hello& hello);
  void add_readings(std::uint32_t rank, const std::string& host, const pb::Readings& readings,
                    bool before_the_run = false);
  void add_unread(const std::string& host, const std::string& what, const std::string& why);

  const std::map<std::string, Gpu>& devices() const { return devices_; }  // By id; CPUs too.
  const std::map<std::string, pb::HostResult>& hosts() const { return hosts_; }
  const std::map<std::uint32_t, Reader>& readers() const { return readers_; }  // By rank.
  // Whether its `ports_after` were read, so that one which they lack is gone.
  bool has_ports_after(const std::string& host) const { return checked_up_.contains(host); }
  const auto& unread() const { return unread_; }

  // It rises whenever something has come that could change a finding.
  std::uint64_t news() const { return news_; }

 private:
  void add_to_reader(Reader& reader, const pb::Readings& readings);
  void add_to_host(const std::string& host, const pb::Readings& readings);

  std::map<std::string, Gpu> devices_;
  std::map<std::string, pb::HostResult> hosts_;
  std::map<std::uint32_t, Reader> readers_;
  std::map<std::string, std::uint32_t> host_readers_;  // The one that is heard.
  std::set<std::string> checked_up_;
  std::map<std::string, std::set<std::string>> unread_;  // The hosts, by what and why.
  std::uint64_t news_ = 0;
};

// The keys of GpuHealth.throttled that the rules read.
inline constexpr const char* kSoftwareThermal = "software_thermal";
inline constexpr const char* kHardwareThermal = "hardware_thermal";
inline constexpr const char* kHardwareSlowdown = "hardware_slowdown";
inline constexpr const char* kPowerBrake = "power_brake";

inline constexpr std::uint32_t kSamplesASecond = 2;

// A PCIe link takes a moment to speed up, so it is judged from this many samples on.
inline constexpr std::uint32_t kSettledPcieSamples = 4;

// Sums a sample up for the rules, and returns whether it could change a finding. No load comes
// before the run, whatever a sample says.
bool add_sample(Hardware::Gpu& gpu, const pb::GpuSample& sample, bool before_the_run);

}  // namespace shakedown
