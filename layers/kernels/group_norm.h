// Group norm: one mean and one deviation for some neighbouring channels of a sample.
#pragma once

#include "layers/kernels/layer_norm.h"

namespace shakedown {

struct GroupMember {
  Index element;
  Index channel;
};

template <class T, class A = Wide<T>>
struct NormalisedGroups {
  const T* in;
  const A* weight;
  A* mean;
  A* inverse_deviation;
  Channels channels;
  Index groups = 1;
  Index positions = 1;  // Of a sample.

  SHAKEDOWN_KERNEL Index width() const { return channels.count / groups; }
  SHAKEDOWN_KERNEL Index size() const { return width() * positions; }

  // Of the groups of all samples, in the order of memory.
  SHAKEDOWN_KERNEL GroupMember member(Index group, Index i) const {
    const Index first = group % groups * width();
    if (channels.inner > 1) return {group * size() + i, first + i / positions};
    const Index channel = first + i % width();
    return {(group / groups * positions + i / width()) * channels.count + channel, channel};
  }
  SHAKEDOWN_KERNEL A normalised(Index group, Index element) const {
    return (static_cast<A>(in[element]) - mean[group]) * inverse_deviation[group];
  }
  template <class Team, class Term>
  SHAKEDOWN_KERNEL A average(const Team& team, Index group, const Term& term) const {
    return team.sum(size(), [&](Index i) { return term(member(group, i)); }) /
           static_cast<A>(size());
  }
};

template <class T, class A = Wide<T>>
struct GroupStatistics {
  NormalisedGroups<T> all;
  A epsilon;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index group, const Team& team) const {
    const A mean = all.average(team, group,
                               [&](GroupMember at) { return static_cast<A>(all.in[at.element]); });
    const A variance = all.average(team, group, [&](GroupMember at) {
      const A distance = static_cast<A>(all.in[at.element]) - mean;
      return distance * distance;
    });
    team.each(1, [&](Index /*first*/) {
      all.mean[group] = mean;
      all.inverse_deviation[group] = 1 / std::sqrt(variance + epsilon);
    });
  }
};

template <class T, class A = Wide<T>>
struct GroupNormForward {
  NormalisedGroups<T> all;
  const A* bias;
  T* out;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index group = i / all.size();
    const auto [element, channel] = all.member(group, i % all.size());
    out[element] =
        static_cast<T>(all.normalised(group, element) * all.weight[channel] + bias[channel]);
  }
};

template <class T, class A = Wide<T>>
struct GroupNormBackward {
  NormalisedGroups<T> all;
  const T* out_gradient;
  T* in_gradient;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index group, const Team& team) const {
    const auto pull = [&](GroupMember at) {
      return static_cast<A>(out_gradient[at.element]) * all.weight[at.channel];
    };
    const A shift = all.average(team, group, pull);
    const A slope = all.average(
        team, group, [&](GroupMember at) { return pull(at) * all.normalised(group, at.element); });
    team.each(all.size(), [&](Index i) {
      const GroupMember at = all.member(group, i);
      in_gradient[at.element] =
          static_cast<T>((pull(at) - shift - slope * all.normalised(group, at.element)) *
                         all.inverse_deviation[group]);
    });
  }
};

template <class T, class A = Wide<T>>
struct GroupNormSums {
  using Sums = TwoSums<T, 1>;
  struct Fetched {
    A normalised, gradient;
  };

  NormalisedGroups<T> all;
  const T* out_gradient;
  Totals<1> totals{};

  SHAKEDOWN_KERNEL Index constants(Index channel) const { return channel / all.width(); }
  SHAKEDOWN_KERNEL Fetched fetch(Place at) const {
    const Index group = at.value / all.positions * all.groups + constants(at.channel);
    return {all.normalised(group, at.element), static_cast<A>(out_gradient[at.element])};
  }
  SHAKEDOWN_KERNEL void apply(Index /*group*/, Fetched fetched, Place /*at*/, Sums& sums,
                              Counts<1>& /*none*/) const {
    sums.first[0] += fetched.gradient * fetched.normalised;
    sums.second[0] += fetched.gradient;
  }
};

template <class Exec, class T>
class GroupNorm : public Op {
 public:
  GroupNorm(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        channels_(channels_of(spec.graph, spec.node)),
        options_(spec.node.options<NormOptions>()),
        batch_(spec.graph.batch) {}

  void forward(const Operands& tensors) override {
    exec_.for_each_row(rows(),
                       GroupStatistics<T>{groups(tensors), static_cast<A>(options_.epsilon)});
    exec_.for_each(channels_.elements(),
                   GroupNormForward<T>{groups(tensors), tensors.parameters[1].as<A>(),
                                       tensors.output.as<T>()});
  }

  void backward(const Operands& tensors) override {
    const T* gradient = tensors.output_gradient.as<T>();
    exec_.template sweep<1>(channels_, GroupNormSums<T>{groups(tensors), gradient},
                            StoreBothSums<A>{tensors.parameter_gradients[0].as<A>(),
                                             tensors.parameter_gradients[1].as<A>()});
    if (T* out = tensors.input_gradients[0].as<T>())
      exec_.for_each_row(rows(), GroupNormBackward<T>{groups(tensors), gradient, out});
  }

 private:
  using A = Wide<T>;

  Rows rows() const {
    return {batch_ * options_.groups, channels_.elements() / batch_ / options_.groups};
  }

  NormalisedGroups<T> groups(const Operands& tensors) const {
    return {tensors.inputs[0].as<T>(),
            tensors.parameters[0].as<A>(),
            tensors.saved[0].as<A>(),
            tensors.saved[1].as<A>(),
            channels_,
            options_.groups,
            channels_.per_channel() / batch_};
  }

  Exec& exec_;
  Channels channels_;
  NormOptions options_;
  Index batch_;
};

template <class Exec, class T>
Kernels<Exec> group_norm_kernels() {
  return {{"group_norm", make_kernel<GroupNorm<Exec, T>>}};
}

}  // namespace shakedown
