#include "workloads/faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "proto/mix.h"
#include "proto/protocol.h"
#include "workloads/errors.h"
#include "workloads/load.h"
#include "workloads/scalars.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

enum class Draw { replica, step, stage, bit, element };

void read_key(const std::string& key, std::string_view value, FaultRequest& request) {
  const auto number = [&](std::uint32_t most) {
    return static_cast<std::uint32_t>(parse_whole(value, 0, most));
  };
  if (key == "replica") request.replica = number(1'000'000);
  if (key == "step") request.step = number(kMaxSteps);
  if (key == "layer") request.layer = value;
  if (key == "bit") request.bit = number(63);
  if (key == "pass") {
    const bool forward = parse_choice("value", value, {"forward", "backward"}) == 0;
    request.pass = forward ? Pass::forward : Pass::backward;
  }
}

std::uint32_t bits_of(const StepPlan& plan, const Stage& stage) {
  return static_cast<std::uint32_t>(8 * size_of(plan.tensors[plan.result_of(stage)].type));
}

std::vector<std::string> layer_names(const Graph& graph) {
  std::vector<std::string> names;
  names.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) names.push_back(node.name);
  return names;
}

std::vector<Stage> matching_stages(const FaultRequest& request, const Graph& graph,
                                   const StepPlan& plan) {
  std::vector<Stage> stages = plan.stages;
  std::erase_if(stages, [&](const Stage& stage) {
    if (stage.action != Action::forward && stage.action != Action::backward) return true;
    return request.layer && graph.nodes[stage.node].name != *request.layer;
  });
  if (stages.empty()) throw InputError(unknown_name("layer", *request.layer, layer_names(graph)));
  std::erase_if(stages,
                [&](const Stage& stage) { return request.pass && stage.pass != *request.pass; });
  if (stages.empty()) {
    throw InputError(quote(*request.layer) + " has no backward pass: no parameter comes before it");
  }
  const std::uint32_t bits = bits_of(plan, stages.front());
  std::erase_if(
      stages, [&](const Stage& stage) { return request.bit.value_or(0) >= bits_of(plan, stage); });
  if (stages.empty())
    throw InputError(fmt::format("bit: these elements have bits 0 to {}", bits - 1));
  return stages;
}

PlacedFault place_fault(const FaultRequest& request, const std::vector<pb::Workload>& workloads,
                        std::uint32_t replicas, std::uint64_t key) {
  std::vector<std::string> refusals;
  for (std::size_t index = 0; index < workloads.size(); ++index) {
    const pb::Workload& workload = workloads[index];
    const Graph graph = build_graph(workload.train());
    // A timed workload may reach any step, but is sure of its first round only.
    const std::uint32_t steps =
        workload.has_steps() ? workload.steps() : request.step.value_or(0) + 1;
    try {
      return {index, draw_fault(request, graph, plan_step(graph, 0), replicas,
                                rounds_for(steps) * kStepsPerRound, key)};
    } catch (const InputError& error) {
      refusals.push_back(fmt::format("in {}: {}", printable(workload.name()), error.what()));
    }
  }
  throw InputError(fmt::format("--inject: {}", fmt::join(refusals, "\n  ")));
}

}  // namespace

std::string format_fault(const pb::Fault& fault) {
  return fmt::format("{}:replica={},step={},layer={},pass={},bit={}",
                     lower_case(pb::Fault::Kind_Name(fault.kind())), fault.replica(), fault.step(),
                     fault.layer(), lower_case(pb::Finding::Pass_Name(fault.pass())), fault.bit());
}

FaultRequest parse_fault(const std::string& text) {
  const std::vector<std::string> keys = {"replica", "step", "layer", "pass", "bit"};
  const std::size_t colon = std::min(text.find(':'), text.size());
  parse_choice("fault", text.substr(0, colon), {"flip"});

  FaultRequest request;
  std::set<std::string> seen;
  std::istringstream pairs(text.substr(std::min(colon + 1, text.size())));
  for (std::string pair; std::getline(pairs, pair, ',');) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos) throw InputError("needs KEY=VALUE, not " + quote(pair));
    const std::string& key = keys[parse_choice("key", pair.substr(0, equals), keys)];
    if (!seen.insert(key).second) throw InputError("duplicate key " + quote(key));
    try {
      read_key(key, trim(std::string_view(pair).substr(equals + 1)), request);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", key, error.what()));
    }
  }
  return request;
}

pb::Fault draw_fault(const FaultRequest& request, const Graph& graph, const StepPlan& plan,
                     std::uint32_t replicas, std::uint32_t steps, std::uint64_t key) {
  const auto draw = [&](Draw what, std::uint64_t choices) { return derive(key, what) % choices; };
  const std::vector<Stage> stages = matching_stages(request, graph, plan);
  const Stage& stage = stages[draw(Draw::stage, stages.size())];

  pb::Fault fault;
  fault.set_replica(request.replica.value_or(draw(Draw::replica, replicas)));
  fault.set_step(request.step.value_or(draw(Draw::step, steps)));
  fault.set_layer(graph.nodes[stage.node].name);
  fault.set_pass(static_cast<pb::Finding::Pass>(stage.pass));
  fault.set_bit(request.bit.value_or(draw(Draw::bit, bits_of(plan, stage))));
  fault.set_element(draw(Draw::element, plan.tensors[plan.result_of(stage)].elements));
  if (fault.replica() >= replicas) {
    throw InputError(fmt::format("replica: this run has replicas 0 to {}", replicas - 1));
  }
  if (fault.step() >= steps) {
    throw InputError(fmt::format("step: the workload has steps 0 to {}", steps - 1));
  }
  return fault;
}

std::vector<PlacedFault> place_faults(const std::vector<FaultRequest>& requests,
                                      const std::vector<pb::Workload>& workloads,
                                      std::uint32_t replicas, std::uint64_t seed) {
  std::vector<PlacedFault> placed(requests.size());
  for (std::size_t i = 0; i < placed.size(); ++i)
    placed[i] = place_fault(requests[i], workloads, replicas, derive(seed, i));
  return placed;
}

}  // namespace shakedown
