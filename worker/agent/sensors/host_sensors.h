// What the kernel says of the host.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/file_descriptor.h"
#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

// The PCI bus, from sysfs. It shows the whole host, also in a container.
inline constexpr const char* kPciDevices = "sys/bus/pci/devices";

// `link` leads to a PCI device's directory, or to one inside it. With `trusts_ats`, a bridge does
// not count as redirecting if it lets translated requests pass.
std::optional<pb::PciDevice> read_pci_device(const std::filesystem::path& link,
                                             bool trusts_ats = false);

// Adds the host's GPUs and NVSwitches, and counts its device files.
void read_host_topology(const std::filesystem::path& root, pb::Readings& readings);

// Whether NCCL leaves a port out when NCCL_IB_HCA is `choice`, as in "^=mlx5_0:1,mlx5_3".
bool is_excluded(std::string choice, const std::string& adapter, const std::string& port);

// Adds each port of each InfiniBand, RoCE and EFA adapter. `root` has sys/ and dev/.
void read_infiniband(pb::Readings& readings, const std::filesystem::path& root,
                     const std::string& nccl_ib_hca);

// Raises the limits on open files and locked memory, which the replicas inherit. Slurm passes on a
// login node's soft ones, which are too low for RDMA.
void raise_limits();

// Nothing if there is none, or if the process is privileged to exceed it.
std::optional<std::uint64_t> locked_memory_limit(const std::filesystem::path& root);

// Finds Xid, SXid and AER events in /dev/kmsg, or in a plain file of that format. It never waits,
// and takes nothing away from other readers.
class KernelLog {
 public:
  explicit KernelLog(const std::filesystem::path& file);

  // Adds the events since the last call, or since boot, with like ones counted together.
  void read(pb::Readings& readings);

 private:
  void take(const std::string& record, pb::Readings& readings);

  FileDescriptor file_;
  int refusal_;             // Why it could not be opened.
  std::string unfinished_;  // The start of a line.
  bool is_first_ = true;
  bool has_records_ = false;
};

}  // namespace shakedown
