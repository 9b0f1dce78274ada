#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "proto/replica.pb.h"
#include "worker/replica/step/held_tensor.h"
#include "worker/replica/step/saboteur.h"
#include "worker/replica/step/step_runner.h"

namespace shakedown {

// A replica's part in one trial. It enqueues rounds ahead of the device, and turns their digests
// into facts. It judges nothing.
class Trainer {
 public:
  struct Outcome {
    pb::RoundFacts facts;
    pb::RoundDigests digests;
  };

  // See StepRunner for `attempt`.
  Trainer(Device& device, const pb::Prepare& request, std::optional<StageMarker>& attempt);

  // Runs step 0 alone. That also loads every kernel before a collective can be waiting on the GPU.
  pb::Prepared warm_up(const pb::Prepare& request);
  void connect(const pb::Connect& request, Rendezvous& rendezvous);

  void submit(const pb::Round& round);
  std::size_t rounds_in_flight() const { return in_flight_.size(); }
  // Of the oldest round in flight, if the device has finished it.
  std::optional<Outcome> poll();

  // Of the tensor that a round last held.
  pb::Inspection inspect(const pb::Inspect& request) const;

  void finish();

 private:
  struct InFlight {
    std::uint32_t ticket;
    std::vector<std::unique_ptr<Download>> steps;
  };

  void run_step(const StepInput& input, const Faults& faults, const StepRunner::StageHook& look);
  pb::Comparison run_alone(const pb::Prepare& request);
  void hold(const pb::Hold& request, const Stage& stage);
  std::string signature() const;
  pb::StepFacts summarise(std::span<const std::uint64_t> results) const;

  Device& device_;
  std::uint64_t seed_;
  std::uint32_t replica_;
  bool synchronise_;
  Saboteur saboteur_;  // Before the runner, whose memory it may take first.
  StepRunner runner_;
  std::unique_ptr<Collective> collective_;
  Reduction reduction_;
  std::deque<InFlight> in_flight_;
  std::vector<std::unique_ptr<Download>> spare_downloads_;
  std::optional<HeldTensor> held_;
  pb::Comparison held_reference_;
};

// A trainer has room for this many rounds in flight: one on the device, and the next.
inline constexpr std::size_t kMaxRoundsInFlight = 2;

}  // namespace shakedown
