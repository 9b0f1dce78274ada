#include <fmt/format.h>

#include "cli/commands.h"
#include "proto/exit_code.h"
#include "workloads/load.h"
#include "workloads/yaml_writer.h"

namespace shakedown {
namespace {

int show(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const Loaded loaded = load(arguments.operands[0], arguments.texts("set"));
  fmt::print("{}", loaded.suite ? to_yaml(*loaded.suite) : to_yaml(loaded.workloads[0].spec));
  return kExitPass;
}

}  // namespace

Command show_command() {
  return {"show", "Print a workload or suite as YAML", "NAME", 1, 1, {set_flag()}, show};
}

}  // namespace shakedown
