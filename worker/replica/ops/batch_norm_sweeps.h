// The passes of batch norm over whole tensors, with the layers that can be fused with it. Every
// value is rounded as if it had been stored. See ops/executor.h for the form of a sweep.
#pragma once

#include "worker/replica/ops/elementwise.h"

namespace shakedown {

// For each channel: result = of_input * x + of_gradient * dy + constant.
template <class A>
struct Coefficients {
  A* of_input = nullptr;
  A* of_gradient = nullptr;
  A* constant = nullptr;
};

// The forward pass of W channels.
template <class T, int W>
struct Affine {
  Lanes<T, W> gain{};
  Lanes<T, W> shift{};

  static SHAKEDOWN_KERNEL Affine of(const Coefficients<Wide<T>>& all, Index channel) {
    if (all.of_input == nullptr) return {};
    return {load<W>(all.of_input + channel), load<W>(all.constant + channel)};
  }

  SHAKEDOWN_KERNEL Packed<T, W> operator()(Lanes<T, W> x) const {
    for (int k = 0; k < W; ++k) x[k] = multiply_add(gain[k], x[k], shift[k]);
    return narrow<T, W>(x);
  }
};

// The forward coefficients, if a ReLU's output is to be worked out from them.
template <class T>
struct Gate {
  Coefficients<Wide<T>> forward;

  SHAKEDOWN_KERNEL bool is_on() const { return forward.of_input != nullptr; }
};

template <class T, int W>
SHAKEDOWN_KERNEL Packed<T, W> add_packed(const Packed<T, W>& left, const Packed<T, W>& right) {
  Lanes<T, W> sum = widen(left);
  const Lanes<T, W> other = widen(right);
  for (int k = 0; k < W; ++k) sum[k] += other[k];
  return narrow<T, W>(sum);
}

template <class T, int W>
SHAKEDOWN_KERNEL Lanes<T, W> through_relu(const Packed<T, W>& activation,
                                          const Packed<T, W>& gradient) {
  const Lanes<T, W> y = widen(activation);
  Lanes<T, W> dy = widen(gradient);
  for (int k = 0; k < W; ++k) dy[k] = Relu{}(y[k], dy[k]);
  return dy;
}

template <class T, int W>
struct Normalise {
  using Sums = TwoSums<T, W>;
  using Fetched = std::array<Packed<T, W>, 2>;
  const T* in;
  const T* residual;  // Or null.
  T* out;
  Coefficients<Wide<T>> coefficients;
  bool relu;
  Totals<3> totals;  // The digests of the norm, of the residual and of their sum.

  SHAKEDOWN_KERNEL auto reads() const { return std::array{in, residual}; }
  SHAKEDOWN_KERNEL Affine<T, W> constants(Index channel) const {
    return Affine<T, W>::of(coefficients, channel);
  }

  SHAKEDOWN_KERNEL Fetched fetch(Place at) const {
    Fetched fetched{fetch_packed<W>(in + at.element)};
    if (residual != nullptr) fetched[1] = fetch_packed<W>(residual + at.element);
    return fetched;
  }

  SHAKEDOWN_KERNEL void apply(const Affine<T, W>& affine, const Fetched& fetched, Place at,
                              Sums& /*none*/, Counts<3>& digests) const {
    Packed<T, W> result = affine(widen(fetched[0]));
    add_digest(digests[0], totals[0], result, at.element);
    if (residual != nullptr) {
      result = add_packed(result, fetched[1]);
      add_digest(digests[1], totals[1], fetched[1], at.element);
      add_digest(digests[2], totals[2], result, at.element);
    }
    if (!relu) return store(out + at.element, result);
    Lanes<T, W> values = widen(result);
    for (int k = 0; k < W; ++k) values[k] = Relu{}(values[k]);
    store<W>(out + at.element, values);
  }
};

// Sums dy and dy (x - mean). With a gate or an activation, dy is what a ReLU lets through.
template <class T, int W>
struct GradientSums {
  using Sums = TwoSums<T, W>;
  struct Constants {
    Lanes<T, W> mean;
    Affine<T, W> affine;
  };
  struct Fetched {
    Packed<T, W> in, gradient, second_term, activation;
  };

  const T* in = nullptr;
  const Wide<T>* mean = nullptr;
  const T* gradient = nullptr;
  Gate<T> gate;
  const T* second_term = nullptr;
  const T* activation = nullptr;
  T* gated = nullptr;  // Where dy is stored, with an activation.
  // The digests of the tensor that is not stored, of the gradient's terms and of the activation.
  Totals<4> totals{};

  SHAKEDOWN_KERNEL auto reads() const { return std::array{in, gradient, second_term, activation}; }
  SHAKEDOWN_KERNEL Constants constants(Index channel) const {
    return {load<W>(mean + channel), Affine<T, W>::of(gate.forward, channel)};
  }

  SHAKEDOWN_KERNEL Fetched fetch(Place at) const {
    Fetched fetched{fetch_packed<W>(in + at.element), fetch_packed<W>(gradient + at.element)};
    if (second_term != nullptr) fetched.second_term = fetch_packed<W>(second_term + at.element);
    if (activation != nullptr) fetched.activation = fetch_packed<W>(activation + at.element);
    return fetched;
  }

  SHAKEDOWN_KERNEL void apply(const Constants& own, const Fetched& fetched, Place at, Sums& sums,
                              Counts<4>& digests) const {
    const Lanes<T, W> x = widen(fetched.in);
    Lanes<T, W> dy = widen(fetched.gradient);
    if (activation != nullptr) {
      const Packed<T, W> whole = second_term == nullptr
                                     ? fetched.gradient
                                     : add_packed(fetched.gradient, fetched.second_term);
      dy = through_relu(fetched.activation, whole);
      store<W>(gated + at.element, dy);
      add_digest(digests[0], totals[0], whole, at.element);
      add_digest(digests[1], totals[1], fetched.gradient, at.element);
      add_digest(digests[2], totals[2], fetched.second_term, at.element);
      add_digest(digests[3], totals[3], fetched.activation, at.element);
    } else if (gate.is_on()) {
      dy = through_relu(own.affine(x), fetched.gradient);
      add_digest(digests[0], totals[0], narrow<T, W>(dy), at.element);
    }
    for (int k = 0; k < W; ++k) {
      sums.first[k] += dy[k];
      sums.second[k] = multiply_add(dy[k], x[k] - own.mean[k], sums.second[k]);
    }
  }
};

template <class T, int W>
struct InputGradient {
  using Sums = TwoSums<T, W>;
  using Fetched = std::array<Packed<T, W>, 2>;
  struct Constants {
    Lanes<T, W> of_input, of_gradient, constant;
    Affine<T, W> affine;
  };

  const T* in;
  const T* gradient;
  T* out;
  Gate<T> gate;
  Coefficients<Wide<T>> coefficients;
  Totals<1> totals;  // The digest of the gradient.

  SHAKEDOWN_KERNEL auto reads() const { return std::array{in, gradient}; }
  SHAKEDOWN_KERNEL Constants constants(Index channel) const {
    return {load<W>(coefficients.of_input + channel), load<W>(coefficients.of_gradient + channel),
            load<W>(coefficients.constant + channel), Affine<T, W>::of(gate.forward, channel)};
  }

  SHAKEDOWN_KERNEL Fetched fetch(Place at) const {
    return {fetch_packed<W>(in + at.element), fetch_packed<W>(gradient + at.element)};
  }

  SHAKEDOWN_KERNEL void apply(const Constants& own, const Fetched& fetched, Place at,
                              Sums& /*none*/, Counts<1>& digests) const {
    const Lanes<T, W> x = widen(fetched[0]);
    Lanes<T, W> dy = gate.is_on() ? through_relu(own.affine(x), fetched[1]) : widen(fetched[1]);
    for (int k = 0; k < W; ++k) {
      dy[k] = multiply_add(own.of_gradient[k], dy[k],
                           multiply_add(own.of_input[k], x[k], own.constant[k]));
    }
    store<W>(out + at.element, dy);
    add_digest(digests[0], totals[0], fetched[1], at.element);
  }
};

}  // namespace shakedown
