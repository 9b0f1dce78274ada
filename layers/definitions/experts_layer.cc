// The layers of a mixture of experts. Each is checked against the choices that the top_k made.
#include "layers/definitions/definition.h"
#include "layers/kernels/top_k.h"

namespace shakedown {
namespace {

void build_top_k(NodeBuilder& b) {
  b.need_features_last();
  const Index experts = b.in().back();
  if (experts > kMostExperts)
    throw SpecError("", fmt::format("chooses among {} experts at most, but reads {}", kMostExperts,
                                    b.described_input()));
  b.node.shape = b.in();
  b.node.shape.back() = dimension("top", b.layer.top_k().top(), 1, experts);
  b.node.tokens = experts;
  b.node.layer_options = RoutingOptions{experts, b.node.shape.back()};
  const Index choices = count_elements({b.graph.batch, count_elements(b.node.shape)});
  constexpr Index kMostChoices = 1 << 24;
  if (choices > kMostChoices)
    throw SpecError(
        "", fmt::format("makes {} choices in a batch, but the limit is {}", choices, kMostChoices));
  b.node.saved = {{b.node.name + ".rows", choices, DType::i32},
                  {b.node.name + ".starts", experts + 1, DType::i32}};
}

// Returns the top_k.
const Node& begin_routed(NodeBuilder& b, std::size_t inputs, const std::string& example) {
  b.need_inputs(inputs, inputs, example);
  b.need_features_last();
  const Node& choice = b.input(inputs - 1);
  if (!choice.is("top_k"))
    throw SpecError(
        "", fmt::format("needs a top_k as its last input, but {} is none", quote(choice.name)));
  b.node.layer_options = choice.options<RoutingOptions>();
  b.node.backward_reads_input = true;
  return choice;
}

void need_a_row_for_each_choice(const NodeBuilder& b, const Node& choice) {
  const Index rows = count_elements(choice.shape);
  if (b.in().size() != 2 || b.in()[0] != rows)
    throw SpecError("", fmt::format("needs [{}, F] but reads {}", rows, b.described_input()));
}

void build_dispatch(NodeBuilder& b) {
  const Node& choice = begin_routed(b, 2, "[tokens, top_k]");
  Dims tokens = choice.shape;
  tokens.back() = b.in().back();
  if (b.in() != tokens)
    throw SpecError("",
                    fmt::format("needs {} but reads {}", format_dims(tokens), b.described_input()));
  b.node.shape = {count_elements(choice.shape), tokens.back()};
}

void build_grouped_linear(NodeBuilder& b) {
  const Node& choice = begin_routed(b, 2, "[rows, top_k]");
  need_a_row_for_each_choice(b, choice);
  constexpr Index kMostWeightRows = 1 << 30;
  b.node.shape = {b.in()[0], dimension("out", b.layer.grouped_linear().out(), 1,
                                       kMostWeightRows / choice.tokens)};
  dimension("", b.in()[1], 1, kMostWeightRows);
  b.add_weights({b.node.shape[1], b.in()[1]}, false);
  Dims& weight = b.node.parameters[0].dims;
  weight.insert(weight.begin(), choice.tokens);
  count_elements(weight);
}

void build_combine(NodeBuilder& b) {
  const Node& choice = begin_routed(b, 3, "[rows, logits, top_k]");
  need_a_row_for_each_choice(b, choice);
  if (choice.inputs[0] != b.node.inputs[1]) {
    throw SpecError("", fmt::format("needs as its second input {}, which the top_k reads",
                                    quote(b.graph.source(choice).name)));
  }
  RoutingOptions options = choice.options<RoutingOptions>();
  options.normalize = !b.layer.combine().has_normalize() || b.layer.combine().normalize();
  b.node.layer_options = options;
  b.node.shape = choice.shape;
  b.node.shape.back() = b.in()[1];
  const Index choices = b.graph.elements(choice);
  b.node.saved = {
      {b.node.name + ".weights", choices, b.graph.master_type},
      {b.node.name + ".weights_grad", choices, b.graph.master_type, Saved::Use::backward_only}};
}

const RoutingOptions& routing_of(const LayerView& l) { return l.node.options<RoutingOptions>(); }

Estimate exactly(Index count) { return {.value = static_cast<double>(count), .exact = true}; }

// The expert that exactly `rank` others come before.
Estimate chosen_expert(const LayerView& l, Index choice) {
  const auto& [experts, top, normalize] = routing_of(l);
  std::vector<std::pair<double, Index>> order;
  for (Index expert = 0; expert < experts; ++expert) {
    order.emplace_back(-l.x(choice / top * experts + expert), expert);
    if (std::isnan(order.back().first)) return {.ambiguous = true};
  }
  std::ranges::sort(order);
  l.tensors.charge(experts);
  return exactly(order[choice % top].second);
}

// How many choices come before those of that expert from `first` on.
Estimate choices_before(const LayerView& l, double expert, Index first) {
  Index count = 0;
  for (Index other = 0; other < l.graph.elements(l.node); ++other)
    count += l.y(other) < expert || (l.y(other) == expert && other < first) ? 1 : 0;
  l.tensors.charge(l.graph.elements(l.node));
  return exactly(count);
}
Estimate row_of_choice(const LayerView& l, Index choice) {
  return choices_before(l, l.y(choice), choice);
}
Estimate first_row_of_expert(const LayerView& l, Index expert) {
  return choices_before(l, static_cast<double>(expert), 0);
}

// These three stay in range where the top_k went wrong, which its own check reports.
Index choice_count(const LayerView& l) {
  return l.graph.elements(l.graph.nodes[l.node.inputs.back()]);
}
Index routed_row(const LayerView& l, RoutingTensor which, Index i) {
  return std::clamp<Index>(static_cast<Index>(l.routing(which, i)), 0,
                           which == kRowOfChoice ? choice_count(l) - 1 : l.out().per_channel());
}
Index choice_in_row(const LayerView& l, Index row) {
  Index choice = 0;
  while (choice + 1 < choice_count(l) && static_cast<Index>(l.routing(kRowOfChoice, choice)) != row)
    ++choice;
  l.tensors.charge(choice);
  return choice;
}
Index expert_of_row(const LayerView& l, Index row) {
  Index expert = 0;
  while (expert + 1 < l.graph.groups(l.node) && routed_row(l, kFirstRowOfExpert, expert + 1) <= row)
    ++expert;
  return expert;
}

// Under expert parallelism there is room for more rows than arrive.
bool is_unused(const LayerView& l, Index row) {
  return row >= routed_row(l, kFirstRowOfExpert, l.graph.groups(l.node));
}

// Of term(choice, element of its row) over the choices of an element's token.
template <class Term>
Estimate sum_over_choices(const LayerView& l, Index element, Term term) {
  const Index width = l.node.shape.back();
  return sum_of(routing_of(l).top, [&](Index rank) {
    const Index choice = element / width * routing_of(l).top + rank;
    return term(choice, routed_row(l, kRowOfChoice, choice) * width + element % width);
  });
}

Estimate dispatched(const LayerView& l, Index element) {
  const Index width = l.node.shape.back();
  return Estimate().add(
      l.x(choice_in_row(l, element / width) / routing_of(l).top * width + element % width));
}
Estimate dispatch_gradient(const LayerView& l, Index element) {
  return sum_over_choices(l, element, [&](Index, Index i) { return l.dy(i); });
}

Estimate grouped_output(const LayerView& l, Index element) {
  const Index inputs = l.in().count;
  const Index row = element / l.out().count;
  if (is_unused(l, row)) return {};
  const Index line = expert_of_row(l, row) * l.out().count + element % l.out().count;
  return sum_of(inputs,
                [&](Index i) { return l.x(row * inputs + i) * l.weight(line * inputs + i); });
}

Estimate grouped_input_gradient(const LayerView& l, Index element) {
  const Index outputs = l.out().count;
  const Index row = element / l.in().count;
  if (is_unused(l, row)) return {};
  const std::vector<double>& column =
      l.tensors.slice(l.ids.uses[0].working, {l.graph.groups(l.node) * outputs, l.in().count, 1},
                      element % l.in().count, expert_of_row(l, row) * outputs, outputs);
  return sum_of(outputs, [&](Index k) { return l.dy(row * outputs + k) * column[k]; });
}

Estimate grouped_weight_gradient(const LayerView& l, Index element) {
  const Index line = element / l.in().count;
  const Index first = routed_row(l, kFirstRowOfExpert, line / l.out().count);
  const Index end = routed_row(l, kFirstRowOfExpert, line / l.out().count + 1);
  const std::vector<double>& dy = l.dy_channel(line % l.out().count);
  const std::vector<double>& in = l.x_channel(element % l.in().count);
  return sum_of(end - first, [&](Index i) { return dy[first + i] * in[first + i]; });
}

// 0 for an expert that takes no part in the token's softmax.
double router_probability(const LayerView& l, Index token, Index expert) {
  const auto& options = routing_of(l);
  std::vector<bool> takes_part(options.experts, !options.normalize);
  for (Index rank = 0; rank < options.top; ++rank)
    takes_part[static_cast<Index>(std::abs(l.x(2, token * options.top + rank))) % options.experts] =
        true;
  double total = 0;
  for (Index other = token * options.experts; const bool part : takes_part) {
    total += part ? std::exp(l.x(1, other) - l.x(1, token * options.experts + expert)) : 0;
    ++other;
  }
  l.tensors.charge(options.experts);
  return takes_part[expert] ? 1 / total : 0;
}

Estimate choice_weight(const LayerView& l, Index choice) {
  const auto expert = static_cast<Index>(std::abs(l.x(2, choice))) % routing_of(l).experts;
  return Estimate().add(router_probability(l, choice / routing_of(l).top, expert));
}

Estimate choice_weight_gradient(const LayerView& l, Index choice) {
  const Index width = l.node.shape.back();
  const Index row = routed_row(l, kRowOfChoice, choice);
  return sum_of(width, [&](Index i) {
    return l.x(row * width + i) * l.dy(choice / routing_of(l).top * width + i);
  });
}

Estimate combined(const LayerView& l, Index element) {
  return sum_over_choices(l, element,
                          [&](Index choice, Index i) { return l.saved(0, choice) * l.x(i); });
}

Estimate combine_gradient(const LayerView& l, Index element) {
  const auto& [experts, top, normalize] = routing_of(l);
  if (l.which == 0) {
    const Index width = l.node.shape.back();
    const Index choice = choice_in_row(l, element / width);
    return Estimate().add(l.saved(0, choice) * l.dy(choice / top * width + element % width));
  }
  const Index token = element / experts;
  const double own = router_probability(l, token, element % experts);
  Estimate sum;
  for (Index choice = token * top; choice < (token + 1) * top; ++choice) {
    if (static_cast<Index>(l.x(2, choice)) == element % experts) sum.add(own * l.saved(1, choice));
    sum.add(-own * l.saved(0, choice) * l.saved(1, choice));
  }
  return sum;
}

constexpr const char* kExpertsHelpers = R"(
def by_expert(ids):
    """The choices of a batch, in the order of their rows."""
    return ids.flatten().sort(stable=True).indices


def dispatch(x, ids):
    return x.flatten(0, -2)[by_expert(ids) // ids.shape[-1]].unflatten(0, (len(x), -1))


def combine(rows, logits, ids, normalize):
    weights = logits.gather(-1, ids).softmax(-1) if normalize else logits.softmax(-1).gather(-1, ids)
    chosen = rows.flatten(0, 1)[by_expert(ids).argsort()].unflatten(0, ids.shape)
    return (chosen * weights[..., None]).sum(-2).to(rows.dtype)


class GroupedLinear(nn.Module):
    def __init__(self, experts, outputs, inputs):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(experts, outputs, inputs) / inputs**0.5)

    def forward(self, rows, ids):
        groups = rows.flatten(0, 1).split(ids.flatten().bincount(minlength=len(self.weight)).tolist())
        return torch.cat(list(map(F.linear, groups, self.weight))).unflatten(0, rows.shape[:2])

)";

std::string call_top_k(const PytorchCall& c) {
  return fmt::format("{}.sort(descending=True, stable=True).indices[..., :{}]", c.x,
                     c.node.shape.back());
}
std::string call_dispatch(const PytorchCall& c) {
  return fmt::format("dispatch({})", fmt::join(c.inputs, ", "));
}
std::string call_grouped_linear(const PytorchCall& c) {
  return fmt::format("{}({})", c.module, fmt::join(c.inputs, ", "));
}
std::string grouped_linear_module(const Graph& /*graph*/, const Node& node) {
  return fmt::format("GroupedLinear({})", fmt::join(node.parameters[0].dims, ", "));
}
std::string call_combine(const PytorchCall& c) {
  return fmt::format("combine({}, {})", fmt::join(c.inputs, ", "),
                     c.node.options<RoutingOptions>().normalize ? "True" : "False");
}

}  // namespace

LayerDefinitions experts_layer() {
  const auto routed = [](LayerDefinition layer) {
    layer.pytorch.helper = kExpertsHelpers;
    layer.inputs = Inputs::one_or_more;
    layer.is_routed = true;
    layer.reads_back_results = layer.pytorch.module == nullptr;
    return layer;
  };
  return {{"top_k",
           build_top_k,
           {chosen_expert, nullptr, {}, {row_of_choice, first_row_of_expert}},
           {call_top_k}},
          routed({"dispatch", build_dispatch, {dispatched, dispatch_gradient}, {call_dispatch}}),
          routed({"grouped_linear",
                  build_grouped_linear,
                  {grouped_output, grouped_input_gradient, {grouped_weight_gradient}},
                  {call_grouped_linear, grouped_linear_module}}),
          routed({"combine",
                  build_combine,
                  {combined, combine_gradient, {}, {choice_weight, choice_weight_gradient}},
                  {call_combine}})};
}

}  // namespace shakedown
