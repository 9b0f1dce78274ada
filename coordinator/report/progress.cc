#include "coordinator/report/progress.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "base/text.h"

namespace shakedown {
namespace {

constexpr auto kLiveInterval = 100ms;
constexpr auto kLogInterval = 10s;
constexpr const char* kEraseLine = "\r\x1b[K";

std::string describe_line(const Progress& progress, Clock::duration elapsed, bool with_bar) {
  constexpr std::uint64_t kBarWidth = 20;
  std::string line = fmt::format("{} ({} s)", describe(progress), elapsed / 1s);
  if (!progress.place.empty()) return line + "; " + progress.place;
  if (!with_bar || !progress.total_steps) return line;
  const std::string done(kBarWidth * progress.steps / *progress.total_steps, '#');
  return fmt::format("[{:<{}}] {}", done, kBarWidth, line);
}

}  // namespace

std::optional<Screen> find_screen(std::FILE* out) {
  const char* kind = std::getenv("TERM");
  if (isatty(fileno(out)) != 1 || (kind != nullptr && std::string_view(kind) == "dumb"))
    return std::nullopt;
  winsize size{};
  if (ioctl(fileno(out), TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0)
    return Screen();
  return Screen{size.ws_col, size.ws_row};
}

std::string describe(const Progress& progress) {
  std::string line = progress.workload.empty() ? "" : progress.workload + ": ";
  line += progress.phase;
  if (progress.steps > 0) {
    line += ", " + with_commas(progress.steps);
    if (progress.total_steps) line += " of " + with_commas(*progress.total_steps);
    line += " steps checked";
  }
  return printable(line);
}

std::string format_time(double seconds) {
  const auto whole = static_cast<std::int64_t>(seconds);
  if (whole < 100) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min", whole / 60);
  return fmt::format("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string format_moment(const google::protobuf::Timestamp& moment) {
  constexpr std::int64_t kEndOfYear9999 = 253'402'300'799;
  return fmt::format("{:%Y-%m-%d %H:%M} UTC",
                     fmt::gmtime(std::clamp<std::int64_t>(moment.seconds(), 0, kEndOfYear9999)));
}

std::string describe_place(const pb::Schedule& schedule) {
  std::string place = fmt::format(
      "cycle {} of {}, {} of {} served", schedule.cycle(), schedule.cycles(),
      format_time(std::min(schedule.served_seconds() + 0.5, schedule.planned_seconds())),
      format_time(schedule.planned_seconds()));
  if (!schedule.has_ends() || schedule.complete()) return place;
  return place + ", ends " + format_moment(schedule.ends());
}

std::string describe_resumption(const pb::Report& paused) {
  return fmt::format("The burn-in of run {} resumes in {}. It had stopped at {}: {}",
                     paused.run_id(), describe_place(paused.schedule()),
                     format_moment(paused.schedule().pauses().rbegin()->began()),
                     paused.schedule().pauses().rbegin()->reason());
}

ProgressPrinter::ProgressPrinter(std::FILE* out) : out_(out), live_(find_screen(out).has_value()) {}

void ProgressPrinter::show(const Progress& progress) {
  const auto now = Clock::now();
  const bool fresh = progress.workload != workload_;
  if (fresh) {
    workload_ = progress.workload;
    began_ = now;
  }
  if (!fresh && now - last_shown_ < (live_ ? kLiveInterval : kLogInterval)) return;
  last_shown_ = now;
  std::string line = describe_line(progress, now - began_, live_);
  if (!live_) return say(line);
  // The end of a burn-in's line says when the burn-in ends, so the middle gives way.
  const std::size_t room = find_screen(out_).value_or(Screen()).columns - 1;
  if (!progress.place.empty() && line.size() > room)
    line = fmt::format("{}: {}", progress.workload, progress.place);
  std::fputs((kEraseLine + printable(line.substr(0, room))).c_str(), out_);
  showing_ = true;
}

void ProgressPrinter::say(const std::string& line) {
  clear();
  std::fputs((printable(line) + "\n").c_str(), out_);
}

void ProgressPrinter::clear() {
  if (std::exchange(showing_, false)) std::fputs(kEraseLine, out_);
}

}  // namespace shakedown
