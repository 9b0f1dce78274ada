// Scaled dot-product attention, one head of one sample at a time, as matrix products in the wide
// type. The backward pass works the probabilities out again from each query's saved log-sum.
#pragma once

#include <cmath>
#include <memory>

#include "worker/replica/ops/data.h"

namespace shakedown {

enum AttentionPart { kQueries, kKeys, kValues, kAttentionParts };

// Which keys a query sees.
struct AttentionMask {
  Index keys = 0;
  bool causal = false;
  Index window = 0;  // As many as there are keys, if there is none.

  SHAKEDOWN_KERNEL Index first(Index query) const {
    return std::max<Index>(end(query) - window, 0);
  }
  SHAKEDOWN_KERNEL Index end(Index query) const { return causal ? query + 1 : keys; }
};

struct AttentionOptions {
  // Some neighbouring columns of one of the inputs, head after head.
  struct Part {
    std::size_t input = 0;
    Index first = 0;
    Index heads = 0;
    Index length = 0;  // These two are the input's shape.
    Index width = 0;
  };

  std::array<Part, kAttentionParts> parts;
  Index depth = 0;
  AttentionMask mask;
  double scale = 1;
  double dropout = 0;  // If there is any, the second saved tensor has the key of its draws.

  Index heads() const { return parts[kQueries].heads; }
  Index sharers() const { return heads() / parts[kKeys].heads; }  // Of a head of keys and values.
  Part output() const { return {0, 0, heads(), parts[kQueries].length, heads() * depth}; }
};

// What dropout multiplies a probability by. `pair` counts the keys of all queries of all heads.
SHAKEDOWN_KERNEL double dropout_factor(double dropout, std::uint32_t key, Index pair) {
  return static_cast<double>(random_bits(mix(key), pair)) < dropout * 0x1p64 ? 0
                                                                             : 1 / (1 - dropout);
}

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

template <class A>
struct AddMatrix {
  const A* term;
  A* total;

  SHAKEDOWN_KERNEL void operator()(Index i) const { total[i] += term[i]; }
};

// Turns a query's scores into probabilities, and in the backward pass the gradients of those into
// the gradients of the scores.
template <class A>
struct AttendRow {
  A* scores;
  A* gradients;  // Null in the forward pass.
  A* log_sums;   // Of all heads.
  Index first_query = 0;
  AttentionMask mask;
  A scale;
  double dropout = 0;
  const std::uint32_t* key = nullptr;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index query, const Team& team) const {
    A* row = scores + query * mask.keys;
    A& saved = log_sums[first_query + query];
    const auto sees = [&](Index k) { return k >= mask.first(query) && k < mask.end(query); };
    const auto score = [&](Index k) {
      return sees(k) ? row[k] * scale : -static_cast<A>(HUGE_VAL);
    };
    const auto kept = [&](Index k) {
      const Index pair = (first_query + query) * mask.keys + k;
      return key == nullptr ? 1 : static_cast<A>(dropout_factor(dropout, *key, pair));
    };
    const A log_sum = gradients == nullptr ? find_log_sum(mask.end(query), score, team) : saved;
    team.each(mask.keys, [&](Index k) { row[k] = sees(k) ? std::exp(score(k) - log_sum) : 0; });
    if (gradients == nullptr) {
      team.each(1, [&](Index /*first*/) { saved = log_sum; });
    } else {
      A* pull = gradients + query * mask.keys;
      const A mean = team.sum(mask.end(query), [&](Index k) { return row[k] * pull[k] * kept(k); });
      team.each(mask.keys, [&](Index k) { pull[k] = row[k] * (pull[k] * kept(k) - mean) * scale; });
    }
    team.each(key == nullptr ? 0 : mask.keys, [&](Index k) { row[k] *= kept(k); });
  }

  template <class Score, class Team>
  static SHAKEDOWN_KERNEL A find_log_sum(Index end, const Score& score, const Team& team) {
    const A largest = team.max(end, score);
    return largest + std::log(team.sum(end, [&](Index k) { return std::exp(score(k) - largest); }));
  }
};

template <class Exec, class T>
class Attention : public Op {
 public:
  Attention(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        options_(spec.node.options<AttentionOptions>()),
        asks_for_cudnn_(Exec::kOnGpu && spec.graph.use_cudnn),
        heads_(spec.graph.batch * options_.heads()),
        queries_(spec.node.shape[0]) {
    const Index keys = options_.mask.keys;
    const Index depth = options_.depth;
    const GemmSpec::Matrix head{depth, kAlignment};
    const GemmSpec::Matrix pairs{keys, kAlignment};
    const DType type = spec.graph.master_type;
    const bool tf32 = spec.graph.tf32;
    compare_ =
        exec.plan_gemm({queries_, keys, depth, head, {depth, kAlignment, true}, pairs, type, tf32});
    mix_ = exec.plan_gemm({queries_, depth, keys, pairs, head, head, type, tf32});
    mix_back_ =
        exec.plan_gemm({keys, depth, queries_, {keys, kAlignment, true}, head, head, type, tf32});
  }

  void forward(const Operands& tensors) override {
    const Matrices at = matrices();
    if (options_.dropout > 0) {
      exec_.for_each(1,
                     FillIds{tensors.saved[1].as<std::int32_t>(), kMaxDimension, tensors.data_key});
    }
    for (Index head = 0; head < heads_; ++head) {
      attend(tensors, head, at, nullptr);
      mix_->run(at.scores, at.parts[kValues], at.result);
      move(tensors.output, options_.output(), head, at.result, false);
    }
  }

  void backward(const Operands& tensors) override {
    const Matrices at = matrices();
    const auto emit = [&](AttentionPart which, Index head, A* matrix) {
      const AttentionOptions::Part& part = options_.parts[which];
      if (tensors.input_gradients[part.input].data != nullptr)
        move(tensors.input_gradients[part.input], part, head, matrix, false);
    };
    for (Index head = 0; head < heads_; ++head) {
      move(tensors.output_gradient, options_.output(), head, at.out_gradient, true);
      attend(tensors, head, at, at.score_gradients);
      mix_->run(at.score_gradients, at.parts[kKeys], at.result);
      emit(kQueries, head, at.result);
      const Index sharer = head % options_.sharers();
      for (const AttentionPart which : {kKeys, kValues}) {
        A* total = at.shared_gradients[which - kKeys];
        mix_back_->run(which == kKeys ? at.score_gradients : at.scores,
                       which == kKeys ? at.parts[kQueries] : at.out_gradient,
                       sharer == 0 ? total : at.result);
        if (sharer > 0)
          exec_.for_each(options_.mask.keys * options_.depth, AddMatrix<A>{at.result, total});
        if (sharer + 1 == options_.sharers()) emit(which, head, total);
      }
    }
  }

  std::string algorithm() const override {
    return compare_->algorithm() + mix_->algorithm() + mix_back_->algorithm();
  }

  std::string gap() const override {
    if (!asks_for_cudnn_) return "";
    return options_.dropout > 0
               ? "cuDNN's fused attention: its dropout cannot be checked, so the native one ran"
               : "cuDNN's fused attention: it has no deterministic kernel for this "
                 "device, precision and head size, so the native one ran";
  }

 private:
  using A = Wide<T>;
  static constexpr Index kAlignment = 256;

  struct Matrices {
    std::array<A*, kAttentionParts> parts;
    std::array<A*, 2> shared_gradients;  // Of the keys and the values.
    A* out_gradient;
    A* result;
    A* scores;
    A* score_gradients;
  };

  Matrices matrices() {
    const auto padded = [](Index count) {
      return (count + kAlignment - 1) / kAlignment * kAlignment;
    };
    const Index head = padded(std::max(queries_, options_.mask.keys) * options_.depth);
    const Index pairs = padded(queries_ * options_.mask.keys);
    A* at = static_cast<A*>(exec_.scratch((7 * head + 2 * pairs) * Index{sizeof(A)}));
    return {{at, at + head, at + 2 * head},
            {at + 3 * head, at + 4 * head},
            at + 5 * head,
            at + 6 * head,
            at + 7 * head,
            at + 7 * head + pairs};
  }

  void attend(const Operands& tensors, Index head, const Matrices& at, A* gradients) {
    for (int which = 0; which < (head % options_.sharers() == 0 ? kAttentionParts : 1); ++which) {
      const AttentionOptions::Part& part = options_.parts.at(which);
      move(tensors.inputs[part.input], part, head, at.parts.at(which), true);
    }
    compare_->run(at.parts[kQueries], at.parts[kKeys], at.scores);
    if (gradients != nullptr) compare_->run(at.out_gradient, at.parts[kValues], gradients);
    exec_.for_each_row(
        queries_,
        AttendRow<A>{at.scores, gradients, tensors.saved[0].as<A>(), head * queries_, options_.mask,
                     static_cast<A>(options_.scale), options_.dropout,
                     options_.dropout > 0 ? tensors.saved[1].as<std::uint32_t>() : nullptr});
  }

  // `head` counts the queries' heads of all samples.
  void move(TensorView tensor, const AttentionOptions::Part& part, Index head, A* matrix,
            bool into_matrix) {
    const Index own = head % options_.heads() * part.heads / options_.heads();
    T* first = tensor.as<T>() + head / options_.heads() * part.length * part.width + part.first +
               own * options_.depth;
    exec_.for_each(part.length * options_.depth,
                   MoveHead<T>{first, matrix, options_.depth, part.width, into_matrix});
  }

  Exec& exec_;
  AttentionOptions options_;
  bool asks_for_cudnn_;
  Index heads_;  // Of all samples.
  Index queries_;
  std::unique_ptr<Gemm> compare_;
  std::unique_ptr<Gemm> mix_;
  std::unique_ptr<Gemm> mix_back_;
};

template <class Exec, class T>
Kernels<Exec> attention_kernels() {
  return {{"dot_product_attention", make_kernel<Attention<Exec, T>>}};
}

}  // namespace shakedown
