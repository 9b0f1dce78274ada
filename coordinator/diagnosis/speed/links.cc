#include "coordinator/diagnosis/speed/links.h"

#include <fmt/format.h>

#include <set>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {
namespace {

struct Threshold {
  double times;
  double least_ms;  // Below this excess it is latency that is measured.
};
constexpr Threshold kBetweenGpus = {kSlowLinkFactor, 0.1};
constexpr Threshold kSharingCores = {2.5, 2};

// A link that is this far towards slow speaks neither for its ends nor against them.
constexpr double kUndecided = 0.5;

bool crosses_hosts(const Link& link) { return link.one.host != link.other.host; }

Area area_of(const Link& link) {
  return crosses_hosts(link) && link.path.kind != Path::Kind::nvlink ? Area::network
                                                                     : Area::peer_links;
}

ReplicaIds ends_of(const Link& link) {
  return {std::min(link.one.id, link.other.id), std::max(link.one.id, link.other.id)};
}

double slowdown(const LinkComparison& of) { return of.link.milliseconds / of.typical.milliseconds; }

bool exceeds(const LinkComparison& comparison, double share_of_threshold) {
  const Link& link = comparison.link;
  const Threshold& threshold = is_gpu(link.one.device) && link.one.device != link.other.device
                                   ? kBetweenGpus
                                   : kSharingCores;
  return slowdown(comparison) >= 1 + share_of_threshold * (threshold.times - 1) &&
         link.milliseconds - comparison.typical.milliseconds >=
             share_of_threshold * threshold.least_ms;
}

bool is_confirmed(const LinkComparison& link) {
  return link.retiming == LinkComparison::Retiming::done && is_slow(link);
}

// A host or a replica whose links, to other hosts or within its own, are at fault.
struct Culprit {
  std::map<std::uint32_t, Member> members;
  bool between_hosts = false;

  bool explains(const Link& link) const {
    return crosses_hosts(link) == between_hosts &&
           (members.contains(link.one.id) || members.contains(link.other.id));
  }
};
using Culprits = std::vector<Culprit>;

bool is_explained(const Link& link, const Culprits& culprits) {
  return std::ranges::any_of(culprits, [&](const Culprit& one) { return one.explains(link); });
}

using Unit = std::string (*)(const Member&);
std::string host_of(const Member& member) { return member.host; }
std::string replica_of(const Member& member) { return std::to_string(member.id); }

void add_culprits(Culprits& culprits, const LinkComparisons& links, bool between_hosts, Unit unit) {
  // A slow link speaks against one end only if the other has a fast link.
  std::set<std::uint32_t> sound;
  for (const LinkComparison& one : links) {
    if (crosses_hosts(one.link) == between_hosts && !exceeds(one, kUndecided))
      sound.insert({one.link.one.id, one.link.other.id});
  }
  struct End {
    std::map<std::uint32_t, Member> members;
    std::set<std::string> slow_with;
    int confirmed = 0;
    bool is_sound = false;
  };
  std::map<std::string, End> ends;
  for (const LinkComparison& one : links) {
    const Link& link = one.link;
    if (crosses_hosts(link) != between_hosts) continue;
    for (const auto& [near, far] :
         {std::tie(link.one, link.other), std::tie(link.other, link.one)}) {
      End& end = ends[unit(near)];
      end.members.try_emplace(near.id, near);
      end.is_sound = end.is_sound || sound.contains(near.id);
      if (!is_slow(one) || is_explained(link, culprits)) continue;
      if (sound.contains(far.id)) end.slow_with.insert(unit(far));
      if (is_confirmed(one)) ++end.confirmed;
    }
  }
  for (const auto& [name, end] : ends) {
    if (!end.is_sound && end.confirmed >= 2 && end.slow_with.size() >= 2)
      culprits.push_back({end.members, between_hosts});
  }
}

Culprits find_culprits(const LinkComparisons& links) {
  Culprits culprits;
  if (std::ranges::none_of(links, is_confirmed)) return culprits;
  add_culprits(culprits, links, true, host_of);
  add_culprits(culprits, links, true, replica_of);
  add_culprits(culprits, links, false, replica_of);
  return culprits;
}

// Whether they could pass through the same faulty part.
bool meet(const Link& first, const Link& second) {
  if (crosses_hosts(first) != crosses_hosts(second)) return false;
  const Unit unit = crosses_hosts(first) ? host_of : replica_of;
  const std::set<std::string> ends = {unit(first.one), unit(first.other)};
  return ends.contains(unit(second.one)) || ends.contains(unit(second.other));
}

F describe(const LinkComparisons& slow) {
  F finding = start_finding(F::STRAGGLER);
  finding.set_cause(F::LINK);
  const LinkComparison& worst = *std::ranges::max_element(slow, {}, slowdown);
  const ReplicaIds ends = ends_of(worst.link);
  finding.set_summary(fmt::format(
      "{}: replicas {} and {} take {:.1f} times as long to swap data as like pairs",
      slow.size() == 1 ? "A slow link" : "Slow links", ends[0], ends[1], slowdown(worst)));
  for (const LinkComparison& one : slow) {
    add_experiment(finding, "time only the link of " + name_replicas(ends_of(one.link)),
                   fmt::format("{:.3g} ms, against a like link's {:.3g} ms", one.link.milliseconds,
                               one.typical.milliseconds));
  }
  finding.set_action(area_of(worst.link) == Area::network
                         ? "Check the adapters, the cables and the switch ports on that path."
                         : "Check the NVLink and PCIe links of these devices: nvidia-smi topo "
                           "-m, and nvlink -s.");
  return finding;
}

F blame(const Culprit& culprit, const LinkComparisons& slow) {
  F finding = describe(slow);
  Members members;
  for (const auto& [id, member] : culprit.members) members.push_back(member);
  accuse(finding, members);
  finding.set_explanation(
      "All its links that were timed are slow, while their other ends have fast links too.");
  return finding;
}

F suspect_ends(const LinkComparisons& slow) {
  F finding = describe(slow);
  std::set<std::uint32_t> ends;
  for (const LinkComparison& one : slow) ends.insert({one.link.one.id, one.link.other.id});
  finding.mutable_suspects()->Add(ends.begin(), ends.end());
  if (!crosses_hosts(slow[0].link)) add_host(finding, slow[0].link.one.host);
  finding.set_explanation("No end is known to be slow with all others.");
  return finding;
}

// On a known path all links are equal by design, and one slow switch can slow most of them. Within
// a host, and on a port that GPUs share, a few may be faster than the rest.
std::size_t parts_before_the_typical(const Link& link) {
  if (link.path.kind == Path::Kind::nvlink) return 4;
  if (!crosses_hosts(link) || link.path.sharers > 1) return 2;
  return link.path.is_rdma() ? 10 : 4;
}

}  // namespace

bool is_slow(const LinkComparison& comparison) { return exceeds(comparison, 1); }

LinkComparisons compare_links(const std::vector<Link>& links, const Topology& topology) {
  using Models = std::pair<std::string_view, std::string_view>;
  std::map<std::tuple<bool, bool, bool, Path, Models>, std::vector<Link>> kinds;
  const auto model = [&](const Member& of) -> std::string_view {
    return topology.gpu(of).info.model();
  };
  for (const Link& link : links) {
    if (link.milliseconds <= 0 || link.path.kind == Path::Kind::detour) continue;
    kinds[{crosses_hosts(link), link.relayed, link.one.device == link.other.device, link.path,
           std::minmax({model(link.one), model(link.other)})}]
        .push_back(link);
  }
  LinkComparisons comparisons;
  for (auto& [kind, like] : kinds) {
    std::ranges::stable_sort(like, {}, &Link::milliseconds);
    const Link& typical = like[(like.size() - 1) / parts_before_the_typical(like[0])];
    for (const Link& link : like) comparisons.push_back({link, typical});
  }
  std::ranges::stable_sort(comparisons, std::greater(), slowdown);
  return comparisons;
}

std::vector<std::size_t> find_open_links(const LinkComparisons& links) {
  const Culprits culprits = find_culprits(links);
  std::vector<std::size_t> open;
  for (std::size_t index = 0; index < links.size(); ++index) {
    const LinkComparison& one = links[index];
    if (one.retiming == LinkComparison::Retiming::none && is_slow(one) &&
        !is_explained(one.link, culprits))
      open.push_back(index);
  }
  return open;
}

AreaFindings blame_links(const LinkComparisons& links) {
  LinkComparisons confirmed = filtered(links, is_confirmed);
  const Culprits culprits = find_culprits(links);
  AreaFindings findings;
  for (const Culprit& culprit : culprits) {
    const LinkComparisons own =
        filtered(confirmed, [&](const LinkComparison& one) { return culprit.explains(one.link); });
    findings.emplace_back(area_of(own[0].link), blame(culprit, own));
  }
  std::erase_if(confirmed,
                [&](const LinkComparison& one) { return is_explained(one.link, culprits); });
  while (!confirmed.empty()) {
    LinkComparisons joined = {confirmed.front()};
    confirmed.erase(confirmed.begin());
    for (std::size_t index = 0; index < joined.size(); ++index) {
      const auto apart = std::ranges::stable_partition(
          confirmed, [&](const LinkComparison& one) { return meet(one.link, joined[index].link); });
      joined.insert(joined.end(), confirmed.begin(), apart.begin());
      confirmed.erase(confirmed.begin(), apart.begin());
    }
    findings.emplace_back(area_of(joined[0].link), suspect_ends(joined));
  }
  return findings;
}

}  // namespace shakedown
