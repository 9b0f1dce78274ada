#include "workloads/spec/faults.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/mix.h"
#include "base/ranges.h"
#include "base/scalars.h"
#include "base/text.h"
#include "proto/protocol.h"
#include "workloads/kinds/planned_workload.h"
#include "workloads/kinds/units.h"
#include "workloads/plan/operations.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

enum class Draw { replica, step, stage, bit, element, sm, bucket };

// What a fault strikes.
enum class Target { result, weight, bucket, stage, device };

struct KindRule {
  const char* name;
  Target target;
  bool lasting;
  const char* keys;  // One without a replica is the software's, and all replicas have it.
};

// In the order of pb::Fault::Kind.
constexpr std::array kKinds = {
    KindRule{"flip", Target::result, false, "replica step layer pass bit"},
    KindRule{"nan", Target::result, false, "replica step layer pass"},
    KindRule{"stuck", Target::result, true, "replica step layer pass bit"},
    KindRule{"flip-weight", Target::weight, false, "replica step layer pass bit"},
    KindRule{"corrupt-send", Target::bucket, true, "replica step layer bit collective"},
    KindRule{"corrupt-receive", Target::bucket, true, "replica step layer bit collective"},
    KindRule{"illegal-access", Target::stage, false, "replica step layer pass"},
    KindRule{"crash", Target::stage, false, "replica step layer pass"},
    KindRule{"hang", Target::stage, false, "replica step layer pass seconds"},
    KindRule{"slow", Target::device, true, "replica step factor"},
    KindRule{"oom", Target::device, true, "replica step leave_mib"},
    KindRule{"init-once", Target::device, false, "replica"},
    KindRule{"broken", Target::device, true, "replica step"},
    KindRule{"strict-alignment", Target::device, true, ""},
    KindRule{"overread", Target::stage, true, "layer pass tile engine"},
    KindRule{"flaky", Target::result, true, "replica step layer pass bit every first"},
    KindRule{"bad-sm", Target::result, true, "replica step layer pass bit every first sm unit"},
};
static_assert(kKinds.size() == pb::Fault::Kind_ARRAYSIZE);

constexpr std::chrono::seconds kHangMargin{10};

std::vector<std::string> keys_of(pb::Fault::Kind kind) {
  return split_on(' ', kKinds.at(kind).keys);
}

bool has_key(pb::Fault::Kind kind, const char* key) { return contains(keys_of(kind), key); }

double parse_factor(std::string_view text) {
  const double factor = parse_real(text);
  if (factor < 1 || factor > 1000)
    throw InputError("needs a number from 1 to 1000, not " + quote(text));
  return factor;
}

std::string name_of(Pass pass) {
  return lower_case(pb::Finding::Pass_Name(static_cast<pb::Finding::Pass>(pass)));
}

Pass parse_pass(std::string_view text, const std::vector<Pass>& choices) {
  return choices[parse_choice("value", text,
                              mapped(choices, [](Pass one) { return name_of(one); }))];
}

void read_key(const std::string& key, std::string_view value, FaultRequest& request) {
  const auto number = [&](std::uint32_t most) {
    return static_cast<std::uint32_t>(parse_whole(value, 0, most));
  };
  if (key == "replica") request.replica = number(1'000'000);
  if (key == "step") request.step = number(kMaxSteps);
  if (key == "layer") request.layer = value;
  if (key == "bit") request.bit = number(63);
  if (key == "factor") request.factor = parse_factor(value);
  if (key == "seconds") request.seconds = parse_whole(value, 1, 3600);
  if (key == "leave_mib") request.leave_mib = number(1 << 24);
  if (key == "tile") request.tile = parse_whole(value, 2, kLargestTile);
  if (key == "engine") request.cudnn_only = parse_choice("value", value, {"any", "cudnn"}) == 1;
  if (key == "every") request.every = parse_whole(value, 1, 1'000'000'000'000);
  if (key == "first") request.sure = parse_choice("value", value, {"step", "random"}) == 0;
  if (key == "sm") request.sm = number(1'000'000);
  if (key == "unit") request.unit = parse_unit(value);
  if (key == "pass") {
    std::vector passes = {Pass::forward, Pass::backward};
    if (kKinds.at(request.kind).target != Target::weight && !has_key(request.kind, "sm") &&
        request.kind != pb::Fault::OVERREAD)
      passes.push_back(Pass::optimizer);
    request.pass = parse_pass(value, passes);
  }
  if (key == "collective") {
    request.collective = parse_pass(
        value, {Pass::all_reduce, Pass::all_gather, Pass::reduce_scatter, Pass::all_to_all});
  }
}

const Tensor& struck_tensor(Target target, const StepPlan& plan, const Stage& stage) {
  if (stage.sent != kNoTensor) return plan.tensors[stage.sent];
  const std::vector<ParameterTensors>& parameters = plan.layers[stage.node].parameters;
  return plan.tensors[target == Target::weight   ? parameters[0].value
                      : target == Target::bucket ? parameters[0].fixed
                                                 : plan.result_of(stage)];
}

std::uint32_t bits_of(const Tensor& tensor) { return 8 * size_of(tensor.type); }

void keep_those_of_the_unit(std::vector<Stage>& stages, const FaultRequest& request,
                            const Graph& graph, bool on_cpu) {
  const std::vector<std::string> known = unit_names(on_cpu);
  if (request.unit && !contains(known, *request.unit))
    throw InputError(fmt::format("unit: the CPU has only {}", fmt::join(known, ", ")));
  std::set<std::string> used;
  std::erase_if(stages, [&](const Stage& stage) {
    const std::string unit = unit_used_by(graph, stage, on_cpu);
    if (!contains(known, unit)) return true;
    used.insert(unit);
    return request.unit && unit != *request.unit;
  });
  if (used.empty()) throw InputError("it computes nothing on an SM");
  if (stages.empty())
    throw InputError(fmt::format("unit: it computes only with {}", fmt::join(used, ", ")));
}

std::uint32_t choose_sm(const FaultRequest& request, const std::vector<std::uint32_t>& sms,
                        std::uint64_t noise) {
  if (sms.empty()) return request.sm.value_or(0);
  if (request.sm && !contains(sms, *request.sm)) {
    const bool has_gaps = sms.back() - sms.front() + 1 != sms.size();
    throw InputError(has_gaps
                         ? fmt::format("sm: that replica has {}", fmt::join(sms, ", "))
                         : fmt::format("sm: that replica has {} to {}", sms.front(), sms.back()));
  }
  return request.sm.value_or(sms[noise % sms.size()]);
}

std::vector<Stage> matching_stages(const FaultRequest& request, const Graph& graph,
                                   const StepPlan& plan, bool on_cpu) {
  if (graph.nodes[0].is_drill() && !has_key(request.kind, "replica"))
    throw InputError("only a model can have this fault");
  std::vector<Stage> stages = filtered(plan.stages, [&](const Stage& stage) {
    return (request.pass == Pass::optimizer ? stage.action == Action::update
                                            : stage.runs_a_layer()) &&
           (!request.layer || graph.nodes[stage.node].name == *request.layer);
  });
  if (stages.empty() && request.pass == Pass::optimizer &&
      (!request.layer || contains(graph.nodes, *request.layer, &Node::name)))
    throw InputError((request.layer ? quote(*request.layer) : "it") + " has no weight to update");
  if (stages.empty())
    throw InputError(unknown_name("layer", *request.layer, mapped(graph.nodes, &Node::name)));
  std::erase_if(stages,
                [&](const Stage& stage) { return request.pass && stage.pass != *request.pass; });
  if (stages.empty()) {
    if (graph.nodes[0].is_drill()) throw InputError("there is no backward pass");
    throw InputError(quote(*request.layer) + " has no backward pass: no parameter comes before it");
  }
  if (has_key(request.kind, "unit")) keep_those_of_the_unit(stages, request, graph, on_cpu);
  const Target target = kKinds.at(request.kind).target;
  if (target == Target::weight || target == Target::bucket) {
    std::erase_if(stages, [&](const Stage& stage) {
      return plan.layers[stage.node].parameters.empty() &&
             (target == Target::weight || stage.sent == kNoTensor);
    });
    if (stages.empty())
      throw InputError((request.layer ? quote(*request.layer) : "it") + " has no weight");
  }
  if (target == Target::bucket && has_block_buckets(graph)) return stages;
  const std::uint32_t bits = bits_of(struck_tensor(target, plan, stages.front()));
  std::erase_if(stages, [&](const Stage& stage) {
    return request.bit.value_or(0) >= bits_of(struck_tensor(target, plan, stage));
  });
  if (stages.empty())
    throw InputError(fmt::format("bit: these elements have bits 0 to {}", bits - 1));
  return stages;
}

// Chooses the bucket of a corrupt send or receive, and then a bit of its elements.
void aim_at_a_bucket(pb::Fault& fault, const FaultRequest& request, const Graph& graph,
                     const StepPlan& plan, std::uint64_t key) {
  if (request.collective && !contains(plan.buckets, *request.collective, &Bucket::operation))
    throw InputError("collective: its steps have no " + name_of(*request.collective));
  if (!has_block_buckets(graph)) return;
  const auto drawn = [&](const std::vector<int>& buckets, int turn) {
    return derive(key, Draw::bucket, turn) % buckets.size();
  };
  const std::vector<int> any = find_buckets(graph, plan, fault.layer(), Pass::setup);
  const Pass operation = request.collective.value_or(plan.buckets[any[drawn(any, 0)]].operation);
  const std::vector<int> buckets = find_buckets(graph, plan, fault.layer(), operation);
  fault.set_collective(static_cast<pb::Finding::Pass>(operation));
  fault.set_call(drawn(buckets, 1));
  const Bucket& bucket = plan.buckets[buckets[fault.call()]];
  const std::uint32_t bits = bits_of(plan.tensors[bucket.input]);
  if (request.bit.value_or(0) >= bits)
    throw InputError(fmt::format("bit: these elements have bits 0 to {}", bits - 1));
  // A flip of a low bit can lie within the bound of a floating-point sum.
  fault.set_bit(request.bit.value_or(
      bucket.law == Bucket::Law::within_bound ? bits - 2 : derive(key, Draw::bit) % bits));
  fault.set_element(derive(key, Draw::element) >> 1);
}

PlacedFault place_fault(const FaultRequest& request, const std::vector<pb::Workload>& workloads,
                        const FaultTargets& targets, std::uint64_t key) {
  std::vector<std::string> refusals;
  for (std::size_t index = 0; index < workloads.size(); ++index) {
    const pb::Workload& workload = workloads[index];
    const PlannedWorkload model(workload);
    // A timed workload may reach any step, but is sure of its first round only.
    const std::uint32_t steps =
        workload.has_steps() ? workload.steps() : request.step.value_or(0) + 1;
    try {
      return {index, draw_fault(request, model.graph, model.plan, targets,
                                rounds_for(steps) * kStepsPerRound, key)};
    } catch (const InputError& error) {
      refusals.push_back(fmt::format("in {}: {}", printable(workload.name()), error.what()));
    }
  }
  throw InputError(fmt::format("--inject: {}", fmt::join(refusals, "\n  ")));
}

}  // namespace

std::string format_fault(const pb::Fault& fault) {
  const std::map<std::string, std::string> values = {
      {"replica", std::to_string(fault.replica())},
      {"step", std::to_string(fault.step())},
      {"layer", fault.layer()},
      {"pass", lower_case(pb::Finding::Pass_Name(fault.pass()))},
      {"collective", name_of(static_cast<Pass>(fault.collective()))},
      {"bit", std::to_string(fault.bit())},
      {"factor", fmt::format("{:g}", fault.factor())},
      {"leave_mib", std::to_string(fault.leave_mib())},
      {"tile", std::to_string(fault.tile())},
      {"engine", fault.cudnn_only() ? "cudnn" : "any"},
      {"every", std::to_string(fault.every())},
      {"first", fault.sure() ? "step" : "random"},
      {"sm", std::to_string(fault.sm())},
      {"unit", fault.unit()},
      {"seconds", std::to_string(fault.seconds())}};
  std::vector<std::string> pairs;
  for (const std::string& key : keys_of(fault.kind())) {
    if (key != "collective" || is_a_collective(static_cast<Pass>(fault.collective())))
      pairs.push_back(key + "=" + values.at(key));
  }
  return fmt::format("{}{}{}", kKinds.at(fault.kind()).name, pairs.empty() ? "" : ":",
                     fmt::join(pairs, ","));
}

std::vector<pb::Fault> faults_of(const std::vector<PlacedFault>& placed, std::size_t workload) {
  std::vector<pb::Fault> faults;
  for (const auto& [first, fault] : placed) {
    if (first == workload) faults.push_back(fault);
    if (first < workload && fault.lasting())
      faults.emplace_back(without_its_sure_strike(fault)).set_step(0);
  }
  return faults;
}

FaultRequest parse_fault(const std::string& text) {
  const auto kinds = mapped(kKinds, [](const KindRule& rule) { return std::string(rule.name); });
  const std::size_t colon = std::min(text.find(':'), text.size());
  FaultRequest request;
  request.kind = static_cast<pb::Fault::Kind>(parse_choice("fault", text.substr(0, colon), kinds));

  const std::vector<std::string> keys = keys_of(request.kind);
  std::set<std::string> seen;
  for (const std::string& pair : split_on(',', text.substr(std::min(colon + 1, text.size())))) {
    if (keys.empty())
      throw InputError(fmt::format("{} takes no key", kKinds.at(request.kind).name));
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos) throw InputError("needs KEY=VALUE, not " + quote(pair));
    const std::string& key = keys[parse_choice("key", pair.substr(0, equals), keys)];
    if (!seen.insert(key).second) throw InputError("duplicate key " + quote(key));
    with_place(key,
               [&] { read_key(key, trim(std::string_view(pair).substr(equals + 1)), request); });
  }
  return request;
}

pb::Fault draw_fault(const FaultRequest& request, const Graph& graph, const StepPlan& plan,
                     const FaultTargets& targets, std::uint32_t steps, std::uint64_t key) {
  const std::uint32_t replicas = targets.replicas;
  const auto draw = [&](Draw what, std::uint64_t choices) { return derive(key, what) % choices; };
  const std::vector<Stage> stages = matching_stages(request, graph, plan, targets.on_cpu);
  const Stage& stage = stages[draw(Draw::stage, stages.size())];

  const KindRule& rule = kKinds.at(request.kind);
  const Tensor& tensor = struck_tensor(rule.target, plan, stage);

  pb::Fault fault;
  fault.set_kind(request.kind);
  fault.set_lasting(rule.lasting);
  fault.set_everywhere(!has_key(request.kind, "replica"));
  if (!fault.everywhere())
    fault.set_replica(request.replica.value_or(draw(Draw::replica, replicas)));
  if (has_key(request.kind, "step"))
    fault.set_step(request.step.value_or(rule.lasting ? 0 : draw(Draw::step, steps)));
  fault.set_layer(graph.nodes[stage.node].name);
  fault.set_pass(static_cast<pb::Finding::Pass>(stage.pass));
  fault.set_call(stage.call);
  fault.set_bit(request.bit.value_or(draw(Draw::bit, bits_of(tensor))));
  fault.set_element(draw(Draw::element, tensor.elements));
  fault.set_factor(request.factor);
  fault.set_leave_mib(request.leave_mib);
  fault.set_tile(request.tile);
  fault.set_cudnn_only(request.cudnn_only);
  if (rule.target == Target::bucket) aim_at_a_bucket(fault, request, graph, plan, key);
  if (fault.replica() >= replicas) {
    throw InputError(fmt::format("replica: this run has replicas 0 to {}", replicas - 1));
  }
  if (fault.step() >= steps) {
    throw InputError(fmt::format("step: the workload has steps 0 to {}", steps - 1));
  }
  if (has_key(request.kind, "every")) {
    fault.set_every(request.every);
    fault.set_sure(request.sure);
  }
  if (has_key(request.kind, "sm")) {
    fault.set_unit(unit_used_by(graph, stage, targets.on_cpu));
    fault.set_sm(choose_sm(
        request, targets.sms_of ? targets.sms_of(fault.replica()) : std::vector<std::uint32_t>(),
        derive(key, Draw::sm)));
  }
  return fault;
}

std::vector<PlacedFault> place_faults(const std::vector<FaultRequest>& requests,
                                      const std::vector<pb::Workload>& workloads,
                                      const FaultTargets& targets, std::uint64_t seed,
                                      std::chrono::milliseconds timeout) {
  std::vector<PlacedFault> placed(requests.size());
  for (std::size_t i = 0; i < placed.size(); ++i) {
    placed[i] = place_fault(requests[i], workloads, targets, derive(seed, i));
    placed[i].fault.set_seconds(requests[i].seconds.value_or(
        (std::chrono::ceil<std::chrono::seconds>(timeout) + kHangMargin).count()));
  }
  return placed;
}

}  // namespace shakedown
