#pragma once

#include <string>
#include <vector>

#include "tests/support/reference.h"

namespace shakedown {

// Each unit passes on every SM, and a wrong bit inside it is traced to its SM.
void expect_units_to_name_the_sm(TestDevice& subject, bool on_cpu);

// On a healthy device every stage gives the same each time, or a repeat would blame the device.
// `workload` is YAML.
void expect_every_stage_to_repeat(TestDevice& subject, const std::string& workload);

}  // namespace shakedown
