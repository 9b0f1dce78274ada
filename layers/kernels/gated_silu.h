// silu(gate) * value. The two are inputs of their own, or the halves of each row of one input.
#pragma once

#include "worker/replica/ops/elementwise.h"

namespace shakedown {

template <class T, int W, class A = Wide<T>>
struct GatedRows {
  std::array<const T*, 2> inputs;
  Divisor groups;   // Of W values in a row of the output.
  Index apart = 0;  // From a gate to its value, if there is only one input. Otherwise 0.

  SHAKEDOWN_KERNEL std::array<Index, 2> places(Index i) const {
    const Index gate = i * W + i / groups * apart;
    return {gate, gate + apart};
  }

  static SHAKEDOWN_KERNEL A sigmoid(A x) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == 2) return __fdividef(1, 1 + __expf(-x));
#endif
    return Sigmoid{}(x);
  }
};

template <class T, int W>
struct GateForward {
  GatedRows<T, W> rows;
  T* out;
  Totals<3> totals;  // The digests of the inputs, and of the output.

  SHAKEDOWN_KERNEL Counts<3> operator()(Index i) const {
    const std::array<Index, 2> at = rows.places(i);
    const std::array stored = {fetch_packed<W>(rows.inputs[0] + at[0]),
                               fetch_packed<W>(rows.inputs[1] + at[1])};
    const Lanes<T, W> gate = widen(stored[0]);
    Lanes<T, W> value = widen(stored[1]);
    for (int k = 0; k < W; ++k) value[k] *= gate[k] * rows.sigmoid(gate[k]);
    store<W>(out + i * W, value);
    Counts<3> digests{};
    for (int k = 0; k < 2; ++k) add_digest(digests[k], totals[k], stored[k], at[k]);
    add_digest_of_stored<W>(digests[2], totals[2], out, i * W);
    return digests;
  }
};

template <class T, int W, class A = Wide<T>>
struct GateBackward {
  GatedRows<T, W> rows;
  const T* out_gradient;
  std::array<T*, 2> gradients;  // One may be null.
  Totals<3> totals;             // The digests of those, and of the output's gradient.

  SHAKEDOWN_KERNEL Counts<3> operator()(Index i) const {
    const std::array<Index, 2> at = rows.places(i);
    const Packed<T, W> stored = fetch_packed<W>(out_gradient + i * W);
    const Lanes<T, W> gate = load<W>(rows.inputs[0] + at[0]);
    const Lanes<T, W> value = load<W>(rows.inputs[1] + at[1]);
    std::array<Lanes<T, W>, 2> pulls = {widen(stored), widen(stored)};
    for (int k = 0; k < W; ++k) {
      const A open = rows.sigmoid(gate[k]);
      pulls[0][k] *= value[k] * open * (1 + gate[k] * (1 - open));
      pulls[1][k] *= gate[k] * open;
    }
    for (int k = 0; k < 2; ++k) {
      if (gradients[k] != nullptr) store<W>(gradients[k] + at[k], pulls[k]);
    }
    Counts<3> digests{};
    add_digest(digests[2], totals[2], stored, i * W);
    for (int k = 0; k < 2; ++k) add_digest_of_stored<W>(digests[k], totals[k], gradients[k], at[k]);
    return digests;
  }
};

template <class Exec, class T>
class GatedSilu : public Op {
 public:
  GatedSilu(Exec& exec, const OpSpec& spec)
      : exec_(exec), width_(spec.node.shape.back()), is_packed_(spec.node.inputs.size() == 1) {}

  void forward(const Operands& tensors) override {
    const TensorView out = tensors.output;
    with_lanes<T>(width_, [&]<int W>() {
      const Totals<2> read = claim<W>(tensors.inputs);
      exec_.tally(
          out.elements / W,
          GateForward<T, W>{rows<W>(tensors), out.as<T>(), {read[0], read[1], out.claim<W>()}});
    });
  }

  void backward(const Operands& tensors) override {
    const TensorView gradient = tensors.output_gradient;
    const std::vector<TensorView>& out = tensors.input_gradients;
    with_lanes<T>(width_, [&]<int W>() {
      const Totals<2> written = claim<W>(out);
      exec_.tally(gradient.elements / W,
                  GateBackward<T, W>{rows<W>(tensors),
                                     gradient.as<T>(),
                                     {out.front().as<T>(), out.back().as<T>()},
                                     {written[0], written[1], gradient.claim<W>()}});
    });
  }

 private:
  template <int W>
  GatedRows<T, W> rows(const Operands& tensors) const {
    return {{tensors.inputs.front().as<T>(), tensors.inputs.back().as<T>()},
            Divisor(width_ / W),
            is_packed_ ? width_ : 0};
  }

  // The halves of one tensor add to one digest.
  template <int W>
  Totals<2> claim(const std::vector<TensorView>& tensors) const {
    std::uint64_t* first = tensors.front().claim<W>();
    return {first, is_packed_ ? first : tensors.back().claim<W>()};
  }

  Exec& exec_;
  Index width_;
  bool is_packed_;
};

template <class Exec, class T>
Kernels<Exec> gated_silu_kernels() {
  return {{"gated_silu", make_kernel<GatedSilu<Exec, T>>}};
}

}  // namespace shakedown
