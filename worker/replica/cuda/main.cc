#include <cstdio>

#include "worker/ipc/handover.h"
#include "worker/replica/cuda/cuda_device.h"

int main(int argc, char** argv) {
  if (argc == 2 && std::string_view(argv[1]) == shakedown::kVersionsFlag)
    return std::fputs(shakedown::describe_libraries().c_str(), stdout) < 0 ? 1 : 0;
  shakedown::run_replica_program({argv, argv + argc}, {shakedown::list_gpus, shakedown::open_gpu});
}
