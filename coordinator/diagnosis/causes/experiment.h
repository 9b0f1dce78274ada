// What the rules that look for a failure's cause know: the failure, and the experiments so far.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <string>

#include "coordinator/diagnosis/causes/remedies.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

// A replica has passed when it has run this many times the steps that the failure took.
inline constexpr std::uint32_t kTimesToPass = 5;

// A replica's device. On the CPU each replica stands for one.
inline std::string unit_of(const Member& member) {
  return is_gpu(member.device) ? member.device : std::to_string(member.id);
}

// A finding, and the trial that had it.
struct FailedTrial {
  pb::Finding finding;
  pb::Train train;
  Members members;  // By role.
  Members idle;     // Of the same group, but a global batch left them no share.
  Members spare;    // Outside that trial, and they passed the workload.
  std::map<std::string, std::string> models;  // By device.
  std::uint32_t steps = 1;                    // From the trial's start to the failure.
  std::optional<pb::MemoryUse> memory;        // Of a device that failed.
  std::chrono::duration<double> budget{};
};

// Tells the experiments on one failure apart.
struct ExperimentId {
  enum class Kind { replay, guard_pages, rerun, one_replica, swap, other_devices, trivial, remedy };

  Kind kind = Kind::rerun;
  std::optional<Remedy::Kind> remedy;
  std::uint32_t batch = 0;  // Of a remedy.

  auto operator<=>(const ExperimentId&) const = default;
};

// It starts from the round that failed, in fresh processes.
struct Experiment {
  ExperimentId id;
  std::string change;  // As the report words it.
  pb::Train train;
  Members members;  // By role.
  std::uint32_t rounds = 1;
  bool synchronise = false;
  bool any_devices = false;  // Like ones will do in the members' place.
};

struct Outcome {
  enum class Kind {
    passed,
    same,       // It failed with the same kind of finding.
    other,      // It failed with another.
    undecided,  // It ran out of time, or could not be judged.
  };

  Kind kind = Kind::undecided;
  pb::Finding finding;      // With all the replicas that had that kind.
  std::uint32_t steps = 0;  // That it ran, the failing one included.
  std::optional<pb::MemoryUse> memory;

  bool passed() const { return kind == Kind::passed; }
  bool same() const { return kind == Kind::same; }
  bool failed() const { return kind == Kind::same || kind == Kind::other; }
};

using Outcomes = std::map<ExperimentId, Outcome>;

}  // namespace shakedown
