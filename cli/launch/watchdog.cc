#include "cli/launch/watchdog.h"

#include <fmt/format.h>

#include <condition_variable>
#include <mutex>

#include "base/exit_code.h"
#include "base/scalars.h"
#include "base/text.h"
#include "cli/console/signals.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

// So that it is rank 0 who tells of the deadline.
constexpr auto kGraceOfOtherRanks = 2s;

std::optional<std::string> find_reason(const Meeting& meeting, const Watchdog::Terms& terms) {
  const auto elapsed = std::chrono::steady_clock::now() - meeting.began;
  if (const std::optional<std::string> signal = caught_signal()) return "cancelled by " + *signal;
  if (meeting.deadline &&
      elapsed >= *meeting.deadline + (meeting.launch.leads() ? 0s : kGraceOfOtherRanks))
    return "the deadline of " + format_duration(*meeting.deadline) + " passed";
  return elapsed >= terms.patience ? std::optional(terms.complaint) : std::nullopt;
}

void keep_watch(const std::stop_token& stop, const Meeting& meeting, const Watchdog::Terms& terms) {
  while (rest(stop, 50ms)) {
    std::optional<std::string> why = find_reason(meeting, terms);
    if (!why) continue;
    if (terms.detail) *why += terms.detail();
    if (!meeting.give_up) fmt::print(stderr, "INCONCLUSIVE  {}\n", printable(*why));
    const int code = meeting.give_up ? meeting.give_up(*why) : kExitInconclusive;
    if (terms.last_act) terms.last_act();
    std::_Exit(code);
  }
}

}  // namespace

Watchdog::Watchdog(const Meeting& meeting, Terms terms)
    : thread_(keep_watch, std::cref(meeting), std::move(terms)) {}

bool rest(const std::stop_token& stop, std::chrono::milliseconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, time,
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace shakedown
