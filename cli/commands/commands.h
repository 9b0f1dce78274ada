// The subcommands, and what several of them share.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/command_line.h"
#include "proto/pb.h"
#include "proto/workload.pb.h"

namespace shakedown {

Command run_command();
Command list_command();
Command show_command();
Command check_command();
Command import_command();
Command watch_job_command();
Command explain_command();
Command expect_command();
Command serve_command();
Command worker_command();
Command submit_command();
Command status_command();
Command report_command();
Command cancel_command();
Command fleet_command();
Command health_command();
Command compare_command();

// A blank line, the heading and its items; nothing if there are none.
std::string describe_list(const std::string& heading, const std::vector<std::string>& items);

// The hazards, what is left out and what else is approximated, each with what it means for a run.
std::string describe_caveats(const pb::Workload& workload);

// Runs the package shakedown_import. `python` is a program or the folder of an environment. What it
// prints goes to standard error. Throws InputError if it does not start, or gives no answer in that
// time.
std::string ask_python(const std::optional<std::string>& python, const std::string& request,
                       std::chrono::milliseconds timeout);

}  // namespace shakedown
