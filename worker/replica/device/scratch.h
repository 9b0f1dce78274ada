#pragma once

#include <cstdint>

#include "worker/replica/device/device.h"

namespace shakedown {

// Memory that ops use one after another. It grows to the largest request, so during the warm-up
// only.
class Scratch {
 public:
  explicit Scratch(Device& device) : device_(device) {}

  void* get(std::int64_t bytes) {
    if (bytes > size_) {
      size_ = 0;
      memory_.reset();
      memory_ = device_.allocate(bytes);
      size_ = bytes;
    }
    return memory_.get();
  }

 private:
  Device& device_;
  Memory memory_;
  std::int64_t size_ = 0;
};

}  // namespace shakedown
