#include "coordinator/diagnosis/hardware/nearest_ports.h"

#include <algorithm>
#include <map>

#include "proto/pci.h"

namespace shakedown {
namespace {

template <class Key>
void keep_the_least(Ports& ports, Key key) {
  if (ports.empty()) return;
  const auto least = key(*std::ranges::min_element(ports, {}, key));
  std::erase_if(ports, [&](const auto* port) { return least < key(port); });
}

// A slower port is for storage or management, and beside InfiniBand so is one for Ethernet.
void keep_the_fastest(Ports& ports) {
  keep_the_least(ports, [](const pb::InfinibandPort* port) {
    return std::pair{-port->gigabits(), port->network() == pb::InfinibandPort::ROCE};
  });
}

GpuPorts choose(const pb::PciDevice& gpu, const Ports& usable) {
  const auto distance = [&](const pb::InfinibandPort* port) {
    return distance_between(gpu, port->pci());
  };
  GpuPorts chosen{usable};
  keep_the_least(chosen.nearest, distance);
  chosen.behind_its_switch =
      !usable.empty() && distance(chosen.nearest[0]) == PciDistance::same_switch;
  if (!chosen.behind_its_switch) chosen.nearest = usable;
  keep_the_fastest(chosen.nearest);
  keep_the_least(chosen.nearest, distance);
  return chosen;
}

}  // namespace

std::vector<GpuPorts> find_nearest_ports(const std::vector<const pb::PciDevice*>& gpus,
                                         const pb::HostResult& host) {
  Ports usable;
  for (const pb::InfinibandPort& port : host.ports_before()) {
    if (port.state() == "ACTIVE" && !port.excluded()) usable.push_back(&port);
  }
  std::ranges::stable_sort(usable, {},
                           [](const auto* port) { return port->pci().link().address(); });
  std::vector<GpuPorts> all;
  std::map<Ports, std::multimap<std::string, std::size_t>> equally_near;  // By their addresses.
  for (const pb::PciDevice* gpu : gpus) {
    all.push_back(choose(*gpu, usable));
    equally_near[all.back().nearest].emplace(gpu->link().address(), all.size() - 1);
  }
  // A virtual machine hides its switches, but only one that is built for it has so many ports.
  keep_the_fastest(usable);
  const bool hidden = std::ranges::none_of(all, &GpuPorts::behind_its_switch) &&
                      usable.size() >= std::max<std::size_t>(2, gpus.size() / 2);
  for (const auto& [ports, sharers] : equally_near) {
    if (ports.empty()) continue;
    for (std::size_t place = 0; const auto& [address, index] : sharers) {
      const auto first = static_cast<std::ptrdiff_t>(place++ * ports.size() / sharers.size());
      const auto end = static_cast<std::ptrdiff_t>(place * ports.size() / sharers.size());
      all[index].own.assign(ports.begin() + first, ports.begin() + std::max(end, first + 1));
      all[index].direct = all[index].behind_its_switch || hidden;
    }
  }
  return all;
}

}  // namespace shakedown
