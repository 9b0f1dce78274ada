#pragma once

#include <memory>
#include <numeric>

#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"
#include "worker/replica/ops/fp8_products.h"

namespace shakedown {

struct LinearOptions {
  bool asks_for_fp8 = false;
};

struct ProductShape {
  Index rows = 0;
  Index inputs = 0;  // These two are of one group.
  Index outputs = 0;
  Index weight_alignment = 0;
  Index groups = 1;
  Index slices = groups;  // How many parts of that size a row has.
  bool bias = false;
};

// Of a linear layer or a convolution.
inline ProductShape product_shape(const OpSpec& spec, Index groups = 1) {
  const Dims& weight = spec.node.parameters[0].dims;
  return {spec.graph.elements(spec.node) / weight[0], count_elements(weight) / weight[0],
          weight[0] / groups, spec.alignments[0], groups};
}

// The three matrix products of a layer whose weight is [groups, outputs, inputs]:
// out[rows, groups, outputs] from in[rows, groups, inputs], and the two gradients.
template <class T>
class Products {
 public:
  template <class Exec>
  Products(Exec& exec, const Graph& graph, const ProductShape& shape)
      : groups_(shape.groups), outputs_(shape.outputs), inputs_(shape.inputs) {
    const Index rows = shape.rows;
    const auto matrix = [](Index stride, Index alignment, Index parts, Index part) {
      return GemmSpec::Matrix{stride, std::gcd(alignment, parts > 1 ? part * Index{sizeof(T)} : 0)};
    };
    const auto transposed = [](GemmSpec::Matrix plain) {
      plain.transposed = true;
      return plain;
    };
    const auto in = matrix(shape.slices * inputs_, graph.alignment(), shape.slices, inputs_);
    const auto out = matrix(shape.slices * outputs_, graph.alignment(), shape.slices, outputs_);
    const auto weight = matrix(inputs_, shape.weight_alignment, groups_, outputs_ * inputs_);
    const DType type = graph.activation_type;
    const bool tf32 = graph.tf32;
    forward_ = exec.plan_gemm(
        {rows, outputs_, inputs_, in, transposed(weight), out, type, tf32, shape.bias});
    weight_gradient_ =
        exec.plan_gemm({outputs_, inputs_, rows, transposed(out), in, weight, type, tf32});
    input_gradient_ = exec.plan_gemm({rows, inputs_, outputs_, out, weight, in, type, tf32});
  }

  bool set_bias(const T* bias) const { return forward_->set_bias(bias); }

  void forward(const T* in, const T* weight, T* out) const {
    for (Index g = 0; g < groups_; ++g) {
      forward_->run(in + g * inputs_, weight + g * outputs_ * inputs_, out + g * outputs_);
    }
  }

  void weight_gradient(const T* out_gradient, const T* in, T* gradient) const {
    for (Index g = 0; g < groups_; ++g) {
      weight_gradient_->run(out_gradient + g * outputs_, in + g * inputs_,
                            gradient + g * outputs_ * inputs_);
    }
  }

  void input_gradient(const T* out_gradient, const T* weight, T* gradient) const {
    for (Index g = 0; g < groups_; ++g) {
      input_gradient_->run(out_gradient + g * outputs_, weight + g * outputs_ * inputs_,
                           gradient + g * inputs_);
    }
  }

  std::string algorithm() const {
    return forward_->algorithm() + weight_gradient_->algorithm() + input_gradient_->algorithm();
  }

 private:
  Index groups_;
  Index outputs_;
  Index inputs_;
  std::unique_ptr<Gemm> forward_;
  std::unique_ptr<Gemm> weight_gradient_;
  std::unique_ptr<Gemm> input_gradient_;
};

template <class Exec, class T>
class Linear : public Op {
 public:
  Linear(Exec& exec, const OpSpec& spec)
      : products_(exec, spec.graph, with_epilogue(spec)),
        misses_fp8_(spec.node.options<LinearOptions>().asks_for_fp8) {}

  bool take_bias(TensorView bias) override { return products_.set_bias(bias.as<T>()); }

  void forward(const Operands& tensors) override {
    products_.forward(tensors.inputs[0].as<T>(), tensors.parameters[0].as<T>(),
                      tensors.output.as<T>());
  }

  void backward(const Operands& tensors) override {
    const T* gradient = tensors.output_gradient.as<T>();
    products_.weight_gradient(gradient, tensors.inputs[0].as<T>(),
                              tensors.parameter_gradients[0].as<T>());
    if (tensors.input_gradients[0].data == nullptr) return;
    products_.input_gradient(gradient, tensors.parameters[0].as<T>(),
                             tensors.input_gradients[0].as<T>());
  }

  std::string algorithm() const override { return products_.algorithm(); }
  std::string gap() const override {
    return misses_fp8_ ? "fp8 in linear layers whose sizes are no multiples of 16: they ran in bf16"
                       : "";
  }

 private:
  static ProductShape with_epilogue(const OpSpec& spec) {
    ProductShape shape = product_shape(spec);
    shape.bias = spec.node.has_bias() && spec.alignments[1] % 16 == 0;
    return shape;
  }

  Products<T> products_;
  bool misses_fp8_;
};

template <class Exec, class T>
std::unique_ptr<Op> make_linear(Exec& exec, const OpSpec& spec) {
  return spec.node.fp8 ? make_kernel<Fp8Linear<Exec>>(exec, spec)
                       : make_kernel<Linear<Exec, T>>(exec, spec);
}

template <class Exec, class T>
Kernels<Exec> linear_kernels() {
  return {{"linear", make_linear<Exec, T>}};
}

}  // namespace shakedown
