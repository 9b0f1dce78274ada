#include "worker/replica/cpu/cpu_engine.h"

#include "layers/kernels/all.h"
#include "worker/replica/cpu/cpu_executor.h"
#include "worker/replica/ops/native_engine.h"

namespace shakedown {

std::unique_ptr<Engine> make_cpu_engine(Device& device) {
  return std::make_unique<NativeEngine<CpuExecutor>>(CpuExecutor(device));
}

}  // namespace shakedown
