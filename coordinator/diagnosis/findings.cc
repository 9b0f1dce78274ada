#include "coordinator/diagnosis/findings.h"

#include <fmt/format.h>

#include "workloads/text.h"

namespace shakedown {

static_assert(static_cast<int>(Pass::forward) == pb::Finding::FORWARD &&
              static_cast<int>(Pass::optimizer) == pb::Finding::OPTIMIZER);

void locate(pb::Finding& finding, const Model& model, const pb::Position& position) {
  finding.set_step(position.step());
  if (position.stage() >= model.plan.stages.size()) return;
  const Stage& stage = model.plan.stages[position.stage()];
  finding.set_pass(static_cast<pb::Finding::Pass>(stage.pass));
  if (stage.node >= 0) finding.set_layer(model.graph.nodes[stage.node].name);
}

std::string place_of(const pb::Finding& finding) {
  std::vector<std::string> parts;
  if (!finding.layer().empty()) parts.push_back(finding.layer());
  if (finding.has_pass()) {
    const bool sum = finding.pass() == pb::Finding::ALL_REDUCE;
    parts.push_back(sum ? "the all-reduce" : lower_case(pb::Finding::Pass_Name(finding.pass())));
  }
  if (finding.has_step()) parts.push_back(fmt::format("step {}", finding.step()));
  return parts.empty() ? "" : fmt::format(" in {}", fmt::join(parts, ", "));
}

std::string number_ranges(const std::vector<std::uint32_t>& numbers) {
  std::vector<std::string> parts;
  for (std::size_t first = 0; first < numbers.size();) {
    std::size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    if (last - first < 3) last = first;
    parts.push_back(last == first ? std::to_string(numbers[first])
                                  : fmt::format("{}-{}", numbers[first], numbers[last]));
    first = last + 1;
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string name_replicas(const ReplicaIds& replicas) {
  return (replicas.size() == 1 ? "replica " : "replicas ") + number_ranges(replicas);
}

std::string quote_error(const pb::ReplicaError& error) {
  std::string text = error.status();
  if (error.code() != 0 && error.library() != "process") text += fmt::format(" ({})", error.code());
  return error.message().empty() ? text : text + ": " + error.message();
}

}  // namespace shakedown
