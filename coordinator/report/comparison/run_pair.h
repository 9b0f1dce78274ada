// Two runs side by side: which device of one is which of the other.
#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "coordinator/report/comparison/comparison.h"

namespace shakedown {

// One of the two. The report outlives it, and may contradict itself.
struct ComparedRun {
  struct Device {
    const pb::DeviceInfo* info = nullptr;
    std::size_t board = 0;             // Equal in both runs for the same device.
    const Device* twin = nullptr;      // The same device in the other run.
    const Device* stand_in = nullptr;  // If it has no twin: the one that had or has its slot.
    int replicas = 0;
    pb::Verdict verdict = pb::PASS;  // The worst of its replicas'.
  };

  explicit ComparedRun(const pb::Report& whole);

  // These three give null for what the report lacks.
  const Device* device(const std::string& id) const;
  const Device* device_of(std::uint32_t replica) const;
  const pb::HostResult* host(const std::string& name) const;

  bool is_finished() const;

  const pb::Report& report;
  std::vector<Device> devices;
  std::unordered_map<std::string, std::size_t> by_id;
  std::unordered_map<std::uint32_t, const pb::ReplicaResult*> replicas;
  std::map<std::string, const pb::HostResult*> hosts;  // By their canonical names.
};

struct RunPair {
  RunPair(const pb::Report& first, const pb::Report& second);
  RunPair(const RunPair&) = delete;
  RunPair& operator=(const RunPair&) = delete;

  ComparedRun before;
  ComparedRun after;
};

// "node3 GPU 2", or "node3 CPU".
std::string name_compared(const pb::DeviceInfo& device);

// "a, b, c and 5 more".
std::string list_a_few(const std::vector<std::string>& items, std::size_t most = 3);

// The steps of compare_reports.
void compare_hosts(const RunPair& runs, Comparison& comparison);
void compare_devices(const RunPair& runs, Comparison& comparison);
void compare_findings(const RunPair& runs, Comparison& comparison);
void compare_settings(const RunPair& runs, Comparison& comparison);
void compare_counters(const RunPair& runs, Comparison& comparison);
void compare_speeds(const RunPair& runs, Comparison& comparison);

// A workload that has not begun, or a watched job, has no fingerprint, and goes by its name.
bool is_same_work(const pb::WorkloadResult& one, const pb::WorkloadResult& other);

inline constexpr const char* kUncorrectedCounter = "ecc_uncorrected";

}  // namespace shakedown
