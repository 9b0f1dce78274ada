// The main function of a replica program; worker/ipc/handover.h describes its arguments.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "worker/replica/device/device.h"

namespace shakedown {

struct DeviceRequest {
  std::string id;
  std::string address;
  int replicas_on_host = 1;
};

struct Backend {
  std::function<std::vector<DeviceIdentity>()> list;
  std::function<std::unique_ptr<Device>(const DeviceRequest&, Markers&)> open;
};

[[noreturn]] void run_replica_program(std::span<char*> arguments, const Backend& backend);

}  // namespace shakedown
