// The hardware arranged for the health rules: by host, with each physical GPU once.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/hardware/gpu_models.h"
#include "coordinator/diagnosis/hardware/hardware.h"
#include "coordinator/diagnosis/hardware/ports.h"

namespace shakedown {

// It borrows from the Hardware.
struct GpuView {
  const Hardware::Gpu* state = nullptr;
  const pb::GpuModel* model = nullptr;        // Null if it is not known.
  std::string address;                        // On the bus; its id if that is not known.
  std::vector<const pb::DeviceInfo*> slices;  // Or the whole GPU alone.
  Members members;

  const pb::DeviceInfo& info() const { return state->info; }
  const pb::GpuHealth& health() const { return info().health(); }
  const pb::GpuCounters& latest() const {
    return health().has_after() ? health().after() : health().before();
  }
  const pb::PciDevice& pci() const { return info().topology().pci(); }
  bool is_sliced() const {
    return info().device().starts_with("MIG-") || info().limits().is_slice();
  }
  bool is_on_a_board() const {
    return model != nullptr &&
           (model->wiring() == pb::GpuModel::MESH || model->wiring() == pb::GpuModel::SWITCH);
  }
};

// The ports that carry a host's GPU traffic, as they were before the run, whether up or not.
struct FabricPorts {
  Ports all;
  Ports serving;               // Those of them that are nearest to a GPU of the run.
  std::vector<Ports> of_gpus;  // The nearest to each GPU of the host.
};

struct HostView {
  std::string name;
  const pb::HostResult* result = &pb::HostResult::default_instance();
  std::vector<GpuView> gpus;  // Those of the run.
  // All on the bus that are of their product, in the run or not.
  std::vector<const pb::PciDevice*> like_gpus;
  FabricPorts ports;
  Members members;

  // Hosts are alike if this is.
  std::string model() const { return gpus.empty() ? "" : gpus.front().info().model(); }
  const GpuView* gpu_at(const std::string& address) const;
};

using HostViews = std::vector<HostView>;

HostViews view_hosts(const Hardware& hardware, const Members& members);

// The part of view_hosts that sets each host's `ports`.
void find_fabric_ports(HostViews& hosts);

// Counts how many like parts have each value of something of which more is better.
class Peers {
 public:
  void add(double value) { ++counts_[value]; }
  int size() const { return above(-1); }
  int above(double value) const;
  double best() const { return counts_.empty() ? 0 : counts_.rbegin()->first; }

  // Of the others, for a value that has been added.
  bool most_beat(double value) const { return 2 * above(value) > size() - 1; }

 private:
  std::map<double, int> counts_;
};

// Counters can be cleared meanwhile. One that was not read both times has not risen.
inline std::int64_t rise(bool was_read, std::uint64_t before, std::uint64_t after) {
  return was_read && after > before ? static_cast<std::int64_t>(after - before) : 0;
}

// Errors that were corrected are worth a warning from this many.
inline constexpr std::int64_t kManyCorrected = 100;

}  // namespace shakedown
