#include "coordinator/diagnosis/links.h"

#include <fmt/format.h>

#include "coordinator/diagnosis/errors.h"

namespace shakedown {
namespace {

using F = pb::Finding;

struct Threshold {
  double times;
  double least_ms;  // Below this excess it is latency that is measured.
};
constexpr Threshold kBetweenGpus = {1.4, 0.1};
constexpr Threshold kSharingCores = {2.5, 2};

bool crosses_hosts(const Link& link) { return link.one.host != link.other.host; }

std::pair<std::uint32_t, std::uint32_t> ends_of(const Link& link) {
  return std::minmax(link.one.id, link.other.id);
}

// The replicas at one end of `link` that `unit` names alike, if they have slow links to two other
// units and no fast one.
template <class Unit>
Members common_end(const Link& link, const std::set<std::pair<std::uint32_t, std::uint32_t>>& slow,
                   const std::vector<Link>& links, Unit unit) {
  for (const Member& end : {link.one, link.other}) {
    std::map<std::uint32_t, Member> own;
    std::set<std::string> others;
    bool all_slow = true;
    for (const Link& one : links) {
      const bool first = unit(one.one) == unit(end);
      if (crosses_hosts(one) != crosses_hosts(link) || first == (unit(one.other) == unit(end)))
        continue;
      all_slow = all_slow && slow.contains(ends_of(one));
      const Member& near = first ? one.one : one.other;
      const Member& far = first ? one.other : one.one;
      own.emplace(near.id, near);
      others.insert(unit(far));
    }
    if (!all_slow || others.size() < 2) continue;
    Members members;
    for (const auto& [id, member] : own) members.push_back(member);
    return members;
  }
  return {};
}

}  // namespace

bool is_slower(const Link& link, const Link& typical) {
  const Threshold& threshold = is_gpu(link.one.device) && link.one.device != link.other.device
                                   ? kBetweenGpus
                                   : kSharingCores;
  return link.milliseconds >= threshold.times * typical.milliseconds &&
         link.milliseconds - typical.milliseconds >= threshold.least_ms;
}

std::vector<SlowLink> find_slow_links(const std::vector<Link>& links, const Hardware& hardware) {
  std::map<std::tuple<bool, bool, bool, std::set<std::string>>, std::vector<Link>> kinds;
  const auto model = [&](const Member& of) {
    return hardware.devices().at(of.device).info.model();
  };
  for (const Link& link : links) {
    kinds[{crosses_hosts(link),
           link.relayed,
           link.one.device == link.other.device,
           {model(link.one), model(link.other)}}]
        .push_back(link);
  }
  std::vector<SlowLink> slow;
  for (auto& [kind, like] : kinds) {
    std::ranges::sort(like, {}, &Link::milliseconds);
    // Within a host a few links may be faster by design, as those of an NVLink bridge are.
    const Link& typical = like[(like.size() - 1) / (crosses_hosts(like[0]) ? 4 : 2)];
    for (const Link& link : like) {
      if (is_slower(link, typical)) slow.push_back({link, typical});
    }
  }
  std::ranges::sort(slow, {}, [](const SlowLink& one) {
    return one.typical.milliseconds / one.link.milliseconds;
  });
  return slow;
}

Findings blame_links(const std::vector<SlowLink>& confirmed, const std::vector<SlowLink>& slow,
                     const std::vector<Link>& links) {
  std::set<std::pair<std::uint32_t, std::uint32_t>> ends;
  for (const SlowLink& one : slow) ends.insert(ends_of(one.link));
  Findings findings;
  std::set<ReplicaIds> named;
  for (const auto& [link, typical] : confirmed) {
    Members culprits = common_end(link, ends, links, [](const Member& one) { return one.host; });
    if (culprits.empty())
      culprits =
          common_end(link, ends, links, [](const Member& one) { return std::to_string(one.id); });
    if (!culprits.empty() && !named.insert(ids_of(culprits)).second) continue;
    F& finding = findings.emplace_back();
    finding.set_kind(F::STRAGGLER);
    finding.set_cause(F::LINK);
    finding.set_disposition(F::RETEST);
    const auto [low, high] = ends_of(link);
    finding.set_summary(fmt::format(
        "A slow link: replicas {} and {} take {:.1f} times as long to swap data as like pairs", low,
        high, link.milliseconds / typical.milliseconds));
    add_experiment(
        finding, "time it and a like link, each by itself",
        fmt::format("{:.3g} ms, not {:.3g} ms", link.milliseconds, typical.milliseconds));
    accuse(finding, culprits);
    if (culprits.empty()) {
      for (const std::uint32_t id : {low, high}) finding.add_suspects(id);
      if (!crosses_hosts(link)) add_host(finding, link.one.host);
    }
    finding.set_explanation(culprits.empty() ? "Neither end is known to be slow with all others."
                                             : "All its links that were timed are slow.");
    finding.set_action(crosses_hosts(link)
                           ? "Check the adapters, the cables and the switch ports on that path."
                           : "Check the NVLink and PCIe links of these devices: nvidia-smi topo "
                             "-m, and nvlink -s.");
  }
  return findings;
}

Findings judge_transports(const std::vector<std::string>& transports, const Members& members,
                          const Hardware& hardware) {
  const std::vector<Members> hosts = by_host(members);
  const auto has_infiniband = [&](const Members& on_host) {
    const auto found = hardware.hosts().find(on_host[0].host);
    return found != hardware.hosts().end() &&
           std::ranges::count(found->second.ports_before(), "ACTIVE", &pb::InfinibandPort::state) >
               0;
  };
  if (!contains(transports, "NET/Socket") || hosts.size() < 2 ||
      !std::ranges::all_of(hosts, has_infiniband))
    return {};
  F finding = start_finding(F::CONFIGURATION);
  finding.set_severity(F::WARNING);
  for (const Members& on_host : hosts) accuse(finding, on_host);
  finding.set_summary("NCCL used sockets, although these hosts have InfiniBand");
  finding.set_action(
      "Check NCCL_IB_DISABLE, NCCL_NET and NCCL_IB_HCA, that libibverbs is installed, and that "
      "the job can open /dev/infiniband.");
  return {finding};
}

}  // namespace shakedown
