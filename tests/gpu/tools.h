// Programs that share the GPU tests' executable, since each copy of the kernels adds to the bundle.
#pragma once

#include <string>
#include <vector>

namespace shakedown {

void dump_step(const std::vector<std::string>& arguments);
void step_cost(const std::vector<std::string>& arguments);

}  // namespace shakedown
