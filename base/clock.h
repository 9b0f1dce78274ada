#pragma once

#include <chrono>

namespace shakedown {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;

}  // namespace shakedown
