#include "coordinator/control/trial_state.h"

#include <algorithm>

#include "proto/protocol.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

// In the warm-up replicas run by themselves, so each will answer, and some are slower to start.
// Later the healthy ones wait in the all-reduce and never will.
constexpr auto kWarmUpHearing = 20s;
constexpr auto kStepHearing = 700ms;

}  // namespace

TrialState::TrialState(Fleet& fleet, RunObserver& observer, const StepPlan& plan)
    : outcomes(fleet.replicas().size()),
      warm_ups(fleet.replicas().size()),
      fleet_(fleet),
      observer_(observer),
      plan_(plan) {}

bool TrialState::await(std::chrono::milliseconds timeout, const std::function<bool()>& done) {
  auto last_progress = Clock::now();
  auto last_look = last_progress;
  while (!done()) {
    if (!interruption) interruption = observer_.interruption();
    if (interruption || has_failure() || silence) return false;
    const bool progressed = pump();
    const auto now = Clock::now();
    // Time for which this process itself was suspended (Ctrl-Z) is not the replicas' silence.
    if (progressed || now - last_look > 2s) last_progress = now;
    last_look = now;
    if (now - last_progress > timeout) silence = timeout;
  }
  return true;
}

void TrialState::hear_the_rest() {
  const bool warming_up = prepared < size();
  const auto deadline = Clock::now() + (warming_up ? kWarmUpHearing : kStepHearing);
  const auto answered = [&] { return failures_ + (warming_up ? prepared : 0); };
  while (answered() < size() && Clock::now() < deadline && !observer_.interruption()) pump();
}

bool TrialState::pump() {
  observer_.on_progress(progress);
  const std::optional<Fleet::Event> event = fleet_.next();
  if (!event) return false;
  const pb::WorkerEvent& message = event->message;
  if (message.has_replica()) take(event->replica, message.replica());
  if (message.has_recorder()) outcomes[event->replica].recorder = message.recorder();
  if (message.has_exited()) {
    pb::Failure failure;
    *failure.add_errors() = message.exited().status();
    const pb::Recorder& recorder = message.exited().recorder();
    if (recorder.has_position()) *failure.mutable_position() = recorder.position();
    fail(event->replica, failure);
  }
  return true;
}

void TrialState::take(std::uint32_t replica, const pb::ReplicaEvent& event) {
  if (!fits_plan(event)) {
    pb::Failure failure;
    failure.add_errors()->set_library("shakedown");
    failure.mutable_errors(0)->set_message(
        "its answer does not fit the step plan; is it another build?");
    return fail(replica, failure);
  }
  switch (event.event_case()) {
    case pb::ReplicaEvent::kPrepared:
      warm_ups[replica] = event.prepared();
      ++prepared;
      break;
    case pb::ReplicaEvent::kRendezvous: {
      pb::ReplicaCommand command;
      *command.mutable_rendezvous() = event.rendezvous();
      for (std::uint32_t other = 0; other < size(); ++other) {
        if (other != replica) fleet_.send(other, command);
      }
      break;
    }
    case pb::ReplicaEvent::kConnected: ++connected; break;
    case pb::ReplicaEvent::kRound:
      if (const auto run = runs.find(event.round().ticket()); run != runs.end()) {
        pb::RoundFacts& facts = run->second.record.facts[replica];
        if (facts.steps().empty()) ++run->second.reported;
        facts = event.round();
      }
      break;
    case pb::ReplicaEvent::kDigests:
      if (const auto run = runs.find(event.digests().ticket()); run != runs.end()) {
        run->second.record.digests[replica] = event.digests();
      }
      break;
    case pb::ReplicaEvent::kFinished: ++finished; break;
    case pb::ReplicaEvent::kFailure: fail(replica, event.failure()); break;
    default: break;
  }
}

// Only a replica's first failure counts: whatever follows is its consequence.
void TrialState::fail(std::uint32_t replica, const pb::Failure& failure) {
  if (outcomes[replica].failure) return;
  outcomes[replica].failure = failure;
  ++failures_;
}

// The rules index into these without looking.
bool TrialState::fits_plan(const pb::ReplicaEvent& event) const {
  if (event.has_failure()) return !event.failure().errors().empty();
  if (event.has_prepared())
    return event.prepared().largest_gradients_size() == plan_.parameter_count;
  if (!event.has_round()) return true;
  return event.round().steps_size() == kStepsPerRound &&
         std::ranges::all_of(event.round().steps(), [&](const pb::StepFacts& step) {
           return step.buckets_size() == std::ssize(plan_.buckets);
         });
}

}  // namespace shakedown
