#include "coordinator/diagnosis/failures/lost_workers.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace shakedown {
namespace {

// A silent worker is given up within 30 s.
constexpr std::chrono::seconds kAtOnce{40};

struct Host {
  Members members;
  std::size_t workers = 0;
  std::vector<const WorkerState*> lost;
  bool cut_from_home = false;
  bool reached_by_others = false;

  bool is_gone() const { return lost.size() == workers; }
};

bool is_unexplained(const WorkerState& worker) {
  return !worker.left && !worker.absent && !worker.released;
}

F lost(const WorkerState& worker, const Members& members) {
  F finding = start_finding(F::WORKER_LOST);
  finding.set_error(worker.loss.value_or(""));
  accuse(finding, members);
  add_host(finding, worker.host);
  return finding;
}

F broken_link(const std::string& summary, const std::string& action) {
  F finding = start_finding(F::NETWORK);
  finding.set_cause(F::LINK);
  finding.set_summary(summary);
  finding.set_action(action);
  return finding;
}

// Adds one finding for those of which `holds` does, with their hosts untested and not bad.
template <class Holds>
void add_without_blame(std::span<const WorkerState> workers, Holds holds,
                       const std::string& summary, const std::string& action, Findings& findings) {
  const auto first = std::ranges::find_if(workers, holds);
  if (first == workers.end()) return;
  Members members;
  for (const WorkerState& worker : workers) {
    if (holds(worker)) append(members, worker.members);
  }
  F& finding = findings.emplace_back(lost(*first, members));
  for (const WorkerState& worker : workers) {
    if (worker.members.empty() && holds(worker)) add_host(finding, worker.host);
  }
  finding.set_cause(F::ENVIRONMENT);
  finding.set_summary(summary);
  finding.set_action(action);
}

// Nothing has been heard of their hardware, and a directory that is not shared looks the same.
void add_absent_workers(std::span<const WorkerState> workers, Findings& findings) {
  std::vector<std::uint32_t> ranks;
  const auto is_absent = [](const WorkerState& worker) {
    return worker.absent && !worker.released;
  };
  for (std::uint32_t rank = 0; rank < workers.size(); ++rank) {
    if (is_absent(workers[rank])) ranks.push_back(rank);
  }
  add_without_blame(
      workers, is_absent,
      fmt::format("Rank{} {} did not come within --join-timeout", ranks.size() == 1 ? "" : "s",
                  number_ranges(ranks)),
      "Check that each was scheduled and has started, and that it reaches the rendezvous.",
      findings);
}

// If no worker is left, and the last went on several hosts at once: when that began.
std::optional<std::chrono::milliseconds> find_outage(std::span<const WorkerState> workers) {
  if (!std::ranges::all_of(workers, [](const WorkerState& one) { return one.loss.has_value(); }))
    return std::nullopt;
  const auto began =
      std::ranges::max_element(workers, {}, &WorkerState::lost_at)->lost_at - kAtOnce;
  std::set<std::string> hosts;
  for (const WorkerState& worker : workers) {
    if (is_unexplained(worker) && worker.lost_at >= began) hosts.insert(worker.host);
  }
  return hosts.size() > 1 ? std::optional(began) : std::nullopt;
}

}  // namespace

Findings judge_losses(std::span<const WorkerState> workers, CoordinatorPlace where) {
  const auto outage = where == CoordinatorPlace::elsewhere ? find_outage(workers) : std::nullopt;
  const auto in_outage = [&](const WorkerState& worker) {
    return is_unexplained(worker) && (worker.abandoned || (outage && worker.lost_at >= *outage));
  };
  Findings findings;
  add_without_blame(workers, in_outage, "The coordinator was cut off from its workers",
                    "Check the coordinator's own host and network first, and run again.", findings);
  add_without_blame(
      workers, [](const WorkerState& worker) { return worker.left && !worker.released; },
      "A worker was told to end", "Start it again, and run again on its host.", findings);
  add_absent_workers(workers, findings);

  const std::string& home = workers.front().host;
  std::map<std::string, Host> hosts;
  for (const WorkerState& worker : workers) {
    if (worker.absent || worker.released) continue;
    Host& host = hosts[worker.host];
    ++host.workers;
    append(host.members, worker.members);
    if (worker.loss && !worker.left && !in_outage(worker)) host.lost.push_back(&worker);
    for (const auto& [witness, answered] : worker.answered) {
      if (witness == home && !answered) host.cut_from_home = true;
      if (witness != home && answered) host.reached_by_others = true;
    }
  }

  const auto is_cut = [](const auto& entry) { return entry.second.cut_from_home; };
  if (hosts.size() > 2 && std::ranges::count_if(hosts, is_cut) + 1 == std::ssize(hosts)) {
    F& finding = findings.emplace_back(broken_link(
        "The coordinator's host reaches none of the others",
        "Check its adapter, its cable and its switch port, and run again with rank 0 elsewhere."));
    accuse(finding, hosts[home].members);
    for (const WorkerState& worker : workers) {
      if (worker.host == home || worker.absent || worker.released) continue;
      for (const Member& member : worker.members) finding.add_bystanders(member.id);
    }
    return findings;
  }
  for (const auto& [name, host] : hosts) {
    if (host.cut_from_home && host.reached_by_others) {
      F& finding = findings.emplace_back(
          broken_link(fmt::format("No traffic passes between {} and {}", home, name),
                      "Other hosts reach both of them. Check the path between the two: cables, "
                      "switches, routes and firewalls."));
      finding.set_error(host.lost[0]->loss.value_or(""));
      accuse(finding, hosts[home].members);
      accuse(finding, host.members);
      add_host(finding, name);
    } else if (host.is_gone()) {
      findings.push_back(lost(*host.lost[0], host.members));
      if (host.workers > 1) findings.back().set_summary("All workers of a host were lost");
    } else {
      for (const WorkerState* worker : host.lost)
        findings.push_back(lost(*worker, worker->members));
    }
  }
  return findings;
}

}  // namespace shakedown
