#include "coordinator/trial/trial_channel.h"

#include <algorithm>

#include "coordinator/diagnosis/findings/findings.h"
#include "proto/protocol.h"
#include "workloads/spec/faults.h"

namespace shakedown {
namespace {

constexpr auto kLookInterval = 40ms;
constexpr auto kRecallTimeout = 5s;
// The roll is called half-way through a silence, and a worker has this long after its end.
constexpr auto kRollCallGrace = 600ms;

}  // namespace

TrialChannel::TrialChannel(Fleet& fleet, const TrialSpec& spec, Then on_trouble)
    : warm_ups(spec.members.size()),
      networks(spec.members.size()),
      farewells(spec.members.size()),
      fleet_(fleet),
      spec_(spec),
      on_trouble_(std::move(on_trouble)),
      outcomes_(spec.members.size()),
      contacts_(spec.members.size()) {}

void TrialChannel::await(Milliseconds timeout, Condition done, Then then) {
  done_ = std::move(done);
  then_ = std::move(then);
  pause_until_.reset();
  timeout_ = timeout;
  began_waiting_ = last_progress_ = fleet_.now();
}

void TrialChannel::pause(Milliseconds most, Condition done, Then then) {
  done_ = std::move(done);
  then_ = std::move(then);
  pause_until_ = fleet_.now() + most;
}

void TrialChannel::tick() {
  const bool stalled = has_stalled();
  for (bool first = true; then_; first = false) {
    if (done_() || (pause_until_ && fleet_.now() >= *pause_until_)) {
      std::exchange(then_, nullptr)();
    } else if (!pause_until_ && (failed_ || (first && stalled))) {
      then_ = nullptr;
      on_trouble_();
    } else {
      return;
    }
  }
}

// A recorder counts only if its worker is known to be there, or it might be an old reading.
bool TrialChannel::has_stalled() {
  const Milliseconds now = fleet_.now();
  if (now - last_look_ < kLookInterval || (pause_until_ && unanswered_ == 0)) return false;
  last_look_ = now;
  const Milliseconds quiet = now - last_progress_;
  const bool call = now - std::max(last_progress_, last_ping_) >= spec_.timeout / 2 &&
                    (quiet < timeout_ || last_ping_ < last_progress_);
  if (call) last_ping_ = now;
  bool all_present = true;
  bool frozen = false;
  for (std::uint32_t rank = 0; rank < size(); ++rank) {
    if (outcomes_[rank].failure) continue;
    std::optional<Milliseconds>& called = contacts_[rank].called;
    if (call && !called) {
      called = now;
      fleet_.ping(spec_.members[rank].id);
    }
    if (called && now - *called > spec_.timeout / 2 + kRollCallGrace)
      fleet_.give_up(spec_.members[rank].id, "stopped answering");
    all_present = all_present && !called;
    frozen = frozen || Milliseconds(outcomes_[rank].recorder.frozen_ms()) >= spec_.timeout;
  }
  return frozen || (all_present && quiet >= timeout_);
}

void TrialChannel::send(std::uint32_t rank, pb::ReplicaCommand command) {
  if (!command.has_rendezvous() && !command.has_recall()) {
    ++outcomes_[rank].unanswered;
    ++unanswered_;
  }
  fleet_.send(spec_.members[rank].id, std::move(command));
}

void TrialChannel::send_to_all(const pb::ReplicaCommand& command) {
  for (std::uint32_t rank = 0; rank < size(); ++rank) send(rank, command);
}

std::uint32_t TrialChannel::submit(const RoundRequest& request) {
  const std::uint32_t ticket = tickets_++;
  runs[ticket] = {{request.round, request.first_turn},
                  std::vector<std::optional<std::string>>(size())};
  for (std::uint32_t rank = 0; rank < size(); ++rank) {
    pb::ReplicaCommand command;
    pb::Round& round = *command.mutable_round();
    round.set_ticket(ticket);
    round.set_round(request.round);
    round.set_more_follow(
        (request.round + fleet_.replica(spec_.members[rank].id).rank) % request.batch != 0);
    for (std::uint32_t phase = 0; phase < kStepsPerRound; ++phase)
      round.add_shards(schedule.shard(rank, request.first_turn + phase));
    for (const pb::Fault& fault : request.faults) {
      if (strikes(fault, spec_.members[rank].id)) *round.add_faults() = fault;
    }
    if (request.holds.contains(rank)) *round.mutable_hold() = request.holds.at(rank);
    send(rank, std::move(command));
  }
  return ticket;
}

void TrialChannel::forget(std::uint32_t ticket) {
  spare_facts_ = std::move(runs.at(ticket).record.facts);
  runs.erase(ticket);
}

void TrialChannel::flush(bool urgent) {
  if (fleet_.hold() == Milliseconds()) return;
  for (const Member& member : spec_.members) fleet_.ping(member.id, urgent);
}

void TrialChannel::recall(const std::vector<std::uint32_t>& tickets, Then then) {
  ReplicaIds ranks = tickets.size() == 1
                         ? disputants(*spec_.model, schedule, {&runs.at(tickets[0]).record, 1})
                         : disputants(*spec_.model, schedule, records(tickets));
  for (const std::uint32_t ticket : tickets) {
    pb::ReplicaCommand command;
    command.mutable_recall()->set_ticket(ticket);
    for (const std::uint32_t rank : ranks) {
      if (!runs.at(ticket).record.digests.contains(rank)) send(rank, command);
    }
  }
  const auto all_came = [this, tickets, ranks = std::move(ranks)] {
    return std::ranges::all_of(ranks, [&](std::uint32_t rank) {
      return fleet_.is_lost(spec_.members[rank].id) ||
             std::ranges::all_of(tickets, [&](std::uint32_t ticket) {
               return runs.at(ticket).record.digests.contains(rank);
             });
    });
  };
  pause(kRecallTimeout, all_came, std::move(then));
}

std::vector<RoundRecord> TrialChannel::records(const std::vector<std::uint32_t>& tickets) const {
  std::vector<RoundRecord> all(tickets.size());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = runs.at(tickets[i]).record;
  return all;
}

std::vector<pb::Fault> TrialChannel::faults(bool with_one_time) const {
  if (with_one_time) return spec_.faults;
  return mapped(filtered(spec_.faults, &pb::Fault::lasting), without_its_sure_strike);
}

std::vector<ReplicaOutcome>& TrialChannel::outcomes() {
  for (std::size_t rank = 0; rank < size(); ++rank)
    outcomes_[rank].quiet = fleet_.now() - std::max(contacts_[rank].moved, began_waiting_);
  return outcomes_;
}

void TrialChannel::take(std::uint32_t rank, const pb::WorkerEvent& message) {
  contacts_[rank].called.reset();
  if (message.has_recorder()) return take_recorder(rank, message.recorder());
  if (!message.replica().has_digests()) contacts_[rank].moved = last_progress_ = fleet_.now();
  if (message.has_replica()) take_answer(rank, message.replica());
  if (!message.has_exited()) return;
  if (message.exited().has_recorder()) outcomes_[rank].recorder = message.exited().recorder();
  pb::Failure failure;
  *failure.add_errors() = message.exited().status();
  const pb::Recorder& recorder = outcomes_[rank].recorder;
  if (recorder.has_position()) *failure.mutable_position() = recorder.position();
  fail(rank, failure);
}

void TrialChannel::take_recorder(std::uint32_t rank, const pb::Recorder& recorder) {
  const auto markers = [](const pb::Recorder& of) {
    return std::tuple{of.position().step(), of.position().stage(), of.collectives_begun(),
                      of.collectives_finished()};
  };
  if (markers(recorder) != markers(outcomes_[rank].recorder))
    contacts_[rank].moved = last_progress_ = fleet_.now();
  outcomes_[rank].recorder = recorder;
}

void TrialChannel::take_answer(std::uint32_t rank, const pb::ReplicaEvent& event) {
  if (!fits_plan(event)) return fail_for_misfit(rank);
  switch (event.event_case()) {
    case pb::ReplicaEvent::kFailure: return fail(rank, event.failure());
    case pb::ReplicaEvent::kRendezvous: {
      pb::ReplicaCommand command;
      *command.mutable_rendezvous() = event.rendezvous();
      for (std::uint32_t other = 0; other < size(); ++other) {
        if (other != rank) send(other, command);
      }
      return;
    }
    case pb::ReplicaEvent::kDigests:
      if (const auto run = runs.find(event.digests().ticket()); run != runs.end())
        run->second.record.digests[rank] = event.digests();
      return;
    case pb::ReplicaEvent::kPrepared: warm_ups[rank] = event.prepared(); break;
    case pb::ReplicaEvent::kConnected: networks[rank] = event.connected(); break;
    case pb::ReplicaEvent::kFinished: farewells[rank] = event.finished(); break;
    case pb::ReplicaEvent::kInspection: inspections[rank] = event.inspection(); break;
    case pb::ReplicaEvent::kRepeated: repeated = event.repeated(); break;
    case pb::ReplicaEvent::kPackedRound: take_facts(rank, event.packed_round()); break;
    default: break;
  }
  --outcomes_[rank].unanswered;
  --unanswered_;
}

void TrialChannel::take_facts(std::uint32_t rank, const pb::PackedRound& packed) {
  const auto found = runs.find(packed.ticket());
  if (found == runs.end() || found->second.reported == size()) return;
  Run& run = found->second;
  newest_answer_ = std::max(newest_answer_, packed.ticket());
  if (!std::exchange(run.packed[rank], packed.facts())) ++run.reported;
  if (run.reported < size()) return;
  std::vector<pb::RoundFacts> facts = std::exchange(spare_facts_, {});
  facts.resize(size());
  for (std::uint32_t one = 0; one < size(); ++one) {
    if (!facts[one].ParseFromString(*run.packed[one]) || !fits_plan(facts[one]))
      return fail_for_misfit(one);
  }
  run.record.facts = std::move(facts);
  run.packed.clear();
}

void TrialChannel::fail_for_misfit(std::uint32_t rank) {
  pb::Failure failure;
  failure.add_errors()->set_library("shakedown");
  failure.mutable_errors(0)->set_message(
      "its answer does not fit the step plan; is it another build?");
  fail(rank, failure);
}

// Whatever follows a replica's first failure is its consequence. But a process dies when its worker
// does, and a transport's error may only have been quicker than the news of either.
void TrialChannel::fail(std::uint32_t rank, const pb::Failure& failure) {
  std::optional<pb::Failure>& known = outcomes_[rank].failure;
  const bool outweighs =
      known &&
      (classify(known->errors(0)) == F::NETWORK ||
       (known->errors(0).library() == "process" && failure.errors(0).library() == kWorkerLibrary));
  if (!known || outweighs) known = failure;
  failed_ = true;
}

bool TrialChannel::is_in_plan(const pb::Mismatch& mismatch) const {
  const std::vector<Stage>& stages = spec_.model->plan.stages;
  return mismatch.stage() < stages.size() &&
         (!mismatch.in_input() || stages[mismatch.stage()].sent != kNoTensor);
}

// The rules index into these without looking.
bool TrialChannel::fits_plan(const pb::ReplicaEvent& event) const {
  const StepPlan& plan = spec_.model->plan;
  if (event.has_failure()) return !event.failure().errors().empty();
  if (!event.has_prepared()) return !event.has_round();  // A worker packs those.
  const pb::Prepared& prepared = event.prepared();
  return std::ranges::all_of(prepared.mismatches(),
                             [&](const auto& one) { return is_in_plan(one); }) &&
         prepared.largest_gradients_size() == plan.parameter_count &&
         prepared.reference().probe() < plan.probes.size();
}

bool TrialChannel::fits_plan(const pb::RoundFacts& facts) const {
  const StepPlan& plan = spec_.model->plan;
  return facts.steps_size() == kStepsPerRound &&
         std::ranges::all_of(facts.steps(), [&](const pb::StepFacts& step) {
           return step.buckets_size() == std::ssize(plan.buckets) &&
                  std::ranges::all_of(step.mismatches(),
                                      [&](const auto& one) { return is_in_plan(one); }) &&
                  (!spec_.model->is_drill() ||
                   (step.transfer_ns_size() == std::ssize(plan.stages) &&
                    step.checked_bytes() > 0));
         });
}

}  // namespace shakedown
