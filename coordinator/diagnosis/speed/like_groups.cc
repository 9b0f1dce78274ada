#include "coordinator/diagnosis/speed/like_groups.h"

#include <fmt/format.h>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {
namespace {

// docs/speeds.md states these.
constexpr double kOnADirectPath = 0.75;
constexpr double kThroughTheCpu = 0.5;

bool is_direct(const Path& path) {
  return path.kind == Path::Kind::nvlink || path.kind > Path::Kind::without_gpudirect;
}

}  // namespace

GroupComparison::GroupComparison(const std::vector<pb::Measurement>& bus_bandwidths,
                                 const Members& everyone, const Topology& topology)
    : everyone_(everyone), topology_(topology) {
  for (const pb::Measurement& measured : bus_bandwidths)
    by_shape_[shape_of(measured)].push_back(measured);
  for (auto& [shape, like] : by_shape_)
    std::ranges::stable_sort(like, std::greater(), &pb::Measurement::value);
}

GroupComparison::Shape GroupComparison::shape_of(const pb::Measurement& measured) const {
  const Members members = picked(everyone_, measured.replicas());
  Shape shape{topology_.of_ring(members), {}};
  for (const Member& member : members) ++shape.second[topology_.gpu(member).info.model()];
  return shape;
}

std::optional<LikeGroups> GroupComparison::peers_of(const pb::Measurement& measured) const {
  const auto& [shape, like] = *by_shape_.find(shape_of(measured));
  const std::vector<Path>& paths = shape.first;
  if (like.size() < 2 || paths.empty()) return std::nullopt;
  // As among devices: a third of the way down, so that it is a healthy one even if half are slow.
  const pb::Measurement& typical = like[(like.size() - 1) / 3];
  const bool steady = measured.has_expected() && std::ranges::all_of(paths, is_direct);
  return LikeGroups{typical.value(), picked(everyone_, typical.replicas()),
                    steady ? kOnADirectPath : kThroughTheCpu};
}

pb::Finding describe_slow_group(const pb::Measurement& measured, const LikeGroups& peers,
                                const Members& group, const Members& culprits) {
  const bool one_host = by_host(group).size() == 1;
  F finding = start_finding(F::STRAGGLER);
  finding.set_cause(F::LINK);
  finding.set_summary(
      fmt::format("{}: its bus bandwidth is {:.3g} GB/s, and that of like groups {:.3g}",
                  one_host ? "A slow host" : "A slow group", measured.value(), peers.gbps));
  accuse(finding, culprits);
  for (const Member& member : culprits.empty() ? group : Members()) finding.add_suspects(member.id);
  if (!culprits.empty() && !one_host)
    add_experiment(finding, "run each host beside a fast one", "only this one was slow again");
  finding.set_action(one_host
                         ? "Compare nvidia-smi topo -m and nvlink -s, the fabric manager's log "
                           "and the NCCL_ variables with those of another host."
                         : "Check the adapters, the cables and the switches of these hosts, and "
                           "compare their NCCL_ variables with those of the others.");
  return finding;
}

}  // namespace shakedown
