#pragma once

#include <string>

namespace shakedown {

// What the GPU replica's program says of the libraries that it loads on this host: lines of a name,
// a tab and a version. Throws std::runtime_error with the reason if there is none, or it does not
// run.
std::string ask_for_gpu_libraries();

}  // namespace shakedown
