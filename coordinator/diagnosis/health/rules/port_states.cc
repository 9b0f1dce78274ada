// Ports of the fabric that are down, slow or missing from the start. A port may be uncabled or
// slower by design, so only its host's other ports and the like hosts can tell.
#include <fmt/format.h>

#include <algorithm>

#include "coordinator/diagnosis/health/health_rules.h"

namespace shakedown {
namespace {

struct LikeHost {
  const HostView* host;
  double total_rate;
};

// The hosts of one model, and for each name of a port those that have it in their fabric.
struct LikeHosts {
  std::vector<LikeHost> hosts;
  std::map<std::string, std::vector<std::pair<const Port*, double>>> ports;  // And the total rate.
  std::map<std::string, double> best_rates;
  double best_total_rate = 0;
};

// First or second on its card.
std::string position_of(const Port& port) {
  const std::string& address = port.pci().link().address();
  return address.substr(address.rfind('.') + 1) + port.port().substr(port.port().rfind(':') + 1);
}

bool divide_evenly(std::size_t ports, std::size_t gpus) {
  return ports > 0 && gpus > 0 && (ports % gpus == 0 || gpus % ports == 0);
}

// The rate that the host's like ports show it should have, or 0.
double rate_by_own_host(const Port& port, const FabricPorts& ports) {
  const auto is_better = [&](const Port* other) { return rate_of(*other) > rate_of(port); };
  if (std::ranges::none_of(ports.all, is_better)) return 0;
  Peers like;
  const std::string position = position_of(port);
  for (const Port* other : ports.all) {
    if (position_of(*other) == position) like.add(rate_of(*other));
  }
  const auto is_good = [&](const Port* other) { return rate_of(*other) >= like.best(); };
  const std::size_t good = std::ranges::count_if(ports.all, [&](const Port* other) {
    return is_good(other) && position_of(*other) == position;
  });
  const std::size_t gpus = ports.of_gpus.size();
  if (!like.most_beat(rate_of(port)) || divide_evenly(good, gpus)) return 0;
  if (divide_evenly(like.size(), gpus)) return like.best();
  // There are extra ports beside the GPUs. It is one of them if its GPUs have enough without it.
  const auto serves = [&](const Ports& own) { return contains(own, &port); };
  const auto near = std::ranges::find_if(ports.of_gpus, serves);
  const bool is_spare =
      near == ports.of_gpus.end() ||
      std::ranges::count_if(*near, is_good) >= std::ranges::count_if(ports.of_gpus, serves);
  return is_spare ? 0 : like.best();
}

// Whether the best like hosts have this port no better, so that the fault is in another.
bool is_so_on_a_better_host(const Port& port, const LikeHost& own, const LikeHosts& like) {
  return std::ranges::any_of(like.ports.at(port.port()), [&](const auto& other) {
    return other.second >= like.best_total_rate && other.second > own.total_rate &&
           rate_of(*other.first) <= rate_of(port);
  });
}

// The same by the like hosts. One that only has its cables in other ports is no better in all.
double rate_by_like_hosts(const Port& port, const LikeHost& own, const LikeHosts& like) {
  if (rate_of(port) >= like.best_rates.at(port.port())) return 0;
  Peers better;
  for (const auto& [other, total_rate] : like.ports.at(port.port())) {
    if (other->network() == port.network() && other->pci().product() == port.pci().product() &&
        rate_of(*other) > rate_of(port) && total_rate > own.total_rate)
      better.add(rate_of(*other));
  }
  return 2 * better.size() >= std::ssize(like.hosts) - 1 ? better.best() : 0;
}

std::string find_fault(const Port& port, const LikeHost& own, const LikeHosts& like,
                       bool is_alone) {
  if (!port.has_state()) return "";
  if (!is_alone && port.state() == "INIT" && port.network() == Port::INFINIBAND)
    return fmt::format("port {} has a link, but no subnet manager has set it up", port.port());
  double usual = rate_by_own_host(port, own.host->ports);
  if (usual == 0 || is_so_on_a_better_host(port, own, like))
    usual = rate_by_like_hosts(port, own, like);
  if (usual == 0 || (is_up(port) && !port.has_gigabits())) return "";
  if (!is_up(port))
    return fmt::format("port {} is {}, but similar ports are up", port.port(), port.state());
  return fmt::format("port {} runs at {:g} Gb/s, but similar ports run at {:g}", port.port(),
                     port.gigabits(), usual);
}

// By address, since the adapters after a missing one take its name.
void judge_missing_adapters(const LikeHost& own, const LikeHost& fullest, const Peers& counts,
                            Symptoms& symptoms) {
  constexpr std::size_t kGpusOfABoard = 8;
  const std::size_t count = own.host->ports.all.size();
  const std::size_t gpus = own.host->ports.of_gpus.size();
  const auto& listed = own.host->result->ports_before();
  const bool has_fewer = counts.most_beat(static_cast<double>(count)) &&
                         static_cast<double>(count) >= 0.75 * counts.best() &&
                         listed.size() < fullest.host->result->ports_before_size();
  const bool is_one_short = gpus == kGpusOfABoard && count > 0 && count % gpus == gpus - 1 &&
                            std::ranges::none_of(listed, &Port::excluded);
  if (!has_fewer && !is_one_short) return;
  SymptomPlace place = at_host(*own.host, "adapter (missing)");
  std::vector<std::string> absent;
  for (const Port* port : fullest.host->ports.all) {
    const std::string& address = port->pci().link().address();
    if (std::ranges::none_of(
            listed, [&](const Port& one) { return one.pci().link().address() == address; }))
      absent.push_back(own.host->name + " adapter " + address);
  }
  if (!absent.empty() && absent.size() + count == fullest.host->ports.all.size())
    place.parts = absent;
  symptoms.add(
      place,
      {F::NETWORK, F::ERROR, F::RETEST,
       fmt::format("an adapter is missing: the host has {} ports near its {} GPUs", count, gpus),
       "Reboot the host. If the fault remains, have the adapter and its slot checked."});
}

void judge_like_hosts(const LikeHosts& like, bool is_alone, Symptoms& symptoms) {
  struct BadPort {
    const LikeHost* where;
    std::string what;
  };
  std::map<std::string, std::vector<BadPort>> faults;  // By port.
  std::map<const LikeHost*, std::size_t> on_host;
  Peers counts;
  for (const LikeHost& one : like.hosts)
    counts.add(static_cast<double>(one.host->ports.all.size()));
  const LikeHost& fullest = *std::ranges::max_element(
      like.hosts, {}, [](const LikeHost& one) { return one.host->ports.all.size(); });
  for (const LikeHost& one : like.hosts) {
    judge_missing_adapters(one, fullest, counts, symptoms);
    for (const Port* port : one.host->ports.serving) {
      if (std::string what = find_fault(*port, one, like, is_alone); !what.empty()) {
        faults[port->port()].push_back({&one, std::move(what)});
        ++on_host[&one];
      }
    }
    if (!one.host->ports.serving.empty() && one.total_rate == 0 && !on_host.contains(&one))
      symptoms.add_gap(one.host->name, "The network's ports: none of those near the GPUs is up");
  }
  for (const auto& [name, found] : faults) {
    const bool is_a_rail = found.size() > 1 && 2 * found.size() > like.hosts.size();
    for (const auto& [where, what] : found) {
      SymptomPlace place = at_host(*where->host, name);
      const bool has_all =
          on_host[where] > 1 && on_host[where] == where->host->ports.serving.size();
      if (has_all) place.key = where->host->name + " ports";
      if (is_a_rail) place.key = has_all ? "fabric" : "rail " + name;
      symptoms.add(place, {F::NETWORK, F::ERROR, F::RETEST, what,
                           is_a_rail ? "Most hosts have this, so check the switches and the subnet "
                                       "manager that these ports share."
                                     : kCheckTheCable});
    }
  }
}

}  // namespace

void health_rules::port_states(const HealthContext& context, Symptoms& symptoms) {
  std::map<std::string, LikeHosts> by_model;
  for (const HostView& host : context.hosts) {
    if (host.ports.all.empty()) continue;
    LikeHosts& like = by_model[host.model()];
    double total_rate = 0;
    for (const Port* port : host.ports.all) total_rate += rate_of(*port);
    like.best_total_rate = std::max(like.best_total_rate, total_rate);
    like.hosts.push_back({&host, total_rate});
    for (const Port* port : host.ports.all) {
      like.ports[port->port()].emplace_back(port, total_rate);
      double& best = like.best_rates[port->port()];
      best = std::max(best, rate_of(*port));
    }
  }
  for (const auto& [model, like] : by_model)
    judge_like_hosts(like, context.hosts.size() == 1, symptoms);
}

}  // namespace shakedown
