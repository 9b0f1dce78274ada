#include "worker/replica/cpu/cpu_executor.h"
#include "worker/replica/drills/native_drill_engine.h"

namespace shakedown {

std::unique_ptr<DrillEngine> make_cpu_drill_engine(Device& device) {
  return std::make_unique<NativeDrillEngine<CpuExecutor>>(CpuExecutor(device));
}

}  // namespace shakedown
