#include <sched.h>

#include "worker/replica/cpu/cpu_device.h"

int main(int argc, char** argv) {
  // With more replicas than cores, batch scheduling spares Gloo's threads many needless switches.
  const sched_param priority{};
  sched_setscheduler(0, SCHED_BATCH, &priority);
  shakedown::run_replica_program(
      {argv, argv + argc},
      {[] { return std::vector{shakedown::cpu_identity()}; }, shakedown::open_cpu});
}
