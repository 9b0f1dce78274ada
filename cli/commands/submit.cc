// `shakedown submit`: queues a run for the standing workers.
#include <fmt/format.h>

#include "base/errors.h"
#include "base/hosts/known_hosts.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/follow.h"
#include "cli/flags/network_options.h"
#include "cli/flags/options.h"
#include "coordinator/report/formats.h"
#include "coordinator/run/request.h"
#include "worker/agent/launch/greeting.h"

namespace shakedown {
namespace {

// A file here may be named after a host, and list others.
void refuse_a_file_that_is_a_host(const Arguments& arguments, Client& client) {
  for (const char* flag : {"hosts", "expect-hosts"}) {
    arguments.each(flag, [&](const std::string& value) {
      if (value.find('/') != std::string::npos || !is_hostfile(value)) return;
      const pb::RunList list = client.list(1);
      KnownHosts known;
      for (const pb::RunList::Host& host : list.hosts()) known.add(host.host());
      if (known.match({value}).front().empty()) return;
      throw InputError(fmt::format(
          "{0} is both a file and a host; write ./{0} for the file, or add a comma for the host: "
          "{0},",
          printable(value)));
    });
  }
}

int submit(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  pb::RunSpec spec = read_spec(arguments);
  for (const std::string& host : read_hosts(arguments, "hosts", host_name())) spec.add_hosts(host);
  const ConsoleOptions options = read_console_options(arguments);
  const pb::Invitation coordinator = read_coordinator(arguments);
  read_files(arguments, host_name(), spec);
  pb::Report report = start_report(make_request(spec));
  Client client(coordinator);
  const auto queue = [&] {
    refuse_a_file_that_is_a_host(arguments, client);
    report.set_run_id(client.submit(spec).run_id());
  };

  if (!arguments.is_on("wait") && !options.out && !options.summary_file) {
    queue();
    fmt::print("{}", options.json ? to_json(report) : printable(report.run_id()) + "\n");
    fmt::print(stderr, "It is queued. Watch it with: {}\n",
               printable(watch_command(report.run_id(), coordinator)));
    return kExitPass;
  }
  RunConsole console(options, report);
  client.give_up_when([&] { return console.interruption().has_value(); });
  return console.attend([&] {
    try {
      queue();
    } catch (const InputError&) {
      throw;
    } catch (const std::runtime_error& error) {
      return console.give_up(report, error.what());
    }
    console.on_note(fmt::format("Run {} is queued", report.run_id()));
    return follow(client, report, console, OnSignal::leave);
  });
}

}  // namespace

Command submit_command() {
  const std::vector<Flag> own = {
      {"wait", "", "Show the run until it ends, and exit with its verdict"},
      {"out", "DIR", "Wait, and write the files that `run` writes"},
      {"json", "", "Print the report, and not the run's id or the summary"},
      summary_file_flag(),
      {"hosts", "LIST|FILE",
       "Run only on these hosts, as in node[01-04],head or good-hosts.txt; by default on all "
       "workers"},
      {"join-timeout", "TIME",
       "How long to wait for --hosts, --expect-gpus and --expect-hosts (5m)"},
      {"backend", "auto|cuda|cpu", "Use this back end, and not each worker's own"},
      {"replicas", "N", "Replicas for each worker, instead of its own number"}};
  return {"submit",
          "Queue a run of workloads, suites or files for the workers of a `shakedown serve`",
          "WORKLOAD",
          0,
          kAnyNumber,
          joined({client_flags(), own, spec_flags()}),
          submit};
}

}  // namespace shakedown
