// The figures of gpu_models.yaml.
#pragma once

#include <string_view>

#include "proto/gpu_models.pb.h"
#include "proto/pb.h"

namespace shakedown {

const pb::GpuModels& gpu_models();

// By the driver's name or by a short one, or null. Case, punctuation, the order of the words, the
// brand, the amount of memory and a MIG profile do not matter, unless they tell two models apart.
const pb::GpuModel* find_gpu_model(std::string_view name);

// By the compute capability, as "9.0", or null.
const pb::GpuArchitecture* find_gpu_architecture(std::string_view name);

}  // namespace shakedown
