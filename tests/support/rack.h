// Hosts as their workers describe them, for the tests of the health rules.
#pragma once

#include <functional>

#include "coordinator/diagnosis/health/health.h"
#include "tests/support/messages.h"

namespace shakedown {

inline constexpr const char* kH100 = "NVIDIA H100 80GB HBM3";

// Each GPU has a PCIe switch of its own, and is under load.
struct TestHost {
  pb::Hello hello;
  std::function<void(pb::Readings&)> in_the_run = [](pb::Readings& /*answer*/) {};

  static std::string address(int group, int bus) {
    return fmt::format("{:04x}:{:02x}:00.0", group, bus);
  }

  static pb::PciDevice device(int group, int bus) {
    const auto link = [&](int number) {
      return parse<pb::PciLink>(
          fmt::format("address: '{}' width: 16 max_width: 16 generation: 5 max_generation: 5",
                      address(group, number)));
    };
    pb::PciDevice device;
    for (const int bridge : {1, 2, bus - 1}) *device.add_bridges() = link(bridge);
    *device.mutable_link() = link(bus);
    device.set_numa_node(group / 4 % 2);
    device.set_driver("nvidia");
    return device;
  }

  TestHost(const std::string& model, int gpus) {
    for (int index = 0; index < gpus; ++index) {
      *hello.add_slots() = parse<pb::DeviceInfo>(
          fmt::format("device: 'GPU-{0}' model: '{1}' index: {0}", index, model));
      *readings().add_gpus() = parse<pb::GpuReading>(
          "sample {throttle_reasons: 4 performance_state: 0 pcie_generation: 5 pcie_width: 16}"
          "counters {pcie_max_generation: 5 pcie_max_width: 16 ecc_uncorrected: 0 ecc_enabled: true"
          "          ecc_enabled_by_default: true recovery_action: 0}");
      *topology(index).mutable_pci() = *bus().add_gpus() = device(index, 0x10);
    }
    bus().set_nvml_gpus(gpus);
    readings().set_has_ports(true);
  }

  pb::Readings& readings() { return *hello.mutable_readings(); }
  pb::HostTopology& bus() { return *readings().mutable_topology(); }
  pb::GpuReading& gpu(int index) { return *readings().mutable_gpus(index); }
  pb::GpuCounters& counters(int index) { return *gpu(index).mutable_counters(); }
  pb::GpuTopology& topology(int index) {
    return *gpu(index).mutable_identity()->mutable_topology();
  }
  pb::InfinibandPort& port(int index) { return *readings().mutable_ports(index); }
  void log(const std::string& event) {
    *readings().add_kernel_events() = parse<pb::KernelEvent>("count: 1 " + event);
  }

  void add_link(int index, const std::string& kind, const std::string& far_end) {
    const int link = counters(index).nvlinks_size();
    *counters(index).add_nvlinks() = parse<pb::GpuCounters::NvLink>(fmt::format(
        "link: {} up: {} corrected_errors: 0 replays: 0 recoveries: 0 uncorrected_errors: 0", link,
        !kind.empty()));
    if (!kind.empty())
      *topology(index).add_nvlinks() = parse<pb::GpuTopology::NvLinkPeer>(
          fmt::format("link: {} kind: {} pci: '{}'", link, kind, far_end));
  }

  void join(int one, int other) {
    add_link(one, "GPU", address(other, 0x10));
    add_link(other, "GPU", address(one, 0x10));
  }

  void cut(int index, const std::function<bool(const pb::GpuTopology::NvLinkPeer&)>& is_cut) {
    auto& peers = *topology(index).mutable_nvlinks();
    for (const auto& peer : peers) {
      if (is_cut(peer))
        counters(index).mutable_nvlinks(static_cast<int>(peer.link()))->set_up(false);
    }
    peers.erase(std::remove_if(peers.begin(), peers.end(), is_cut), peers.end());
  }
  void cut(int index, unsigned link) {
    cut(index, [&](const auto& peer) { return peer.link() == link; });
  }
  void cut_all_to(const std::string& far_end) {
    for (int index = 0; index < hello.slots_size(); ++index)
      cut(index, [&](const auto& peer) { return peer.pci() == far_end; });
  }

  void add_port(int group, double gigabits, const std::string& network = "INFINIBAND") {
    const int number = readings().ports_size();
    pb::InfinibandPort& port = *readings().add_ports() = parse<pb::InfinibandPort>(
        fmt::format("port: 'mlx5_{}:1' state: '{}' gigabits: {} network: {}", number,
                    gigabits > 0 ? "ACTIVE" : "DOWN", gigabits, network));
    *port.mutable_pci() = device(group, 0x20 + 2 * number);
  }

  // From the run alone; the bus still has it.
  void leave_out(int index) {
    hello.mutable_slots()->DeleteSubrange(index, 1);
    readings().mutable_gpus()->DeleteSubrange(index, 1);
    bus().set_nvml_gpus(bus().nvml_gpus() - 1);
  }
  void remove(int index) {
    leave_out(index);
    bus().mutable_gpus()->DeleteSubrange(index, 1);
  }

  // As in a virtual machine.
  void hide_bridges() {
    for (pb::PciDevice& gpu : *bus().mutable_gpus()) gpu.clear_bridges();
    for (int index = 0; index < hello.slots_size(); ++index)
      topology(index).mutable_pci()->clear_bridges();
    for (pb::InfinibandPort& port : *readings().mutable_ports())
      port.mutable_pci()->clear_bridges();
  }
};

// Four NVSwitches, a port for each GPU, and two ports for storage, of which one is uncabled.
inline TestHost hgx(const std::string& model = kH100) {
  TestHost host(model, 8);
  for (int one = 0; one < 4; ++one)
    *host.bus().add_nvswitches() = TestHost::device(0x40, 0x10 + 2 * one);
  for (int gpu = 0; gpu < 8; ++gpu) {
    for (int link = 0; link < 18; ++link)
      host.add_link(gpu, "SWITCH", TestHost::address(0x40, 0x10 + 2 * (link % 4)));
    host.add_port(gpu, 400);
  }
  host.add_port(8, 200);
  host.add_port(12, 0);
  return host;
}

// The hosts are a, b and so on. They give four samples, and then answer a checkup.
struct Rack {
  Hardware hardware;
  Members members;

  explicit Rack(std::vector<TestHost> hosts) {
    for (std::uint32_t rank = 0; rank < hosts.size(); ++rank) {
      TestHost& host = hosts[rank];
      const std::string name =
          rank < 26 ? std::string(1, static_cast<char>('a' + rank)) : std::to_string(rank);
      host.hello.set_rank(rank);
      host.hello.set_host(name);
      for (int slot = 0; slot < host.hello.slots_size(); ++slot) {
        pb::DeviceInfo& gpu = *host.hello.mutable_slots(slot);
        gpu.set_host(name);
        gpu.set_device(gpu.device() + name);
        host.gpu(slot).set_device(gpu.device());
        members.push_back({static_cast<std::uint32_t>(members.size()), name, gpu.device()});
      }
      hardware.add_worker(host.hello);
      pb::Readings answer = host.readings();
      answer.clear_topology();
      answer.clear_kernel_events();
      answer.set_checkup(1);
      for (pb::GpuReading& gpu : *answer.mutable_gpus()) gpu.clear_identity();
      host.in_the_run(answer);
      for (int sample = 0; sample < 4; ++sample) hardware.add_readings(rank, name, answer);
    }
  }

  Findings findings(const RunState& run = {}) const { return judge_health(hardware, members, run); }
};

// "NVLINK RESET: a GPU 2 NVLink 7" for each finding, with a semicolon between two.
inline std::string verdict_on(const std::vector<TestHost>& hosts, const RunState& run = {}) {
  std::vector<std::string> lines;
  for (const pb::Finding& finding : Rack(hosts).findings(run)) {
    lines.push_back(
        fmt::format("{} {}: {}", pb::Finding::Kind_Name(finding.kind()),
                    finding.severity() == pb::Finding::WARNING
                        ? "warning"
                        : pb::Finding::Disposition_Name(finding.disposition()),
                    fmt::join(finding.parts().empty() ? finding.hosts() : finding.parts(), ", ")));
  }
  return fmt::format("{}", fmt::join(lines, "; "));
}

inline TestHost with(TestHost host, const std::function<void(TestHost&)>& change) {
  change(host);
  return host;
}

}  // namespace shakedown
