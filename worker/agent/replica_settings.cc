#include "worker/agent/replica_settings.h"

#include <fmt/format.h>

#include "proto/nccl.h"
#include "proto/protocol.h"
#include "worker/agent/addresses.h"

namespace shakedown {

Environment environment_for(const pb::Start& start, const pb::DeviceInfo& device,
                            const std::string& address, Environment environment) {
  for (const auto& [name, value] : nccl_variables(start.nccl())) {
    if (!is_nccl_value(value)) throw std::runtime_error("refusing the value of " + name);
    environment[name] = value;
  }
  if (start.transport_off() != pb::Start::NONE)
    environment[fmt::format("NCCL_{}_DISABLE", pb::Start::Transport_Name(start.transport_off()))] =
        "1";
  environment.emplace("NCCL_DEBUG", "WARN");
  environment.emplace("NCCL_RAS_ENABLE", "0");  // It listens on one fixed port for the whole host.
  if (address == kLoopback) environment.emplace("NCCL_SOCKET_IFNAME", "lo");
  // NCCL refuses two ranks with one PCI address unless it takes them for ranks on two hosts. Nor
  // can a MIG slice open the memory of another device.
  if (start.shares_gpu() || device.limits().is_slice())
    environment["NCCL_HOSTID"] = fmt::format("shakedown-{}", start.replica());
  return environment;
}

}  // namespace shakedown
