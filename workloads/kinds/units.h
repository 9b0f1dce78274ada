// The parts of an SM that `units` tests one at a time. On the CPU, a core stands for an SM.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "workloads/plan/step_plan.h"

namespace shakedown {

struct UnitDefinition {
  std::string_view name;  // Its kernel has the same kName.
  bool on_cpu = false;
};

// The tensor cores heat the GPU, so they take turns with the others.
inline constexpr std::array<UnitDefinition, 18> kUnits = {{{"tensor-bf16"},
                                                           {"fp32", true},
                                                           {"integer", true},
                                                           {"tensor-fp16"},
                                                           {"special", true},
                                                           {"conversion", true},
                                                           {"tensor-fp8"},
                                                           {"fp16"},
                                                           {"shuffle"},
                                                           {"atomic"},
                                                           {"tensor-int8"},
                                                           {"register", true},
                                                           {"shared"},
                                                           {"l1", true},
                                                           {"tensor-tf32"},
                                                           {"tensor-fp64"},
                                                           {"fp64", true},
                                                           {"l2", true}}};

// The kind_name of a node that tests the unit of its name.
inline constexpr std::string_view kUnitNode = "unit";
// And that of a `gemm`, whose graph has the operands' type.
inline constexpr std::string_view kProductNode = "product";

std::vector<std::string> unit_names(bool on_cpu);
// The unit's name as kUnits has it. Throws InputError.
std::string parse_unit(std::string_view text);

// The unit that does most of a stage's work; empty if no SM does.
std::string unit_used_by(const Graph& graph, const Stage& stage, bool on_cpu);

}  // namespace shakedown
