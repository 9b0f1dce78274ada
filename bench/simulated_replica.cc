#include "bench/simulated_replica.h"

#include <fmt/format.h>

#include <map>

#include "base/mix.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr auto kRecorderInterval = 100ms;  // As the supervisor's.

std::shared_ptr<const PlannedWorkload> model_for(const pb::Prepare& request) {
  static std::map<std::string, std::shared_ptr<const PlannedWorkload>> models;
  auto& model = models[request.train().SerializeAsString() + request.drill().SerializeAsString()];
  if (!model) {
    model = request.has_drill() ? std::make_shared<const PlannedWorkload>(request.drill())
                                : std::make_shared<const PlannedWorkload>(request.train());
  }
  return model;
}

bool strikes_in(const pb::Fault& fault, const pb::Round& round, int phase) {
  return fault.kind() == pb::Fault::FLIP && fault.step() == round.round() * kStepsPerRound + phase;
}

}  // namespace

void SimulatedReplica::obey(const pb::WorkerCommand& command, Clock::time_point now) {
  pb::WorkerEvent event;
  if (command.has_start()) {
    life_ = command.start().life();
    event.mutable_started()->set_pid(1);
    return send(std::move(event));
  }
  if (command.has_stop()) {
    waiting_.clear();
    event.mutable_exited()->mutable_status();
    return send(std::move(event));
  }
  if (command.has_ping()) return read_recorder();
  const pb::ReplicaCommand& inner = command.replica();
  pb::ReplicaEvent reply;
  switch (inner.command_case()) {
    case pb::ReplicaCommand::kPrepare: return prepare(inner.prepare());
    case pb::ReplicaCommand::kRecall: return recall(inner.recall().ticket());
    case pb::ReplicaCommand::kRound:
      if (waiting_.empty()) round_ends_ = now + kStepsPerRound * step_;
      return waiting_.push_back(inner.round());
    case pb::ReplicaCommand::kConnect: reply.mutable_connected(); break;
    case pb::ReplicaCommand::kInspect: reply.mutable_inspection()->set_digest(1); break;
    case pb::ReplicaCommand::kRepeat:
      reply.mutable_repeated()->set_calls(inner.repeat().calls());
      (*reply.mutable_repeated()->mutable_digests())[1] = inner.repeat().calls();
      break;
    case pb::ReplicaCommand::kFinish: reply.mutable_finished()->add_transports("simulated"); break;
    default: return;
  }
  answer(std::move(reply));
}

void SimulatedReplica::advance(Clock::time_point now) {
  for (; !waiting_.empty() && now >= round_ends_; round_ends_ += kStepsPerRound * step_)
    end_round();
  if (waiting_.empty() || now < next_reading_) return;
  next_reading_ = now + kRecorderInterval;
  ++readings_;
  read_recorder();
}

void SimulatedReplica::prepare(const pb::Prepare& request) {
  model_ = model_for(request);
  rank_ = request.replica();
  replicas_ = request.replicas();
  remembered_.clear();
  pb::ReplicaEvent event;
  event.mutable_prepared()->mutable_largest_gradients()->Resize(model_->plan.parameter_count, 1);
  answer(std::move(event));
}

void SimulatedReplica::end_round() {
  const pb::Round& round = waiting_.front();
  pb::ReplicaEvent event;
  event.mutable_round()->set_ticket(round.ticket());
  event.mutable_round()->set_step_ns(step_ / 1ns);
  for (int phase = 0; phase < static_cast<int>(kStepsPerRound); ++phase) {
    add_step(round, phase, *event.mutable_round()->add_steps());
    for (const pb::Fault& fault : round.faults()) {
      if (!strikes_in(fault, round, phase)) continue;
      remembered_.push_back(round);
      if (round.ticket() == 0) continue;  // The run's own test of its checks.
      const auto began = round_ends_ - (kStepsPerRound - phase) * step_;
      fmt::print("flipped {}\n", std::chrono::duration<double>(began.time_since_epoch()).count());
      std::fflush(stdout);
    }
  }
  waiting_.pop_front();
  answer(std::move(event));
}

void SimulatedReplica::add_step(const pb::Round& round, int phase, pb::StepFacts& facts) const {
  const std::uint64_t shard = round.shards(phase);
  const std::uint64_t key = derive(1, round.round());
  const auto nanoseconds = static_cast<std::uint64_t>(step_ / 1ns);
  const std::uint64_t noise = derive(key, rank_);
  facts.set_local(derive(key, shard));
  facts.set_shared(key);
  facts.set_nonzero_gradients(25'000'000);
  facts.set_checked_bytes(20'000'000'000);
  facts.set_forward_ns(nanoseconds / 3 + noise % (nanoseconds / 300 + 1));
  for (std::size_t i = 0; i < model_->plan.buckets.size(); ++i) {
    const std::uint64_t unit = derive(key, i);
    pb::StepFacts::Bucket& bucket = *facts.add_buckets();
    if (has_block_buckets(model_->graph)) continue;  // Zeros obey every law.
    bucket.set_input_checksum(unit * (shard + 1));
    bucket.set_output_checksum(unit * (std::uint64_t{replicas_} * (replicas_ + 1) / 2));
    bucket.set_output_digest(unit);
  }
  if (model_->is_drill()) {
    facts.set_local(0);
    facts.mutable_transfer_ns()->Resize(static_cast<int>(model_->plan.stages.size()),
                                        1'000'000 + noise % 100'000);
  }
  for (const pb::Fault& fault : round.faults()) {
    if (!strikes_in(fault, round, phase)) continue;
    if (!model_->is_drill()) return facts.set_local(~facts.local());
    pb::Mismatch& mismatch = *facts.add_mismatches();
    const int call = static_cast<int>(fault.call());
    mismatch.set_stage(stage_of(fault) + model_->kind->checking_call(call) - call);
    mismatch.set_count(1);
    mismatch.set_actual_bits(std::uint64_t{1} << fault.bit());
  }
}

int SimulatedReplica::stage_of(const pb::Fault& fault) const {
  const auto is_it = [&](const Stage& stage) {
    const Action action = fault.pass() == pb::Finding::FORWARD ? Action::forward : Action::backward;
    return stage.action == action && model_->graph.nodes[stage.node].name == fault.layer() &&
           stage.call == static_cast<int>(fault.call());
  };
  const std::vector<Stage>& stages = model_->plan.stages;
  const auto found = std::ranges::find_if(stages, is_it);
  return found == stages.end() ? 0 : static_cast<int>(found - stages.begin());
}

// Only copies of one shard are ever compared, so equal digests for all will do.
void SimulatedReplica::recall(std::uint32_t ticket) {
  pb::ReplicaEvent event;
  event.mutable_digests()->set_ticket(ticket);
  const auto round = std::ranges::find(remembered_, ticket, &pb::Round::ticket);
  for (int phase = 0; phase < static_cast<int>(kStepsPerRound); ++phase) {
    auto& probes = *event.mutable_digests()->add_steps()->mutable_probes();
    probes.Resize(static_cast<int>(model_->plan.probes.size()), 2);
    if (round == remembered_.end()) continue;
    for (const pb::Fault& fault : round->faults()) {
      if (strikes_in(fault, *round, phase))
        probes[model_->plan.stages[stage_of(fault)].first_probe] = 3;
    }
  }
  answer(std::move(event));
}

void SimulatedReplica::read_recorder() {
  pb::WorkerEvent event;
  event.mutable_recorder()->mutable_position()->set_step(readings_);
  event.mutable_recorder()->set_collectives_begun(readings_);
  event.mutable_recorder()->set_collectives_finished(readings_);
  send(std::move(event));
}

void SimulatedReplica::answer(pb::ReplicaEvent event) {
  pb::WorkerEvent wrapped;
  *wrapped.mutable_replica() = std::move(event);
  send(std::move(wrapped));
}

void SimulatedReplica::send(pb::WorkerEvent event) {
  event.set_life(life_);
  report_(std::move(event));
}

}  // namespace shakedown
