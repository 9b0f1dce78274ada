#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "proto/pb.h"
#include "proto/replica.pb.h"
#include "worker/replica/device/device.h"

namespace shakedown {

// A copy of a tensor on the host, in which the coordinator looks for the element that another copy
// had wrong.
class HeldTensor {
 public:
  // It waits for the device.
  HeldTensor(Device& device, TensorView tensor);

  pb::Inspection inspect(const pb::Inspect& request) const;

 private:
  std::optional<pb::Inspection::Change> find_change(std::uint64_t digest_difference) const;

  DType type_;
  std::vector<std::byte> bytes_;
};

}  // namespace shakedown
