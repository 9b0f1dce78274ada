#include <re2/re2.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "worker/agent/sensors/host_sensors.h"
#include "worker/agent/sensors/sysfs.h"
#include "worker/agent/sensors/unread.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;
using Port = pb::InfinibandPort;

// From "4: ACTIVE".
std::optional<std::string> read_state(const fs::path& file) {
  static const RE2 kState(R"(\d+: (.+))");
  std::string state;
  return RE2::FullMatch(first_line(file), kState, &state) ? std::optional(state) : std::nullopt;
}

void read_counters(const fs::path& adapter, const fs::path& directory, Port& port) {
  const auto read = [&](const fs::path& folder, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (const auto count = first_number<std::uint64_t>(folder / name))
        (*port.mutable_counters())[name] = *count;
    }
  };
  read(directory / "counters",
       {"link_downed", "link_error_recovery", "symbol_error", "port_rcv_errors",
        "local_link_integrity_errors", "excessive_buffer_overrun_errors"});
  if (port.network() == Port::EFA) {
    read(directory / "hw_counters", {"rx_drops", "retrans_timeout_events",
                                     "unresponsive_remote_events", "impaired_remote_conn_events"});
  } else if (port.network() == Port::ROCE) {
    read(directory / "hw_counters", {"local_ack_timeout_err", "packet_seq_err"});
    // Ethernet counts its flaps on the interface.
    if (const auto interfaces = entries_of(adapter / "device/net"); interfaces.size() == 1)
      read(*interfaces.begin(), {"carrier_down_count"});
  }
}

void read_port(const fs::path& adapter, const fs::path& directory, Port& port) {
  static const RE2 kRate(R"(([\d.]+) Gb/sec \((\d+)X)");
  if (const auto state = read_state(directory / "state")) port.set_state(*state);
  if (const auto state = read_state(directory / "phys_state")) port.set_physical_state(*state);
  double gigabits = 0;
  std::uint32_t lanes = 0;
  if (RE2::PartialMatch(first_line(directory / "rate"), kRate, &gigabits, &lanes)) {
    port.set_gigabits(gigabits);
    port.set_lanes(lanes);
  }
  const std::string layer = first_line(directory / "link_layer");
  port.set_network(port.pci().driver() == "efa" ? Port::EFA
                   : layer == "InfiniBand"      ? Port::INFINIBAND
                   : layer == "Ethernet"        ? Port::ROCE
                                                : Port::UNKNOWN);
  read_counters(adapter, directory, port);
}

// A container sees all adapters in sysfs, but has the device files of its own only.
bool can_open(const fs::path& adapter, const fs::path& root) {
  return std::ranges::any_of(
      entries_of(adapter / "device/infiniband_verbs"), [&](const fs::path& verbs) {
        return access((root / "dev/infiniband" / verbs.filename()).c_str(), R_OK | W_OK) == 0;
      });
}

void note_gaps(const Port& port, std::set<std::string>& reasons) {
  if (!port.has_state()) reasons.insert("the state of " + port.port() + " cannot be read");
  if (port.state() != "ACTIVE" || port.excluded() || port.counters().contains("link_downed") ||
      port.counters().contains("carrier_down_count"))
    return;
  reasons.insert(port.network() == Port::EFA
                     ? "EFA does not count them"
                     : "their counters are hidden, as in a container with a network of its own");
}

}  // namespace

bool is_excluded(std::string choice, const std::string& adapter, const std::string& port) {
  const auto take = [&](char mark) {
    const bool marked = choice.starts_with(mark);
    if (marked) choice.erase(0, 1);
    return marked;
  };
  const bool inverted = take('^');
  const bool exact = take('=');
  bool empty = true;
  for (const std::string& entry : split_on(',', choice)) {
    std::istringstream fields(entry);
    std::string name;
    std::string number;
    std::getline(std::getline(fields, name, ':'), number, ':');
    if (name.empty()) continue;
    empty = false;
    if ((exact ? adapter == name : adapter.starts_with(name)) && (number.empty() || number == port))
      return inverted;
  }
  return empty == inverted;
}

void read_infiniband(pb::Readings& readings, const fs::path& root, const std::string& nccl_ib_hca) {
  std::error_code error;
  const std::set<fs::path> found = entries_of(root / "sys/class/infiniband", error);
  readings.set_has_ports(!error || error == std::errc::no_such_file_or_directory);
  if (!readings.has_ports()) {
    *readings.add_unread() = make_unread("InfiniBand", error.message());
  } else if (found.empty()) {
    *readings.add_unread() = make_unread("InfiniBand", "there is no adapter");
  }
  std::set<std::string> gaps;
  for (const fs::path& adapter : found) {
    const std::string name = adapter.filename();
    const std::optional<pb::PciDevice> pci = read_pci_device(adapter / "device");
    const bool accessible = can_open(adapter, root);
    const std::set<fs::path> ports = entries_of(adapter / "ports", error);
    for (const fs::path& directory : ports) {
      Port& port = *readings.add_ports();
      port.set_port(to_utf8(name + ":" + directory.filename().string()));
      if (pci) *port.mutable_pci() = *pci;
      port.set_excluded(is_excluded(nccl_ib_hca, name, directory.filename()));
      port.set_inaccessible(!accessible);
      read_port(adapter, directory, port);
      note_gaps(port, gaps);
    }
    if (error || ports.empty())
      *readings.add_unread() =
          make_unread("InfiniBand adapter " + name, "its ports cannot be listed");
  }
  for (const std::string& why : gaps)
    *readings.add_unread() = make_unread("Flaps and errors of the ports' links", why);
}

}  // namespace shakedown
