// The layers that read several others.
#pragma once

#include "worker/replica/ops/elementwise.h"
#include "worker/replica/ops/layout.h"

namespace shakedown {

inline constexpr std::size_t kMaxFactors = 8;

template <class Exec, class T>
class Add : public Op {
 public:
  Add(Exec& exec, const OpSpec& /*spec*/) : exec_(exec) {}

  void forward(const Operands& tensors) override {
    sum_tensors<T>(exec_, tensors.inputs, tensors.output);
  }
  // The step plan hands the output's gradient to the inputs as it is.
  void backward(const Operands& /*tensors*/) override {}

 private:
  Exec& exec_;
};

// A factor is as large as the product, or a gate with one value for each sample and channel.
template <class T>
struct ProductTerms {
  std::array<const T*, kMaxFactors> factors{};
  std::array<bool, kMaxFactors> gates{};
  int count = 0;
  Channels channels;
  Index sample_elements = 0;

  // Of an element, times `first`, and without the factor `left_out`.
  SHAKEDOWN_KERNEL Wide<T> product(Index element, Wide<T> first, int left_out) const {
    const Index gate = element / sample_elements * channels.count + channels.channel_of(element);
    for (int k = 0; k < count; ++k) {
      if (k != left_out) first *= static_cast<Wide<T>>(factors[k][gates[k] ? gate : element]);
    }
    return first;
  }
};

// Without `gradient` the product itself, and with it the gradient of a whole factor.
template <class T>
struct Multiply {
  ProductTerms<T> terms;
  const T* gradient;
  int left_out;
  T* out;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Wide<T> first = gradient == nullptr ? 1 : static_cast<Wide<T>>(gradient[i]);
    out[i] = static_cast<T>(terms.product(i, first, left_out));
  }
};

template <class T>
struct GateGradient {
  Multiply<T> of;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index gate, const Team& team) const {
    const Channels& channels = of.terms.channels;
    const Index pixels = of.terms.sample_elements / channels.count;
    const Wide<T> sum = team.sum(pixels, [&](Index pixel) {
      const Index i =
          channels.element_of(gate % channels.count, gate / channels.count * pixels + pixel);
      return of.terms.product(i, static_cast<Wide<T>>(of.gradient[i]), of.left_out);
    });
    team.each(1, [&](Index /*first*/) { of.out[gate] = static_cast<T>(sum); });
  }
};

template <class Exec, class T>
class Mul : public Op {
 public:
  Mul(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        channels_(channels_of(spec.graph, spec.node)),
        sample_elements_(count_elements(spec.node.shape)) {}

  void forward(const Operands& tensors) override {
    exec_.for_each(channels_.elements(),
                   Multiply<T>{terms(tensors), nullptr, -1, tensors.output.as<T>()});
  }

  void backward(const Operands& tensors) override {
    const ProductTerms<T> all = terms(tensors);
    for (int k = 0; k < all.count; ++k) {
      const TensorView out = tensors.input_gradients[k];
      if (out.data == nullptr) continue;
      const Multiply<T> work{all, tensors.output_gradient.as<T>(), k, out.as<T>()};
      all.gates.at(k) ? exec_.for_each_row(out.elements, GateGradient<T>{work})
                      : exec_.for_each(out.elements, work);
    }
  }

 private:
  ProductTerms<T> terms(const Operands& tensors) const {
    ProductTerms<T> all{
        {}, {}, static_cast<int>(tensors.inputs.size()), channels_, sample_elements_};
    for (int k = 0; k < all.count; ++k) {
      all.factors.at(k) = tensors.inputs[k].as<T>();
      all.gates.at(k) = tensors.inputs[k].elements < channels_.elements();
    }
    return all;
  }

  Exec& exec_;
  Channels channels_;
  Index sample_elements_;
};

// Between a tensor and its part of each row of a wider one.
template <class T>
struct CopyPart {
  T* part;
  T* whole;
  Index part_row;
  Index whole_row;
  bool into_whole;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    T& placed = whole[i / part_row * whole_row + i % part_row];
    (into_whole ? placed : part[i]) = into_whole ? part[i] : placed;
  }
};

template <class Exec, class T>
class Concat : public Op {
 public:
  Concat(Exec& exec, const OpSpec& spec)
      : exec_(exec), rows_(channels_of(spec.graph, spec.node).outer) {}

  void forward(const Operands& tensors) override {
    copy(tensors, tensors.inputs, tensors.output, true);
  }
  void backward(const Operands& tensors) override {
    copy(tensors, tensors.input_gradients, tensors.output_gradient, false);
  }

 private:
  void copy(const Operands& tensors, const std::vector<TensorView>& parts, TensorView whole,
            bool into_whole) {
    T* start = whole.as<T>();
    for (std::size_t k = 0; k < parts.size(); ++k) {
      const Index row = tensors.inputs[k].elements / rows_;
      if (parts[k].data != nullptr) {
        exec_.for_each(parts[k].elements, CopyPart<T>{parts[k].as<T>(), start, row,
                                                      whole.elements / rows_, into_whole});
      }
      start += row;
    }
  }

  Exec& exec_;
  Index rows_;
};

template <class Exec, class T>
Kernels<Exec> joins_kernels() {
  return {{"add", make_kernel<Add<Exec, T>>},
          {"mul", make_kernel<Mul<Exec, T>>},
          {"concat", make_kernel<Concat<Exec, T>>}};
}

}  // namespace shakedown
