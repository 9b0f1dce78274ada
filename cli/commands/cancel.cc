// `shakedown cancel`: ends a run, queued or started.
#include <fmt/format.h>

#include <thread>

#include "base/clock.h"
#include "base/errors.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/client.h"
#include "cli/flags/network_options.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/status.h"

namespace shakedown {
namespace {

constexpr auto kStopTimeout = 20s;

int cancel(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const bool json = arguments.is_on("json");
  Client client(read_coordinator(arguments));
  pb::RunSummary run = client.cancel(arguments.operands[0], "");
  const auto deadline = Clock::now() + kStopTimeout;
  do {
    if (Clock::now() > deadline)
      throw std::runtime_error("the run was told to stop, but has not stopped yet");
    if (!is_over(run.state())) std::this_thread::sleep_for(50ms);
    run = client.status(run.run_id(), true).summary();
  } while (!is_over(run.state()));
  const std::string words =
      fmt::format("Run {} {}: {}", run.run_id(),
                  run.state() == pb::RunSummary::CANCELLED ? "is cancelled" : "had ended already",
                  pb::Verdict_Name(run.verdict()));
  fmt::print("{}", json ? to_json(run) : printable(words) + "\n");
  return kExitPass;
}

}  // namespace

Command cancel_command() {
  return {"cancel", "End a run, and keep its report so far",
          "RUN",    1,
          1,        joined({client_flags(), {{"json", "", "Print the run's summary as JSON"}}}),
          cancel};
}

}  // namespace shakedown
