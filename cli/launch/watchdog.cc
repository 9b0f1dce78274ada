#include "cli/launch/watchdog.h"

#include <fmt/format.h>

#include "base/errors.h"
#include "base/scalars.h"
#include "base/text.h"
#include "base/waiting.h"
#include "cli/console/signals.h"

namespace shakedown {
namespace {

// So that it is rank 0 who tells of the deadline.
constexpr auto kGraceOfOtherRanks = 2s;

std::optional<std::string> find_reason(const Bootstrap& bootstrap,
                                       const Watchdog::Options& options) {
  const auto elapsed = Clock::now() - bootstrap.began;
  if (const std::optional<std::string> signal = caught_signal()) return "cancelled by " + *signal;
  if (bootstrap.deadline &&
      elapsed >= *bootstrap.deadline + (bootstrap.launch.leads() ? 0s : kGraceOfOtherRanks))
    return "the deadline of " + format_duration(*bootstrap.deadline) + " passed";
  return elapsed >= options.timeout ? std::optional(options.timeout_message) : std::nullopt;
}

void keep_watch(const std::stop_token& stop, const Bootstrap& bootstrap,
                const Watchdog::Options& options) {
  while (sleep_unless_stopped(stop, 50ms)) {
    std::optional<std::string> why = find_reason(bootstrap, options);
    if (!why) continue;
    if (options.detail) *why += options.detail();
    if (!bootstrap.give_up) fmt::print(stderr, "INCONCLUSIVE  {}\n", printable(*why));
    const int code = bootstrap.give_up ? bootstrap.give_up(*why) : kExitInconclusive;
    if (options.before_exit) options.before_exit();
    std::_Exit(code);
  }
}

}  // namespace

Watchdog::Watchdog(const Bootstrap& bootstrap, Options options)
    : thread_(keep_watch, std::cref(bootstrap), std::move(options)) {}

}  // namespace shakedown
