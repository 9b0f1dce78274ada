// A run of `shakedown serve`, on this process's console.
#pragma once

#include <cstdint>
#include <string>

#include "cli/console/client.h"
#include "cli/console/run_console.h"

namespace shakedown {

enum class OnSignal : std::uint8_t { cancel, leave };

// Shows the run until it ends, and returns the exit code. `report` has its id. It outlasts a short
// loss of the coordinator; after a longer one the run is inconclusive here. Throws InputError if
// the coordinator refuses the run.
int follow(Client& client, pb::Report report, RunConsole& console, OnSignal on_signal);

// Saves and prints a report with the run's logs and plots, and returns the exit code.
int present(Client& client, pb::Report& report, pb::RunSummary::State state, RunConsole& console);

// The command that watches a run.
std::string watch_command(const std::string& run, const pb::Invitation& coordinator);

}  // namespace shakedown
