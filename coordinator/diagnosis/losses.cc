#include "coordinator/diagnosis/losses.h"

#include <fmt/format.h>

#include <algorithm>

#include "coordinator/diagnosis/errors.h"

namespace shakedown {
namespace {

using F = pb::Finding;

struct Host {
  Members members;
  std::size_t workers = 0;
  std::vector<const WorkerState*> lost;
  bool cut_from_home = false;
  bool reached_by_others = false;

  bool is_gone() const { return lost.size() == workers; }
};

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

}  // namespace

Findings judge_losses(std::span<const WorkerState> workers) {
  const std::string& home = workers.front().host;
  std::map<std::string, Host> hosts;
  for (const WorkerState& worker : workers) {
    Host& host = hosts[worker.host];
    ++host.workers;
    host.members.insert(host.members.end(), worker.members.begin(), worker.members.end());
    if (worker.loss) host.lost.push_back(&worker);
    for (const auto& [witness, answered] : worker.answered) {
      if (witness == home && !answered) host.cut_from_home = true;
      if (witness != home && answered) host.reached_by_others = true;
    }
  }

  Findings findings;
  const auto is_cut = [](const auto& entry) { return entry.second.cut_from_home; };
  if (hosts.size() > 2 && std::ranges::count_if(hosts, is_cut) + 1 == std::ssize(hosts)) {
    F& finding = findings.emplace_back(broken_link(
        "The coordinator's host reaches none of the others",
        "Check its adapter, its cable and its switch port, and run again with rank 0 elsewhere."));
    accuse(finding, hosts[home].members);
    for (const WorkerState& worker : workers) {
      if (worker.host == home) continue;
      for (const Member& member : worker.members) finding.add_bystanders(member.id);
    }
    return findings;
  }
  for (const auto& [name, host] : hosts) {
    if (host.cut_from_home && host.reached_by_others) {
      F& finding = findings.emplace_back(
          broken_link(fmt::format("No traffic passes between {} and {}", home, name),
                      "Each is reached by other hosts. Check the path between the two: cables, "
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
