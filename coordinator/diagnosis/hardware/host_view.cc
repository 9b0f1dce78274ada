#include "coordinator/diagnosis/hardware/host_view.h"

#include <algorithm>

namespace shakedown {
namespace {

std::string address_of(const pb::DeviceInfo& gpu) {
  const std::string& address = gpu.topology().pci().link().address();
  return !address.empty() ? address : !gpu.pci().empty() ? gpu.pci() : gpu.device();
}

void find_like_gpus(HostView& host) {
  const std::string product = host.gpus.empty() ? "" : host.gpus.front().pci().product();
  for (const pb::PciDevice& gpu : host.result->topology().gpus()) {
    if (product.empty() || gpu.product() == product) host.like_gpus.push_back(&gpu);
  }
}

}  // namespace

const GpuView* HostView::gpu_at(const std::string& address) const {
  const auto found = std::ranges::find(gpus, address, &GpuView::address);
  return found == gpus.end() ? nullptr : &*found;
}

HostViews view_hosts(const Hardware& hardware, const Members& members) {
  std::map<std::string, HostView> hosts;
  std::map<std::string, Members> on_device;
  for (const Member& member : members) {
    on_device[member.device].push_back(member);
    hosts[member.host].members.push_back(member);
  }
  for (const auto& [name, result] : hardware.hosts()) hosts[name].result = &result;
  std::map<std::string, const pb::GpuModel*> models;
  for (const auto& [id, state] : hardware.devices()) {
    if (!is_gpu(id)) continue;
    const auto [model, fresh] = models.try_emplace(state.info.model());
    if (fresh) model->second = find_gpu_model(model->first);
    std::vector<GpuView>& gpus = hosts[state.info.host()].gpus;
    const std::string address = address_of(state.info);
    auto gpu =
        id.starts_with("MIG-") ? std::ranges::find(gpus, address, &GpuView::address) : gpus.end();
    if (gpu == gpus.end()) gpu = gpus.insert(gpus.end(), {&state, model->second, address});
    gpu->slices.push_back(&state.info);
    const Members& own = on_device[id];
    append(gpu->members, own);
  }
  HostViews views;
  for (auto& [name, host] : hosts) {
    host.name = name;
    std::ranges::stable_sort(host.gpus, {}, [](const GpuView& gpu) { return gpu.info().index(); });
    find_like_gpus(host);
    views.push_back(std::move(host));
  }
  find_fabric_ports(views);
  return views;
}

int Peers::above(double value) const {
  int count = 0;
  for (auto at = counts_.upper_bound(value); at != counts_.end(); ++at) count += at->second;
  return count;
}

}  // namespace shakedown
