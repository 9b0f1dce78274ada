#include "workloads/plan/step_plan.h"

#include <map>

#include "base/mix.h"
#include "workloads/plan/planner.h"

namespace shakedown {

StepPlan plan_step(const Graph& graph, std::uint32_t replica) {
  return has_block_buckets(graph) ? plan_sharded_step(graph) : plan_ddp_step(graph, replica);
}

std::uint64_t combine_digests(const StepPlan& plan, ComparisonGroup group,
                              std::span<const std::uint64_t> digests) {
  std::uint64_t combined = 0;
  for (std::size_t probe = 0; probe < plan.probes.size(); ++probe) {
    if (plan.probes[probe].group == group) combined = derive(combined, digests[probe]);
  }
  return combined;
}

std::vector<Segment> find_segments(const StepPlan& plan) {
  std::vector<Segment> segments;
  std::map<std::optional<ComparisonGroup>, std::size_t> latest;
  const auto segment_for = [&](std::optional<ComparisonGroup> group) -> Segment& {
    if (segments.empty() || segments.back().group != group) segments.push_back({group});
    latest[group] = segments.size() - 1;
    return segments.back();
  };
  for (const Stage& stage : plan.stages) {
    if (stage.action == Action::receive) segment_for(std::nullopt).buckets.push_back(stage.bucket);
    for (int probe = stage.first_probe; probe < stage.end_probe; ++probe) {
      if (plan.probes[probe].group) segment_for(plan.probes[probe].group).probes.push_back(probe);
    }
  }
  for (const auto& [group, index] : latest) segments[index].ends_its_group = group.has_value();
  return segments;
}

}  // namespace shakedown
