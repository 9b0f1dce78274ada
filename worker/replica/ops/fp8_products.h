// A linear layer under `precision: fp8`. Tensor cores multiply 8-bit matrices only as A B', so each
// operand has a transposed copy for its second product.
#pragma once

#include <memory>

#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/fp8.h"

namespace shakedown {

// The layer's saved tensors are these parts of each of these operands.
enum Fp8Operand : int { kFp8Input, kFp8Weight, kFp8Gradient, kFp8Operands };
inline constexpr int kFp8Transposed = 1;
inline constexpr int kFp8Scale = 2;
inline constexpr int kFp8Parts = 3;

template <class Exec>
class Fp8Linear : public Op {
 public:
  Fp8Linear(Exec& exec, const OpSpec& spec)
      : exec_(exec), inputs_(spec.input_shape().back()), outputs_(spec.node.shape.back()) {
    const Index rows = spec.graph.elements(spec.node) / outputs_;
    const Index alignment = spec.graph.alignment();
    const auto product = [&](Index m, Index n, Index k, DType type) {
      return GemmSpec{m, n, k, {k, alignment}, {k, alignment, true}, {n, alignment}, type};
    };
    // As in Transformer Engine, only the forward pass takes the faster, coarser sums.
    GemmSpec forward = product(rows, outputs_, inputs_, DType::f8);
    forward.bias = spec.node.has_bias();
    forward.fast_sums = true;
    forward_ = exec.plan_gemm(forward);
    weight_gradient_ =
        exec.plan_gemm(product(outputs_, inputs_, padded_for_fp8(rows), DType::f8_e5m2));
    input_gradient_ = exec.plan_gemm(product(rows, inputs_, outputs_, DType::f8_e5m2));
  }

  bool take_bias(TensorView bias) override { return forward_->set_bias(bias.data); }

  void forward(const Operands& tensors) override {
    cast(tensors, kFp8Input, tensors.inputs[0], inputs_);
    cast(tensors, kFp8Weight, tensors.parameters[0], inputs_);
    multiply(*forward_, tensors, {kFp8Input, 0}, {kFp8Weight, 0}, tensors.output);
  }

  void backward(const Operands& tensors) override {
    cast(tensors, kFp8Gradient, tensors.output_gradient, outputs_);
    multiply(*weight_gradient_, tensors, {kFp8Gradient, kFp8Transposed},
             {kFp8Input, kFp8Transposed}, tensors.parameter_gradients[0]);
    if (tensors.input_gradients[0].data == nullptr) return;
    multiply(*input_gradient_, tensors, {kFp8Gradient, 0}, {kFp8Weight, kFp8Transposed},
             tensors.input_gradients[0]);
  }

  std::string algorithm() const override {
    return forward_->algorithm() + weight_gradient_->algorithm() + input_gradient_->algorithm();
  }

 private:
  using Copy = std::pair<Fp8Operand, int>;

  static TensorView part(const Operands& tensors, Fp8Operand operand, int which) {
    return tensors.saved[operand * kFp8Parts + which];
  }

  void cast(const Operands& tensors, Fp8Operand operand, TensorView source, Index columns) {
    const TensorView straight = part(tensors, operand, 0);
    const TensorView transposed = part(tensors, operand, kFp8Transposed);
    const TensorView scale = part(tensors, operand, kFp8Scale);
    exec_.cast_to_fp8({source.as<std::uint16_t>(),
                       source.elements / columns,
                       columns,
                       straight.type,
                       straight.as<std::uint8_t>(),
                       transposed.as<std::uint8_t>(),
                       scale.as<float>(),
                       {source.claim<8>(), straight.claim<8>(), transposed.claim<8>()}});
  }

  static void multiply(Gemm& product, const Operands& tensors, Copy a, Copy b, TensorView c) {
    const auto scale = [&](Copy of) {
      return static_cast<const float*>(part(tensors, of.first, kFp8Scale).data);
    };
    product.run(part(tensors, a.first, a.second).data, part(tensors, b.first, b.second).data,
                c.data, {scale(a), scale(b)});
  }

  Exec& exec_;
  Index inputs_;
  Index outputs_;
  std::unique_ptr<Gemm> forward_;
  std::unique_ptr<Gemm> weight_gradient_;
  std::unique_ptr<Gemm> input_gradient_;
};

}  // namespace shakedown
