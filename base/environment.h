#pragma once

#include <cstdlib>
#include <string>

namespace shakedown {

// A variable of the environment; empty if it is not set.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace shakedown
