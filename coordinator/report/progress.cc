#include "coordinator/report/progress.h"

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
  const std::string line = describe_line(progress, now - began_, live_);
  if (!live_) return say(line);
  std::fputs(
      (kEraseLine + printable(line.substr(0, find_screen(out_).value_or(Screen()).columns - 1)))
          .c_str(),
      out_);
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
