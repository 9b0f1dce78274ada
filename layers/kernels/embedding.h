#pragma once

#include "worker/replica/ops/engine.h"
#include "worker/replica/ops/executor.h"

namespace shakedown {

struct EmbeddingOptions {
  Index padding = -1;  // The id whose row gets no gradient.
};

struct Tokens {
  const std::uint32_t* ids;
  Index length;
  std::uint32_t count;
  Index width;

  // A corrupt id must show in the digests, and not as an illegal access.
  SHAKEDOWN_KERNEL Index at(Index position) const {
    const std::uint32_t id = ids[position];
    return id < count ? id : id % count;
  }
};

template <class T, class Stored>
struct LookUp {
  Tokens tokens;
  const Stored* table;
  T* out;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    out[i] = static_cast<T>(table[tokens.at(i / tokens.width) * tokens.width + i % tokens.width]);
  }
};

// Each row of the table gathers its own tokens, so the order of the sum is fixed.
template <class T>
struct GatherTokens {
  Tokens tokens;
  const T* out_gradient;
  Wide<T>* table_gradient;
  Index padding;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index id, const Team& team) const {
    Wide<T>* sums = table_gradient + id * tokens.width;
    team.each(tokens.width, [&](Index c) { sums[c] = 0; });
    // Most of a large vocabulary is in no stretch of the text, and the team finds that out at once.
    constexpr Index kStretch = 256;
    for (Index first = 0; first < tokens.length && id != padding; first += kStretch) {
      int left = team.sum(std::min(Index{kStretch}, tokens.length - first),
                          [&](Index i) { return tokens.at(first + i) == id ? 1 : 0; });
      for (Index position = first; left > 0 && position < tokens.length; ++position) {
        if (tokens.at(position) != id) continue;
        const T* gradient = out_gradient + position * tokens.width;
        team.each(tokens.width, [&](Index c) { sums[c] += static_cast<Wide<T>>(gradient[c]); });
        --left;
      }
    }
  }
};

// As under autocast, the table keeps its full precision. One that was gathered is already rounded,
// which gives the same output.
template <class Exec, class T>
class Embedding : public Op {
 public:
  Embedding(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        table_(spec.node.parameters[0].dims),
        padding_(spec.node.options<EmbeddingOptions>().padding) {}

  void forward(const Operands& tensors) override {
    const TensorView table = tensors.parameters[0];
    const auto look_up = [&]<class Stored>(const Stored* values) {
      exec_.for_each(tensors.output.elements,
                     LookUp<T, Stored>{tokens(tensors), values, tensors.output.as<T>()});
    };
    table.type == tensors.output.type ? look_up(table.as<T>()) : look_up(table.as<Wide<T>>());
  }
  void backward(const Operands& tensors) override {
    exec_.for_each_row(table_[0],
                       GatherTokens<T>{tokens(tensors), tensors.output_gradient.as<T>(),
                                       tensors.parameter_gradients[0].as<Wide<T>>(), padding_});
  }

 private:
  Tokens tokens(const Operands& tensors) const {
    return {tensors.inputs[0].as<std::uint32_t>(), tensors.inputs[0].elements,
            static_cast<std::uint32_t>(table_[0]), table_[1]};
  }

  Exec& exec_;
  Dims table_;
  Index padding_;
};

template <class Exec, class T>
Kernels<Exec> embedding_kernels() {
  return {{"embedding", make_kernel<Embedding<Exec, T>>}};
}

}  // namespace shakedown
