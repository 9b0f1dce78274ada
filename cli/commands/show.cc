#include <fmt/format.h>

#include "base/errors.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags/options.h"
#include "coordinator/repro/reproducer.h"
#include "workloads/spec/load.h"
#include "workloads/yaml/writer.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kStepsForADuration = 30;

std::string as_script(const pb::Workload& workload) {
  if (!workload.has_train())
    throw InputError(
        fmt::format("--pytorch: {} is not a training workload", quote(workload.name())));
  const pb::Train& train = workload.train();
  const bool split = train.replication() == pb::Train::DATA_PARALLEL || train.has_global_batch();
  return to_pytorch({.failing = {train, split ? 2U : 1U},
                     .steps = workload.has_steps() ? workload.steps() : kStepsForADuration,
                     .notes = {"The workload " + workload.name() + "."}});
}

int show(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const Loaded loaded = load(arguments.operands[0], arguments.texts("set"));
  const bool pytorch = arguments.is_on("pytorch");
  if (pytorch && loaded.suite)
    throw InputError(
        fmt::format("--pytorch: {} is a suite; name one workload", quote(arguments.operands[0])));
  const pb::Workload& first = loaded.workloads[0].spec;
  fmt::print("{}", loaded.suite ? to_yaml(*loaded.suite)
                   : pytorch    ? as_script(first)
                                : to_yaml(first));
  return kExitPass;
}

}  // namespace

Command show_command() {
  return {"show", "Print a workload or suite as YAML",
          "NAME", 1,
          1,      {set_flag(), {"pytorch", "", "Print it as a PyTorch script instead"}},
          show};
}

}  // namespace shakedown
