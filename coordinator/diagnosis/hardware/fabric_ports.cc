// Tells the ports that carry the GPUs' traffic from those for storage and management.
#include <algorithm>
#include <set>

#include "base/ranges.h"
#include "coordinator/diagnosis/hardware/host_view.h"

namespace shakedown {
namespace {

// A GPU that has lost its adapter must not make the storage ports its own, so only the nearer
// half of the GPUs count.
Ports beside_gpus(const std::vector<const pb::PciDevice*>& gpus, const Ports& ports) {
  auto all = mapped(gpus, [&](const pb::PciDevice* gpu) { return nearest_to(*gpu, ports); });
  std::ranges::sort(all, {}, &NearestPorts::distance);
  std::set<const Port*> near;
  for (const NearestPorts& one : all) {
    if (one.distance <= all[(all.size() - 1) / 2].distance)
      near.insert(one.ports.begin(), one.ports.end());
  }
  return filtered(ports,
                  [&](const Port* port) { return near.contains(port) && !port->excluded(); });
}

// Where a hypervisor shows no bridges, adapters of all kinds are equally near. The fabric's are
// those of the network and product that most ports in use have.
void keep_main_kind(Ports& ports, const std::set<std::string>& up_somewhere) {
  const auto kind_of = [](const Port* port) {
    return std::pair(port->network(), port->pci().product());
  };
  std::map<std::pair<Port::Network, std::string>, std::tuple<int, int, double>> weights;
  for (const Port* port : ports) {
    auto& [used, listed, rate] = weights[kind_of(port)];
    used += up_somewhere.contains(port->port()) ? 1 : 0;
    ++listed;
    rate += rate_of(*port);
  }
  const auto main =
      std::ranges::max_element(weights, {}, [](const auto& one) { return one.second; });
  std::erase_if(ports, [&](const Port* port) { return kind_of(port) != main->first; });
}

// On one host nothing uses it, and nothing shows that it is there for the GPUs.
bool is_plain_ethernet(const Ports& ports, const std::vector<const pb::PciDevice*>& gpus) {
  return !ports.empty() && ports.size() <= 2 && ports.front()->network() == Port::ROCE &&
         std::ranges::none_of(gpus, [&](const pb::PciDevice* gpu) {
           return nearest_to(*gpu, ports).distance == PciDistance::same_switch;
         });
}

FabricPorts find_on(const HostView& host, const std::set<std::string>& up_somewhere,
                    bool is_alone) {
  std::vector<const pb::PciDevice*> gpus = host.like_gpus;
  if (gpus.empty()) {
    for (const GpuView& gpu : host.gpus) gpus.push_back(&gpu.pci());
  }
  Ports listed = mapped(host.result->ports_before(), [](const Port& port) { return &port; });
  FabricPorts ports{.all = beside_gpus(gpus, listed)};
  if (ports.all.empty()) {  // NCCL_IB_HCA has chosen others than the nearest.
    std::erase_if(listed, [](const Port* port) { return port->excluded(); });
    ports.all = beside_gpus(gpus, listed);
  }
  keep_main_kind(ports.all, up_somewhere);
  if (is_alone && is_plain_ethernet(ports.all, gpus)) return {};
  std::set<const Port*> serving;
  for (const GpuView& gpu : host.gpus) {
    const Ports own = nearest_to(gpu.pci(), ports.all).ports;
    serving.insert(own.begin(), own.end());
  }
  ports.serving = filtered(ports.all, [&](const Port* port) { return serving.contains(port); });
  for (const pb::PciDevice* gpu : gpus) ports.of_gpus.push_back(nearest_to(*gpu, ports.all).ports);
  return ports;
}

}  // namespace

void find_fabric_ports(HostViews& hosts) {
  std::map<std::string, std::set<std::string>> up_somewhere;  // By the hosts' model.
  for (const HostView& host : hosts) {
    std::set<std::string>& names = up_somewhere[host.model()];
    for (const Port& port : host.result->ports_before()) {
      if (is_up(port)) names.insert(port.port());
    }
  }
  for (HostView& host : hosts)
    host.ports = find_on(host, up_somewhere[host.model()], hosts.size() == 1);
}

}  // namespace shakedown
