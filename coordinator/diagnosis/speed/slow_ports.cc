#include "coordinator/diagnosis/speed/slow_ports.h"

#include <fmt/format.h>

#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/speed/shortfalls.h"

namespace shakedown {
namespace {

constexpr int kMostPasses = 4;
constexpr int kMostWaves = 16;
constexpr int kReferencesOfASuspect = 2;
constexpr std::size_t kMostTimedAlone = 48;
constexpr std::size_t kFewestHostsBehindAnUplink = 4;

// A replica, as one end of links between hosts.
struct End {
  Member member;
  int links = 0;  // Without those that a culprit accounts for.
  int slow = 0;
  bool is_slow_with_a_cleared_end = false;
  const LinkComparison* worst = nullptr;
  std::vector<Member> references;  // That it has been timed with.
  int slow_probes = 0;
  double slowdown = 0;

  double slow_share() const { return links == 0 ? 0 : 1.0 * slow / links; }
};
using Ends = std::vector<End*>;

class Search {
 public:
  Search(const LinkComparisons& links, const Topology& topology, const Connections& connections,
         const TimeLinks& time)
      : links_(links), topology_(topology), connections_(connections), time_(time) {}

  SlowPorts run() && {
    for (int pass = 0; pass < kMostPasses; ++pass) {
      count_links();
      const auto [suspects, references] = divide();
      if (suspects.empty() || references.empty()) break;
      if (pass == 0) rails_are_joined_ = rails_are_joined(references);
      probe(suspects, references);
      confirm(suspects);
    }
    report_culprits();
    return std::move(result_);
  }

 private:
  void count_links() {
    for (auto& [id, end] : ends_) end.links = end.slow = 0;
    for (const LinkComparison& one : links_) {
      const Link& link = one.link;
      if (!link.path.is_rdma() || result_.replicas.contains(link.one.id) ||
          result_.replicas.contains(link.other.id))
        continue;
      for (const auto& [near, far] :
           {std::tie(link.one, link.other), std::tie(link.other, link.one)}) {
        End& end = ends_.try_emplace(near.id, End{near}).first->second;
        if (end.links++ == 0) end.worst = &one;
        end.slow += is_slow(one) ? 1 : 0;
        if (is_slow(one) && cleared_.contains(far.id)) end.is_slow_with_a_cleared_end = true;
      }
    }
  }

  // Where the uplinks of a switch are slow, a port behind it may have met only its neighbours.
  std::set<std::optional<std::uint32_t>> rails_of_a_slow_switch() const {
    std::map<std::optional<std::uint32_t>, int> hosts;
    for (const Members& on_host : by_host(members_of(culprits_))) {
      for (const Member& member : is_whole_host(on_host) ? Members() : on_host)
        ++hosts[member.rail];
    }
    std::set<std::optional<std::uint32_t>> rails;
    for (const auto& [rail, count] : hosts) {
      if (count > 1) rails.insert(rail);
    }
    return rails;
  }

  // The references come best first.
  std::pair<Ends, Ends> divide() {
    double most = 0;
    int enough = 1;  // One slow link is as likely the other end's, unless no end has more.
    for (const auto& [id, end] : ends_) {
      if (probed_.contains(id)) continue;
      most = std::max(most, end.slow_share());
      if (end.slow > 1) enough = 2;
    }
    const auto rails = rails_of_a_slow_switch();
    Ends suspects;
    Ends references;
    for (auto& [id, end] : ends_) {
      const bool stands_out =
          end.slow > 0 && end.slow_share() >= most / 2 && end.slow >= std::min(end.links, enough);
      if ((stands_out || end.is_slow_with_a_cleared_end || rails.contains(end.member.rail)) &&
          probed_.insert(id).second) {
        suspects.push_back(&end);
      } else if (end.slow < end.links && !result_.replicas.contains(id)) {
        references.push_back(&end);
      }
    }
    std::ranges::stable_sort(references, {}, &End::slow_share);
    return {suspects, references};
  }

  // One of another rail cannot be behind the suspect's own switch, and so is the better witness.
  const End* pick_reference(const End& suspect, const Ends& references, bool of_another_rail,
                            const std::set<std::uint32_t>& busy = {}) const {
    const Link& known = suspect.worst->link;
    const Path like = topology_.between(known.one, known.other);
    const auto found = std::ranges::find_if(references, [&](const End* other) {
      const Member& member = other->member;
      return (member.rail != suspect.member.rail) == of_another_rail && !busy.contains(member.id) &&
             !contains(suspect.references, member.id, &Member::id) &&
             member.host != suspect.member.host &&
             topology_.between(suspect.member, member) == like;
    });
    return found == references.end() ? nullptr : *found;
  }

  // Some fabrics do not join their rails, or only thinly.
  bool rails_are_joined(const Ends& references) {
    End control = *references[0];
    const End* other = pick_reference(control, references, true);
    if (other == nullptr) return false;
    const std::optional<double> time = time_({{control.member, other->member}})[0];
    return time && !takes_too_long(control, time);
  }

  // Side by side, so that the ports behind one switch load its uplinks together.
  void probe(const Ends& suspects, const Ends& references) {
    for (int wave = 0; wave < kMostWaves; ++wave) {
      Ends timed;
      std::vector<TestLink> probes;
      std::set<std::uint32_t> busy;
      std::set<const Port*> loaded;
      for (End* suspect : suspects) {
        const int done = static_cast<int>(suspect->references.size());
        if (done == kReferencesOfASuspect || suspect->slow_probes < done ||
            loaded.contains(first_port(suspect->member)))
          continue;
        const End* reference = pick_reference(*suspect, references, rails_are_joined_, busy);
        if (reference == nullptr) continue;
        loaded.insert({first_port(suspect->member), first_port(reference->member)});
        for (const End* other : references) {
          if (loaded.contains(first_port(other->member))) busy.insert(other->member.id);
        }
        timed.push_back(suspect);
        probes.push_back({suspect->member, reference->member});
      }
      if (probes.empty()) return;
      const std::vector<std::optional<double>> times = time_(probes);
      for (std::size_t i = 0; i < probes.size(); ++i) {
        timed[i]->references.push_back(probes[i].reference);
        if (takes_too_long(*timed[i], times[i])) {
          ++timed[i]->slow_probes;
        } else if (times[i]) {
          cleared_.insert(probes[i].suspect.id);
        }
      }
    }
  }

  const Port* first_port(const Member& member) const {
    return topology_.gpu(member).ports.own.at(0);
  }

  // Against a like link that was timed by itself.
  bool takes_too_long(End& end, std::optional<double> milliseconds) {
    LinkComparison again = *end.worst;
    const auto [usual, fresh] = usual_.try_emplace({again.typical.one.id, again.typical.other.id});
    if (fresh) usual->second = time_({{again.typical.one, again.typical.other}})[0];
    if (!milliseconds || !usual->second) return false;
    again.link.milliseconds = *milliseconds;
    again.typical.milliseconds = *usual->second;
    if (is_slow(again)) end.slowdown = *milliseconds / *usual->second;
    return is_slow(again);
  }

  // One at a time. If the first, the middle and the last agree, the rest are taken to be like them.
  void confirm(Ends suspects) {
    std::erase_if(suspects, [](const End* end) {
      return end->references.empty() || end->slow_probes < std::ssize(end->references);
    });
    if (suspects.empty()) return;
    std::map<const End*, bool> alone;
    const auto is_slow_alone = [&](End* end) {
      if (!alone.contains(end))
        alone[end] = takes_too_long(*end, time_({{end->member, end->references[0]}})[0]);
      return alone[end];
    };
    const bool first = is_slow_alone(suspects.front());
    const bool agree = is_slow_alone(suspects[suspects.size() / 2]) == first &&
                       is_slow_alone(suspects.back()) == first;
    if (agree && !first) return report_uplinks(suspects);
    if (!agree) suspects.resize(std::min(suspects.size(), kMostTimedAlone));
    for (End* end : suspects) {
      if (!agree && !is_slow_alone(end)) continue;
      culprits_.push_back(end);
      result_.replicas.insert(end->member.id);
    }
  }

  static Members members_of(const Ends& ends) {
    Members members = mapped(ends, &End::member);
    std::ranges::sort(members, {}, &Member::id);
    return members;
  }

  bool is_whole_host(const Members& on_host) const {
    return std::ranges::count(ends_, on_host[0].host, [](const auto& entry) {
             return entry.second.member.host;
           }) == std::ssize(on_host);
  }

  F describe(const Ends& ends, const std::string& what) const {
    F finding = start_finding(F::STRAGGLER);
    finding.set_cause(F::LINK);
    const Members members = members_of(ends);
    accuse(finding, members);
    for (const Member& member : members) {
      for (const std::string& part : name_parts(member, Area::network, topology_, connections_))
        add_part(finding, part);
    }
    finding.set_summary(
        fmt::format("{}: data takes {:.1f} times as long as between like ports", what,
                    (*std::ranges::max_element(ends, {}, &End::slowdown))->slowdown));
    add_experiment(finding, "time each against ports that are fast",
                   "it was slow with all of them");
    return finding;
  }

  // An oversubscribed fabric does this by design, but then to all the ports of a host alike.
  void report_uplinks(const Ends& ends) {
    const std::vector<Members> hosts = by_host(members_of(ends));
    if (hosts.size() < kFewestHostsBehindAnUplink || 3 * ends.size() > ends_.size()) return;
    F& finding = result_.findings.emplace_back(describe(ends, "A switch with slow uplinks"));
    if (std::ranges::all_of(hosts, [&](const Members& one) { return is_whole_host(one); }))
      finding.set_severity(F::WARNING);
    add_experiment(finding, "time them one at a time", "each was fast");
    finding.set_explanation("These ports are slow only while they all send at once.");
    finding.set_action("Find the leaf switch that they share, and check its links to the spines.");
    for (const End* end : ends) result_.replicas.insert(end->member.id);
  }

  // The ports of one rail, or all those of several hosts, have a leaf switch in common.
  void report_culprits() {
    std::map<std::string, Ends> by_switch;
    for (const Members& on_host : by_host(members_of(culprits_))) {
      const bool whole = is_whole_host(on_host);
      for (const Member& member : on_host) {
        const auto first = std::ranges::find(on_host, first_port(member),
                                             [&](const Member& one) { return first_port(one); });
        by_switch[whole ? "" : std::to_string(first->rail.value_or(0))].push_back(
            &ends_.at(member.id));
      }
    }
    for (const auto& [rail, ends] : by_switch) {
      const bool several = by_host(members_of(ends)).size() > 1;
      F finding = describe(ends, several ? "A slow leaf switch, or slow ports on several hosts"
                                         : "A slow network port");
      if (ends.size() == 1) narrow_to_ports(finding, *ends[0]);
      finding.set_explanation(
          "It is slow by itself, and the other ends are fast with other ports.");
      finding.set_action(several ? "Check the leaf switch that these ports are cabled to, and its "
                                   "links to the spines. If they share none, check each cable."
                                 : "Check its adapter and that adapter's PCIe link, its cable, and "
                                   "its switch port.");
      result_.findings.push_back(std::move(finding));
    }
  }

  void narrow_to_ports(F& finding, const End& end) const {
    const Topology::Gpu& gpu = topology_.gpu(end.member);
    if (gpu.ports.own.size() < 2 || !can_choose_ports(gpu)) return;
    std::map<std::string, double> times;
    for (const Port* port : gpu.ports.own) {
      const std::optional<double> time = time_({{end.member, end.references[0], port->port()}})[0];
      if (!time) return;
      times[port->port()] = *time;
    }
    const double fastest =
        std::ranges::min_element(times, {}, [](auto& one) { return one.second; })->second;
    std::erase_if(times, [&](const auto& one) { return one.second < kSlowLinkFactor * fastest; });
    if (times.empty()) return;
    finding.clear_parts();
    for (const auto& [port, time] : times) add_part(finding, end.member.host + " " + port);
    add_experiment(finding, "time each of its ports alone", "the others were fast");
  }

  const LinkComparisons& links_;  // Slowest first.
  const Topology& topology_;
  const Connections& connections_;
  const TimeLinks& time_;
  std::map<std::uint32_t, End> ends_;
  std::set<std::uint32_t> probed_;
  std::set<std::uint32_t> cleared_;
  bool rails_are_joined_ = false;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::optional<double>> usual_;
  Ends culprits_;
  SlowPorts result_;
};

}  // namespace

SlowPorts find_slow_ports(const LinkComparisons& links, const Topology& topology,
                          const Connections& connections, const TimeLinks& time) {
  return Search(links, topology, connections, time).run();
}

}  // namespace shakedown
