#pragma once

namespace shakedown {

// The first comment of both of a reproducer's files.
inline constexpr const char* kReproducerMark = "# Written by Shakedown.";

}  // namespace shakedown
