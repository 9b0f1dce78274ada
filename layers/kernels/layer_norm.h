// Layer norm over the features, and RMS norm, which is the same without a mean and a bias.
#pragma once

#include <cmath>

#include "worker/replica/ops/digest.h"
#include "worker/replica/ops/layout.h"

namespace shakedown {

struct NormOptions {
  double epsilon = 0;
  Index groups = 1;  // Of a group norm.
};

// What both passes read. A row is so many groups of W features.
template <class T, int W, class A = Wide<T>>
struct NormalisedRows {
  const T* in;
  const A* weight;
  A* mean;  // Null in an RMS norm.
  A* inverse_deviation;
  Channels channels;

  SHAKEDOWN_KERNEL A mean_of(Index row) const { return mean == nullptr ? 0 : mean[row]; }
  SHAKEDOWN_KERNEL Index groups() const { return channels.count / W; }
  SHAKEDOWN_KERNEL Index stride() const { return W > 1 ? W : channels.inner; }
  SHAKEDOWN_KERNEL Index start(Index row) const {
    return W > 1 ? row * channels.count : channels.element_of(0, row);
  }

  // The mean over a row of term(lanes, k), where lanes = read(group).
  template <class Team, class Read, class Term>
  SHAKEDOWN_KERNEL A average(const Team& team, const Read& read, const Term& term) const {
    const A sum = team.sum(groups(), [&](Index group) {
      const auto lanes = read(group);
      A part = 0;
      for (int k = 0; k < W; ++k) part += term(lanes, k);
      return part;
    });
    return sum / static_cast<A>(channels.count);
  }
};

template <class T, int W, class A = Wide<T>>
struct LayerNormForward {
  NormalisedRows<T, W> rows;
  const A* bias;
  A epsilon;
  T* out;
  Totals<1> totals;  // The digest of that.

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team, Counts<1>& digests) const {
    const auto place = [&, start = rows.start(row)](Index group) {
      return start + group * rows.stride();
    };
    const auto read = [&](Index group) { return load<W>(rows.in + place(group)); };
    const A mean = rows.mean == nullptr
                       ? 0
                       : rows.average(team, read, [](const Lanes<T, W>& x, int k) { return x[k]; });
    const A variance = rows.average(
        team, read, [&](const Lanes<T, W>& x, int k) { return (x[k] - mean) * (x[k] - mean); });
    const A inverse = 1 / std::sqrt(variance + epsilon);
    team.each(1, [&](Index /*first*/) {
      if (rows.mean != nullptr) rows.mean[row] = mean;
      rows.inverse_deviation[row] = inverse;
    });
    team.each(rows.groups(), [&](Index group) {
      Lanes<T, W> y = read(group);
      const Lanes<T, W> gain = load<W>(rows.weight + group * W);
      const Lanes<T, W> shift = bias == nullptr ? Lanes<T, W>{} : load<W>(bias + group * W);
      for (int k = 0; k < W; ++k) y[k] = (y[k] - mean) * inverse * gain[k] + shift[k];
      store<W>(out + place(group), y);
    });
    team.each(totals[0] == nullptr ? 0 : rows.groups(), [&](Index group) {
      add_digest_of_stored<W>(digests[0], totals[0], out, place(group));
    });
  }
};

template <class T, int W, class A = Wide<T>>
struct LayerNormBackward {
  NormalisedRows<T, W> rows;
  const T* out_gradient;
  T* in_gradient;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index row, const Team& team) const {
    struct Group {
      Lanes<T, W> normalised, pull;
    };
    const Index start = rows.start(row);
    const A mean = rows.mean_of(row);
    const A inverse = rows.inverse_deviation[row];
    const auto read = [&](Index group) {
      const Index element = start + group * rows.stride();
      Group own{load<W>(rows.in + element), load<W>(out_gradient + element)};
      const Lanes<T, W> gain = load<W>(rows.weight + group * W);
      for (int k = 0; k < W; ++k) {
        own.normalised[k] = (own.normalised[k] - mean) * inverse;
        own.pull[k] *= gain[k];
      }
      return own;
    };
    const A slope = rows.average(
        team, read, [](const Group& own, int k) { return own.pull[k] * own.normalised[k]; });
    const A shift =
        rows.mean == nullptr
            ? 0
            : rows.average(team, read, [](const Group& own, int k) { return own.pull[k]; });
    team.each(rows.groups(), [&](Index group) {
      Group own = read(group);
      for (int k = 0; k < W; ++k)
        own.pull[k] = (own.pull[k] - shift - slope * own.normalised[k]) * inverse;
      store<W>(in_gradient + start + group * rows.stride(), own.pull);
    });
  }
};

template <class T, int W, class A = Wide<T>>
struct LayerNormSums {
  using Sums = TwoSums<T, W>;
  struct Fetched {
    Packed<T, W> in, gradient;
    A mean, inverse;
  };

  NormalisedRows<T, W> rows;
  const T* out_gradient;
  Totals<1> totals;  // The digest of the gradient.

  SHAKEDOWN_KERNEL auto reads() const { return std::array{rows.in, out_gradient}; }
  SHAKEDOWN_KERNEL int constants(Index /*channel*/) const { return 0; }
  SHAKEDOWN_KERNEL Fetched fetch(Place at) const {
    return {fetch_packed<W>(rows.in + at.element), fetch_packed<W>(out_gradient + at.element),
            rows.mean_of(at.value), rows.inverse_deviation[at.value]};
  }
  SHAKEDOWN_KERNEL void apply(int /*none*/, const Fetched& fetched, Place at, Sums& sums,
                              Counts<1>& digests) const {
    const Lanes<T, W> x = widen(fetched.in);
    const Lanes<T, W> dy = widen(fetched.gradient);
    for (int k = 0; k < W; ++k) {
      sums.first[k] = multiply_add(dy[k], (x[k] - fetched.mean) * fetched.inverse, sums.first[k]);
      sums.second[k] += dy[k];
    }
    add_digest(digests[0], totals[0], fetched.gradient, at.element);
  }
};

template <class A>
struct StoreBothSums {
  A* first;
  A* second;  // May be null.

  SHAKEDOWN_KERNEL void operator()(Index channel, double one, double other) const {
    first[channel] = static_cast<A>(one);
    if (second != nullptr) second[channel] = static_cast<A>(other);
  }
};

template <class Exec, class T>
class LayerNorm : public Op {
 public:
  LayerNorm(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        channels_(channels_of(spec.graph, spec.node)),
        adjacent_((spec.alignments[0] | spec.alignments.back()) % 16 == 0 ? channels_.adjacent()
                                                                          : 1),
        epsilon_(static_cast<A>(spec.node.options<NormOptions>().epsilon)) {}

  void forward(const Operands& tensors) override {
    const TensorView out = tensors.output;
    with_lanes<T>(adjacent_, [&]<int W>() {
      exec_.tally_rows({channels_.per_channel(), channels_.count / W},
                       LayerNormForward<T, W>{rows<W>(tensors),
                                              second(tensors.parameters),
                                              epsilon_,
                                              out.as<T>(),
                                              {out.claim<W>()}});
    });
  }

  void backward(const Operands& tensors) override {
    const TensorView gradient = tensors.output_gradient;
    with_lanes<T>(adjacent_, [&]<int W>() {
      exec_.template sweep<W>(
          channels_, LayerNormSums<T, W>{rows<W>(tensors), gradient.as<T>(), {gradient.claim<W>()}},
          StoreBothSums<A>{tensors.parameter_gradients[0].as<A>(),
                           second(tensors.parameter_gradients)});
      if (T* out = tensors.input_gradients[0].as<T>())
        exec_.for_each_row({channels_.per_channel(), channels_.count / W},
                           LayerNormBackward<T, W>{rows<W>(tensors), gradient.as<T>(), out});
    });
  }

 private:
  using A = Wide<T>;

  template <int W>
  NormalisedRows<T, W> rows(const Operands& tensors) const {
    return {tensors.inputs[0].as<T>(), tensors.parameters[0].as<A>(),
            tensors.saved.size() > 1 ? tensors.saved[0].as<A>() : nullptr,
            tensors.saved.back().as<A>(), channels_};
  }

  static A* second(const std::vector<TensorView>& list) {
    return list.size() > 1 ? list[1].as<A>() : nullptr;
  }

  Exec& exec_;
  Channels channels_;
  Index adjacent_;
  A epsilon_;
};

template <class Exec, class T>
Kernels<Exec> layer_norm_kernels() {
  return {{"layer_norm", make_kernel<LayerNorm<Exec, T>>},
          {"rms_norm", make_kernel<LayerNorm<Exec, T>>}};
}

}  // namespace shakedown
