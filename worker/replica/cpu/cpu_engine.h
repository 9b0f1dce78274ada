#pragma once

#include <memory>
#include <string>

#include "worker/replica/device/device.h"
#include "worker/replica/ops/fp8.h"

namespace shakedown {

// The native engine in plain loops. It takes its scratch memory from `device`.
std::unique_ptr<Engine> make_cpu_engine(Device& device);
std::unique_ptr<DrillEngine> make_cpu_drill_engine(Device& device);

void cast_on_cpu(const Fp8Cast& cast);
std::unique_ptr<Gemm> plan_eigen_gemm(const GemmSpec& spec);
std::string eigen_version();

}  // namespace shakedown
