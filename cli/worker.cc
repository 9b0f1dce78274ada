// `shakedown worker`: stands by for the runs of a `shakedown serve`.
#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "cli/commands.h"
#include "cli/log.h"
#include "cli/network_options.h"
#include "cli/ranks.h"
#include "cli/signals.h"
#include "cli/worker_options.h"
#include "proto/exit_code.h"
#include "worker/agent/connection.h"
#include "worker/agent/standby.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kLeavingPatience = 5s;

// The kernel kills the replicas of a worker that does not get to do it.
void pass_on_signals(const std::stop_token& done, const std::stop_source& stop) {
  for (auto running = Clock::now(); !done.stop_requested(); std::this_thread::sleep_for(50ms)) {
    if (!caught_signal()) {
      running = Clock::now();
    } else if (!stop.request_stop() && Clock::now() - running > kLeavingPatience) {
      std::_Exit(kExitPass);
    }
  }
}

int work(const std::function<Arguments()>& read_arguments) {
  Meeting meeting{.node_name = host_name(), .began = Clock::now()};
  std::signal(SIGPIPE, SIG_IGN);
  const Launch launch = detect_launch();
  Offer offer;
  pb::Invitation coordinator;
  try {
    const Arguments arguments = read_arguments();
    offer = read_offer(arguments);
    if (launch.leads) coordinator = read_coordinator(arguments);
  } catch (const InputError& error) {
    meeting.refusal = error.what();
  }
  meeting.invite = [&](const std::vector<pb::Greeting>& /*greetings*/) { return coordinator; };
  const Place place = meet(launch, meeting);
  if (place.invitation.port() == 0) return kExitPass;
  offer.seat = place.seat;

  const std::string name =
      launch.launched ? fmt::format("{}, rank {}", offer.host, offer.seat.rank) : offer.host;
  const Say say = [&](const std::string& news) { log_line(fmt::format("{}: {}", name, news)); };
  if (offer.backend == "cpu" && launch.leads) say(warn_of_cpu(offer, "worker"));
  catch_signals();
  const std::stop_source stop;
  const std::jthread watcher(pass_on_signals, stop);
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
          .help = "Offer this host's GPUs to a `shakedown serve`, alone or as every rank of mpirun",
          .flags = joined({client_flags(), worker_flags()}),
          .run = work};
}

}  // namespace shakedown
