// Element-by-element work, and the functions that several layers use.
#pragma once

#include <cmath>
#include <vector>

#include "worker/replica/ops/digest.h"
#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

template <class T, int W, class Function>
struct MapOne {
  const T* in;
  T* out;
  Totals<2> totals;

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    const Packed<T, W> stored = fetch_packed<W>(in + i * W);
    Lanes<T, W> values = widen(stored);
    for (int k = 0; k < W; ++k) values[k] = Function{}(values[k]);
    store<W>(out + i * W, values);
    Counts<2> digests{};
    add_digest(digests[0], totals[0], stored, i * W);
    add_digest_of_stored<W>(digests[1], totals[1], out, i * W);
    return digests;
  }
};

template <class T, int W, class Function>
struct MapTwo {
  const T* left;
  const T* right;
  T* out;
  Totals<3> totals;

  SHAKEDOWN_KERNEL Counts<3> operator()(Index i) const {
    const std::array stored = {fetch_packed<W>(left + i * W), fetch_packed<W>(right + i * W)};
    Lanes<T, W> values = widen(stored[0]);
    const Lanes<T, W> others = widen(stored[1]);
    for (int k = 0; k < W; ++k) values[k] = Function{}(values[k], others[k]);
    store<W>(out + i * W, values);
    Counts<3> digests{};
    for (int k = 0; k < 2; ++k) add_digest(digests[k], totals[k], stored[k], i * W);
    add_digest_of_stored<W>(digests[2], totals[2], out, i * W);
    return digests;
  }
};

template <class T, class Function, class Exec>
void map(Exec& exec, TensorView in, TensorView out) {
  with_lanes<T>(out.elements, [&]<int W>() {
    exec.tally(out.elements / W,
               MapOne<T, W, Function>{in.as<T>(), out.as<T>(), {in.claim<W>(), out.claim<W>()}});
  });
}

template <class T, class Function, class Exec>
void map(Exec& exec, TensorView left, TensorView right, TensorView out) {
  with_lanes<T>(out.elements, [&]<int W>() {
    exec.tally(out.elements / W,
               MapTwo<T, W, Function>{left.as<T>(),
                                      right.as<T>(),
                                      out.as<T>(),
                                      {left.claim<W>(), right.claim<W>(), out.claim<W>()}});
  });
}

struct Plus {
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A left, A right) const {
    return left + right;
  }
};

// Needs two terms or more.
template <class T, class Exec>
void sum_tensors(Exec& exec, const std::vector<TensorView>& terms, TensorView total) {
  for (std::size_t i = 1; i < terms.size(); ++i) {
    map<T, Plus>(exec, i == 1 ? terms[0] : total, terms[i], total);
  }
}

// An activation takes x to its output y, and (y, the output's gradient) to the input's gradient.
// Where y does not tell x, the backward pass reads x in its place.
struct Relu {
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x) const {
    return x < 0 ? A{0} : x;  // NaN stays NaN.
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A y, A gradient) const {
    return y > 0 ? gradient : A{0};
  }
};

struct Tanh {
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x) const {
    return std::tanh(x);
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A y, A gradient) const {
    return gradient * (1 - y * y);
  }
};

struct Sigmoid {
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x) const {
    return 1 / (1 + std::exp(-x));
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A y, A gradient) const {
    return gradient * y * (1 - y);
  }
};

template <class Exec, class T, class Function>
class Activation : public Op {
 public:
  Activation(Exec& exec, const OpSpec& spec)
      : exec_(exec), reads_input_(spec.node.backward_reads_input) {}

  void forward(const Operands& tensors) override {
    map<T, Function>(exec_, tensors.inputs[0], tensors.output);
  }
  void backward(const Operands& tensors) override {
    map<T, Function>(exec_, reads_input_ ? tensors.inputs[0] : tensors.output,
                     tensors.output_gradient, tensors.input_gradients[0]);
  }

 private:
  Exec& exec_;
  bool reads_input_;
};

}  // namespace shakedown
