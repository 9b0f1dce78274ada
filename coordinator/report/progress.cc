#include "coordinator/report/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "workloads/text.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr auto kLiveInterval = 100ms;
constexpr auto kLogInterval = 10s;
constexpr const char* kEraseLine = "\r\x1b[K";

bool is_terminal(std::FILE* out) {
  const char* kind = std::getenv("TERM");
  return isatty(fileno(out)) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t columns(std::FILE* out) {
  winsize size{};
  return ioctl(fileno(out), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string describe(const Progress& progress, Clock::duration elapsed, bool with_bar) {
  constexpr std::uint64_t kBarWidth = 20;
  std::string line = progress.workload.empty()
                         ? progress.phase
                         : printable(progress.workload) + ": " + progress.phase;
  if (progress.steps > 0) {
    line += ", " + with_commas(progress.steps);
    if (progress.total_steps) line += " of " + with_commas(*progress.total_steps);
    line += " steps checked";
  }
  line += fmt::format(" ({} s)", elapsed / 1s);
  if (!with_bar || !progress.total_steps) return line;
  const std::string done(kBarWidth * progress.steps / *progress.total_steps, '#');
  return fmt::format("[{:<{}}] {}", done, kBarWidth, line);
}

}  // namespace

ProgressPrinter::ProgressPrinter(std::FILE* out) : out_(out), live_(is_terminal(out)) {}

void ProgressPrinter::show(const Progress& progress) {
  const auto now = Clock::now();
  const bool fresh = progress.workload != workload_;
  if (fresh) {
    workload_ = progress.workload;
    began_ = now;
  }
  if (!fresh && now - last_shown_ < (live_ ? kLiveInterval : kLogInterval)) return;
  last_shown_ = now;
  const std::string line = describe(progress, now - began_, live_);
  if (!live_) return say(line);
  std::fputs((kEraseLine + printable(line.substr(0, columns(out_) - 1))).c_str(), out_);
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
