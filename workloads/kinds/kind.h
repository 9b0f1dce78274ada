// What differs between the kinds of workload. The field NAME of pb::Workload's `kind` is defined by
// the function NAME_kind() in NAME_kind.cc. The build lists those files.
#pragma once

#include <map>

#include "proto/pb.h"
#include "proto/replica.pb.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

// The names of measurements. docs/speeds.md says what each is.
inline constexpr const char* kTflops = "tflops";
inline constexpr const char* kForwardTflops = "forward_tflops";
inline constexpr const char* kTokens = "tokens_per_second";
inline constexpr const char* kScaling = "scaling_percent";
inline constexpr const char* kWatts = "watts";
inline constexpr const char* kMemoryGbps = "memory_gbps";
inline constexpr const char* kMemoryCovered = "memory_covered_percent";
inline constexpr const char* kBusGbps = "busbw_gbps";
inline constexpr const char* kLinkGbps = "link_gbps";
inline constexpr const char* kToDeviceGbps = "h2d_gbps";
inline constexpr const char* kToHostGbps = "d2h_gbps";
inline constexpr const char* kToPeerGbps = "p2p_gbps";

struct PlannedWorkload;

// A speed of one device: `amount` over a median time, in billions a second.
struct DeviceSpeed {
  const char* metric = nullptr;
  double amount = 0;
  int stage = -1;  // Whose transfer is timed. Without one, the time is the kind's `own_time`.
};

// New values, by their field, as "train.batch".
using FieldChanges = std::map<std::string, std::uint64_t>;

// Only `plan` is required. By default a kind is a drill that each device runs by itself.
struct WorkloadKind {
  // Fills in what the user has left out. This and `plan` throw SpecError.
  void (*settle)(pb::Workload&, bool on_cpu) = [](pb::Workload&, bool) {};
  std::pair<Graph, StepPlan> (*plan)(const pb::Workload&) = nullptr;
  // Lowers one size, as a rule by half, so that it needs less memory. Returns false if it cannot.
  bool (*halve)(pb::Workload&, FieldChanges&) = [](pb::Workload&, FieldChanges&) { return false; };
  // The precision that a GPU must have, as "BF16", and the way to do without bf16.
  std::string (*precision)(const pb::Workload&) = [](const pb::Workload&) { return std::string(); };
  void (*use_fp16)(pb::Workload&) = nullptr;

  bool is_drill = true;         // A Drill runs it, and checks it against the right answers.
  bool uses_a_library = false;  // A library may be at fault if no device repeats its results.
  int calls_per_check = 1;      // So many calls of a node are checked after the last of them.
  bool needs_a_partner = false;
  bool meets_every_partner = false;  // However short its time, it runs until all pairs have met.

  // All that it can measure, besides the power.
  std::vector<std::string> metrics;
  double (*step_flops)(const PlannedWorkload&, std::uint32_t replicas) = nullptr;  // Of role 0.
  // Nanoseconds of a step that are equal on devices of equal speed; null if it has no such time.
  std::uint64_t (*own_time)(const pb::StepFacts&) = [](const pb::StepFacts& step) {
    return step.forward_ns();
  };
  std::vector<DeviceSpeed> (*device_speeds)(const PlannedWorkload&, Role) = nullptr;
  const char* link_metric = nullptr;  // Of the plan's `swap_stage`.
  bool times_transfers = false;       // A few rounds are enough, since no clock has to settle.
  bool times_host_link = false;       // Its own time is that of PCIe, not of the device.
  bool has_speed_limits = false;      // trial_speeds.cc works out what the hardware should reach.

  // For not_covered: what goes untested without a like device, and alone on a host.
  const char* gap_without_a_peer = nullptr;
  const char* gap_when_alone = nullptr;
  bool sums = false;  // It tests the all-reduce, within each group.

  // The call after which a call's result is checked.
  int checking_call(int call) const { return (call / calls_per_check + 1) * calls_per_check - 1; }
};

// "train", "gemm", ...
std::string kind_of(const pb::Workload& workload);

// Throws std::out_of_range if the kind has no file.
const WorkloadKind& definition_of(const pb::Workload& workload);

// With every size that it leaves out filled in for that back end.
pb::Workload settle(pb::Workload workload, bool on_cpu);

// Those that a workload can have.
std::vector<std::string> metrics_of(const pb::Workload& workload);

// A model on so many replicas of each host.
std::pair<Graph, StepPlan> plan_training(const pb::Train& train,
                                         const std::vector<std::uint32_t>& hosts);

// Lowers the sizes of a settled workload until each of those replicas needs no more than `memory`
// bytes, or until none can be lowered. Returns what it has changed, as "train.batch=64".
std::string fit(pb::Workload& workload, std::uint64_t memory,
                const std::vector<std::uint32_t>& hosts = {1});

}  // namespace shakedown
