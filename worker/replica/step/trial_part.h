#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "proto/replica.pb.h"
#include "worker/replica/step/fault_injector.h"
#include "worker/replica/step/held_tensor.h"
#include "worker/replica/step/runner.h"
#include "worker/replica/step/stage_repeater.h"

namespace shakedown {

// There is room for this many rounds in flight: one on the device, and the next.
inline constexpr std::size_t kMaxRoundsInFlight = 2;

// A replica's part in one trial. It enqueues rounds ahead of the device, and turns their results
// into facts. It judges nothing.
class TrialPart {
 public:
  struct Outcome {
    pb::RoundFacts facts;
    pb::RoundDigests digests;
  };

  TrialPart(const TrialPart&) = delete;
  TrialPart& operator=(const TrialPart&) = delete;
  virtual ~TrialPart() = default;

  // Runs step 0 alone. That also loads every kernel before a collective can be waiting on the GPU.
  pb::Prepared warm_up(const pb::Prepare& request);
  virtual void connect(const pb::Connect& request, Rendezvous& rendezvous) = 0;
  std::string network() const { return collective_ ? collective_->routes().network : ""; }

  void submit(const pb::Round& round);
  std::size_t rounds_in_flight() const { return in_flight_.size(); }
  // Of the oldest round in flight, if the device has finished it.
  std::optional<Outcome> poll();
  // Of the tensor that a round last held.
  pb::Inspection inspect(const pb::Inspect& request) const;
  // It waits for the device, and no round may be in flight.
  pb::Repeated repeat(const pb::Repeat& request);

  pb::Finished finish();

 protected:
  TrialPart(Device& device, const pb::Prepare& request);

  // With the faults that are due. `look`, if there is one, is shown every stage's results.
  void run_step(StepInput input, const Faults& faults, const Runner::StageHook& look);
  Collective& join(Rendezvous& rendezvous);
  std::uint64_t seed() const { return seed_; }
  Role role() const { return role_; }

  virtual const Runner& runner() const = 0;
  // Its signature lacks the device and the libraries.
  virtual pb::Prepared run_alone(const pb::Prepare& request) = 0;
  virtual void run(const StepInput& input, const Runner::StageHook& after,
                   const Runner::StageHook& before) = 0;
  virtual void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                         pb::StepFacts& facts) const = 0;
  virtual pb::Comparison compare_element(int /*probe*/, Index /*element*/) { return {}; }
  virtual std::vector<std::string> gaps() const { return {}; }
  // While the collective is still there.
  virtual void leave() {}

 private:
  struct InFlight {
    std::uint32_t ticket;
    std::uint32_t first_step;
    std::vector<std::unique_ptr<Download>> steps;
  };

  void hold(const pb::Hold& request, const Stage& stage);

  Device& device_;
  std::uint64_t seed_;
  Role role_;
  bool synchronise_;
  FaultInjector injector_;  // Before the runner, whose memory it may take first.
  std::unique_ptr<Collective> collective_;
  std::deque<InFlight> in_flight_;
  std::vector<std::unique_ptr<Download>> spare_downloads_;
  std::optional<HeldTensor> held_;
  pb::Comparison held_reference_;
  std::optional<StageRepeater> repeater_;
};

}  // namespace shakedown
