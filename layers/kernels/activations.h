// The layers that apply one function to each element.
#pragma once

#include <cmath>
#include <numbers>

#include "worker/replica/ops/elementwise.h"

namespace shakedown {

// The exact one, which is PyTorch's default.
struct Gelu {
  template <class A>
  static SHAKEDOWN_KERNEL A probability(A x) {
    return std::erfc(-x * static_cast<A>(std::numbers::sqrt2 / 2)) / 2;
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x) const {
    return x * probability(x);
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x, A gradient) const {
    const auto peak = static_cast<A>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    return gradient * (probability(x) + x * peak * std::exp(-x * x / 2));
  }
};

// The same to within 1e-7, by formula 26.2.17 of Abramowitz and Stegun, in a third of the
// instructions.
struct NarrowGelu {
  struct Normal {
    float density;
    float probability;
  };

  static SHAKEDOWN_KERNEL Normal normal(float x) {
#ifdef __CUDA_ARCH__
    const float bell = __expf(-0.5F * x * x);
    const float t = __fdividef(1, 1 + 0.2316419F * std::abs(x));
#else
    const float bell = std::exp(-0.5F * x * x);
    const float t = 1 / (1 + 0.2316419F * std::abs(x));
#endif
    const float density = bell * static_cast<float>(std::numbers::inv_sqrtpi / std::numbers::sqrt2);
    const float tail =
        density * t *
        (0.31938153F +
         t * (-0.356563782F + t * (1.781477937F + t * (-1.821255978F + t * 1.330274429F))));
    return {density, x < 0 ? tail : 1 - tail};
  }
  SHAKEDOWN_KERNEL float operator()(float x) const { return x * normal(x).probability; }
  SHAKEDOWN_KERNEL float operator()(float x, float gradient) const {
    const Normal at = normal(x);
    return gradient * (at.probability + x * at.density);
  }
};

struct TanhGelu {
  static constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715;

  // Half of 1 + tanh(u) is the sigmoid of 2u.
  template <class A>
  static SHAKEDOWN_KERNEL A gate(A x) {
    return Sigmoid{}(static_cast<A>(2 * kSlope) * x * (1 + static_cast<A>(kCubic) * x * x));
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x) const {
    return x * gate(x);
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x, A gradient) const {
    const A open = gate(x);
    const A inner = static_cast<A>(2 * kSlope) * (1 + static_cast<A>(3 * kCubic) * x * x);
    return gradient * open * (1 + x * (1 - open) * inner);
  }
};

struct GeluOptions {
  bool tanh = false;
};

template <class Exec, class T>
std::unique_ptr<Op> make_gelu(Exec& exec, const OpSpec& spec) {
  using Exact = std::conditional_t<sizeof(T) == 2, NarrowGelu, Gelu>;
  return spec.node.options<GeluOptions>().tanh
             ? make_kernel<Activation<Exec, T, TanhGelu>>(exec, spec)
             : make_kernel<Activation<Exec, T, Exact>>(exec, spec);
}

struct Mish {
  template <class A>
  static SHAKEDOWN_KERNEL A gate(A x) {
    return std::tanh(std::log1p(std::exp(x)));
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x) const {
    return x * gate(x);
  }
  template <class A>
  SHAKEDOWN_KERNEL A operator()(A x, A gradient) const {
    const A open = gate(x);
    return gradient * (open + x * (1 - open * open) * Sigmoid{}(x));
  }
};

// The rarer functions share one kernel, which keeps the build short.
struct RareFunction {
  enum class Kind { scale, relu6, leaky_relu, elu, silu, hardsigmoid, hardswish };

  Kind kind = Kind::scale;
  double slope = 1;  // Of scale, and of leaky_relu below 0.
  double offset = 0;
};

// Without `gradient` the function itself, and with it the input's gradient.
template <class T, class A = Wide<T>>
struct ApplyRareFunction {
  RareFunction function;
  const T* in = nullptr;
  const T* gradient = nullptr;
  T* out = nullptr;

  struct Point {
    A value;
    A slope;
  };

  // NaN stays NaN.
  static SHAKEDOWN_KERNEL Point clamped(A x, A low, A high) {
    if (x <= low) return {low, 0};
    return x >= high ? Point{high, 0} : Point{x, 1};
  }

  SHAKEDOWN_KERNEL Point at(A x) const {
    const auto slope = static_cast<A>(function.slope);
    switch (function.kind) {
      case RareFunction::Kind::scale:
        return {multiply_add(slope, x, static_cast<A>(function.offset)), slope};
      case RareFunction::Kind::relu6: return clamped(x, 0, 6);
      case RareFunction::Kind::leaky_relu: return x > 0 ? Point{x, 1} : Point{slope * x, slope};
      case RareFunction::Kind::elu: return x > 0 ? Point{x, 1} : Point{std::expm1(x), std::exp(x)};
      case RareFunction::Kind::silu: {
        const A gate = Sigmoid{}(x);
        return {x * gate, gate * (1 + x * (1 - gate))};
      }
      case RareFunction::Kind::hardsigmoid:
      case RareFunction::Kind::hardswish: break;
    }
    const Point ramp = clamped(x, -3, 3);
    const Point gate{(ramp.value + 3) / 6, ramp.slope / 6};
    if (function.kind == RareFunction::Kind::hardsigmoid) return gate;
    return {x * gate.value, gate.value + x * gate.slope};
  }

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Point point = at(static_cast<A>(in[i]));
    out[i] = static_cast<T>(gradient == nullptr ? point.value
                                                : point.slope * static_cast<A>(gradient[i]));
  }
};

template <class Exec, class T>
class RareActivation : public Op {
 public:
  RareActivation(Exec& exec, const OpSpec& spec)
      : exec_(exec), function_(spec.node.options<RareFunction>()) {}

  void forward(const Operands& tensors) override { apply(tensors, {}, tensors.output); }
  void backward(const Operands& tensors) override {
    apply(tensors, tensors.output_gradient, tensors.input_gradients[0]);
  }

 private:
  void apply(const Operands& tensors, TensorView gradient, TensorView out) {
    exec_.for_each(out.elements, ApplyRareFunction<T>{function_, tensors.inputs[0].as<T>(),
                                                      gradient.as<T>(), out.as<T>()});
  }

  Exec& exec_;
  RareFunction function_;
};

template <class Exec, class T>
Kernels<Exec> activations_kernels() {
  return {{"relu", make_kernel<Activation<Exec, T, Relu>>},
          {"tanh", make_kernel<Activation<Exec, T, Tanh>>},
          {"sigmoid", make_kernel<Activation<Exec, T, Sigmoid>>},
          {"mish", make_kernel<Activation<Exec, T, Mish>>},
          {"gelu", make_gelu<Exec, T>},
          {"scale", make_kernel<RareActivation<Exec, T>>},
          {"relu6", make_kernel<RareActivation<Exec, T>>},
          {"leaky_relu", make_kernel<RareActivation<Exec, T>>},
          {"elu", make_kernel<RareActivation<Exec, T>>},
          {"silu", make_kernel<RareActivation<Exec, T>>},
          {"hardsigmoid", make_kernel<RareActivation<Exec, T>>},
          {"hardswish", make_kernel<RareActivation<Exec, T>>}};
}

}  // namespace shakedown
