// shakedown-gpu-tests [dump-step|step-cost] ARGUMENTS
#include <gtest/gtest.h>

#include "tests/gpu/tools.h"

int main(int argc, char** argv) {
  const std::string tool = argc > 1 ? argv[1] : "";
  if (tool != "dump-step" && tool != "step-cost") {
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
  }
  try {
    (tool == "dump-step" ? shakedown::dump_step : shakedown::step_cost)({argv + 2, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", tool.c_str(), error.what());
    return 1;
  }
}
