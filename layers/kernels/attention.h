// Scaled dot-product attention, one head of one sample at a time, as matrix products in the wide
// type. The backward pass works the probabilities out again from each query's saved log-sum.
#pragma once

#include <cmath>
#include <memory>

#include "worker/replica/ops/engine.h"

namespace shakedown {

struct AttentionOptions {
  Index heads = 0;
  bool causal = false;
};

// Between one head's columns of a tensor and a [length, depth] matrix.
template <class T>
struct MoveHead {
  T* head;
  Wide<T>* matrix;
  Index depth;
  Index row_stride;
  bool into_matrix;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    T& placed = head[i / depth * row_stride + i % depth];
    if (into_matrix) {
      matrix[i] = static_cast<Wide<T>>(placed);
    } else {
      placed = static_cast<T>(matrix[i]);
    }
  }
};

// Turns a query's scores into probabilities, and in the backward pass the gradients of those into
// the gradients of the scores.
template <class A>
struct AttendRow {
  A* scores;
  A* gradients;  // Null in the forward pass.
  A* log_sums;
  Index length;
  A scale;
  bool causal;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index query, const Team& team) const {
    A* row = scores + query * length;
    const Index seen = causal ? query + 1 : length;
    const A log_sum = gradients == nullptr ? find_log_sum(row, seen, team) : log_sums[query];
    team.each(length, [&](Index k) { row[k] = k < seen ? std::exp(row[k] * scale - log_sum) : 0; });
    if (gradients == nullptr)
      return team.each(1, [&](Index /*first*/) { log_sums[query] = log_sum; });
    A* pull = gradients + query * length;
    const A mean = team.sum(seen, [&](Index k) { return row[k] * pull[k]; });
    team.each(length, [&](Index k) { pull[k] = row[k] * (pull[k] - mean) * scale; });
  }

  template <class Team>
  SHAKEDOWN_KERNEL A find_log_sum(const A* row, Index seen, const Team& team) const {
    const A largest = team.max(seen, [&](Index k) { return row[k] * scale; });
    return largest +
           std::log(team.sum(seen, [&](Index k) { return std::exp(row[k] * scale - largest); }));
  }
};

template <class Exec, class T>
class Attention : public Op {
 public:
  Attention(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        options_(spec.node.options<AttentionOptions>()),
        asks_for_cudnn_(Exec::kOnGpu && spec.graph.use_cudnn),
        heads_(spec.graph.batch * options_.heads),
        length_(spec.node.shape[0]),
        width_(spec.node.shape[1]),
        depth_(width_ / options_.heads) {
    const GemmSpec::Matrix head{depth_, kAlignment};
    const GemmSpec::Matrix square{length_, kAlignment};
    const DType type = spec.graph.master_type;
    const bool tf32 = spec.graph.tf32;
    compare_ = exec.plan_gemm(
        {length_, length_, depth_, head, {depth_, kAlignment, true}, square, type, tf32});
    mix_ = exec.plan_gemm({length_, depth_, length_, square, head, head, type, tf32});
    mix_back_ = exec.plan_gemm(
        {length_, depth_, length_, {length_, kAlignment, true}, head, head, type, tf32});
  }

  void forward(const Operands& tensors) override {
    const Matrices at = matrices();
    for (Index head = 0; head < heads_; ++head) {
      attend(tensors, head, at, nullptr);
      mix_->run(at.scores, at.parts[2], at.result);
      move(tensors.output, 1, 0, head, at.result, false);
    }
  }

  void backward(const Operands& tensors) override {
    const Matrices at = matrices();
    for (Index head = 0; head < heads_; ++head) {
      move(tensors.output_gradient, 1, 0, head, at.out_gradient, true);
      attend(tensors, head, at, at.score_gradients);
      const auto emit = [&](Index part, Gemm& product, const A* left, const A* right) {
        product.run(left, right, at.result);
        move(tensors.input_gradients[0], 3, part, head, at.result, false);
      };
      emit(0, *mix_, at.score_gradients, at.parts[1]);
      emit(1, *mix_back_, at.score_gradients, at.parts[0]);
      emit(2, *mix_back_, at.scores, at.out_gradient);
    }
  }

  std::string algorithm() const override {
    return compare_->algorithm() + mix_->algorithm() + mix_back_->algorithm();
  }

  std::string gap() const override {
    return asks_for_cudnn_ ? "cuDNN's fused attention: it has no deterministic kernel for this "
                             "device, precision and head size, so the native one ran"
                           : "";
  }

 private:
  using A = Wide<T>;
  static constexpr Index kAlignment = 256;

  struct Matrices {
    std::array<A*, 3> parts;  // The queries, the keys and the values.
    A* out_gradient;
    A* result;
    A* scores;
    A* score_gradients;
  };

  Matrices matrices() {
    const auto padded = [](Index count) {
      return (count + kAlignment - 1) / kAlignment * kAlignment;
    };
    const Index head = padded(length_ * depth_);
    const Index square = padded(length_ * length_);
    A* at = static_cast<A*>(exec_.scratch((5 * head + 2 * square) * Index{sizeof(A)}));
    return {{at, at + head, at + 2 * head},
            at + 3 * head,
            at + 4 * head,
            at + 5 * head,
            at + 5 * head + square};
  }

  void attend(const Operands& tensors, Index head, const Matrices& at, A* gradients) {
    for (Index part = 0; part < 3; ++part)
      move(tensors.inputs[0], 3, part, head, at.parts.at(part), true);
    compare_->run(at.parts[0], at.parts[1], at.scores);
    if (gradients != nullptr) compare_->run(at.out_gradient, at.parts[2], gradients);
    exec_.for_each_row(
        length_, AttendRow<A>{at.scores, gradients, tensors.saved[0].as<A>() + head * length_,
                              length_, 1 / std::sqrt(static_cast<A>(depth_)), options_.causal});
  }

  // Of one part of a tensor whose rows have that many.
  void move(TensorView tensor, Index parts, Index part, Index head, A* matrix, bool into_matrix) {
    const Index row = parts * width_;
    T* first = tensor.as<T>() + head / options_.heads * length_ * row + part * width_ +
               head % options_.heads * depth_;
    exec_.for_each(length_ * depth_, MoveHead<T>{first, matrix, depth_, row, into_matrix});
  }

  Exec& exec_;
  AttentionOptions options_;
  bool asks_for_cudnn_;
  Index heads_;  // Of all samples.
  Index length_;
  Index width_;
  Index depth_;
  std::unique_ptr<Gemm> compare_;
  std::unique_ptr<Gemm> mix_;
  std::unique_ptr<Gemm> mix_back_;
};

template <class Exec, class T>
Kernels<Exec> attention_kernels() {
  return {{"dot_product_attention", make_kernel<Attention<Exec, T>>}};
}

}  // namespace shakedown
