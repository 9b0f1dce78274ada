// A replica program that computes on the CPU but lists GPUs, so that all which surrounds a GPU can
// be tested without one. STAND_IN_GPUS has their UUIDs, and STAND_IN_<name> changes a property.
// STAND_IN_older and STAND_IN_watchdog name one of them.
#include <cstdlib>
#include <sstream>

#include "worker/replica/cpu/cpu_device.h"

namespace shakedown {
namespace {

std::string setting(const std::string& name, const char* otherwise) {
  const char* value = std::getenv(("STAND_IN_" + name).c_str());
  return value == nullptr ? otherwise : value;
}

std::vector<DeviceIdentity> list() {
  std::vector<DeviceIdentity> gpus;
  std::istringstream uuids(setting("GPUS", ""));
  for (std::string uuid; uuids >> uuid;) {
    gpus.push_back(
        {.id = uuid,
         .model = "Stand-in",
         .index = gpus.size(),
         .libraries = {{"cuda_driver", setting("cuda_driver", "13.0")},
                       {"cuda", "13.0"},
                       {"cudnn", setting("cudnn", "9.14.0")},
                       {"nccl", "2.28.3"}},
         .architecture = setting("older", "") == uuid ? "8.0" : setting("architecture", "9.0"),
         .display_watchdog = setting("watchdog", "") == uuid});
  }
  return gpus;
}

}  // namespace
}  // namespace shakedown

int main(int argc, char** argv) {
  shakedown::run_replica_program({argv, argv + argc}, {shakedown::list, shakedown::open_cpu});
}
