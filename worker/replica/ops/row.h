#pragma once

#include "worker/replica/ops/executor.h"

namespace shakedown {

// The features of one position of one sample, wherever they lie.
template <class T>
struct Row {
  SHAKEDOWN_KERNEL Row(T* tensor, const Channels& channels, Index row)
      : first(tensor + channels.element_of(0, row)), stride(channels.inner) {}

  using Value = Wide<std::remove_const_t<T>>;
  SHAKEDOWN_KERNEL Value operator[](Index feature) const {
    return static_cast<Value>(first[feature * stride]);
  }
  SHAKEDOWN_KERNEL void set(Index feature, Value value) const {
    first[feature * stride] = static_cast<T>(value);
  }

  T* first;
  Index stride;
};

}  // namespace shakedown
