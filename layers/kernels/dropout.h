#pragma once

#include "worker/replica/ops/data.h"

namespace shakedown {

struct DropoutOptions {
  double probability = 0;  // That an element becomes zero.
  Index together = 1;      // So many neighbouring elements share one draw.
};

template <class T>
struct DrawMask {
  T* mask;
  std::uint64_t threshold;
  std::uint64_t key;
  Index together;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    mask[i] = static_cast<T>(random_bits(key, together == 1 ? i : i / together) < threshold ? 0.0F
                                                                                            : 1.0F);
  }
};

template <class T>
struct ApplyMask {
  const T* in;
  const T* mask;
  T* out;
  Wide<T> scale;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    out[i] = static_cast<T>(static_cast<Wide<T>>(in[i]) * static_cast<Wide<T>>(mask[i]) * scale);
  }
};

template <class Exec, class T>
class Dropout : public Op {
 public:
  Dropout(Exec& exec, const OpSpec& spec)
      : exec_(exec), options_(spec.node.options<DropoutOptions>()) {}

  void forward(const Operands& tensors) override {
    const TensorView mask = tensors.saved[0];
    const auto threshold = static_cast<std::uint64_t>(options_.probability * 0x1p64);
    exec_.for_each(mask.elements,
                   DrawMask<T>{mask.as<T>(), threshold, tensors.data_key, options_.together});
    apply(tensors.inputs[0], mask, tensors.output);
  }
  void backward(const Operands& tensors) override {
    apply(tensors.output_gradient, tensors.saved[0], tensors.input_gradients[0]);
  }

 private:
  void apply(TensorView in, TensorView mask, TensorView out) {
    exec_.for_each(out.elements,
                   ApplyMask<T>{in.as<T>(), mask.as<T>(), out.as<T>(),
                                static_cast<Wide<T>>(1 / (1 - options_.probability))});
  }

  Exec& exec_;
  DropoutOptions options_;
};

template <class Exec, class T>
Kernels<Exec> dropout_kernels() {
  return {{"dropout", make_kernel<Dropout<Exec, T>>}};
}

}  // namespace shakedown
