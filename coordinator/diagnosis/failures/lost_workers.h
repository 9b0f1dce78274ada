// From workers that are gone, and who can still reach their hosts, to findings.
#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

struct WorkerState {
  std::string host;
  Members members;
  std::optional<std::string> loss;       // How the coordinator lost it.
  std::map<std::string, bool> answered;  // Whether its host then answered each of some others.
  std::chrono::milliseconds lost_at{};
  bool left = false;       // It said that it had been told to end.
  bool abandoned = false;  // The coordinator had been suspended for longer than a worker waits.
  bool absent = false;     // It never came to the ranks' rendezvous.
  bool released = false;   // The run no longer needs it, so its loss says nothing.
};

// Where the coordinator is.
enum class CoordinatorPlace : std::uint8_t { with_rank_0, elsewhere };

// By rank. A host that others reach, and the coordinator's cannot, is not lost: the link between
// the two is. No host is at fault if its worker was told to end or never started, or if a
// coordinator elsewhere has lost several hosts at once and has none left.
Findings judge_losses(std::span<const WorkerState> workers,
                      CoordinatorPlace where = CoordinatorPlace::with_rank_0);

}  // namespace shakedown
