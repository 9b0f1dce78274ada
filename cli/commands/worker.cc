// `shakedown worker`: stands by for the runs of a `shakedown serve`.
#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "base/exit_code.h"
#include "cli/commands/commands.h"
#include "cli/console/log.h"
#include "cli/console/signals.h"
#include "cli/flags/network_options.h"
#include "cli/flags/worker_options.h"
#include "cli/launch/ranks.h"
#include "worker/agent/session/connection.h"
#include "worker/agent/session/standby.h"

namespace shakedown {
namespace {

int offer_gpus(const std::function<Arguments()>& read_arguments) {
  Meeting meeting;
  std::signal(SIGPIPE, SIG_IGN);
  const Launch& launch = meeting.launch;
  Offer offer;
  pb::Invitation coordinator;
  try {
    const Arguments arguments = read_arguments();
    read_meeting(arguments, meeting);
    offer = read_offer(arguments, meeting.node_name);
    meeting.node_name = offer.host;
    if (launch.leads()) coordinator = read_coordinator(arguments);
  } catch (const InputError& error) {
    meeting.refusal = error.what();
  }
  catch_signals();
  meeting.invite = [&](const std::vector<pb::Greeting>& greetings) {
    for (std::size_t rank = 0; rank < greetings.size(); ++rank) {
      const std::string& host = greetings[rank].node_name();
      if (greetings[rank].absent())
        log_line(fmt::format("Rank {}{} never came", rank, host.empty() ? "" : " on " + host));
    }
    return coordinator;
  };
  const Place place = meet(meeting);
  if (place.invitation.port() == 0) return kExitPass;
  offer.seat = place.seat;

  const std::string name =
      launch.launched ? fmt::format("{}, rank {}", offer.host, offer.seat.rank) : offer.host;
  const Say say = [&](const std::string& news) { log_line(fmt::format("{}: {}", name, news)); };
  if (offer.backend == "cpu" && launch.leads()) say(warn_of_cpu(offer, "worker"));
  const std::stop_source stop;
  const std::jthread watcher = stop_at_a_signal(stop, {});
  try {
    stand_by(offer, place.invitation, stop.get_token(), say);
  } catch (const WrongToken& error) {
    throw InputError(error.what());
  }
  say("ended by " + caught_signal().value_or("a signal"));
  return kExitPass;
}

}  // namespace

Command worker_command() {
  return {.name = "worker",
          .help = "Offer this host's GPUs to a `shakedown serve`, alone or under a launcher",
          .flags = joined({client_flags(), worker_flags(), meeting_flags()}),
          .run = offer_gpus};
}

}  // namespace shakedown
