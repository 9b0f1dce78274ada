#include "coordinator/diagnosis/speed/trial_speeds.h"

#include <fmt/format.h>

#include <set>

#include "coordinator/diagnosis/speed/shortfalls.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

class SpeedPredictor {
 public:
  SpeedPredictor(const TrialConditions& trial, const Topology& topology)
      : trial_(trial), topology_(topology), area_(area_between(trial.members, topology)) {
    for (const Member& member : trial.members) ranks_.emplace(member.id, ranks_.size());
    for (const auto& [id, own] : trial.connections)
      transports_.insert(own.transports().begin(), own.transports().end());
  }

  Path path_of(const Link& link) const {
    Path path = topology_.between(link.one, link.other);
    if (path.is_rdma() && used(kSockets)) return {Path::Kind::ethernet};
    if (link.relayed && path.kind == Path::Kind::pcie_switch) path.kind = Path::Kind::through_cpu;
    if (!trial_.beside_others && trial_.members.size() == 2) path.sharers = 1;
    return path;
  }

  std::optional<ExpectedSpeed> of_link(const Link& link) const {
    const bool by_nccl = link.relayed || trial_.workload.has_collective();
    if (by_nccl && restricts_nccl(trial_.workload)) return std::nullopt;
    // NCCL gives every pair as few channels as a pair on the network needs.
    if (by_nccl && !link.path.is_rdma() && area_ == Area::network) return std::nullopt;
    return expect_link(link.path, by_nccl ? Transferrer::nccl : Transferrer::copy_engine, bytes());
  }

  std::optional<ExpectedSpeed> of_device_or_group(const pb::Measurement& measured) const {
    const std::size_t rank = ranks_.at(measured.replicas(0));
    const Topology::Gpu& gpu = topology_.gpu(trial_.members[rank]);
    const pb::Workload& spec = trial_.model.spec;
    if (!is_speed(measured)) return std::nullopt;
    if (spec.has_gemm()) return expect_gemm(gpu, spec.gemm(), trial_.loads[rank]);
    if (spec.has_train()) return expect_training(gpu, trial_.model, spec.train());
    if (spec.has_memory()) return expect_memory(gpu, spec.memory());
    if (spec.has_copy()) return expect_host_copy(gpu, bytes(), sharers_of_uplink(gpu));
    if (!spec.has_collective() || restricts_nccl(spec) || used(kSockets)) return std::nullopt;
    return expect_bus_bandwidth(topology_, trial_.members,
                                {bytes(), headline_operation(spec.collective()),
                                 used(kSumsInNvSwitch), trial_.beside_others});
  }

 private:
  bool used(const char* transport) const { return transports_.contains(transport); }

  double bytes() const {
    const pb::Workload& spec = trial_.model.spec;
    return static_cast<double>(spec.has_copy() ? spec.copy().size() : spec.collective().largest());
  }

  int sharers_of_uplink(const Topology::Gpu& gpu) const {
    return static_cast<int>(std::ranges::count_if(trial_.members, [&](const Member& member) {
      const Topology::Gpu& other = topology_.gpu(member);
      return &other == &gpu ||
             distance_between(gpu.info.topology().pci(), other.info.topology().pci()) ==
                 PciDistance::same_switch;
    }));
  }

  const TrialConditions& trial_;
  const Topology& topology_;
  Area area_;                                   // Of the whole group.
  std::map<std::uint32_t, std::size_t> ranks_;  // By id.
  std::set<std::string> transports_;
};

const char* why_not_judged(const pb::Workload& workload, const pb::Measurement& measured,
                           const Topology::Gpu& gpu) {
  if (gpu.is_shared) return "the GPU is shared";
  if (workload.has_train()) return "a model's speed is compared only with that of like devices";
  if (!definition_of(workload).has_speed_limits)
    return "no limit is known for this kind of workload";
  if (gpu.info.limits().multiprocessors() == 0) return "the GPU did not report its limits";
  if (workload.has_gemm())
    return "the products are small or uneven, or this GPU's rate in that precision is not known";
  if (measured.replicas_size() > 1 && restricts_nccl(workload))
    return "the workload has NCCL settings of its own";
  if (measured.metric() == kLinkGbps && measured.path() == Path{Path::Kind::nvlink}.name())
    return "NCCL does not fill NVLink with small messages, or in a group that spans the network";
  return measured.replicas_size() > 1
             ? "the messages are small, the hosts have unequal numbers of GPUs, or the path has no "
               "known rate, as with sockets and MIG"
             : "the size is small, or the rate of the bus is not known, as with MIG";
}

}  // namespace

void add_expected_speeds(Figures& figures, const TrialConditions& trial, const Topology& topology) {
  const SpeedPredictor predictor(trial, topology);
  std::map<std::pair<std::uint32_t, std::uint32_t>, const Link*> links;
  for (Link& link : figures.links) {
    link.path = predictor.path_of(link);
    links[std::minmax(link.one.id, link.other.id)] = &link;
  }
  const char* link_metric = trial.model.kind->link_metric;
  for (pb::Measurement& measured : figures.measurements) {
    std::optional<ExpectedSpeed> expected;
    if (link_metric != nullptr && measured.metric() == link_metric) {
      const Link& link = *links.at({measured.replicas(0), measured.replicas(1)});
      measured.set_path(link.path.name());
      expected = predictor.of_link(link);
    } else {
      expected = predictor.of_device_or_group(measured);
    }
    if (expected) expected->enter_in(measured);
  }
}

std::vector<std::string> gaps_of_speeds(const pb::Workload& workload,
                                        const pb::WorkloadResult& result, const Members& everyone,
                                        const Topology& topology) {
  std::set<std::string> gaps;
  for (const pb::Measurement& measured : result.measurements()) {
    if (measured.has_floor() || !is_speed(measured)) continue;
    const Topology::Gpu& gpu = topology.gpu(everyone[measured.replicas(0)]);
    if (!is_gpu(gpu.info.device())) continue;
    gaps.insert(fmt::format("The hardware's limits for some speeds of {}: {}", workload.name(),
                            why_not_judged(workload, measured, gpu)));
  }
  return {gaps.begin(), gaps.end()};
}

}  // namespace shakedown
