// `shakedown report`: a run's report, from the coordinator.
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/follow.h"
#include "cli/flags/network_options.h"

namespace shakedown {
namespace {

int show_report(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  if (const std::string& run = arguments.operands[0];
      run.ends_with(".json") || run.ends_with('/')) {
    throw InputError(
        quote(run) +
        " is not the id of a coordinator's run. To read a saved run, open its report.html");
  }
  ConsoleOptions options;
  options.out = arguments.one("out", non_empty);
  options.json = arguments.is_on("json");
  Client client(read_coordinator(arguments));
  const pb::RunSummary::State state = client.status(arguments.operands[0], true).summary().state();
  pb::Report report = client.report(arguments.operands[0]);
  RunConsole console(std::move(options), report);
  return console.attend([&] { return present(client, report, state, console); });
}

}  // namespace

Command report_command() {
  const std::vector<Flag> own = {
      {"out", "DIR", "Also write the files that `run` writes"},
      {"json", "", "Print the report, and nothing else, on standard output"}};
  return {"report",   "Print a coordinator's report of a run so far, and exit with its verdict",
          "RUN",      1,
          1,          joined({client_flags(), own}),
          show_report};
}

}  // namespace shakedown
