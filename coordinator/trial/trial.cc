// A trial's phases. trial_ending.cc has what follows trouble, and its end.
#include "coordinator/trial/trial.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/merge.h"
#include "coordinator/diagnosis/results/replays.h"
#include "coordinator/diagnosis/results/round.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "coordinator/diagnosis/speed/trial_speeds.h"
#include "coordinator/diagnosis/verdict/coverage.h"
#include "coordinator/trial/batching.h"
#include "coordinator/trial/round_figures.h"
#include "coordinator/trial/self_test.h"
#include "coordinator/trial/trial_sharding.h"
#include "proto/protocol.h"
#include "workloads/spec/faults.h"

namespace shakedown {
namespace {

// Over less than this, the time of a step is mostly that of its messages.
constexpr Seconds kShortestLap = 200ms;

// Listing the groups of SMs, and copying a large tensor, show no progress.
constexpr Milliseconds kLeastForRepeats = 10s;

pb::Nccl nccl_for(const TrialSpec& spec, const Member& member) {
  pb::Nccl settings = spec.workload->nccl();
  if (const auto ports = spec.ports.find(member.id); ports != spec.ports.end())
    settings.set_nccl_ib_hca(fmt::format("={}", fmt::join(ports->second, ",")));
  return settings;
}

// However short its time, a copy goes on until every pair has met, and each port of a rail meets
// several others.
std::uint32_t fewest_rounds(const TrialSpec& spec) {
  constexpr std::uint32_t kPartnersOfAPort = 8;
  const std::uint32_t all = rounds_to_meet(spec.members.size());
  if (spec.model->kind->meets_every_partner) return all;
  const bool times_ports =
      spec.workload->groups() == pb::Workload::RAILS && spec.model->plan.swap_stage >= 0;
  return times_ports ? std::min(all, kPartnersOfAPort) : 1;
}

// Timing takes about two seconds, and means nothing on a shared GPU.
bool is_worth_timing(const Fleet& fleet, const TrialSpec& spec) {
  constexpr std::uint32_t kFewestRounds = 10;
  const auto shares_gpu = [&](const Member& member) { return fleet.shares_gpu(member.id); };
  return spec.counts() && !fleet.on_cpu() && std::ranges::none_of(spec.members, shares_gpu) &&
         spec.end_round - spec.first_round >= kFewestRounds && spec.duration >= 3s;
}

}  // namespace

Trial::Trial(Fleet& fleet, TrialSpec spec)
    : fleet_(fleet),
      spec_(shard_for_members(fleet, std::move(spec))),
      model_(*spec_.model),
      channel_(fleet, spec_, [this] { wind_up(); }),
      next_round_(spec_.first_round),
      power_(fleet, spec_.members),
      meter_(model_, spec_.members) {
  result_.replicas.resize(channel_.size());
  for (const Member& member : spec_.members) ranks_.emplace(member.id, ranks_.size());
  progress_ = {spec_.workload->name(),
               spec_.counts() ? "warming up" : "trying " + spec_.experiment};
  if (spec_.workload->has_steps() && spec_.counts())
    progress_.total_steps = spec_.end_round * kStepsPerRound;
  for (const Member& member : spec_.members) fleet_.prepare_for(member.id, nccl_for(spec_, member));
  channel_.pause(
      Fleet::kExitTimeout, [this] { return fleet_.is_vacant(spec_.members); },
      [this] { prepare(); });
}

void Trial::take(std::uint32_t replica, const pb::WorkerEvent& message) {
  if (started_) channel_.take(ranks_.at(replica), message);
}

void Trial::prepare() {
  started_ = true;
  for (const Member& member : spec_.members)
    fleet_.start(member.id, spec_.transport_off, nccl_for(spec_, member));
  send_prepare(false);
  await_answers(spec_.start_up_timeout, [this] {
    send_prepare(true);
    await_answers(spec_.start_up_timeout, [this] { connect(); });
  });
}

// A replica that is to take all memory goes last, or on a shared GPU it would take the others' too.
void Trial::send_prepare(bool hogs) {
  const bool times = is_worth_timing(fleet_, spec_);
  for (std::uint32_t rank = 0; rank < channel_.size(); ++rank) {
    pb::ReplicaCommand command;
    pb::Prepare& request = *command.mutable_prepare();
    for (const pb::Fault& fault : spec_.faults) {
      const bool due = fault.lasting() || (fault.kind() == pb::Fault::INIT_ONCE && spec_.counts());
      if (due && strikes(fault, spec_.members[rank].id))
        *request.add_faults() = without_its_sure_strike(fault);
    }
    if (hogs != contains(request.faults(), pb::Fault::OOM, &pb::Fault::kind)) continue;
    if (model_.is_drill()) {
      *request.mutable_drill() = model_.spec;
    } else {
      *request.mutable_train() = spec_.workload->train();
      if (spec_.batch > 0) request.mutable_train()->set_batch(spec_.batch);
      request.mutable_algorithms()->insert(fleet_.algorithms().begin(), fleet_.algorithms().end());
      request.set_time_algorithms(times);
      *request.mutable_sharding() = to_message(spec_.sharding);
    }
    request.set_seed(spec_.seed);
    request.set_replica(rank);
    request.set_replicas(channel_.size());
    request.set_reference(spec_.reference);
    request.set_synchronise(spec_.synchronise);
    channel_.send(rank, command);
  }
}

void Trial::connect() {
  phase_ = Phase::connect;
  began_ = Clock::now();
  if (spec_.counts()) progress_.phase = "connecting";
  std::vector<Schedule::Member> seats(channel_.size());
  std::vector<int> sharers;
  for (std::size_t rank = 0; rank < seats.size(); ++rank) {
    const pb::Prepared& warm_up = channel_.warm_ups[rank];
    seats[rank] = {warm_up.signature(), spec_.members[rank].host};
    sharers.push_back(fleet_.on_cpu() ? 1
                                      : fleet_.replica(spec_.members[rank].id).beside_on_device);
    pb::WorkloadResult& totals = result_.totals;
    totals.set_reference_elements(totals.reference_elements() + warm_up.reference().elements());
    totals.set_reference_error(std::max(totals.reference_error(), warm_up.reference().error()));
  }
  channel_.schedule = Schedule(seats, channel_.size() > 1 ? spec_.sharding : Sharding());
  result_.without_a_peer = without_a_peer(channel_.schedule, spec_.members);
  pb::ReplicaCommand command;
  pb::Connect& request = *command.mutable_connect();
  for (const double scale : agree_on_scales(channel_.warm_ups)) request.add_gradient_scales(scale);
  const Algorithms timed = choose_algorithms(channel_.warm_ups, fleet_.algorithms());
  request.mutable_algorithms()->insert(timed.begin(), timed.end());
  if (model_.spec.has_memory())
    memory_ = share_memory(model_.spec.memory(), spec_.members, channel_.warm_ups, sharers);
  for (std::uint32_t rank = 0; rank < channel_.size(); ++rank) {
    if (!memory_.empty()) request.set_memory_bytes(memory_[rank].bytes);
    channel_.send(rank, command);
  }
  await_answers(spec_.connect_timeout, [this] {
    phase_ = Phase::steps;
    if (would_crawl()) return end();
    if (spec_.repeats != nullptr) return repeat();
    spec_.counts() ? test_the_checks() : begin_rounds();
  });
}

void Trial::repeat() {
  std::optional<pb::Repeat> request = spec_.repeats->next(fleet_.now());
  if (!request) return dismiss([] {});
  for (const pb::Fault& fault : channel_.faults(false)) {
    if (strikes(fault, spec_.members[0].id)) *request->add_faults() = fault;
  }
  pb::ReplicaCommand command;
  *command.mutable_repeat() = *std::move(request);
  channel_.send(0, command);
  await_answers(std::max(spec_.timeout, kLeastForRepeats), [this] {
    spec_.repeats->record(channel_.repeated);
    repeat();
  });
}

// Messages that were sized for RDMA would take minutes over sockets, and look like a hang.
bool Trial::would_crawl() {
  if (!model_.spec.has_collective() || !spec_.counts() ||
      model_.spec.collective().largest() <= kSmallestDefaultMessage)
    return false;
  Connections so_far;
  for (std::size_t rank = 0; rank < channel_.size(); ++rank) {
    if (channel_.networks[rank].network() == kSockets)
      so_far[spec_.members[rank].id].add_transports(kSockets);
  }
  const Shortfalls found = judge_transports(*spec_.workload, spec_.members, fleet_.topology(),
                                            {fleet_.hardware(), fleet_.topology(), so_far});
  if (found.empty() || found[0].severity != F::ERROR) return false;
  result_.connections = so_far;
  return true;
}

void Trial::test_the_checks() {
  progress_.phase = "testing the checks";
  const pb::Fault planted = plant_flip(spec_);
  std::vector<pb::Fault> faults = channel_.faults(false);
  faults.emplace_back(planted).set_replica(spec_.members[planted.replica()].id);
  const auto submitted = Clock::now();
  const std::uint32_t ticket = channel_.submit({0, 0, faults});
  await_answers(spec_.connect_timeout, [this, ticket, planted, submitted] {
    round_time_ = Clock::now() - submitted;
    own_step_time_ = slowest_step(channel_.runs.at(ticket).record);
    result_.connecting = Clock::now() - began_;
    channel_.recall({ticket}, [this, ticket, planted] { check_self_test(ticket, planted); });
  });
}

void Trial::check_self_test(std::uint32_t ticket, const pb::Fault& planted) {
  const SelfTest test =
      judge_self_test(model_, channel_.schedule, channel_.runs.at(ticket).record, planted);
  channel_.forget(ticket);
  if (!test.noticed) {
    result_.inconclusive.push_back(
        fmt::format("the checks missed a flip that was planted in {}", planted.layer()));
    return end();
  }
  // A real fault may have struck too. If it lasts, the rounds that count will show it by itself.
  if (test.traced) {
    result_.totals.set_self_test_passed(true);
    unplanted_ = test.others;
  } else {
    doubt_ = fmt::format(
        "with one flip planted in {} on replica {}, the checks found something else: {}",
        planted.layer(), spec_.members[planted.replica()].id, test.others.back().summary());
  }
  progress_.phase = "running";
  begin_rounds();
}

void Trial::begin_rounds() {
  began_ = Clock::now();
  if (spec_.finish_by && spec_.counts())
    spec_.duration = std::min<Seconds>(spec_.duration, *spec_.finish_by - fleet_.now());
  run_rounds();
}

void Trial::hand_out_rounds() {
  const auto [batch, ahead] = choose_batching(batch_, fleet_.hold(), round_time_, own_step_time_);
  const std::uint32_t fewest = fewest_rounds(spec_);
  const Seconds elapsed = Clock::now() - began_;
  const auto wants_round = [&](std::uint32_t round, std::size_t behind) {
    return round == spec_.first_round ||
           (round < spec_.end_round && (round < spec_.first_round + fewest ||
                                        elapsed + round_time_ * behind < spec_.duration));
  };
  while (tickets_.size() < ahead && (batches_open_ || wants_round(next_round_, tickets_.size()))) {
    const bool same = std::exchange(batch_, batch) == batch;
    batches_open_ = batch_ > 1 && same && wants_round(next_round_ + 1, tickets_.size() + 1);
    tickets_.push_back(channel_.submit({.round = next_round_++,
                                        .faults = channel_.faults(spec_.counts()),
                                        .batch = batches_open_ ? batch_ : 1}));
  }
}

void Trial::run_rounds() {
  power_.look();
  const bool untried = round_time_.count() == 0;
  hand_out_rounds();
  if (tickets_.empty()) return finish();
  channel_.await(
      untried ? spec_.connect_timeout : spec_.timeout,
      [this] { return channel_.is_complete(tickets_.front()); },
      [this] { channel_.recall({tickets_.front()}, [this] { check_round(); }); });
}

// After a bad round, those that are under way are judged too: they may hold a second fault.
void Trial::check_round() {
  judge_oldest_round();
  if (!result_.inconclusive.empty()) return end();
  if (bad_rounds_.empty()) return run_rounds();
  if (spec_.counts()) progress_.phase = "looking into a finding";
  // To call on every worker of a large fleet takes long, so the finding is posted first.
  const auto may_call = [this] { return !news_ || fleet_.hold() == Milliseconds(); };
  channel_.pause(fleet_.hold(), may_call, [this] {
    channel_.flush(false);
    await_answers(spec_.timeout,
                  [this] { judge_rounds([this] { inquire(bad_rounds_.begin()); }); });
  });
}

void Trial::judge_rounds(const TrialChannel::Then& then) {
  if (tickets_.empty() || !channel_.is_complete(tickets_.front())) return then();
  channel_.recall({tickets_.front()}, [this, then] {
    judge_oldest_round();
    judge_rounds(then);
  });
}

void Trial::judge_oldest_round() {
  const std::uint32_t ticket = tickets_.front();
  tickets_.pop_front();
  const RoundRecord& record = channel_.runs.at(ticket).record;
  Findings found = judge_round(model_, channel_.schedule, {&record, 1});
  const bool of_warm_up = bad_rounds_.empty() && found.empty() && result_.judged_rounds == 0;
  if (bad_rounds_.empty()) {
    // The votes come first: they can tell one bad device from what all devices share.
    if (of_warm_up)
      found = judge_warm_ups(model_, channel_.schedule, spec_.members, channel_.warm_ups);
    count(ticket);
    const std::optional<std::string> vacuous =
        found.empty() && !model_.is_drill() ? find_vacuous_step(record) : std::nullopt;
    if (vacuous && result_.inconclusive.empty()) result_.inconclusive.push_back(*vacuous);
    if (found.empty()) ++result_.good_rounds;
    if (found.empty() && record.round == 0)
      result_.totals.set_weights_digest(digest_of_weights(record));
  }
  for (const BadRound& earlier : bad_rounds_) drop_repeats(found, earlier.findings);
  if (found.empty()) {
    channel_.forget(ticket);
  } else {
    bad_rounds_.push_back({ticket, std::move(found), of_warm_up});
    news_ = true;
  }
}

void Trial::count(std::uint32_t ticket) {
  const RoundRecord& record = channel_.runs.at(ticket).record;
  pb::WorkloadResult& total = result_.totals;
  for (std::size_t rank = 0; rank < channel_.size(); ++rank) {
    pb::ReplicaResult& own = result_.replicas[rank];
    for (const pb::StepFacts& step : record.facts[rank].steps()) {
      own.set_checked_bytes(own.checked_bytes() + step.checked_bytes());
      total.set_checked_bytes(total.checked_bytes() + step.checked_bytes());
      total.set_clamped_gradients(total.clamped_gradients() + step.clamped_gradients());
      total.set_non_finite_gradients(total.non_finite_gradients() + step.non_finite_gradients());
    }
  }
  meter_.add(record);
  sm_coverage_.add(record);
  own_step_time_ = slowest_step(record);
  progress_.steps = (record.round + 1) * kStepsPerRound;
  ++result_.judged_rounds;
  result_.exposed += (mean_wait(record) - result_.exposed) / result_.judged_rounds;
  // After a failure, the rounds that were complete are judged late. In batches, a round is complete
  // only when later ones have run.
  const std::uint32_t later = std::min(channel_.newest_answer() - ticket, batch_ - 1);
  if (!channel_.has_failure())
    round_time_ = Seconds(Clock::now() - began_) / (result_.judged_rounds + later);
  result_.running = round_time_ * result_.judged_rounds;
  if (channel_.has_failure() || !spec_.counts()) return;
  if (rounds_before_lap_ == 0 ||
      result_.running - lap_began_ >= std::max<Seconds>(kShortestLap, fleet_.hold() / 2))
    end_lap(record);
}

void Trial::end_lap(const RoundRecord& record) {
  const Seconds time = result_.running - std::exchange(lap_began_, result_.running);
  const std::uint32_t rounds =
      result_.judged_rounds - std::exchange(rounds_before_lap_, result_.judged_rounds);
  lap_ = StepTimes{progress_.steps, 1e3 * time.count() / (rounds * kStepsPerRound)};
  for (std::size_t rank = 0; rank < channel_.size(); ++rank) {
    double nanoseconds = 0;
    for (const pb::StepFacts& step : record.facts[rank].steps())
      nanoseconds += static_cast<double>(step.forward_ns());
    lap_->replicas.push_back({spec_.members[rank].id, 1e-6 * nanoseconds / kStepsPerRound});
  }
}

// A wrong sum that names nobody is left to regrouping, and some findings have all that a replay
// could add.
void Trial::inquire(std::list<BadRound>::iterator round) {
  round = std::find_if(round, bad_rounds_.end(), [](const BadRound& one) {
    const pb::Finding& first = one.findings[0];
    return !needs_regrouping(first) && !one.of_warm_up && first.kind() != F::WRONG_RESULT &&
           first.kind() != F::PEER_TO_PEER;
  });
  if (round == bad_rounds_.end() || !spec_.diagnose) return end();
  replayer_.emplace(channel_, spec_, round->ticket, round->findings);
  replayer_->start([this, round] {
    news_ = true;
    channel_.go_on([this, round] { inquire(std::next(round)); });
  });
}

void Trial::finish() {
  std::vector<std::optional<Load>> loads(channel_.size());
  for (std::size_t rank = 0; rank < loads.size(); ++rank) loads[rank] = power_.load(rank);
  measure_speeds(loads);
  if (!doubt_) doubt_ = sm_coverage_.find_doubt(spec_.members);
  if (const std::optional<std::uint32_t> fewest = sm_coverage_.fewest())
    result_.totals.set_sms_tested(*fewest);
  dismiss([this, loads] {
    if (!unplanted_.empty()) bad_rounds_.push_back({0, unplanted_});
    for (std::size_t rank = 0; const pb::Finished& last : channel_.farewells) {
      result_.connections[spec_.members[rank++].id] = last;
      append(result_.gaps, last.gaps());
    }
    add_expected_speeds(
        result_.figures,
        {*spec_.workload, model_, spec_.members, loads, result_.connections, spec_.counts()},
        fleet_.topology());
  });
}

void Trial::dismiss(TrialChannel::Then then) {
  phase_ = Phase::finish;
  pb::ReplicaCommand command;
  command.mutable_finish();
  channel_.send_to_all(command);
  await_answers(std::max(spec_.timeout, spec_.connect_timeout), [this, then = std::move(then)] {
    then();
    result_.completed = !doubt_;
    end();
  });
}

void Trial::await_answers(Milliseconds timeout, TrialChannel::Then then) {
  channel_.await(
      timeout, [this] { return channel_.all_answered() && !channel_.has_failure(); },
      std::move(then));
}

void Trial::measure_speeds(const std::vector<std::optional<Load>>& loads) {
  result_.figures = meter_.figures();
  std::vector<pb::Measurement>& measurements = result_.figures.measurements;
  for (std::size_t rank = 0; rank < channel_.size(); ++rank) {
    const Members self = {spec_.members[rank]};
    if (loads[rank]) measurements.push_back(measure(kWatts, loads[rank]->watts, self));
    if (!memory_.empty())
      measurements.push_back(measure(kMemoryCovered, memory_[rank].covered_percent, self));
  }
  if (model_.is_drill()) return;
  const double flops = model_.step_flops(channel_.size()) * kStepsPerRound;
  measurements.push_back(measure(kTflops, 1e-12 * flops / round_time_.count(), spec_.members));
}

}  // namespace shakedown
