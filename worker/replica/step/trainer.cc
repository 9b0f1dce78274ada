#include "worker/replica/step/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "proto/mix.h"
#include "proto/protocol.h"
#include "worker/replica/reference/comparison.h"

namespace shakedown {
namespace {

std::uint64_t combine(std::span<const std::uint64_t> digests) {
  std::uint64_t combined = 0;
  for (const std::uint64_t digest : digests) combined = derive(combined, digest);
  return combined;
}

double largest_finite(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

}  // namespace

Trainer::Trainer(Device& device, const pb::Prepare& request, std::optional<StageMarker>& attempt)
    : device_(device),
      seed_(request.seed()),
      replica_(request.replica()),
      synchronise_(request.synchronise()),
      saboteur_(device, request.faults()),
      runner_(device, build_graph(request.train(), {replica_, request.replicas()}), replica_,
              attempt),
      reduction_{.replicas = request.replicas()} {
  while (spare_downloads_.size() < kMaxRoundsInFlight * kStepsPerRound) {
    spare_downloads_.push_back(device.make_download(runner_.result_words()));
  }
}

pb::Prepared Trainer::warm_up(const pb::Prepare& request) {
  pb::Prepared prepared;
  *prepared.mutable_reference() = run_alone(request);
  if (prepared.reference().error() > 1) {
    prepared.set_reference_repeats(run_alone(request).SerializeAsString() ==
                                   prepared.reference().SerializeAsString());
  }
  for (const LayerTensors& layer : runner_.plan().layers) {
    for (const ParameterTensors& parameter : layer.parameters) {
      prepared.add_largest_gradients(largest_finite(runner_.read(parameter.gradient)));
    }
  }
  // Faults and inspections need kernels of their own. This loads them, and changes nothing.
  device_.engine().alter(runner_.view(0), 0, 0, 0);
  device_.engine().gather(runner_.view(0), {}, 0, 0, {runner_.view(0).data, DType::f16, 1});
  prepared.set_signature(signature());
  return prepared;
}

pb::Comparison Trainer::run_alone(const pb::Prepare& request) {
  Reference reference(runner_, derive(seed_, replica_));
  run_step({seed_, 0, replica_}, request.faults(), [&](const Stage& stage) {
    if (request.reference()) reference.compare(stage);
  });
  return reference.result();
}

std::string Trainer::signature() const {
  const DeviceIdentity identity = device_.identity();
  std::string text =
      fmt::format("{} ({} multiprocessors)", identity.model, identity.multiprocessors);
  for (const auto& [name, version] : identity.libraries)
    text += fmt::format(", {} {}", name, version);
  if (is_packed(runner_.graph(), replica_)) text += ", packed parameters";
  if (runner_.graph().global_batch > 0) text += fmt::format(", batch {}", runner_.graph().batch);
  return fmt::format("{}, algorithms {:016x}", text, hash_text(runner_.algorithms()));
}

void Trainer::connect(const pb::Connect& request, Rendezvous& rendezvous) {
  if (request.gradient_scales_size() != runner_.plan().parameter_count) {
    throw std::invalid_argument("the coordinator's scales do not match the model's parameters");
  }
  collective_ = device_.connect(static_cast<int>(replica_), static_cast<int>(reduction_.replicas),
                                rendezvous);
  reduction_.collective = collective_.get();
  reduction_.scales.assign(request.gradient_scales().begin(), request.gradient_scales().end());
}

void Trainer::submit(const pb::Round& round) {
  if (round.shards_size() != kStepsPerRound || in_flight_.size() >= kMaxRoundsInFlight) {
    throw std::invalid_argument("a round that this replica cannot run");
  }
  InFlight submitted{round.ticket(), {}};
  std::uint32_t step = round.round() * kStepsPerRound;
  for (const std::uint32_t shard : round.shards()) {
    run_step({seed_, step, shard}, round.faults(), [&](const Stage& stage) {
      if (round.has_hold() && round.hold().phase() == step % kStepsPerRound)
        hold(round.hold(), stage);
    });
    submitted.steps.push_back(std::move(spare_downloads_.back()));
    spare_downloads_.pop_back();
    submitted.steps.back()->start(runner_.results());
    ++step;
  }
  in_flight_.push_back(std::move(submitted));
}

void Trainer::run_step(const StepInput& input, const Faults& faults,
                       const StepRunner::StageHook& look) {
  runner_.run(
      input, reduction_,
      [&](const Stage& stage) {
        saboteur_.after({runner_, input.step, stage}, faults);
        if (synchronise_) runner_.wait();
        look(stage);
      },
      [&](const Stage& stage) {
        saboteur_.before({runner_, input.step, stage}, faults);
      });
}

void Trainer::hold(const pb::Hold& request, const Stage& stage) {
  const auto probe = static_cast<int>(request.probe());
  if (probe < stage.first_probe || probe >= stage.end_probe) return;
  held_.emplace(device_, runner_.view(runner_.plan().probes[probe].tensor));
  Reference reference(runner_, seed_);
  if (request.has_element())
    reference.compare_element(probe, static_cast<Index>(request.element()));
  held_reference_ = reference.result();
}

pb::Inspection Trainer::inspect(const pb::Inspect& request) const {
  if (!held_) throw std::invalid_argument("no tensor is held");
  pb::Inspection inspection = held_->inspect(request);
  *inspection.mutable_reference() = held_reference_;
  return inspection;
}

std::optional<Trainer::Outcome> Trainer::poll() {
  if (in_flight_.empty()) return std::nullopt;
  InFlight& oldest = in_flight_.front();
  // An all-reduce that fails ends its kernel, and what it leaves must not be taken for a sum.
  const bool ready = oldest.steps.back()->ready();
  collective_->check();
  if (!ready) return std::nullopt;

  Outcome outcome;
  outcome.facts.set_ticket(oldest.ticket);
  outcome.digests.set_ticket(oldest.ticket);
  for (std::unique_ptr<Download>& download : oldest.steps) {
    const std::span<const std::uint64_t> results = download->words();
    const auto probes = results.first(runner_.plan().probes.size());
    *outcome.facts.add_steps() = summarise(results);
    outcome.digests.add_steps()->mutable_probes()->Add(probes.begin(), probes.end());
    spare_downloads_.push_back(std::move(download));
  }
  in_flight_.pop_front();
  return outcome;
}

pb::StepFacts Trainer::summarise(std::span<const std::uint64_t> results) const {
  const StepPlan& plan = runner_.plan();
  const auto probes = results.first(plan.probes.size());
  const auto counters = results.subspan(probes.size());
  const auto times = results.last(kStepTimes);
  pb::StepFacts facts;
  facts.set_local(combine(probes.first(plan.end_local_probe)));
  facts.set_shared(combine(probes.subspan(plan.first_shared_probe)));
  for (const Bucket& bucket : plan.buckets) {
    pb::StepFacts::Bucket& sums = *facts.add_buckets();
    sums.set_input_checksum(static_cast<std::uint32_t>(probes[bucket.input_checksum]));
    sums.set_output_checksum(static_cast<std::uint32_t>(probes[bucket.output_checksum]));
    sums.set_output_digest(probes[bucket.output_digest]);
    sums.set_input_changed(static_cast<std::uint32_t>(probes[bucket.input_checksum_after]) !=
                           sums.input_checksum());
  }
  facts.set_nonzero_gradients(counters[kNonzero]);
  facts.set_clamped_gradients(counters[kClamped]);
  facts.set_non_finite_gradients(counters[kNonFinite]);
  facts.set_checked_bytes(plan.probed_bytes);
  facts.set_forward_ns(times[kForwardEnded] - times[kStepBegan]);
  return facts;
}

void Trainer::finish() {
  if (collective_) collective_->close();
}

}  // namespace shakedown
