#include "worker/replica/cuda/cuda_device.h"

int main(int argc, char** argv) {
  shakedown::run_replica_program({argv, argv + argc}, {shakedown::list_gpus, shakedown::open_gpu});
}
