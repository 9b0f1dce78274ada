#include "coordinator/diagnosis/hardware/ports.h"

#include <algorithm>
#include <map>

namespace shakedown {
namespace {

// A slower port is for storage or management, and beside InfiniBand so is one for Ethernet.
void keep_the_fastest(Ports& ports) {
  if (ports.empty()) return;
  const auto merit = [](const Port* port) {
    return std::pair{port->gigabits(), port->network() != Port::ROCE};
  };
  const auto best = merit(std::ranges::max(ports, {}, merit));
  std::erase_if(ports, [&](const auto* port) { return merit(port) < best; });
}

GpuPorts choose(const pb::PciDevice& gpu, const Ports& usable) {
  const NearestPorts nearest = nearest_to(gpu, usable);
  const bool behind_its_switch = nearest.distance == PciDistance::same_switch;
  Ports candidates = behind_its_switch ? nearest.ports : usable;
  keep_the_fastest(candidates);
  return {.nearest = nearest_to(gpu, candidates).ports, .behind_its_switch = behind_its_switch};
}

}  // namespace

NearestPorts nearest_to(const pb::PciDevice& gpu, const Ports& ports) {
  NearestPorts nearest;
  for (const Port* port : ports) {
    const PciDistance distance = distance_between(gpu, port->pci());
    if (distance < nearest.distance) nearest = {distance};
    if (distance == nearest.distance) nearest.ports.push_back(port);
  }
  return nearest;
}

std::vector<GpuPorts> share_out_ports(const std::vector<const pb::PciDevice*>& gpus,
                                      const pb::HostResult& host) {
  Ports usable;
  for (const Port& port : host.ports_before()) {
    if (is_up(port) && !port.excluded()) usable.push_back(&port);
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
