#include <sched.h>
#include <unistd.h>

#include <csignal>
#include <string_view>

#include "proto/protocol.h"
#include "worker/replica/cpu/cpu_device.h"

namespace {

// Tells the CPU's own illegal access from the same signal sent by another process.
void announce_illegal_access(int number, siginfo_t* info, void* /*context*/) {
  constexpr std::string_view kWords = shakedown::kIllegalAccessWords;
  if (info->si_code > 0) {
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kWords.data(), kWords.size());
  }
  raise(number);
}

}  // namespace

int main(int argc, char** argv) {
  struct sigaction action {};
  action.sa_sigaction = announce_illegal_access;
  action.sa_flags = SA_SIGINFO | static_cast<int>(SA_RESETHAND);
  for (const int number : {SIGSEGV, SIGBUS}) sigaction(number, &action, nullptr);

  // With more replicas than cores, batch scheduling spares Gloo's threads many needless switches.
  const sched_param priority{};
  sched_setscheduler(0, SCHED_BATCH, &priority);
  shakedown::run_replica_program(
      {argv, argv + argc},
      {[] { return std::vector{shakedown::cpu_identity()}; }, shakedown::open_cpu});
}
