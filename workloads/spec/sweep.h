// From the text of --sweep to one workload for each value. Everything throws InputError.
#pragma once

#include <string>
#include <vector>

#include "workloads/spec/load.h"

namespace shakedown {

inline constexpr std::size_t kMaxSweepValues = 1000;

struct SweepRequest {
  std::string field;
  std::vector<std::string> values;  // Rising, and each once.
};

// "train.batch=1..64". The values are numbers and ranges, with commas between them, and a range may
// have a step, as in 0..0.5:0.1.
SweepRequest parse_sweep(const std::string& text);

struct SweepPoint {
  std::string value;
  Loaded loaded;        // Empty if the value makes a workload invalid;
  std::string refusal;  // then this says why.
};

// As load_text() with each value. It throws if the field is no number, or takes none of them.
std::vector<SweepPoint> load_sweep(const SourceText& source, std::vector<std::string> assignments,
                                   const SweepRequest& sweep);

}  // namespace shakedown
