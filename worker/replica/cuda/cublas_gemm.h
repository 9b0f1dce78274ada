#pragma once

#include <memory>

#include "worker/replica/cuda/gpu.h"

namespace shakedown {

// With the first algorithm that cuBLASLt's heuristics offer; nothing is timed.
std::unique_ptr<Gemm> plan_cublas_gemm(Gpu& gpu, const GemmSpec& spec);

}  // namespace shakedown
