// `shakedown worker`: stands by for the runs of a `shakedown serve`.
#include "worker/agent/session/worker.h"

#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "base/errors.h"
#include "base/scalars.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/log.h"
#include "cli/console/signals.h"
#include "cli/flags/network_options.h"
#include "cli/flags/options.h"
#include "cli/launch/bootstrap.h"
#include "worker/agent/session/connection.h"

namespace shakedown {
namespace {

std::chrono::milliseconds parse_health_interval(const std::string& text) {
  const std::string word = lower_case(trim(text));
  if (word == "off" || word == "0" || word == "0s" || word == "0m") return {};
  return parse_duration(text);
}

int run_standing_worker(const std::function<Arguments()>& read_arguments) {
  Bootstrap bootstrap;
  std::signal(SIGPIPE, SIG_IGN);
  const Launch& launch = bootstrap.launch;
  WorkerConfig config;
  pb::Invitation coordinator;
  try {
    const Arguments arguments = read_arguments();
    read_bootstrap_flags(arguments, bootstrap);
    config = read_worker_config(arguments, bootstrap.node_name);
    config.health_interval =
        arguments.one("health-interval", parse_health_interval).value_or(config.health_interval);
    bootstrap.node_name = config.host;
    if (launch.leads()) coordinator = read_coordinator(arguments);
  } catch (const InputError& error) {
    bootstrap.refusal = error.what();
  }
  catch_signals();
  bootstrap.invite = [&](const std::vector<pb::Greeting>& greetings) {
    for (std::size_t rank = 0; rank < greetings.size(); ++rank) {
      const std::string& host = greetings[rank].node_name();
      if (greetings[rank].absent())
        log_line(fmt::format("Rank {}{} never came", rank, host.empty() ? "" : " on " + host));
    }
    return coordinator;
  };
  const BootstrapResult result = run_bootstrap(bootstrap);
  if (result.invitation.port() == 0) return kExitPass;
  config.position = result.position;

  const std::string name =
      launch.launched ? fmt::format("{}, rank {}", config.host, config.position.rank) : config.host;
  const Say say = [&](const std::string& news) { log_line(fmt::format("{}: {}", name, news)); };
  if (config.backend == "cpu" && launch.leads()) say(warn_of_cpu(config, "worker"));
  const std::stop_source stop;
  const std::jthread watcher = stop_at_a_signal(stop, {});
  try {
    stand_by(config, result.invitation, stop.get_token(), say);
  } catch (const WrongToken& error) {
    throw InputError(error.what());
  }
  say("ended by " + caught_signal().value_or("a signal"));
  return kExitPass;
}

}  // namespace

Command worker_command() {
  const Flag health{"health-interval", "TIME",
                    "How often an idle worker checks its host's health; 1m by default, or off"};
  return {.name = "worker",
          .help = "Offer this host's GPUs to a `shakedown serve`, alone or under a launcher",
          .flags = joined({client_flags(), worker_flags(), {health}, bootstrap_flags()}),
          .run = run_standing_worker};
}

}  // namespace shakedown
