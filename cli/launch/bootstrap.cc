#include "cli/launch/bootstrap.h"

#include <fmt/format.h>
#include <sched.h>

#include <cstring>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/scalars.h"
#include "cli/flags/network_options.h"
#include "cli/launch/rank_collector.h"
#include "cli/launch/watchdog.h"
#include "worker/agent/launch/mpi_loader.h"

namespace shakedown {
namespace {

constexpr Milliseconds kMpiTimeout = 120s;
constexpr auto kHeadStartOfRank0 = 2s;

// A launcher binds a rank to one core, and threads and children inherit that. A cgroup's limit
// stays.
void widen_affinity() {
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
}

void throw_first_refusal(const std::vector<pb::Greeting>& greetings) {
  for (std::size_t rank = 0; rank < greetings.size(); ++rank) {
    const pb::Greeting& greeting = greetings[rank];
    if (greeting.refusal().empty()) continue;
    throw InputError((rank == 0 ? "" : fmt::format("rank {} on {}: ", rank, greeting.host())) +
                     greeting.refusal());
  }
}

// Returns rank 0's own. `send` gets everyone's, by rank; empty ones if this throws.
template <class Send>
pb::Invitation invite_all(const Bootstrap& bootstrap, const std::vector<pb::Greeting>& greetings,
                          const Send& send) {
  pb::Invitation invitation;
  try {
    throw_first_refusal(greetings);
    invitation = bootstrap.invite(greetings);
  } catch (const std::exception&) {
    send(address_invitations(greetings, {}));
    throw;
  }
  const std::vector<pb::Invitation> all = address_invitations(greetings, invitation);
  send(all);
  return all.front();
}

pb::Invitation bootstrap_through_mpi(const Bootstrap& bootstrap, const pb::Greeting& own) {
  const Launch& launch = bootstrap.launch;
  const auto timeout = bootstrap.join_timeout.value_or(kMpiTimeout);
  const Watchdog watchdog(
      bootstrap, {.timeout = timeout + (launch.leads() ? 0s : kHeadStartOfRank0),
                  .timeout_message = fmt::format("on {}, MPI's start-up did not end within {}",
                                                 host_name(), format_duration(timeout))});
  const std::unique_ptr<MpiCommunicator> world = open_mpi();
  widen_affinity();
  if (world->rank() != launch.rank)
    throw std::runtime_error("MPI and the launcher disagree about the ranks; are both Open MPI's?");
  if (!launch.leads()) {
    pb::Invitation invitation;
    if (!invitation.ParseFromString(world->ask(own.SerializeAsString())))
      throw std::runtime_error("rank 0 runs a different program");
    return invitation;
  }
  std::vector<pb::Greeting> greetings;
  for (const std::string& bytes : world->gather(own.SerializeAsString())) {
    pb::Greeting& greeting = greetings.emplace_back();
    if (!greeting.ParseFromString(bytes)) greeting.set_refusal("this is another program");
  }
  return invite_all(bootstrap, greetings, [&](const std::vector<pb::Invitation>& invitations) {
    world->answer(mapped(invitations, &pb::Invitation::SerializeAsString));
  });
}

}  // namespace

std::vector<Flag> bootstrap_flags() {
  return {
      {"rendezvous", "DIR|HOST:PORT",
       "Start without MPI: the ranks meet in this shared directory, or at rank 0's address"},
      {"join-timeout", "TIME",
       "How long the ranks wait for each other (5m at a rendezvous, 2m through MPI)"},
      {"ranks", "N", "With --rendezvous: the number of ranks, if the launcher does not give it"},
      {"rank", "N",
       "With --rendezvous: this process's rank, from 0, if the launcher does not give it"}};
}

void read_bootstrap_flags(const Arguments& arguments, Bootstrap& bootstrap) {
  bootstrap.join_timeout = arguments.one("join-timeout", parse_duration);
  const auto number = [&](const char* flag, int least) -> std::optional<int> {
    return arguments.one(flag, whole(least, kMostRanks));
  };
  const std::optional<int> rank = number("rank", 0);
  const std::optional<int> ranks = number("ranks", 1);
  if (!arguments.has("rendezvous")) {
    if (rank || ranks)
      throw InputError(arguments.find(rank ? "rank" : "ranks").origin + " needs --rendezvous");
    if (!bootstrap.launch.launched) reject_other_launchers();
    return;
  }
  const std::string token = read_token(arguments);
  Launch launch;
  bootstrap.rendezvous = arguments.one("rendezvous", [&](const std::string& text) {
    try {
      launch = detect_any_launch(rank, ranks);
    } catch (const std::invalid_argument& error) {
      throw InputError(error.what());
    }
    return parse_rendezvous(non_empty(text), launch.id, token, arguments);
  });
  bootstrap.launch = launch;
  if (!launch.node.empty()) bootstrap.node_name = launch.node;
}

BootstrapResult run_bootstrap(const Bootstrap& bootstrap) {
  const Launch& launch = bootstrap.launch;
  const pb::Greeting own = make_greeting(bootstrap.node_name, bootstrap.refusal);
  BootstrapResult result;
  if (!launch.launched) {
    result.invitation = invite_all(bootstrap, {own}, [](const auto& /*invitations*/) {});
  } else if (!bootstrap.rendezvous) {
    result.invitation = bootstrap_through_mpi(bootstrap, own);
  } else if (!launch.leads()) {
    widen_affinity();
    result.invitation = await_invitation(bootstrap, own);
  } else {
    widen_affinity();
    const auto collector = std::make_shared<RankCollector>(bootstrap, own);
    result.invitation = invite_all(bootstrap, collector->gather(), [&](const auto& invitations) {
      collector->answer(invitations);
    });
    result.late_rank_rejecter = std::jthread(
        [collector](const std::stop_token& stop) { collector->reject_late_ranks(stop); });
  }
  result.position = position_of(launch.rank, launch.launched, result.invitation);
  return result;
}

}  // namespace shakedown
