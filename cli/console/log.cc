#include "cli/console/log.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <grpc/support/log.h>
#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <ctime>
#include <mutex>

#include "base/text.h"

namespace shakedown {

void log_line(const std::string& text) {
  static std::mutex mutex;
  static int dropped = 0;
  const std::lock_guard lock(mutex);
  std::string line = fmt::format(
      "{:%Y-%m-%dT%H:%M:%SZ} {}{}", fmt::gmtime(std::time(nullptr)),
      dropped == 0 ? "" : fmt::format("({} dropped) ", counted(dropped, "line")), printable(text));
  // A pipe that can be written takes this much at once.
  line = line.substr(0, PIPE_BUF - 1) + "\n";
  pollfd out{STDERR_FILENO, POLLOUT, 0};
  const bool written = poll(&out, 1, 0) > 0 && write(STDERR_FILENO, line.data(), line.size()) > 0;
  dropped = written ? 0 : dropped + 1;
}

void take_over_grpcs_log() {
  gpr_set_log_function([](gpr_log_func_args* entry) {
    constexpr std::time_t kQuietSeconds = 10;
    static std::atomic<std::time_t> next = 0;
    const std::time_t now = std::time(nullptr);
    if (entry->severity != GPR_LOG_SEVERITY_ERROR || now < next) return;
    next = now + kQuietSeconds;
    log_line(fmt::format("gRPC: {:.200}", printable(entry->message)));
  });
}

}  // namespace shakedown
