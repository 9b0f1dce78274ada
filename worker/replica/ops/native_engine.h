// The `native` engine: every layer of layers/kernels, on one executor.
#pragma once

#include <memory>
#include <stdexcept>
#include <utility>

#include "worker/replica/ops/bias.h"
#include "worker/replica/ops/data.h"
#include "worker/replica/ops/elementwise.h"
#include "worker/replica/ops/optimizer.h"
#include "worker/replica/ops/shards.h"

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

// Copies elements of any type, byte by byte.
struct GatherChannel {
  const std::uint8_t* in = nullptr;
  std::uint8_t* out = nullptr;
  Channels channels;
  Index channel = 0;
  Index first = 0;
  Index size = 0;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index element = channels.element_of(channel, first + i);
    for (Index k = 0; k < size; ++k) out[i * size + k] = in[element * size + k];
  }
};

// Defined in layers/kernels/all.h, which the build writes from the names of that folder's files.
template <class Exec, class T>
Kernels<Exec> all_kernels();  // NOLINT(readability-redundant-declaration)

template <class Exec>
class NativeEngine : public Engine {
 public:
  explicit NativeEngine(Exec exec) : exec_(std::move(exec)) {}

  std::unique_ptr<Op> make_op(const OpSpec& spec) override {
    const auto of_type = [&]<class T>() { return all_kernels<Exec, T>(); };
    for (const Kernel<Exec>& kernel : with_type<Exec>(spec.graph.activation_type, of_type)) {
      if (kernel.layer == spec.node.kind_name) return kernel.make(exec_, spec);
    }
    throw std::logic_error("layers/kernels has no kernel for " + spec.node.kind_name);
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
                                            draw.key,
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
        exec_.tally(gradient.elements / W,
                    Quantize<T, W>{gradient.as<T>(),
                                   fixed.as<std::int32_t>(),
                                   {format, counters},
                                   {counters + kNonzero, gradient.claim<W>(), fixed.claim<W>()}});
      });
    });
  }

  void update(const Update& update) override {
    const LoneSum& lone = update.lone;
    const bool is_lone = lone.gradient.data != nullptr;
    with_type<Exec>(is_lone ? lone.gradient.type : update.value.type, [&]<class T>() {
      using A = Wide<T>;
      with_lanes<A>(update.has_lanes() ? update.value.elements : 1, [&]<int W>() {
        OptimizerUpdate<T, W> work{
            {update.value.as<A>(), update.momentum.as<A>(), update.variance.as<A>()},
            update.summed.as<std::int32_t>(),
            lone.gradient.as<T>(),
            {lone.format, lone.counters},
            static_cast<A>(update.unscale),
            update.in_bucket,
            update.stores || W == 1,
            {is_lone ? lone.counters + kNonzero : nullptr, lone.digests[0], lone.digests[1],
             update.of_bucket[0], update.of_bucket[1], update.value.claim<W>(),
             update.momentum.claim<W>(), update.variance.claim<W>(), update.of_results[0],
             update.of_results[1], update.of_results[2]}};
        work.is_usual = !work.stores && update.of_results[2] != nullptr;
        exec_.tally(update.value.elements / W, work);
      });
    });
  }

  void unpack(const Unpack& unpack) override { unpack_shards(exec_, unpack); }
  void pack(const Pack& pack) override { pack_shards(exec_, pack); }

  void sum_blocks(TensorView values, TensorView bounds) override {
    with_reduce_type<Exec>(values.type, [&]<class T>() {
      exec_.for_each(bounds.elements / 2, SumBlock<T>{values.as<T>(), bounds.as<double>()});
    });
  }

  void check_bounds(TensorView sums, TensorView bounds, Index terms,
                    std::uint64_t* count) override {
    with_reduce_type<Exec>(sums.type, [&]<class T>() {
      exec_.tally(
          bounds.elements / 2,
          CheckBlock<T>{
              sums.as<T>(), bounds.as<double>(), rounding_bound(sums.type, terms), {count}});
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
                   GatherChannel{tensor.as<std::uint8_t>(), values.as<std::uint8_t>(), channels,
                                 channel, first, size_of(tensor.type)});
  }

 private:
  Exec exec_;
};

}  // namespace shakedown
