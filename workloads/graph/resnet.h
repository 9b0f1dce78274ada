#pragma once

#include <vector>

#include "proto/pb.h"
#include "proto/workload.pb.h"

namespace shakedown {

// The plain layers of a named `resnet` block, with torchvision's names. Throws SpecError.
std::vector<pb::Layer> expand_resnet(const pb::Layer& block);

}  // namespace shakedown
