// The `native` engine: every layer of this folder, on one executor.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include "worker/replica/ops/attention.h"
#include "worker/replica/ops/batch_norm.h"
#include "worker/replica/ops/bias.h"
#include "worker/replica/ops/conv2d.h"
#include "worker/replica/ops/curves.h"
#include "worker/replica/ops/data.h"
#include "worker/replica/ops/elementwise.h"
#include "worker/replica/ops/embedding.h"
#include "worker/replica/ops/joins.h"
#include "worker/replica/ops/layer_norm.h"
#include "worker/replica/ops/linear.h"
#include "worker/replica/ops/lstm.h"
#include "worker/replica/ops/move.h"
#include "worker/replica/ops/opaque.h"
#include "worker/replica/ops/optimizer.h"
#include "worker/replica/ops/pool.h"
#include "worker/replica/ops/softmax.h"

namespace shakedown {

struct RepeatWord {
  std::uint64_t* words;
  const std::int32_t* sources;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    if (sources[i] != i) words[i] = words[sources[i]];
  }
};

template <class T>
struct Accumulate {
  const T* term;
  Wide<T>* total;
  bool first;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    total[i] = (first ? 0 : total[i]) + static_cast<Wide<T>>(term[i]);
  }
};

struct AlterByte {
  unsigned char* bytes;
  std::uint64_t set;
  std::uint64_t flip;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    bytes[i] = static_cast<unsigned char>((bytes[i] | set >> 8 * i) ^ flip >> 8 * i);
  }
};

// Copies elements of any type, as so many 16-bit parts.
struct GatherChannel {
  const std::uint16_t* in = nullptr;
  std::uint16_t* out = nullptr;
  Channels channels;
  Index channel = 0;
  Index first = 0;
  Index parts = 0;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index element = channels.element_of(channel, first + i);
    for (Index k = 0; k < parts; ++k) out[i * parts + k] = in[element * parts + k];
  }
};

template <class Exec>
class NativeEngine : public Engine {
 public:
  explicit NativeEngine(Exec exec) : exec_(std::move(exec)) {}

  std::unique_ptr<Op> make_op(const OpSpec& spec) override {
    return with_type<Exec>(spec.graph.activation_type,
                           [&]<class T>() { return make_typed<T>(spec); });
  }

  std::unique_ptr<Op> with_bias(const OpSpec& spec, std::unique_ptr<Op> op) override {
    return with_type<Exec>(spec.graph.activation_type, [&]<class T>() -> std::unique_ptr<Op> {
      return std::make_unique<WithBias<Exec, T>>(exec_, spec, std::move(op));
    });
  }

  void fill(TensorView tensor, Uniform values, std::uint64_t key) override {
    with_type<Exec>(tensor.type, [&]<class T>() { fill_randomly<T>(exec_, tensor, values, key); });
  }

  void draw(const Draw& draw) override {
    const TensorView value = draw.value;
    with_type<Exec>(
        draw.autocast.data != nullptr ? draw.autocast.type : value.type, [&]<class T>() {
          using A = Wide<T>;
          with_lanes<A>(are_aligned(value.data) ? value.elements : 1, [&]<int W>() {
            exec_.tally(value.elements / W,
                        DrawParameter<T, W>{value.as<A>(),
                                            draw.autocast.as<T>(),
                                            draw.variance.as<A>(),
                                            draw.momentum.as<A>(),
                                            draw.initial,
                                            draw.keys,
                                            {value.claim<W>(), draw.autocast.claim<W>()}});
          });
        });
  }

  void sum(const std::vector<TensorView>& terms, TensorView total) override {
    with_type<Exec>(total.type, [&]<class T>() { sum_tensors<T>(exec_, terms, total); });
  }

  void accumulate(TensorView term, TensorView total, bool first) override {
    with_type<Exec>(term.type, [&]<class T>() {
      exec_.for_each(total.elements, Accumulate<T>{term.as<T>(), total.as<Wide<T>>(), first});
    });
  }

  void quantize(TensorView gradient, TensorView fixed, FixedPoint format,
                std::uint64_t* counters) override {
    with_type<Exec>(gradient.type, [&]<class T>() {
      with_lanes<T>(are_aligned(fixed.data) ? gradient.elements : 1, [&]<int W>() {
        exec_.tally(gradient.elements / W, Quantize<T, W>{gradient.as<T>(),
                                                          fixed.as<std::int32_t>(),
                                                          format,
                                                          {counters, counters + 1, counters + 2,
                                                           gradient.claim<W>(), fixed.claim<W>()}});
      });
    });
  }

  void update(const Update& update) override {
    with_type<Exec>(update.value.type, [&]<class T>() {
      using A = Wide<T>;
      with_lanes<A>(update.has_lanes() ? update.value.elements : 1, [&]<int W>() {
        const Totals<5> digests = {update.value.claim<W>(), update.momentum.claim<W>(),
                                   update.variance.claim<W>(), update.of_bucket[0],
                                   update.of_bucket[1]};
        exec_.tally(update.value.elements / W,
                    SgdUpdate<A, W>{update.value.as<A>(), update.momentum.as<A>(),
                                    update.variance.as<A>(), update.summed.as<std::int32_t>(),
                                    update.unscale, update.in_bucket, digests});
      });
    });
  }

  void find_largest(TensorView tensor, std::uint64_t* largest) override {
    with_type<Exec>(tensor.type, [&]<class T>() {
      exec_.for_each(tensor.elements, FindLargest<T>{tensor.as<T>(), largest});
    });
  }

  void repeat_words(std::uint64_t* words, TensorView sources) override {
    exec_.for_each(sources.elements, RepeatWord{words, sources.as<std::int32_t>()});
  }

  void alter(TensorView tensor, std::int64_t element, std::uint64_t set,
             std::uint64_t flip) override {
    const Index size = size_of(tensor.type);
    exec_.for_each(size, AlterByte{tensor.as<unsigned char>() + element * size, set, flip});
  }

  void gather(TensorView tensor, const Channels& channels, std::int64_t channel, std::int64_t first,
              TensorView values) override {
    exec_.for_each(values.elements,
                   GatherChannel{tensor.as<std::uint16_t>(), values.as<std::uint16_t>(), channels,
                                 channel, first, size_of(tensor.type) / 2});
  }

 private:
  template <class T>
  std::unique_ptr<Op> make_typed(const OpSpec& spec) {
    switch (spec.node.kind) {
      case LayerKind::input: return make<Input<Exec, T>>(spec);
      case LayerKind::conv2d: return make<Conv2d<Exec, T>>(spec);
      case LayerKind::batch_norm: return make<BatchNorm<Exec, T>>(spec);
      case LayerKind::linear: return make<Linear<Exec, T>>(spec);
      case LayerKind::max_pool:
      case LayerKind::avg_pool:
      case LayerKind::global_avg_pool: return make<Pool<Exec, T>>(spec);
      case LayerKind::relu: return make<Activation<Exec, T, Relu>>(spec);
      case LayerKind::tanh: return make<Activation<Exec, T, Tanh>>(spec);
      case LayerKind::add: return make<Add<Exec, T>>(spec);
      case LayerKind::move:
      case LayerKind::parameter:
      case LayerKind::unused: return make<Move<Exec, T>>(spec);
      case LayerKind::curve: return make<Curved<Exec, T>>(spec);
      case LayerKind::opaque: return make<Opaque<Exec, T>>(spec);
      case LayerKind::sigmoid: return make<Activation<Exec, T, Sigmoid>>(spec);
      case LayerKind::gelu:
        return make<Activation<Exec, T, std::conditional_t<sizeof(T) == 2, NarrowGelu, Gelu>>>(
            spec);
      case LayerKind::mish: return make<Activation<Exec, T, Mish>>(spec);
      case LayerKind::softmax:
      case LayerKind::log_softmax: return make<Softmax<Exec, T>>(spec);
      case LayerKind::layer_norm: return make<LayerNorm<Exec, T>>(spec);
      case LayerKind::dropout: return make<Dropout<Exec, T>>(spec);
      case LayerKind::mul: return make<Mul<Exec, T>>(spec);
      case LayerKind::concat: return make<Concat<Exec, T>>(spec);
      case LayerKind::embedding: return make<Embedding<Exec, T>>(spec);
      case LayerKind::lstm: return make<Lstm<Exec, T>>(spec);
      case LayerKind::attention: return make<Attention<Exec, T>>(spec);
      case LayerKind::drill: break;
      case LayerKind::loss:
        return spec.graph.cross_entropy ? make<CrossEntropy<Exec, T>>(spec)
                                        : make<MeanSquaredError<Exec, T>>(spec);
    }
    throw std::logic_error("unknown kind of layer");
  }

  template <class Layer>
  std::unique_ptr<Op> make(const OpSpec& spec) {
    return std::make_unique<Layer>(exec_, spec);
  }

  Exec exec_;
};

}  // namespace shakedown
