#include "workloads/kinds/drills.h"

#include <fmt/format.h>

#include <numeric>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {

void need_within(const std::string& field, std::uint64_t value, std::uint64_t least,
                 std::uint64_t most) {
  if (value < least || value > most)
    throw SpecError(field, fmt::format("needs a value from {} to {}", least, most));
}

void need_bytes(const std::string& field, std::uint64_t value, std::uint64_t least) {
  constexpr std::uint64_t kMostBytes = std::uint64_t{1} << 43;
  if (value < least || value > kMostBytes) {
    throw SpecError(
        field, fmt::format("needs from {} to {}", format_bytes(least), format_bytes(kMostBytes)));
  }
}

void DrillPlanner::add_node(const std::string& name, std::string_view kind) {
  graph.nodes.push_back({.name = name, .kind_name = std::string(kind), .shape = {1}});
  plan.layers.emplace_back();
  calls_ = 0;
}

TensorId DrillPlanner::add_tensor(const std::string& name, DType type, std::int64_t elements) {
  plan.tensors.push_back({name, type, elements});
  return static_cast<TensorId>(plan.tensors.size()) - 1;
}

void DrillPlanner::add_stage(DType type, std::int64_t elements) {
  const auto index = static_cast<int>(plan.stages.size());
  const TensorId result = add_tensor(graph.nodes.back().name + ".output", type, elements);
  plan.probes.push_back({result, index});
  plan.probed_bytes += plan.tensors[result].bytes();
  plan.stages.push_back({Action::forward, Pass::forward, static_cast<int>(graph.nodes.size()) - 1,
                         -1, index, index + 1, calls_++});
}

// A round-robin tournament: among an odd number each meets the one that is opposite, and whoever is
// opposite itself meets the last of an even number.
std::uint32_t partner_of(Role role, std::uint32_t round) {
  const std::uint64_t odd = rounds_to_meet(role.replicas);
  // With this stride, even a few rounds join both near ranks and far ones.
  std::uint64_t stride = odd < 8 ? 1 : odd * 3 / 8;
  while (std::gcd(stride, odd) != 1) ++stride;
  const std::uint64_t alone = round * stride % odd;
  if (role.rank == odd) return alone;
  if (role.rank == alone) return odd < role.replicas ? odd : alone;
  return (2 * alone + odd - role.rank) % odd;
}

}  // namespace shakedown
