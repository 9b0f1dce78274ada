#pragma once

#include <Eigen/Core>

namespace shakedown {

// The 16-bit types of code that runs on the CPU, for with_type.
struct HostTypes {
  using Half = Eigen::half;
  using BFloat16 = Eigen::bfloat16;
};

}  // namespace shakedown
