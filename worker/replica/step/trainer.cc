#include "worker/replica/step/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "proto/mix.h"
#include "proto/protocol.h"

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
      runner_(device, build_graph(request.train()), replica_, attempt),
      reduction_{.replicas = request.replicas()} {
  while (spare_downloads_.size() < kMaxRoundsInFlight * kStepsPerRound) {
    spare_downloads_.push_back(device.make_download(runner_.result_words()));
  }
}

pb::Prepared Trainer::warm_up() {
  runner_.run({seed_, 0, replica_});
  pb::Prepared prepared;
  for (const LayerTensors& layer : runner_.plan().layers) {
    for (const ParameterTensors& parameter : layer.parameters) {
      prepared.add_largest_gradients(largest_finite(runner_.read(parameter.gradient)));
    }
  }
  // A flip needs a kernel of its own. Two in one place load it and change nothing.
  for (int twice = 0; twice < 2; ++twice) device_.engine().flip(runner_.view(0), 0, 0);

  const DeviceIdentity identity = device_.identity();
  std::string signature =
      fmt::format("{} ({} multiprocessors)", identity.model, identity.multiprocessors);
  for (const auto& [name, version] : identity.libraries)
    signature += fmt::format(", {} {}", name, version);
  if (is_packed(runner_.graph(), replica_)) signature += ", packed parameters";
  prepared.set_signature(
      fmt::format("{}, algorithms {:016x}", signature, hash_text(runner_.algorithms())));
  return prepared;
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
    runner_.run({seed_, step, shard}, reduction_,
                [&](const Stage& stage) { inject(round, step, stage); });
    submitted.steps.push_back(std::move(spare_downloads_.back()));
    spare_downloads_.pop_back();
    submitted.steps.back()->start(runner_.results());
    ++step;
  }
  in_flight_.push_back(std::move(submitted));
}

void Trainer::inject(const pb::Round& round, std::uint32_t step, const Stage& stage) {
  if (stage.action != Action::forward && stage.action != Action::backward) return;
  for (const pb::Fault& fault : round.faults()) {
    if (fault.step() != step || static_cast<Pass>(fault.pass()) != stage.pass ||
        fault.layer() != runner_.graph().nodes[stage.node].name) {
      continue;
    }
    const TensorView target = runner_.view(runner_.plan().result_of(stage));
    device_.engine().flip(target, static_cast<std::int64_t>(fault.element() % target.elements),
                          static_cast<int>(fault.bit() % (8 * size_of(target.type))));
  }
}

std::optional<pb::RoundFacts> Trainer::poll() {
  if (in_flight_.empty()) return std::nullopt;
  collective_->check();
  InFlight& oldest = in_flight_.front();
  if (!oldest.steps.back()->ready()) return std::nullopt;

  pb::RoundFacts facts;
  facts.set_ticket(oldest.ticket);
  pb::RoundDigests& digests = remembered_.emplace_back();
  digests.set_ticket(oldest.ticket);
  for (std::unique_ptr<Download>& download : oldest.steps) {
    const std::span<const std::uint64_t> results = download->words();
    *facts.add_steps() = summarise(results);
    digests.add_steps()->mutable_probes()->Add(results.begin(), results.end() - kGradientCounters);
    spare_downloads_.push_back(std::move(download));
  }
  in_flight_.pop_front();
  if (remembered_.size() > kRememberedRounds) remembered_.pop_front();
  return facts;
}

pb::StepFacts Trainer::summarise(std::span<const std::uint64_t> results) const {
  const StepPlan& plan = runner_.plan();
  const auto probes = results.first(plan.probes.size());
  const auto counters = results.last(kGradientCounters);
  pb::StepFacts facts;
  facts.set_local(combine(probes.first(plan.end_local_probe)));
  facts.set_shared(combine(probes.subspan(plan.first_shared_probe)));
  for (const Bucket& bucket : plan.buckets) {
    pb::StepFacts::Bucket& sums = *facts.add_buckets();
    sums.set_input_checksum(static_cast<std::uint32_t>(probes[bucket.input_checksum]));
    sums.set_output_checksum(static_cast<std::uint32_t>(probes[bucket.output_checksum]));
    sums.set_output_digest(probes[bucket.output_digest]);
  }
  facts.set_nonzero_gradients(counters[kNonzero]);
  facts.set_clamped_gradients(counters[kClamped]);
  facts.set_non_finite_gradients(counters[kNonFinite]);
  facts.set_checked_bytes(plan.probed_bytes);
  return facts;
}

pb::RoundDigests Trainer::recall(std::uint32_t ticket) const {
  const auto found = std::ranges::find(remembered_, ticket, &pb::RoundDigests::ticket);
  if (found != remembered_.end()) return *found;
  pb::RoundDigests forgotten;
  forgotten.set_ticket(ticket);
  return forgotten;
}

void Trainer::finish() {
  if (collective_) collective_->close();
}

}  // namespace shakedown
