#include "worker/replica/reference/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/mix.h"

namespace shakedown {
namespace {

// In multiplications: for each tensor, at most and at least; for all layers of a model; and what an
// element costs besides its terms.
constexpr Index kBudget = 1 << 18;
constexpr Index kLeastBudget = 1 << 16;
constexpr Index kModelBudget = 1 << 24;
constexpr Index kElementCost = 128;
constexpr Index kScatter = 1'000'003;  // A prime larger than a page, so its multiples visit all.

// How far a right result can be from the reference. The factors leave room for the algorithms that
// round more than a plain sum does, Winograd's and the FFT.
struct Tolerance {
  double relative;   // Of the size of the element and its terms.
  double each_term;  // The same, for long sums, whose tensor cores cut off rather than round.
  double smallest;   // Below this a result may be flushed to zero,
  double largest;    // and above this it overflows.
};

Tolerance tolerance_of(const Graph& graph) {
  constexpr double kSmallest = std::numeric_limits<float>::min();
  constexpr double kLargest = std::numeric_limits<float>::max();
  switch (graph.activation_type) {
    case DType::f64: return {1e-10, 0x1p-55, 1e-300, 1e300};
    case DType::f16: return {2e-2, 0x1p-26, 0x1p-14, 65504};
    case DType::bf16: return {5e-2, 0x1p-26, kSmallest, kLargest};
    default: return {graph.tf32 ? 2e-2 : 1e-3, 0x1p-26, kSmallest, kLargest};
  }
}

struct Sampled {
  Index element = 0;
  Estimate estimate;

  double size() const { return std::abs(estimate.value) + std::sqrt(estimate.squares); }
};

// A wrong exponent or a NaN stands out, so the largest element is always in the sample.
Index find_outlier(SampledTensors& tensors, TensorId id, Index first, Index count) {
  Index outlier = first;
  double largest = 0;
  for (Index i = first; i < first + count && !std::isnan(largest); ++i) {
    const double size = std::abs(tensors.at(id, i));
    if (size <= largest) continue;
    largest = size;
    outlier = i;
  }
  return outlier;
}

bool has_non_finite(const StepRunner& runner, TensorId id) {
  const TensorView whole = runner.view(id);
  for (Index first = 0; first < whole.elements; first += SampledTensors::kPageElements) {
    const std::vector<double> page = read_values(
        runner.device(), {whole.as<std::byte>() + first * size_of(whole.type), whole.type,
                          std::min(SampledTensors::kPageElements, whole.elements - first)});
    if (!std::ranges::all_of(page, [](double value) { return std::isfinite(value); })) return true;
  }
  return false;
}

// A kernel may multiply such a value by zero where a formula leaves it out.
bool follows_an_overflow(const StepRunner& runner, const Stage& stage) {
  const Node& node = runner.graph().nodes[stage.node];
  const LayerTensors& ids = runner.plan().layers[stage.node];
  const bool is_backward = stage.action == Action::backward;
  std::vector<TensorId> operands;
  if (is_backward) operands.push_back(ids.output_gradient);
  if (is_backward && node.backward_reads_output) operands.push_back(ids.output);
  for (const int input : node.inputs) {
    if (stage.action == Action::forward || (is_backward && node.backward_reads_input))
      operands.push_back(runner.plan().layers[input].output);
  }
  return std::ranges::any_of(operands, [&](TensorId id) { return has_non_finite(runner, id); });
}

Estimate summed(const LayerView& l, const std::vector<TensorId>& terms, Index i) {
  return sum_of(std::ssize(terms), [&](Index k) { return l.tensors.at(terms[k], i); });
}
Estimate summed_gradient(const LayerView& l, Index i) { return summed(l, l.ids.gradient_terms, i); }
Estimate summed_uses(const LayerView& l, Index i) {
  return summed(l, l.ids.parameters[l.which].gradient_terms, i);
}

// For the results of a stage that has just run. They read its operands through `tensors`.
std::map<TensorId, BoundFormula> formulas_for(const Graph& graph, const StepPlan& plan,
                                              const Stage& stage, SampledTensors& tensors) {
  std::map<TensorId, BoundFormula> formulas;
  if (stage.node < 0) return formulas;
  const Node& node = graph.nodes[stage.node];
  const LayerTensors& ids = plan.layer_in(stage.pass, stage.node);
  const ReferenceScope scope = reference_scope(graph, node);
  const Formulas own = scope == ReferenceScope::nothing ? Formulas{} : node.definition->reference;
  const auto offer = [&](TensorId result, Formula formula, std::size_t which = 0) {
    if (result == kNoTensor || formula == nullptr) return;
    formulas[result] = [layer = LayerView{graph, plan, node, ids, tensors, which},
                        formula](Index element) { return formula(layer, element); };
  };
  for (std::size_t i = 0; i < std::min(own.saved.size(), ids.saved.size()); ++i)
    offer(ids.saved[i], own.saved[i], i);
  if (stage.action == Action::forward) {
    offer(ids.output, own.output);
  } else if (stage.action == Action::sum_gradients) {
    offer(ids.output_gradient, summed_gradient);
  } else if (stage.action == Action::sum_uses) {
    for (std::size_t i = 0; i < ids.parameters.size(); ++i) {
      if (!ids.parameters[i].gradient_terms.empty())
        offer(ids.parameters[i].gradient, summed_uses, i);
    }
  } else if (stage.action == Action::backward) {
    for (std::size_t i = 0; i < ids.input_gradients.size(); ++i)
      offer(ids.input_gradients[i], own.input_gradient, i);
    const std::size_t given =
        scope == ReferenceScope::everything ? own.parameter_gradients.size() : 0;
    for (std::size_t i = 0; i < ids.uses.size() && given > 0; ++i)
      offer(ids.uses[i].gradient, own.parameter_gradients[std::min(i, given - 1)], i);
  }
  return formulas;
}

}  // namespace

void Reference::compare(const Stage& stage) {
  SampledTensors tensors(runner_, scratch_);
  const auto formulas = formulas_for(runner_.graph(), runner_.plan(), stage, tensors);
  // From the last, since batch norm's first results are checked against its later ones.
  for (int probe = stage.end_probe - 1; probe >= stage.first_probe && result_.error() <= 1;
       --probe) {
    const auto formula = formulas.find(runner_.plan().probes[probe].tensor);
    if (formula != formulas.end()) compare_tensor(probe, formula->second, tensors, std::nullopt);
  }
}

void Reference::compare_element(int probe, Index element) {
  const StepPlan& plan = runner_.plan();
  const Probe& read = plan.probes[probe];
  SampledTensors tensors(runner_, scratch_);
  const auto formulas = formulas_for(runner_.graph(), plan, plan.stages[read.stage], tensors);
  if (formulas.contains(read.tensor) && element < plan.tensors[read.tensor].elements)
    compare_tensor(probe, formulas.at(read.tensor), tensors, element);
}

// The sample comes from one page of the result, which needs few pages of the operands.
void Reference::compare_tensor(int probe, const BoundFormula& formula, SampledTensors& tensors,
                               std::optional<Index> only) {
  constexpr Index kPage = SampledTensors::kPageElements;
  const TensorId id = runner_.plan().probes[probe].tensor;
  const Index elements = runner_.plan().tensors[id].elements;
  const Index drawn = only.value_or(static_cast<Index>(derive(key_, probe) % elements));
  const Index first = drawn / kPage * kPage;
  const Index count = std::min(kPage, elements - first);

  std::vector<Sampled> sample;
  double sizes = 0;
  Index budget = tensors.cost() + std::clamp(kModelBudget / std::ssize(runner_.graph().nodes),
                                             kLeastBudget, kBudget);
  for (Index i = 0; i <= count && tensors.cost() < budget; ++i) {
    const Index element = i > 0  ? first + (drawn + i * kScatter) % count
                          : only ? drawn
                                 : find_outlier(tensors, id, first, count);
    const Sampled one{element, formula(element)};
    budget -= kElementCost + one.estimate.terms;
    if (one.estimate.ambiguous || !std::isfinite(one.size())) continue;
    sample.push_back(one);
    sizes += one.size();
  }

  const Tolerance tolerance = tolerance_of(runner_.graph());
  for (const Sampled& one : sample) {
    if ((only && one.element != *only) || 2 * one.size() > tolerance.largest) continue;
    // Transforms spread the rounding of large elements to their small neighbours.
    const double size = one.size() + sizes / static_cast<double>(sample.size());
    const double relative =
        tolerance.relative + tolerance.each_term * static_cast<double>(one.estimate.terms);
    const double allowed =
        one.estimate.exact ? 0.5 : size * relative + tolerance.smallest + one.estimate.slack;
    const double actual = tensors.at(id, one.element);
    if (!std::isfinite(actual) &&
        follows_an_overflow(runner_, runner_.plan().stages[runner_.plan().probes[probe].stage]))
      return;
    const double error =
        std::isnan(actual) ? HUGE_VAL : std::abs(actual - one.estimate.value) / allowed;
    result_.set_elements(result_.elements() + 1);
    if (error < result_.error()) continue;
    result_.set_error(error);
    result_.set_probe(probe);
    result_.set_element(one.element);
    result_.set_expected(one.estimate.value);
    result_.set_actual(actual);
  }
}

}  // namespace shakedown
