#include "workloads/kinds/units.h"

#include "base/scalars.h"

namespace shakedown {

std::vector<std::string> unit_names(bool on_cpu) {
  std::vector<std::string> names;
  for (const UnitDefinition& unit : kUnits) {
    if (unit.on_cpu || !on_cpu) names.emplace_back(unit.name);
  }
  return names;
}

std::string parse_unit(std::string_view text) {
  const std::vector<std::string> names = unit_names(false);
  return names[parse_choice("unit", text, names)];
}

std::string unit_used_by(const Graph& graph, const Stage& stage, bool on_cpu) {
  if (!stage.runs_a_layer()) return "";
  const Node& node = graph.nodes[stage.node];
  if (node.kind_name == kUnitNode) return node.name;
  const bool multiplies = node.kind_name == kProductNode || node.forward_flops > 0;
  if (node.is_drill() && !multiplies) return "";
  const DType type = node.fp8 ? DType::f8 : graph.activation_type;
  if (multiplies && !on_cpu && (type != DType::f32 || graph.tf32))
    return std::string("tensor-") + (type == DType::f32 ? "tf32" : name_of(type));
  return type == DType::f64 ? "fp64" : type == DType::i8 ? "integer" : "fp32";
}

}  // namespace shakedown
