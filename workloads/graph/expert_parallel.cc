#include "workloads/graph/expert_parallel.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"
#include "workloads/graph/layer_definition.h"

namespace shakedown {
namespace {

// A replica has room for twice its share of the rows, or for all if they are so few.
constexpr std::int64_t kCapacityFactor = 2;
constexpr std::int64_t kFewRows = 1 << 16;

constexpr int kNone = -1;

const LayerDefinition& added_layer() {
  static const LayerDefinition kDefinition{.name = "all_to_all"};
  return kDefinition;
}

bool works_row_by_row(const Node& node) {
  static const std::vector<std::string> kKinds = {
      "gated_silu", "relu", "relu6",       "leaky_relu", "elu",     "gelu", "silu", "mish",
      "tanh",       "add",  "hardsigmoid", "hardswish",  "sigmoid", "mul",  "scale"};
  return contains(kKinds, node.kind_name);
}

// For each node, the top_k whose experts it is a part of.
std::vector<int> find_choices(const Graph& graph) {
  std::vector<int> choices;
  for (const Node& node : graph.nodes) {
    const bool is_product = node.is("grouped_linear");
    int choice = is_product || node.is("combine") ? node.inputs.back() : kNone;
    for (const int input : node.inputs) {
      if (choices[input] == kNone) continue;
      const auto has_its_shape = [&](int one) {
        return graph.nodes[one].shape == graph.nodes[input].shape;
      };
      const bool fits = choice != kNone ? choice == choices[input]
                                        : works_row_by_row(node) &&
                                              std::ranges::all_of(node.inputs, has_its_shape);
      if (!fits) {
        throw SpecError("train.expert_parallel",
                        fmt::format("{} reads the rows of experts, which only their own "
                                    "grouped_linear and combine, activations, add and mul can do",
                                    quote(node.name)));
      }
      choice = choices[input];
    }
    choices.push_back(node.is("combine") ? kNone : choice);
  }
  return choices;
}

class Dealer {
 public:
  explicit Dealer(Graph& graph)
      : graph_(graph), choices_(find_choices(graph)), old_(std::exchange(graph.nodes, {})) {}

  void deal() {
    for (int index = 0; index < std::ssize(old_); ++index) {
      Node node = old_[index];
      const int choice = choices_[index];
      for (int& input : node.inputs) input = route(input, choice);
      for (auto* tensors : {&node.parameters, &node.buffers}) {
        for (Parameter& one : *tensors) one.lender = one.is_own() ? kNone : moved_[one.lender];
      }
      node.hosted = choice != kNone;
      if (node.hosted) node.shape[0] *= capacity_factor(choice);
      moved_.push_back(add(std::move(node)));
    }
    for (int& node : graph_.declaration_order) node = moved_[node];
  }

 private:
  int add(Node node) {
    graph_.nodes.push_back(std::move(node));
    return static_cast<int>(graph_.nodes.size()) - 1;
  }

  // The node that gives an input to a reader with that choice.
  int route(int input, int choice) {
    if (input == choice) return counts_of(choice);
    if (choices_[input] == choice) return moved_[input];
    const bool outward = choice != kNone;
    const auto [place, fresh] = exchanges_.try_emplace({input, choice});
    if (!fresh) return place->second;
    Node node = added(outward ? kToExperts : kFromExperts, input);
    node.inputs.push_back(counts_of(outward ? choice : choices_[input]));
    node.needs_gradient = old_[input].needs_gradient;
    if (outward) node.shape[0] *= capacity_factor(choice);
    return place->second = add(std::move(node));
  }

  int counts_of(int choice) {
    const auto [place, fresh] = counts_.try_emplace(choice);
    if (!fresh) return place->second;
    // Digests are of pairs of weights. Those of the hosts must add up to DDP's.
    std::int64_t unit = 1;
    for (int node = 0; node < std::ssize(old_); ++node) {
      if (choices_[node] != choice || old_[node].parameters.empty()) continue;
      const Dims& dims = old_[node].parameters[0].dims;
      if (dims[1] * dims[2] % 2 != 0) unit = 2;
    }
    const std::int64_t experts = old_[choice].tokens;
    const std::int64_t units = (experts + unit - 1) / unit;
    ExpertShares shares{.on_each = (units + hosts() - 1) / hosts() * unit,
                        .rows = graph_.elements(old_[choice])};
    for (std::int64_t host = 0; host <= hosts(); ++host)
      shares.firsts.push_back(std::min(host * units / hosts() * unit, experts));
    shares.most_rows = shares.rows * capacity_factor(choice) / hosts();
    Node node = added(kRowCounts, choice);
    node.layer_options = shares;
    node.tokens = shares.on_each * hosts();
    return place->second = add(std::move(node));
  }

  Node added(const char* kind, int input) const {
    return {.name = fmt::format("{}.{}", old_[input].name, kind),
            .definition = &added_layer(),
            .kind_name = kind,
            .owner = old_[input].owner,
            .inputs = {moved_[input]},
            .shape = old_[input].shape};
  }

  std::int64_t hosts() const { return graph_.sharding.experts; }
  std::int64_t capacity_factor(int choice) const {
    return hosts() * graph_.elements(old_[choice]) <= kFewRows ? hosts()
                                                               : std::min(hosts(), kCapacityFactor);
  }

  Graph& graph_;
  std::vector<int> choices_;  // This and the keys below are by the old numbers of the nodes.
  std::vector<Node> old_;
  std::vector<int> moved_;
  std::map<int, int> counts_;
  std::map<std::pair<int, int>, int> exchanges_;
};

}  // namespace

std::int64_t first_weight_of(const Graph& graph, const Node& layer, std::int64_t host) {
  const Dims& dims = layer.parameters[0].dims;
  return graph.nodes[layer.inputs.back()].options<ExpertShares>().firsts[host] * dims[1] * dims[2];
}

std::int64_t fewest_experts(const Graph& graph) {
  std::int64_t fewest = 0;
  for (const Node& node : graph.nodes) {
    if (!node.is("grouped_linear")) continue;
    const std::int64_t experts = node.parameters[0].dims[0];
    if (fewest == 0 || experts < fewest) fewest = experts;
  }
  return fewest;
}

void check_experts(const Graph& graph) {
  const auto refuse = [](const std::string& why) { throw SpecError("train.expert_parallel", why); };
  const std::int64_t experts = fewest_experts(graph);
  if (experts == 0) refuse("needs a layer with experts");
  if (graph.expert_parallel > experts)
    refuse(fmt::format("is {}, but a layer has only {}", graph.expert_parallel,
                       counted(experts, "expert")));
  for (const Node& node : graph.nodes) {
    for (const Parameter& parameter : node.parameters) {
      if (!parameter.is_own() &&
          (node.is("grouped_linear") || graph.nodes[parameter.lender].is("grouped_linear")))
        refuse(quote(node.name) + " shares the weights of experts, which then cannot be dealt out");
    }
  }
  find_choices(graph);
}

Graph distribute(Graph graph, const Sharding& sharding) {
  graph.sharding = sharding;
  if (graph.expert_parallel > 1) Dealer(graph).deal();
  return graph;
}

std::vector<int> original_numbers(const Graph& graph) {
  int next = 0;
  return mapped(graph.nodes, [&](const Node& node) {
    return node.definition == &added_layer() ? kNone : next++;
  });
}

}  // namespace shakedown
