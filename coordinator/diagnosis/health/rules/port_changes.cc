// What happens to the fabric's ports in the run, their counters, and their adapters' PCIe links.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

struct Counter {
  const char* name = nullptr;
  std::int64_t warning = 0;  // From this rise in the run.
  std::int64_t error = 0;    // 0 if congestion, or a peer that was killed, raises it too.
  std::uint64_t full = 0;    // InfiniBand's stop at their highest value.
};

constexpr std::array kCounters = {
    Counter{"link_downed", 1, 1, 0xff},
    Counter{"carrier_down_count", 1, 1},
    Counter{"link_error_recovery", 1, 5, 0xff},
    Counter{"local_link_integrity_errors", 1, 1, 0xf},
    Counter{"excessive_buffer_overrun_errors", 1, 1, 0xf},
    Counter{"symbol_error", 10, 100, 0xffff},
    Counter{"port_rcv_errors", 10, 100, 0xffff},
    Counter{"local_ack_timeout_err", 100, 0},
    Counter{"packet_seq_err", 1000, 0},
    Counter{"rx_drops", 1000, 0},
    Counter{"retrans_timeout_events", 1000, 0},
    Counter{"unresponsive_remote_events", 100, 0},
    Counter{"impaired_remote_conn_events", 100, 0},
};

Symptom bad_port(const Port& port, const std::string& what, F::Severity severity = F::ERROR) {
  return {F::NETWORK, severity, F::RETEST, fmt::format("port {}: {}", port.port(), what),
          kCheckTheCable};
}

void judge_counters(const Port& then, const Port& now, const RunState& run,
                    std::vector<Symptom>& found) {
  for (const Counter& counter : kCounters) {
    const auto after = now.counters().find(counter.name);
    if (after == now.counters().end() || after->second == 0) continue;
    const auto before = then.counters().find(counter.name);
    const std::int64_t more =
        before == then.counters().end() ? 0 : rise(true, before->second, after->second);
    if (after->second == counter.full && is_up(then)) {
      found.push_back(bad_port(
          now, fmt::format("{} has reached its maximum of {}, so further errors are not counted",
                           counter.name, with_commas(rise(true, 0, counter.full)))));
      found.back().action += " Then clear its counters (perfquery -R), and run again.";
    } else if (more >= counter.warning && (counter.error > 0 || !run.replicas_were_stopped)) {
      found.push_back(bad_port(now, fmt::format("{} rose by {}", counter.name, with_commas(more)),
                               counter.error > 0 && more >= counter.error ? F::ERROR : F::WARNING));
    }
  }
}

// Against its slot, or where a hypervisor hides that, against the host's other adapters.
void judge_slot(const Port& port, const FabricPorts& ports, std::vector<Symptom>& found) {
  const pb::PciLink& link = port.pci().link();
  if (!link.has_width() || !link.has_generation()) return;
  std::uint32_t width = link.max_width();
  std::uint32_t generation = link.max_generation();
  if (link.width() >= width && link.generation() >= generation) return;
  const auto& bridges = port.pci().bridges();
  if (!bridges.empty() && bridges.rbegin()->max_width() > 0 &&
      bridges.rbegin()->max_width() <= 16) {
    width = std::min(width, bridges.rbegin()->max_width());
    generation = std::min(generation, bridges.rbegin()->max_generation());
  } else {
    Peers widths;
    Peers generations;
    for (const Port* other : ports.all) {
      widths.add(other->pci().link().width());
      generations.add(other->pci().link().generation());
    }
    if (!widths.most_beat(link.width())) width = link.width();
    if (!generations.most_beat(link.generation())) generation = link.generation();
  }
  if (link.width() >= width && link.generation() >= generation) return;
  found.push_back({F::PCIE, F::ERROR, F::RETEST,
                   fmt::format("port {}: its adapter's PCIe link is at generation {} x{}, and can "
                               "do {} x{}",
                               port.port(), link.generation(), link.width(), generation, width),
                   kCheckTheSlot});
}

}  // namespace

void health_rules::port_changes(const HealthContext& context, Symptoms& symptoms) {
  for (const HostView& host : context.hosts) {
    const auto& later = host.result->ports_after();
    for (const Port* then : host.ports.serving) {
      const auto again = std::ranges::find(later, then->port(), &Port::port);
      const Port& now = again == later.end() ? *then : *again;
      if (!is_up(*then) && !is_up(now)) continue;
      std::vector<Symptom> found;
      if (again == later.end() && context.hardware.has_ports_after(host.name)) {
        found.push_back(bad_port(now, "its adapter disappeared in the run"));
        found.back().action = "Read the host's dmesg, and have the adapter and its slot checked.";
      } else if (now.has_state() && !is_up(now)) {
        found.push_back(bad_port(now, "it became " + now.state()));
      } else if (is_up(*then) && now.has_gigabits() && now.gigabits() < then->gigabits()) {
        found.push_back(bad_port(
            now, fmt::format("it fell from {:g} to {:g} Gb/s", then->gigabits(), now.gigabits())));
      }
      judge_counters(*then, now, context.run, found);
      judge_slot(now, host.ports, found);
      for (const Symptom& symptom : found) symptoms.add(at_host(host, now.port()), symptom);
    }
  }
}

}  // namespace shakedown
