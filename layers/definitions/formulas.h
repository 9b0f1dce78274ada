// What the fp64 formulas of the layers are written with. They give one element at a time, on the
// host, and must share no arithmetic with the kernels that they check.
#pragma once

#include <any>
#include <vector>

#include "worker/replica/ops/layout.h"
#include "workloads/graph/layer_definition.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {

// An element as a sum of terms. How large they are tells how far rounding can move it.
struct Estimate {
  double value = 0;
  double squares = 0;
  Index terms = 0;
  bool ambiguous = false;  // More than one value is right.
  double slack = 0;        // Allowed besides, for rounding on the way that the terms do not show.
  bool exact = false;      // It is a count or an id.

  Estimate& add(double term) {
    value += term;
    squares += term * term;
    ++terms;
    return *this;
  }
};

// The tensors of one stage, as doubles.
class StageTensors {
 public:
  virtual ~StageTensors() = default;

  virtual double at(TensorId tensor, Index element) = 0;
  // All values of one channel, however they are spread over the tensor. A tensor is always read
  // with the same `channels`.
  const std::vector<double>& channel(TensorId tensor, const Channels& channels, Index which) {
    return slice(tensor, channels, which, 0, channels.per_channel());
  }
  // Some of them, which are always asked for with the same `count`.
  virtual const std::vector<double>& slice(TensorId tensor, const Channels& channels, Index which,
                                           Index first, Index count) = 0;

  // What the fetching has cost, in units of about one multiplication.
  Index cost() const { return cost_; }
  void charge(Index multiplications) { cost_ += multiplications; }

  std::any memo;  // For a formula to keep what it has worked out, until the stage is checked.

 private:
  Index cost_ = 0;
};

// One layer's tensors.
struct LayerView {
  const Graph& graph;
  const StepPlan& plan;
  const Node& node;
  const LayerTensors& ids;
  StageTensors& tensors;
  std::size_t which = 0;  // The input, the parameter or the saved tensor that is asked about.

  TensorId input(std::size_t k = 0) const { return plan.layers[node.inputs[k]].output; }
  double x(Index i) const { return tensors.at(input(), i); }
  double x(std::size_t k, Index i) const { return tensors.at(input(k), i); }
  double y(Index i) const { return tensors.at(ids.output, i); }
  double dy(Index i) const { return tensors.at(ids.output_gradient, i); }
  double saved(int k, Index i) const { return tensors.at(ids.saved[k], i); }
  // Of the top_k that a routed layer reads.
  double routing(int k, Index i) const {
    return tensors.at(plan.layers[node.inputs.back()].saved[k], i);
  }
  double weight(Index i) const { return tensors.at(ids.uses[0].working, i); }
  double bias(Index i) const {
    return ids.uses.size() > 1 ? tensors.at(ids.uses[1].working, i) : 0;
  }

  Channels in() const { return channels_of(graph, graph.source(node)); }
  Channels out() const { return channels_of(graph, node); }
  const std::vector<double>& x_channel(Index c) const { return tensors.channel(input(), in(), c); }
  const std::vector<double>& dy_channel(Index c) const {
    return tensors.channel(ids.output_gradient, out(), c);
  }
};

template <class Term>
Estimate sum_of(Index count, Term term) {
  Estimate sum;
  for (Index i = 0; i < count; ++i) sum.add(term(i));
  return sum;
}

inline Estimate bias_gradient(const LayerView& l, Index channel) {
  const std::vector<double>& dy = l.dy_channel(channel);
  return sum_of(std::ssize(dy), [&](Index i) { return dy[i]; });
}

// Of term(feature, element) over a row of the input.
template <class Term>
Estimate sum_over_row(const LayerView& l, Index row, Term term) {
  const Channels in = l.in();
  return sum_of(in.count, [&](Index c) { return term(c, in.element_of(c, row)); });
}

}  // namespace shakedown
