// Chooses each token's experts, and sorts the choices by expert. A choice is a token and a rank.
// Equal logits go to the lower expert, and an expert's rows keep the order of the tokens, so no
// thread's timing can change a bit.
#pragma once

#include <cmath>

#include "worker/replica/ops/engine.h"

namespace shakedown {

struct RoutingOptions {
  Index experts = 0;
  Index top = 0;
  bool normalize = true;  // Of a combine.
};

// The saved tensors of a top_k.
enum RoutingTensor {
  kRowOfChoice,
  kFirstRowOfExpert,  // And then the number of all rows.
};

template <class T>
struct ChooseExperts {
  const T* logits;
  std::int32_t* ids = nullptr;
  Divisor experts;
  Index top = 0;

  // An expert's rank is the number of those before it. NaN counts as the lowest logit.
  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const Index token = i / experts;
    const auto own = static_cast<int>(i - token * experts.value());
    const auto logit = [row = logits + token * experts.value()](int expert) {
      return std::fmax(static_cast<Wide<T>>(row[expert]), -static_cast<Wide<T>>(HUGE_VAL));
    };
    const Wide<T> value = logit(own);
    int rank = 0;
    for (int other = 0; other < experts.value(); ++other)
      rank += logit(other) > value || (logit(other) == value && other < own) ? 1 : 0;
    if (rank < top) ids[token * top + rank] = own;
  }
};

// Each item is one expert in one stretch of the choices.
struct SortByExpert {
  static constexpr Index kStretch = 256;

  const std::int32_t* ids;
  Index choices;
  Index experts;
  std::int32_t* counts;  // For each item.
  std::int32_t* starts;
  std::int32_t* rows;

  SHAKEDOWN_KERNEL Index stretches() const { return (choices - 1) / kStretch + 1; }

  template <class Work>
  SHAKEDOWN_KERNEL void for_choices_of(Index item, const Work& work) const {
    const Index first = item / experts * kStretch;
    const Index end = std::min(first + kStretch, choices);
    const auto expert = static_cast<std::int32_t>(item % experts);
    for (Index choice = first; choice < end; ++choice) {
      if (ids[choice] == expert) work(choice);
    }
  }
};

struct CountChoices {
  SortByExpert sort;

  SHAKEDOWN_KERNEL void operator()(Index item) const {
    std::int32_t count = 0;
    sort.for_choices_of(item, [&](Index /*choice*/) { ++count; });
    sort.counts[item] = count;
  }
};

// How many choices of an item's expert lie in earlier stretches. The items of one more stretch get
// the totals.
struct SumEarlierStretches {
  SortByExpert sort;
  std::int32_t* earlier;

  template <class Team>
  SHAKEDOWN_KERNEL void operator()(Index item, const Team& team) const {
    const std::int32_t* own = sort.counts + item % sort.experts;
    const std::int32_t sum =
        team.sum(item / sort.experts, [&](Index stretch) { return own[stretch * sort.experts]; });
    team.each(1, [&](Index /*first*/) { earlier[item] = sum; });
  }
};

struct SumEarlierExperts {
  const std::int32_t* totals;
  std::int32_t* starts;

  SHAKEDOWN_KERNEL void operator()(Index expert) const {
    std::int32_t sum = 0;
    for (Index other = 0; other < expert; ++other) sum += totals[other];
    starts[expert] = sum;
  }
};

struct PlaceChoices {
  SortByExpert sort;
  const std::int32_t* earlier;

  SHAKEDOWN_KERNEL void operator()(Index item) const {
    std::int32_t row = sort.starts[item % sort.experts] + earlier[item];
    sort.for_choices_of(item, [&](Index choice) { sort.rows[choice] = row++; });
  }
};

template <class Exec, class T>
class TopK : public Op {
 public:
  TopK(Exec& exec, const OpSpec& spec)
      : exec_(exec), options_(spec.node.options<RoutingOptions>()) {}

  void forward(const Operands& tensors) override {
    const auto& [experts, top, normalize] = options_;
    auto* ids = tensors.output.as<std::int32_t>();
    exec_.for_each(tensors.inputs[0].elements,
                   ChooseExperts<T>{tensors.inputs[0].as<T>(), ids, Divisor(experts), top});
    SortByExpert sort{ids,
                      tensors.output.elements,
                      experts,
                      nullptr,
                      tensors.saved[kFirstRowOfExpert].as<std::int32_t>(),
                      tensors.saved[kRowOfChoice].as<std::int32_t>()};
    const Index items = sort.stretches() * experts;
    sort.counts = static_cast<std::int32_t*>(exec_.scratch(4 * (2 * items + experts)));
    std::int32_t* earlier = sort.counts + items;
    exec_.for_each(items, CountChoices{sort});
    exec_.for_each_row(items + experts, SumEarlierStretches{sort, earlier});
    exec_.for_each(experts + 1, SumEarlierExperts{earlier + items, sort.starts});
    exec_.for_each(items, PlaceChoices{sort, earlier});
  }
  void backward(const Operands& /*tensors*/) override {}

 private:
  Exec& exec_;
  RoutingOptions options_;
};

template <class Exec, class T>
Kernels<Exec> top_k_kernels() {
  return {{"top_k", make_kernel<TopK<Exec, T>>}};
}

}  // namespace shakedown
