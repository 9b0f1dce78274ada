// What stands in for a module that no layer expresses. It folds each input and each parameter onto
// the output, so that all of them count and all get a gradient, and it bounds the sum.
//
// Of n values and m outputs, value t mod n goes to output t mod m for each t below the larger of
// the two; a parameter is not repeated to fill the output. The output is 4 tanh(sum / 4).
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

inline constexpr double kOpaqueBound = 4;

struct Fold {
  Index values = 1;   // n
  Index outputs = 1;  // m
  Index pairs = 1;    // How many t there are.
  Index sharers = 1;  // How many samples read the same values.
  double weight = 1;  // It keeps the variance of the sum.
};

// Those of the inputs, and then those of the parameters.
inline std::vector<Fold> folds_of(const Graph& graph, const Node& node) {
  const Index outputs = count_elements(node.shape);
  std::vector<Fold> folds;
  const auto add = [&](Index values, Index pairs, Index sharers, std::size_t others) {
    const Index terms = (values + outputs - 1) / outputs * static_cast<Index>(others);
    folds.push_back({values, outputs, pairs, sharers, 1 / std::sqrt(static_cast<double>(terms))});
  };
  for (const int input : node.inputs) {
    const Index values = count_elements(graph.nodes[input].shape);
    add(values, std::max(values, outputs), 1, node.inputs.size());
  }
  for (const Parameter& parameter : node.parameters) {
    const Index values = count_elements(parameter.dims);
    add(values, values, graph.batch, node.parameters.size());
  }
  return folds;
}

template <class Value>
struct FoldForward {
  const Value* values = nullptr;
  Wide<Value>* sums = nullptr;
  Fold fold;
  bool first = false;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Value* sample = values + i / fold.outputs / fold.sharers * fold.values;
    double sum = 0;
    for (Index t = i % fold.outputs; t < fold.pairs; t += fold.outputs)
      sum += static_cast<Wide<Value>>(sample[t % fold.values]);
    sums[i] = (first ? 0 : sums[i]) + static_cast<Wide<Value>>(sum * fold.weight);
  }
};

template <class Value>
struct FoldBackward {
  const Wide<Value>* sum_gradient = nullptr;
  Value* gradient = nullptr;
  Fold fold;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Wide<Value>* first = sum_gradient + i / fold.values * fold.outputs;
    double sum = 0;
    for (Index sample = 0; sample < fold.sharers; ++sample) {
      for (Index t = i % fold.values; t < fold.pairs; t += fold.values)
        sum += first[sample * fold.outputs + t % fold.outputs];
    }
    gradient[i] = static_cast<Value>(static_cast<Wide<Value>>(sum * fold.weight));
  }
};

// Without `gradient` from the sums to the output, and with it back to the sums' gradient.
template <class T>
struct Bound {
  Wide<T>* sums;
  T* out;
  const T* gradient;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    constexpr auto kBound = static_cast<Wide<T>>(kOpaqueBound);
    if (gradient == nullptr) {
      out[i] = static_cast<T>(kBound * std::tanh(sums[i] / kBound));
      return;
    }
    const Wide<T> share = static_cast<Wide<T>>(out[i]) / kBound;
    sums[i] = static_cast<Wide<T>>(gradient[i]) * (1 - share * share);
  }
};

template <class Exec, class T>
class Opaque : public Op {
 public:
  Opaque(Exec& exec, const OpSpec& spec) : exec_(exec), folds_(folds_of(spec.graph, spec.node)) {}

  void forward(const Operands& tensors) override {
    const Index count = tensors.output.elements;
    A* sums = scratch(count);
    auto fold = folds_.begin();
    for (const TensorView& input : tensors.inputs) {
      exec_.for_each(count, FoldForward<T>{input.as<T>(), sums, *fold, fold == folds_.begin()});
      ++fold;
    }
    for (const TensorView& parameter : tensors.parameters)
      exec_.for_each(count, FoldForward<A>{parameter.as<A>(), sums, *fold++});
    exec_.for_each(count, Bound<T>{sums, tensors.output.as<T>(), nullptr});
  }

  void backward(const Operands& tensors) override {
    A* sums = scratch(tensors.output.elements);
    exec_.for_each(tensors.output.elements,
                   Bound<T>{sums, tensors.output.as<T>(), tensors.output_gradient.as<T>()});
    auto fold = folds_.begin();
    for (const TensorView& gradient : tensors.input_gradients) {
      if (gradient.data != nullptr)
        exec_.for_each(gradient.elements, FoldBackward<T>{sums, gradient.as<T>(), *fold});
      ++fold;
    }
    for (const TensorView& gradient : tensors.parameter_gradients)
      exec_.for_each(gradient.elements, FoldBackward<A>{sums, gradient.as<A>(), *fold++});
  }

 private:
  using A = Wide<T>;

  A* scratch(Index count) { return static_cast<A*>(exec_.scratch(count * Index{sizeof(A)})); }

  Exec& exec_;
  std::vector<Fold> folds_;
};

template <class Exec, class T>
Kernels<Exec> opaque_kernels() {
  return {{"opaque", make_kernel<Opaque<Exec, T>>}};
}

}  // namespace shakedown
