// `shakedown health`: the rules of a run that need no load.
#include <fmt/chrono.h>
#include <google/protobuf/util/time_util.h>

#include "base/scalars.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags/options.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/host_check.h"
#include "proto/protocol.h"
#include "worker/agent/session/host_reading.h"

namespace shakedown {
namespace {

int check_this_host(const std::function<Arguments()>& read_arguments) {
  become_host_reader_if_asked();
  const Arguments arguments = read_arguments();
  const bool json = arguments.is_on("json");
  const WorkerConfig config{.host = read_node_name(arguments).value_or(host_name()),
                            .host_root = read_host_root(arguments)};
  const HostCheckOptions options{arguments.one("expect-gpus", whole(1, kMaxReplicasOfAWorker)),
                                 arguments.is_on("hardware-only")};
  const Milliseconds timeout = arguments.one("timeout", parse_duration).value_or(kHealthTimeout);

  const auto started = google::protobuf::util::TimeUtil::GetCurrentTime();
  const auto began = Clock::now();
  pb::Report report = judge_host(read_host_apart(config, timeout), options);
  report.set_seconds(std::chrono::duration<double>(Clock::now() - began).count());
  *report.mutable_started() = started;
  report.set_run_id(fmt::format("{:%Y%m%d-%H%M%S}-health", fmt::gmtime(started.seconds())));
  for (const std::string& word : arguments.command) report.add_command(to_utf8(word));
  for (const auto& [name, value] : arguments.environment)
    (*report.mutable_environment())[name] = to_utf8(value);
  fmt::print("{}", json ? to_json(report) : describe_host_check(report));
  return exit_code(report.verdict());
}

}  // namespace

Command health_command() {
  const std::vector<Flag> own = {
      {"json", "", "Print the report as JSON"},
      {"expect-gpus", "N", "Fail unless this host has N GPUs"},
      {"hardware-only", "", "Fail only for the hardware; a wrong setting is a warning"},
      {"timeout", "TIME", "A driver that has not answered by then hangs; 20s by default"},
  };
  return {.name = "health",
          .help = "Check this host's hardware without a load; safe beside a job",
          .flags = joined({own, host_flags()}),
          .run = check_this_host};
}

}  // namespace shakedown
