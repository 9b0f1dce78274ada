// `shakedown watch`: a user's own PyTorch job under the checks.
#include <google/protobuf/util/time_util.h>

#include "base/scalars.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/summary_file.h"
#include "cli/flags/options.h"
#include "cli/watch/job_session.h"
#include "coordinator/diagnosis/job/watched_ranks.h"
#include "coordinator/run/run.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

// Many jobs have a folder "out" of their own.
constexpr const char* kWatchOut = "shakedown-out";

// The script, if the command names one.
std::string name_job(const std::vector<std::string>& command) {
  const auto script =
      std::ranges::find_if(command, [](const std::string& word) { return word.ends_with(".py"); });
  return to_utf8(FilePath(script == command.end() ? command[0] : *script).filename().string());
}

pb::Report start_job_report(const Arguments& arguments) {
  pb::Report report = start_report({.title = name_job(arguments.operands)});
  for (const std::string& word : arguments.command) report.add_command(to_utf8(word));
  for (const auto& [name, value] : arguments.environment)
    (*report.mutable_environment())[name] = to_utf8(value);
  *report.mutable_started() = google::protobuf::util::TimeUtil::GetCurrentTime();
  report.add_workloads()->set_name(kJob);
  report.mutable_workloads(0)->set_kind(kJob);
  return report;
}

int run_watched_job(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  WatchOptions options{.command = arguments.operands,
                       .files = {.out = arguments.one("out", non_empty),
                                 .default_out = kWatchOut,
                                 .summary_file = arguments.one("summary-file", non_empty)},
                       .json = arguments.is_on("json"),
                       .recheck = arguments.one("recheck", whole(1, kMaxSteps)).value_or(0),
                       .ends_a_hang = arguments.is_on("end-hung-job"),
                       .host = read_node_name(arguments).value_or(host_name()),
                       .host_root = read_host_root(arguments)};
  options.timeout = arguments.one("timeout", parse_duration).value_or(options.timeout);
  return watch_job(options, start_job_report(arguments));
}

}  // namespace

Command watch_job_command() {
  return {"watch",
          "Run your own PyTorch job under the checks, as in: watch -- torchrun train.py",
          "COMMAND",
          1,
          kAnyNumber,
          joined({{{"out", "DIR", "Where to write the reports (shakedown-out)"},
                   {"timeout", "TIME", "No progress for this long is a hang (60s)"},
                   {"recheck", "N", "Run the products of every Nth step twice, and compare them"},
                   {"end-hung-job", "",
                    "Send SIGTERM to a job that hangs; by default it only is reported"},
                   {"json", "",
                    "Print the report on standard output, and the job's output on standard error"},
                   summary_file_flag()},
                  host_flags()}),
          run_watched_job};
}

}  // namespace shakedown
