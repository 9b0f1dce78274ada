#include <fcntl.h>

#include <csignal>
#include <cstdio>

#include "base/errors.h"
#include "base/file_descriptor.h"
#include "cli/commands/commands.h"
#include "cli/console/log.h"
#include "cli/dispatch.h"

namespace shakedown {
namespace {

// Or the next file or socket would take a closed stream's number, and get what is printed. Writing
// to these still fails.
void occupy_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

// NFS tells of a full disk only when a descriptor is closed.
bool finish_output() {
  errno = 0;
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0 && close(dup(STDOUT_FILENO)) == 0)
    return true;
  const std::string why = errno == 0 ? "is the disk full, or the pipe closed?" : error_text(errno);
  std::fprintf(stderr, "shakedown: cannot write to standard output: %s\n", why.c_str());
  return false;
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  using namespace shakedown;
  occupy_closed_streams();
  // A parent that ignores SIGCHLD hands that down, and the replicas' exit statuses would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  // A write past `ulimit -f` is then an error like that of a full disk, and no death.
  std::signal(SIGXFSZ, [](int /*caught*/) {});
  take_over_grpcs_log();
  const int code = print_any_error([&] {
    return dispatch(
        {argv + 1, argv + argc},
        {run_command(), list_command(), show_command(), check_command(), import_command(),
         serve_command(), worker_command(), submit_command(), status_command(), report_command(),
         cancel_command(), explain_command(), expect_command()});
  });
  return !finish_output() && code == kExitPass ? kExitInconclusive : code;
}
