// The PCI bus, from sysfs. It shows the whole host, also in a container.
#pragma once

#include <filesystem>
#include <optional>

#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

inline constexpr const char* kPciDevices = "sys/bus/pci/devices";

// `link` leads to a PCI device's directory, or to one inside it.
std::optional<pb::PciDevice> read_pci_device(const std::filesystem::path& link);

// Adds the host's GPUs and NVSwitches, and counts its device files.
void read_host_topology(const std::filesystem::path& root, pb::Readings& readings);

}  // namespace shakedown
