// Each layer's definition, one element at a time, in fp64 on the host. It shares no arithmetic with
// the engines that it checks.
#pragma once

#include <functional>
#include <map>

#include "worker/replica/reference/sampled_tensors.h"

namespace shakedown {

// An element as a sum of terms. How large they are tells how far rounding can move it.
struct Estimate {
  double value = 0;
  double squares = 0;
  Index terms = 0;
  bool ambiguous = false;  // More than one value is right.
  double slack = 0;        // Allowed besides, for rounding on the way that the terms do not show.

  Estimate& add(double term) {
    value += term;
    squares += term * term;
    ++terms;
    return *this;
  }
};

using Formula = std::function<Estimate(Index element)>;

// For the results of a stage that has just run. They read its operands through `tensors`.
std::map<TensorId, Formula> formulas_for(const Graph& graph, const StepPlan& plan,
                                         const Stage& stage, SampledTensors& tensors);

}  // namespace shakedown
