// The layers that follow a top_k: from tokens to rows that are sorted by expert, each expert's
// product, and back to tokens.
#pragma once

#include <cmath>
#include <memory>

#include "layers/kernels/top_k.h"
#include "worker/replica/ops/digest.h"

namespace shakedown {

// Where the rows of each token lie. A corrupt number must show in the digests, and not as an
// illegal access.
struct TokenRows {
  const std::uint32_t* rows;
  Index choices;
  Index top;
  Divisor width;

  TokenRows(const Operands& tensors, Index features, Index ranks)
      : rows(tensors.routing[kRowOfChoice].as<std::uint32_t>()),
        choices(tensors.routing[kRowOfChoice].elements),
        top(ranks),
        width(features) {}

  SHAKEDOWN_KERNEL Index start(Index choice) const {
    return std::min<Index>(rows[choice], choices - 1) * width.value();
  }
};

template <class T, int W>
struct CopyToRows {
  TokenRows places;
  const T* tokens;
  T* rows;
  Totals<2> totals{};  // The digests of those two.

  SHAKEDOWN_KERNEL Counts<2> operator()(Index i) const {
    const Index token = i * W / places.width;
    const auto place = [&](Index rank) {
      return places.start(token * places.top + rank) + i * W - token * places.width.value();
    };
    const Packed<T, W> stored = fetch_packed<W>(tokens + i * W);
    for (Index rank = 0; rank < places.top; ++rank) store(rows + place(rank), stored);
    Counts<2> digests{};
    add_digest(digests[0], totals[0], stored, i * W);
    if constexpr (W > 1) {
      constexpr int kAtOnce = 4;
      for (Index first = 0; first < places.top && totals[1] != nullptr; first += kAtOnce) {
        std::array<Index, kAtOnce> at{};
        std::array<Packed<T, W>, kAtOnce> copies{};
        for (int k = 0; k < kAtOnce; ++k) at[k] = place(std::min(first + k, places.top - 1));
        for (int k = 0; k < kAtOnce; ++k) copies[k] = fetch_stored<W>(rows + at[k]);
        for (int k = 0; k < kAtOnce; ++k) {
          if (first + k < places.top) add_digest(digests[1], totals[1], copies[k], at[k]);
        }
      }
    }
    return digests;
  }
};

template <class T, int W, class A = Wide<T>>
struct SumRows {
  static constexpr int kAtOnce = 4;

  TokenRows places;
  const T* rows;
  const A* weights;  // Of each choice, or null.
  T* tokens;
  Totals<1> totals{};  // The digest of the rows.

  SHAKEDOWN_KERNEL Counts<1> operator()(Index i) const {
    const Index token = i * W / places.width;
    const Index end = (token + 1) * places.top;
    Lanes<T, W> sum{};
    Counts<1> digests{};
    for (Index first = token * places.top; first < end; first += kAtOnce) {
      std::array<Index, kAtOnce> at{};
      std::array<Packed<T, W>, kAtOnce> stored{};
      SHAKEDOWN_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        at[k] = places.start(std::min(first + k, end - 1)) + i * W - token * places.width.value();
        stored[k] = fetch_packed<W>(rows + at[k]);
      }
      SHAKEDOWN_UNROLL
      for (int k = 0; k < kAtOnce; ++k) {
        if (first + k >= end) break;
        const A weight = weights == nullptr ? 1 : weights[first + k];
        const Lanes<T, W> row = widen(stored[k]);
        for (int j = 0; j < W; ++j) sum[j] += weight * row[j];
        add_digest(digests[0], totals[0], stored[k], at[k]);
      }
    }
    store<W>(tokens + i * W, sum);
    return digests;
  }
};

template <class T, class Exec>
void sum_rows(Exec& exec, const TokenRows& places, TensorView rows, const Wide<T>* weights,
              TensorView tokens) {
  with_lanes<T>(places.width.value(), [&]<int W>() {
    exec.tally(tokens.elements / W,
               SumRows<T, W>{places, rows.as<T>(), weights, tokens.as<T>(), {rows.claim<W>()}});
  });
}

template <class Exec, class T>
class Dispatch : public Op {
 public:
  Dispatch(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        width_(spec.node.shape.back()),
        top_(spec.node.options<RoutingOptions>().top) {}

  void forward(const Operands& tensors) override {
    const TensorView in = tensors.inputs[0];
    const TensorView out = tensors.output;
    with_lanes<T>(width_, [&]<int W>() {
      exec_.tally(
          in.elements / W,
          CopyToRows<T, W>{
              {tensors, width_, top_}, in.as<T>(), out.as<T>(), {in.claim<W>(), out.claim<W>()}});
    });
  }
  void backward(const Operands& tensors) override {
    sum_rows<T>(exec_, {tensors, width_, top_}, tensors.output_gradient, nullptr,
                tensors.input_gradients[0]);
  }

 private:
  Exec& exec_;
  Index width_;
  Index top_;
};

template <class Exec>
class GroupedLinear : public Op {
 public:
  GroupedLinear(Exec& exec, const OpSpec& spec) : misses_fp8_(spec.graph.fp8) {
    const Dims& dims = spec.node.parameters[0].dims;
    const Index outputs = dims[1];
    const Index inputs = dims[2];
    const Index rows = spec.graph.batch * spec.node.shape[0];
    const Index alignment = std::min(spec.graph.alignment(), spec.alignments[0]);
    const auto plan = [&](Index m, Index n, Index k, bool turn_a, bool turn_b) {
      return exec.plan_gemm({.m = m,
                             .n = n,
                             .k = k,
                             .a = {turn_a ? m : k, alignment, turn_a},
                             .b = {turn_b ? k : n, alignment, turn_b},
                             .c = {n, alignment},
                             .type = spec.graph.activation_type,
                             .groups = spec.graph.groups(spec.node)});
    };
    forward_ = plan(rows, outputs, inputs, false, true);
    weight_gradient_ = plan(outputs, inputs, rows, true, false);
    input_gradient_ = plan(rows, inputs, outputs, false, false);
  }

  void forward(const Operands& tensors) override {
    forward_->run(tensors.inputs[0].data, tensors.parameters[0].data, tensors.output.data,
                  groups(tensors));
  }

  void backward(const Operands& tensors) override {
    const void* gradient = tensors.output_gradient.data;
    weight_gradient_->run(gradient, tensors.inputs[0].data, tensors.parameter_gradients[0].data,
                          groups(tensors));
    if (void* out = tensors.input_gradients[0].data)
      input_gradient_->run(gradient, tensors.parameters[0].data, out, groups(tensors));
  }

  std::string algorithm() const override { return forward_->algorithm(); }
  std::string gap() const override {
    return misses_fp8_ ? "fp8 in the products of experts: they ran in bf16" : "";
  }

 private:
  static GemmExtras groups(const Operands& tensors) {
    return {.starts = tensors.routing[kFirstRowOfExpert].as<std::int32_t>()};
  }

  bool misses_fp8_;
  std::unique_ptr<Gemm> forward_;
  std::unique_ptr<Gemm> weight_gradient_;
  std::unique_ptr<Gemm> input_gradient_;
};

// The softmax of a token's logits, measured from that of its first choice, which is the largest.
template <class T, class A = Wide<T>>
struct RouterSoftmax {
  const T* logits;
  const std::uint32_t* ids = nullptr;
  RoutingOptions options;
  A* weights;  // Of each choice.

  SHAKEDOWN_KERNEL Index chosen(Index token, Index rank) const {
    return std::min<Index>(ids[token * options.top + rank], options.experts - 1);
  }
  SHAKEDOWN_KERNEL A relative(Index token, Index expert) const {
    const T* row = logits + token * options.experts;
    return std::exp(static_cast<A>(row[expert]) - static_cast<A>(row[chosen(token, 0)]));
  }

  SHAKEDOWN_KERNEL void operator()(Index token) const {
    A total = 0;
    for (Index k = 0; k < (options.normalize ? options.top : options.experts); ++k)
      total += relative(token, options.normalize ? chosen(token, k) : k);
    for (Index rank = 0; rank < options.top; ++rank)
      weights[token * options.top + rank] = relative(token, chosen(token, rank)) / total;
  }
};

template <class T, class A = Wide<T>>
struct RouterGradient {
  RouterSoftmax<T> softmax;
  const A* weight_gradients;
  T* out;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const RoutingOptions& options = softmax.options;
    const Index token = i / options.experts;
    const Index expert = i - token * options.experts;
    const A* weights = softmax.weights + token * options.top;
    A probability = options.normalize ? 0 : weights[0] * softmax.relative(token, expert);
    A pull = 0;
    for (Index rank = 0; rank < options.top; ++rank) {
      const bool is_own = softmax.chosen(token, rank) == expert;
      pull += ((is_own ? 1 : 0) - weights[rank]) * weight_gradients[token * options.top + rank];
      if (is_own) probability = weights[rank];
    }
    out[i] = static_cast<T>(probability * pull);
  }
};

// For one choice: the gradient of its row, and that of its weight.
template <class T, int W, class A = Wide<T>>
struct CombineBackward {
  TokenRows places;
  const T* rows;
  const A* weights;
  const T* out_gradient;
  T* row_gradients;  // May be null.
  A* weight_gradients;
  Totals<1> totals{};  // The digest of the rows' gradients.

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index choice, const Team& team, Counts<1>& digests) const {
    const Index start = places.start(choice);
    const Index groups = places.width.value() / W;
    const T* gradient = out_gradient + choice / places.top * places.width.value();
    const A pull = team.sum(groups, [&](Index group) {
      const Lanes<T, W> row = load<W>(rows + start + group * W);
      const Lanes<T, W> dy = load<W>(gradient + group * W);
      A sum = 0;
      for (int k = 0; k < W; ++k) sum += row[k] * dy[k];
      return sum;
    });
    team.each(1, [&](Index /*first*/) { weight_gradients[choice] = pull; });
    const A weight = weights[choice];
    team.each(row_gradients == nullptr ? 0 : groups, [&](Index group) {
      Lanes<T, W> dy = load<W>(gradient + group * W);
      for (int k = 0; k < W; ++k) dy[k] *= weight;
      store<W>(row_gradients + start + group * W, dy);
    });
    team.each(totals[0] == nullptr ? 0 : groups, [&](Index group) {
      add_digest_of_stored<W>(digests[0], totals[0], row_gradients, start + group * W);
    });
  }
};

template <class Exec, class T>
class Combine : public Op {
 public:
  Combine(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        width_(spec.node.shape.back()),
        options_(spec.node.options<RoutingOptions>()) {}

  void forward(const Operands& tensors) override {
    exec_.for_each(tensors.output.elements / width_, softmax(tensors));
    sum_rows<T>(exec_, {tensors, width_, options_.top}, tensors.inputs[0], tensors.saved[0].as<A>(),
                tensors.output);
  }

  void backward(const Operands& tensors) override {
    const TensorView of_rows = tensors.input_gradients[0];
    const TensorView of_logits = tensors.input_gradients[1];
    A* of_weights = tensors.saved[1].as<A>();
    with_lanes<T>(width_, [&]<int W>() {
      exec_.tally_rows({tensors.saved[0].elements, 0},
                       CombineBackward<T, W>{{tensors, width_, options_.top},
                                             tensors.inputs[0].as<T>(),
                                             tensors.saved[0].as<A>(),
                                             tensors.output_gradient.as<T>(),
                                             of_rows.as<T>(),
                                             of_weights,
                                             {of_rows.claim<W>()}});
    });
    if (of_logits.data != nullptr)
      exec_.for_each(of_logits.elements,
                     RouterGradient<T>{softmax(tensors), of_weights, of_logits.as<T>()});
  }

 private:
  using A = Wide<T>;

  RouterSoftmax<T> softmax(const Operands& tensors) const {
    return {tensors.inputs[1].as<T>(), tensors.inputs[2].as<std::uint32_t>(), options_,
            tensors.saved[0].as<A>()};
  }

  Exec& exec_;
  Index width_;
  RoutingOptions options_;
};

template <class Exec, class T>
Kernels<Exec> experts_kernels() {
  return {{"dispatch", make_kernel<Dispatch<Exec, T>>},
          {"grouped_linear", make_kernel<GroupedLinear<Exec>>},
          {"combine", make_kernel<Combine<Exec, T>>}};
}

}  // namespace shakedown
