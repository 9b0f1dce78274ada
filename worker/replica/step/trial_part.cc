#include "worker/replica/step/trial_part.h"

#include <fmt/format.h>

#include <stdexcept>

#include "proto/protocol.h"

namespace shakedown {

TrialPart::TrialPart(Device& device, const pb::Prepare& request)
    : device_(device),
      seed_(request.seed()),
      role_{request.replica(), request.replicas()},
      synchronise_(request.synchronise()),
      injector_(device, request.faults(), request.replicas() == 1) {}

pb::Prepared TrialPart::warm_up(const pb::Prepare& request) {
  while (spare_downloads_.size() < kMaxRoundsInFlight * kStepsPerRound)
    spare_downloads_.push_back(device_.make_download(runner().result_words()));
  pb::Prepared prepared = run_alone(request);

  // Faults and inspections need kernels of their own. This loads them, and changes nothing.
  const Memory word = device_.allocate(8);
  device_.clear(word.get(), 8);
  device_.engine().alter({word.get(), DType::f16, 1}, 0, 0, 0);
  device_.engine().gather({word.get(), DType::f16, 1}, {}, 0, 0, {word.get(), DType::f16, 1});
  runner().wait();

  const DeviceIdentity identity = device_.identity();
  std::string text = fmt::format("{} ({} multiprocessors)", identity.model,
                                 identity.limits ? identity.limits->multiprocessors : 0);
  for (const auto& [name, version] : identity.libraries)
    text += fmt::format(", {} {}", name, version);
  prepared.set_signature(text + prepared.signature());
  return prepared;
}

Collective& TrialPart::join(Rendezvous& rendezvous) {
  collective_ =
      device_.connect(static_cast<int>(role_.rank), static_cast<int>(role_.replicas), rendezvous);
  return *collective_;
}

void TrialPart::submit(const pb::Round& round) {
  if (round.shards_size() != kStepsPerRound || in_flight_.size() >= kMaxRoundsInFlight) {
    throw std::invalid_argument("a round that this replica cannot run");
  }
  std::uint32_t step = round.round() * kStepsPerRound;
  InFlight submitted{round.ticket(), step, {}};
  for (const std::uint32_t shard : round.shards()) {
    Runner::StageHook look;
    if (round.has_hold() && round.hold().phase() == step % kStepsPerRound)
      look = [&](const Stage& stage) { hold(round.hold(), stage); };
    run_step({seed_, step, shard}, round.faults(), look);
    submitted.steps.push_back(std::move(spare_downloads_.back()));
    spare_downloads_.pop_back();
    submitted.steps.back()->start(runner().results());
    ++step;
  }
  in_flight_.push_back(std::move(submitted));
}

void TrialPart::run_step(StepInput input, const Faults& faults, const Runner::StageHook& look) {
  const bool is_partial =
      input.end(runner().plan()) - input.first() < std::ssize(runner().plan().stages);
  const bool exposed = look || synchronise_ || is_partial ||
                       injector_.needs_every_stage(runner(), input.step, faults);
  input.mode = exposed ? StepMode::stage_by_stage : StepMode::fused;
  run(
      input,
      [&](const Stage& stage) {
        injector_.after({runner(), input.step, stage}, faults);
        if (synchronise_) runner().wait();
        if (look) look(stage);
      },
      [&](const Stage& stage) {
        injector_.before({runner(), input.step, stage}, faults);
      });
}

void TrialPart::hold(const pb::Hold& request, const Stage& stage) {
  const auto probe = static_cast<int>(request.probe());
  if (probe < stage.first_probe || probe >= stage.end_probe) return;
  held_.emplace(device_, runner().view(runner().plan().probes[probe].tensor));
  held_reference_ = request.has_element()
                        ? compare_element(probe, static_cast<Index>(request.element()))
                        : pb::Comparison();
}

pb::Inspection TrialPart::inspect(const pb::Inspect& request) const {
  if (!held_) throw std::invalid_argument("no tensor is held");
  pb::Inspection inspection = held_->inspect(request);
  *inspection.mutable_reference() = held_reference_;
  return inspection;
}

pb::Repeated TrialPart::repeat(const pb::Repeat& request) {
  if (request.stage() >= runner().plan().stages.size())
    throw std::invalid_argument("a stage that the plan does not have");
  const auto stage = static_cast<int>(request.stage());
  StepInput input{seed_, request.step(), request.shard()};
  if (!repeater_ || repeater_->stage() != &runner().plan().stages[stage]) {
    input.end_stage = stage;
    run_step(input, request.faults(), {});
    repeater_.emplace(runner(), stage);
  }
  input.only_stage = stage;
  std::vector<std::uint64_t> results(runner().result_words());
  return repeater_->repeat(request, [&] {
    run_step(input, request.faults(), {});
    device_.copy(results.data(), runner().results(), 8 * std::ssize(results));
    pb::StepFacts facts;
    if (runner().checks_a_lone_stage()) summarise(input.step, results, facts);
    return StageRepeater::Call{results, std::move(*facts.mutable_mismatches())};
  });
}

std::optional<TrialPart::Outcome> TrialPart::poll() {
  if (in_flight_.empty()) return std::nullopt;
  InFlight& oldest = in_flight_.front();
  // An all-reduce that fails ends its kernel, and what it leaves must not be taken for a sum.
  const bool ready = oldest.steps.back()->ready();
  if (collective_) collective_->check();
  if (!ready) return std::nullopt;

  const StepPlan& plan = runner().plan();
  Outcome outcome;
  outcome.facts.set_ticket(oldest.ticket);
  outcome.digests.set_ticket(oldest.ticket);
  const auto began = [&](int phase) {
    return oldest.steps[phase]->words().last(kStepTimes)[kStepBegan];
  };
  outcome.facts.set_step_ns(began(2) - began(1));
  for (std::uint32_t step = oldest.first_step;
       std::unique_ptr<Download> & download : oldest.steps) {
    const std::span<const std::uint64_t> results = download->words();
    const auto probes = results.first(plan.probes.size());
    const auto times = results.last(kStepTimes);
    pb::StepFacts& facts = *outcome.facts.add_steps();
    facts.set_local(combine_digests(plan, ComparisonGroup::same_shard, probes));
    facts.set_shared(combine_digests(plan, ComparisonGroup::all_replicas, probes) +
                     combine_digests(plan, ComparisonGroup::same_sums, probes));
    facts.set_checked_bytes(plan.probed_bytes);
    facts.set_forward_ns(times[kForwardEnded] - times[kStepBegan]);
    summarise(step++, results, facts);
    outcome.digests.add_steps()->mutable_probes()->Add(probes.begin(), probes.end());
    spare_downloads_.push_back(std::move(download));
  }
  in_flight_.pop_front();
  return outcome;
}

pb::Finished TrialPart::finish() {
  pb::Finished finished;
  for (const std::string& gap : gaps()) finished.add_gaps(gap);
  leave();
  if (!collective_) return finished;
  const Routes routes = collective_->routes();
  finished.mutable_transports()->Add(routes.transports.begin(), routes.transports.end());
  finished.mutable_ports()->Add(routes.ports.begin(), routes.ports.end());
  collective_->close();
  return finished;
}

}  // namespace shakedown
