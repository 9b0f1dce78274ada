// The files of page/, which the build compiles in.
#pragma once

namespace shakedown {

extern const char* const kPageStyle;
extern const char* const kPageScript;

}  // namespace shakedown
