#include "coordinator/diagnosis/speed/meter.h"

#include <numeric>

#include "proto/protocol.h"

namespace shakedown {
namespace {

using C = pb::Collective;

// Zero if there is none, or the clock was too coarse.
double median_time(const TimeSample& times) {
  const std::vector<double> all = times.milliseconds();
  return all.empty() ? 0 : median(all, Middle::lower);
}

// In billions a second.
double rate(double amount, double milliseconds) { return 1e-6 * amount / milliseconds; }

}  // namespace

C::Operation headline_operation(const pb::Collective& collective) {
  return contains(collective.operations(), C::ALL_REDUCE) ? C::ALL_REDUCE
                                                          : collective.operations(0);
}

pb::Measurement measure(const std::string& metric, double value, const Members& of) {
  pb::Measurement measurement;
  measurement.set_metric(metric);
  measurement.set_value(value);
  Members sorted = of;
  std::ranges::sort(sorted, {}, &Member::id);
  for (const Member& member : sorted) {
    measurement.add_replicas(member.id);
    measurement.add_devices(member.device);
  }
  return measurement;
}

void set_headlines(pb::WorkloadResult& result) {
  std::map<std::string, std::vector<double>> values;
  for (const pb::Measurement& measured : result.measurements())
    values[measured.metric()].push_back(measured.value());
  using R = pb::WorkloadResult;
  for (const auto& [metric, set] : {std::pair{kBusGbps, &R::set_busbw_gbps},
                                    {kMemoryGbps, &R::set_memory_gbps},
                                    {kMemoryCovered, &R::set_memory_covered_percent},
                                    {kToDeviceGbps, &R::set_h2d_gbps},
                                    {kToHostGbps, &R::set_d2h_gbps},
                                    {kToPeerGbps, &R::set_p2p_gbps}}) {
    if (values.contains(metric)) (result.*set)(std::ranges::min(values[metric]));
  }
  if (const std::vector<double>& watts = values[kWatts]; !watts.empty())
    result.set_watts(std::reduce(watts.begin(), watts.end()) / static_cast<double>(watts.size()));
}

SpeedMeter::SpeedMeter(const PlannedWorkload& model, const Members& members)
    : model_(model), members_(members), own_(members.size()), speeds_(members.size()) {
  const auto replicas = static_cast<std::uint32_t>(members.size());
  for (std::uint32_t rank = 0; rank < replicas && model.kind->device_speeds != nullptr; ++rank) {
    for (const DeviceSpeed& speed : model.kind->device_speeds(model, {rank, replicas}))
      speeds_[rank].push_back({speed, {}});
  }
  if (!model.spec.has_collective()) return;
  for (const Stage& stage : model.plan.stages)
    transfers_.emplace_back(model.graph, model.plan, stage, replicas);
  calls_.resize(transfers_.size());
}

void SpeedMeter::add(const RoundRecord& record) {
  for (int phase = 0; phase < static_cast<int>(kStepsPerRound); ++phase) {
    for (std::size_t rank = 0; rank < members_.size(); ++rank) {
      const pb::StepFacts& step = record.facts[rank].steps(phase);
      if (model_.kind->own_time != nullptr) own_[rank].add(model_.kind->own_time(step));
      for (auto& [speed, times] : speeds_[rank]) {
        if (speed.stage >= 0) times.add(step.transfer_ns(speed.stage));
      }
    }
    add_transfers(record, phase);
  }
}

void SpeedMeter::add_transfers(const RoundRecord& record, int phase) {
  const auto replicas = static_cast<std::uint32_t>(members_.size());
  const auto time = [&](std::uint32_t rank, int stage) {
    return record.facts[rank].steps(phase).transfer_ns(stage);
  };
  for (int stage = 0; stage < std::ssize(transfers_); ++stage) {
    std::uint64_t total = 0;
    std::uint64_t longest = 0;
    for (std::uint32_t rank = 0; rank < replicas; ++rank) {
      total += time(rank, stage);
      longest = std::max(longest, time(rank, stage));
    }
    // The mean, as in nccl-tests; but not where some are done before the data has arrived.
    const C::Operation operation = transfers_[stage].operation;
    calls_[stage].add(operation == C::BROADCAST || operation == C::SEND_RECEIVE
                          ? longest
                          : total / std::max(replicas, 1U));
  }
  const int swap = model_.plan.swap_stage;
  for (std::uint32_t rank = 0; rank < replicas && swap >= 0; ++rank) {
    const std::uint32_t partner = partner_of({rank, replicas}, record.round);
    if (partner <= rank) continue;
    const Link link{members_[rank], members_[partner],
                    1e-6 * static_cast<double>(std::max(time(rank, swap), time(partner, swap))),
                    record.facts[rank].steps(phase).relayed()};
    Link& best = links_.try_emplace({rank, partner}, link).first->second;
    best.milliseconds = std::min(best.milliseconds, link.milliseconds);
  }
}

double SpeedMeter::bytes_of(int stage) const {
  return static_cast<double>(transfers_.empty() ? model_.plan.tensors[stage].bytes()
                                                : transfers_[stage].bytes());
}

Figures SpeedMeter::figures() const {
  Figures figures;
  const auto add = [&](const char* metric, double amount, double milliseconds, const Members& of) {
    if (amount > 0 && milliseconds > 0)
      figures.measurements.push_back(measure(metric, rate(amount, milliseconds), of));
  };
  for (std::size_t rank = 0; rank < members_.size(); ++rank) {
    for (const auto& [speed, times] : speeds_[rank])
      add(speed.metric, speed.amount, median_time(speed.stage < 0 ? own_[rank] : times),
          {members_[rank]});
  }
  for (const auto& [ranks, link] : links_) {
    figures.links.push_back(link);
    add(model_.kind->link_metric, bytes_of(model_.plan.swap_stage), link.milliseconds,
        {link.one, link.other});
  }
  if (members_.size() > 1) add_bandwidths(figures);
  return figures;
}

// The headline is at the largest size.
void SpeedMeter::add_bandwidths(Figures& figures) const {
  std::optional<double> headline;
  for (int stage = 0; stage < std::ssize(transfers_); ++stage) {
    const Transfer& transfer = transfers_[stage];
    const double milliseconds = median_time(calls_[stage]);
    if (milliseconds <= 0) continue;
    pb::Bandwidth& row = figures.bandwidths.emplace_back();
    row.set_operation(model_.graph.nodes[model_.plan.stages[stage].node].name);
    row.set_bytes(transfer.bytes());
    row.set_microseconds(1e3 * milliseconds);
    row.set_algbw_gbps(rate(bytes_of(stage), milliseconds));
    row.set_busbw_gbps(row.algbw_gbps() * transfer.bus_factor);
    for (const Member& member : members_) row.add_replicas(member.id);
    if (transfer.operation == headline_operation(model_.spec.collective()))
      headline = row.busbw_gbps();
  }
  if (headline) figures.measurements.push_back(measure(kBusGbps, *headline, members_));
}

}  // namespace shakedown
