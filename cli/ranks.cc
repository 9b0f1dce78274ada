#include "cli/ranks.h"

#include <fmt/format.h>

#include "proto/exit_code.h"
#include "workloads/errors.h"
#include "workloads/scalars.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds kStartUpPatience = 120s;
constexpr auto kHeadStartOfRank0 = 2s;

void throw_first_refusal(const std::vector<pb::Greeting>& greetings) {
  for (std::size_t rank = 0; rank < greetings.size(); ++rank) {
    const pb::Greeting& greeting = greetings[rank];
    if (greeting.refusal().empty()) continue;
    throw InputError((rank == 0 ? "" : fmt::format("rank {} on {}: ", rank, greeting.host())) +
                     greeting.refusal());
  }
}

// While the main thread may be stuck in MPI.
void watch(const Launch& launch, const Meeting& meeting) {
  const auto patience = std::min(meeting.deadline.value_or(kStartUpPatience), kStartUpPatience);
  std::optional<std::string> why;
  if (std::chrono::steady_clock::now() - meeting.began >=
      patience + (launch.leads ? 0s : kHeadStartOfRank0)) {
    why = fmt::format("on {}, MPI's start-up did not end within {}", host_name(),
                      format_duration(patience));
  } else if (meeting.interruption) {
    why = meeting.interruption();
  }
  if (!why) return;
  if (meeting.give_up) std::_Exit(meeting.give_up(*why));
  fmt::print(stderr, "INCONCLUSIVE  {}\n", *why);
  std::_Exit(kExitInconclusive);
}

}  // namespace

Place meet(const Launch& launch, const Meeting& meeting) {
  Launcher launcher(launch, [&] { watch(launch, meeting); });
  const pb::Greeting own = make_greeting(meeting.node_name, meeting.refusal);
  pb::Invitation invitation;
  if (!launch.leads) {
    invitation = launcher.greet(own);
    return {launcher.seat(), invitation};
  }
  const std::vector<pb::Greeting>& greetings = launcher.gather(own);
  try {
    throw_first_refusal(greetings);
    invitation = meeting.invite(greetings);
  } catch (const std::exception&) {
    launcher.invite({});
    throw;
  }
  launcher.invite(invitation);
  return {launcher.seat(), invitation};
}

}  // namespace shakedown
