#include "cli/launch/ranks.h"

#include <fmt/format.h>
#include <sched.h>

#include <cstring>

#include "base/errors.h"
#include "base/scalars.h"
#include "cli/flags/network_options.h"
#include "cli/launch/gathering.h"
#include "cli/launch/watchdog.h"
#include "worker/agent/launch/mpi_loader.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kMpiPatience = 120s;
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
pb::Invitation invite_all(const Meeting& meeting, const std::vector<pb::Greeting>& greetings,
                          const Send& send) {
  pb::Invitation invitation;
  try {
    throw_first_refusal(greetings);
    invitation = meeting.invite(greetings);
  } catch (const std::exception&) {
    send(address_invitations(greetings, {}));
    throw;
  }
  const std::vector<pb::Invitation> all = address_invitations(greetings, invitation);
  send(all);
  return all.front();
}

pb::Invitation meet_through_mpi(const Meeting& meeting, const pb::Greeting& own) {
  const Launch& launch = meeting.launch;
  const auto patience = meeting.join_timeout.value_or(kMpiPatience);
  const Watchdog watchdog(
      meeting, {.patience = patience + (launch.leads() ? 0s : kHeadStartOfRank0),
                .complaint = fmt::format("on {}, MPI's start-up did not end within {}", host_name(),
                                         format_duration(patience))});
  const std::unique_ptr<World> world = open_mpi();
  widen_affinity();
  if (world->rank() != launch.rank)
    throw std::runtime_error("MPI and the launcher disagree about the ranks; are both Open MPI's?");
  if (!launch.leads()) {
    pb::Invitation invitation;
    if (!invitation.ParseFromString(world->ask(own.SerializeAsString())))
      throw std::runtime_error("rank 0 is not this program");
    return invitation;
  }
  std::vector<pb::Greeting> greetings;
  for (const std::string& bytes : world->gather(own.SerializeAsString())) {
    pb::Greeting& greeting = greetings.emplace_back();
    if (!greeting.ParseFromString(bytes)) greeting.set_refusal("this is another program");
  }
  return invite_all(meeting, greetings, [&](const std::vector<pb::Invitation>& invitations) {
    std::vector<std::string> answers(invitations.size());
    for (std::size_t rank = 0; rank < answers.size(); ++rank)
      answers[rank] = invitations[rank].SerializeAsString();
    world->answer(answers);
  });
}

}  // namespace

std::vector<Flag> meeting_flags() {
  return {{"rendezvous", "DIR|HOST:PORT",
           "The ranks meet without MPI: in a shared directory, or at rank 0's name"},
          {"join-timeout", "TIME",
           "How long the ranks wait for each other (5m at a rendezvous, 2m through MPI)"},
          {"ranks", "N", "How many meet at the rendezvous, where the launcher does not say"},
          {"rank", "N", "This one's number there, from 0, where no launcher says"}};
}

void read_meeting(const Arguments& arguments, Meeting& meeting) {
  meeting.join_timeout = arguments.one("join-timeout", parse_duration);
  const auto number = [&](const char* flag, int least) -> std::optional<int> {
    return arguments.one(flag, whole(least, kMostRanks));
  };
  const std::optional<int> rank = number("rank", 0);
  const std::optional<int> ranks = number("ranks", 1);
  if (!arguments.flags.contains("rendezvous")) {
    if (rank || ranks)
      throw InputError(arguments.flags.at(rank ? "rank" : "ranks").origin + " needs --rendezvous");
    if (!meeting.launch.launched) reject_other_launchers();
    return;
  }
  const std::string token = read_token(arguments);
  Launch launch;
  meeting.rendezvous = arguments.one("rendezvous", [&](const std::string& text) {
    try {
      launch = detect_any_launch(rank, ranks);
    } catch (const std::invalid_argument& error) {
      throw InputError(error.what());
    }
    return parse_rendezvous(non_empty(text), launch.id, token, arguments);
  });
  meeting.launch = launch;
  if (!launch.node.empty()) meeting.node_name = launch.node;
}

Place meet(const Meeting& meeting) {
  const Launch& launch = meeting.launch;
  const pb::Greeting own = make_greeting(meeting.node_name, meeting.refusal);
  Place place;
  if (!launch.launched) {
    place.invitation = invite_all(meeting, {own}, [](const auto& /*invitations*/) {});
  } else if (!meeting.rendezvous) {
    place.invitation = meet_through_mpi(meeting, own);
  } else if (!launch.leads()) {
    widen_affinity();
    place.invitation = await_invitation(meeting, own);
  } else {
    widen_affinity();
    const auto gathering = std::make_shared<Gathering>(meeting, own);
    place.invitation = invite_all(meeting, gathering->gather(),
                                  [&](const auto& invitations) { gathering->answer(invitations); });
    place.doorman = std::jthread(
        [gathering](const std::stop_token& stop) { gathering->turn_away_latecomers(stop); });
  }
  place.seat = take_seat(launch.rank, launch.launched, place.invitation);
  return place;
}

}  // namespace shakedown
