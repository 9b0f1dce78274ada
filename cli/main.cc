#include <csignal>
#include <cstdio>

#include "cli/commands.h"
#include "cli/log.h"
#include "proto/exit_code.h"

int main(int argc, char** argv) {
  using namespace shakedown;
  // A parent that ignores SIGCHLD hands that down, and the replicas' exit statuses would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  // A write past `ulimit -f` is then an error like that of a full disk, and no death.
  std::signal(SIGXFSZ, [](int /*caught*/) {});
  take_over_grpcs_log();
  try {
    return dispatch(
        {argv + 1, argv + argc},
        {run_command(), list_command(), show_command(), check_command(), import_command(),
         serve_command(), worker_command(), submit_command(), status_command(), report_command(),
         cancel_command(), explain_command(), expect_command()});
  } catch (const InputError& error) {
    std::fprintf(stderr, "shakedown: %s\n", error.what());
    return kExitBadInput;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shakedown: %s\n", error.what());
    return kExitInconclusive;
  }
}
