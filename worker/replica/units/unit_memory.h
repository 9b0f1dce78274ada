#pragma once

#include "worker/replica/device/device.h"

namespace shakedown {

// What calls of the units need on the device.
class UnitMemory {
 public:
  explicit UnitMemory(Device& device)
      : shape_(device.multiprocessors().shape()),
        results_(device.allocate(8 * result_words())),
        sms_(device.allocate(4 * shape_.copies)),
        storage_(device.allocate(8 * shape_.copies * shape_.storage_words)) {}

  const UnitShape& shape() const { return shape_; }
  Index result_words() const { return shape_.copies * shape_.words(); }
  std::uint64_t* results() const { return reinterpret_cast<std::uint64_t*>(results_.get()); }
  std::uint32_t* sms() const { return reinterpret_cast<std::uint32_t*>(sms_.get()); }

  UnitCall call(std::string_view unit, std::uint64_t key, const OperandValues& values) {
    first_copy_ = (first_copy_ + 1) % shape_.copies;
    return {unit,       key,   values,
            results(),  sms(), reinterpret_cast<std::uint64_t*>(storage_.get()),
            first_copy_};
  }

 private:
  UnitShape shape_;
  Memory results_;
  Memory sms_;
  Memory storage_;
  int first_copy_ = 0;
};

}  // namespace shakedown
