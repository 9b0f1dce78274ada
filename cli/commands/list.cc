#include <fmt/format.h>

#include "base/errors.h"
#include "cli/commands/commands.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

int list(const std::function<Arguments()>& arguments) {
  arguments();
  std::string workloads;
  std::string suites;
  for (const auto& [name, text] : library()) {
    const Loaded loaded = load(name);
    const std::string& description =
        loaded.suite ? loaded.suite->description() : loaded.workloads[0].spec.description();
    (loaded.suite ? suites : workloads) += fmt::format("  {:<25}{}\n", name, description);
  }
  fmt::print("Workloads\n{}\nSuites\n{}", workloads, suites);
  return kExitPass;
}

}  // namespace

Command list_command() {
  return {.name = "list", .help = "List the built-in workloads and suites", .run = list};
}

}  // namespace shakedown
