#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/logs/roots.h"

namespace shakedown::logs {
namespace {

using Ranks = std::set<std::uint32_t>;
using enum Tier;

constexpr std::size_t kMostNamed = 8;

struct Blame {
  Ranks culprits;
  Ranks suspects;
  std::set<std::string> hosts;
  std::set<std::string> devices;
  bool silent = false;  // The suspects are those that the others may be waiting for.
  Clues clues;
};

std::string some_of(const std::set<std::string>& names) {
  std::vector<std::string> some(names.begin(), names.end());
  some.resize(std::min(some.size(), kMostNamed));
  const std::size_t more = names.size() - some.size();
  return fmt::format("{}{}", fmt::join(some, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

bool is_a_cuda_call(const LogMatch& one) {
  return one.rule->library.starts_with("cu") && one.rule->tier <= vague;
}

bool only_witnessed(const LogMatch& one) {
  const Rule& rule = *one.rule;
  return rule.is(kBlameless) || rule.is(kLastWords) ||
         (rule.tier >= link && rule.tier <= wrapper && rule.library != "driver");
}

void add_place(const Origin& origin, Blame& blame) {
  const std::string& host = origin.host.empty() ? origin.pod : origin.host;
  if (!host.empty()) blame.hosts.insert(host);
  if (!origin.device.empty()) blame.devices.insert(origin.device);
}

// Those that had the root's error themselves. If its lines name no rank, one rank alone whose CUDA
// calls failed of it is the one.
Blame find_struck(const ErrorChain& chain, const std::vector<const LogMatch*>& all,
                  const Placement& placement) {
  const LogMatch& root = *chain.root;
  Blame blame;
  Ranks failed;
  for (const LogMatch* one : all) {
    const bool alike =
        one->rule->kind == root.rule->kind && one->minor == root.minor &&
        (one->rule == root.rule || one->rule->tier <= std::min(root.rule->tier, death) ||
         one->rule->tier <= trace);
    if (only_witnessed(*one)) {
      const bool from_nccl = root.rule->library == "nccl" && one->rule->tier == wrapper;
      if (from_nccl && one->rule->library == "nccl" && one->file == root.file && one->origin.rank)
        failed.insert(*one->origin.rank);
    } else if (alike && (root.rule->tier != hardware || one->rule->library != "cuda" ||
                         root.rule->library == "cuda")) {
      if (one->origin.rank) blame.culprits.insert(*one->origin.rank);
      // A port's address says less than that of the GPU behind it.
      if (one->rule->kind != F::PCIE || !one->rule->is(kSummary) || root.rule->is(kSummary))
        add_place(one->origin, blame);
      if (one->rule->library == "driver" && !one->minor && !one->origin.device.starts_with("GPU")) {
        if (const Number rank = placement.rank_on(one->origin.host, one->origin.device))
          blame.culprits.insert(*rank);
      }
    } else if (root.rule->is(kResult) && one->rule->library == "monitor") {
      add_place(one->origin, blame);
    } else if (is_a_cuda_call(*one) && one->origin.rank) {
      failed.insert(*one->origin.rank);
    }
  }
  const bool between = root.rule->kind == F::NVLINK || root.rule->kind == F::PEER_TO_PEER;
  if (blame.culprits.empty() && !between && !root.minor)
    (failed.size() == 1 ? blame.culprits : blame.suspects) = failed;
  // An address is certain, and an index may count other GPUs.
  if (std::ranges::any_of(blame.devices, [](auto& one) { return !one.starts_with("GPU"); }))
    std::erase_if(blame.devices, [](auto& one) { return one.starts_with("GPU"); });
  return blame;
}

// A few that are missing among many that timed out. Unless the logs were read in full, a rank's
// silence means nothing.
Ranks find_silent(const Ranks& waiting, const Scan& scan) {
  if (scan.flooded || !scan.gaps.empty() || waiting.size() < 2) return {};
  const std::uint64_t known = *waiting.rbegin() + std::uint64_t{1};
  for (const std::uint64_t ranks :
       {std::max<std::uint64_t>(known, scan.placement.ranks()), known}) {
    if (ranks > waiting.size() + std::max<std::size_t>(waiting.size() / 3, 1)) continue;
    Ranks silent;
    for (std::uint32_t rank = 0; rank < ranks; ++rank) {
      if (!waiting.contains(rank)) silent.insert(rank);
    }
    return silent;
  }
  return {};
}

void compare_collectives(const std::vector<const LogMatch*>& all, Clues& clues) {
  const Progress& first = all.front()->progress;
  for (const LogMatch* one : all) {
    const Progress& other = one->progress;
    if (!first.stuck_in || !other.stuck_in) continue;
    if (other.stuck_in != first.stuck_in || other.operation != first.operation)
      clues[kOtherCollective] =
          fmt::format("one rank waits in collective {} ({}), and another in {} ({})",
                      *first.stuck_in, first.operation, *other.stuck_in, other.operation);
  }
}

// Those whose watchdog says that they had not begun the collective in which the others wait. Such
// a rank may come later, and then time out in a later one.
void find_late(const std::vector<const LogMatch*>& all, Blame& blame) {
  const Number awaited = all.front()->progress.stuck_in;
  if (!awaited) return;
  std::map<std::uint32_t, std::uint32_t> late;
  for (const LogMatch* one : all) {
    const Number last = one->progress.last_enqueued;
    if (last && *last < *awaited && one->origin.rank) late.emplace(*one->origin.rank, *last);
  }
  const auto waits_elsewhere = [&](const LogMatch* one) {
    const std::uint32_t own = one->progress.stuck_in.value_or(*awaited);
    return own < *awaited ||
           (own > *awaited && !(one->origin.rank && late.contains(*one->origin.rank)));
  };
  if (std::ranges::any_of(all, waits_elsewhere)) return;
  for (const auto& [rank, last] : late) {
    blame.culprits.insert(rank);
    blame.clues[kAbsentRank] =
        fmt::format("rank {} got no further than collective {}, and the others wait in {}", rank,
                    last, *awaited);
  }
}

// Those that the others waited for.
Blame find_awaited(const std::vector<const LogMatch*>& all, const Scan& scan) {
  Blame blame;
  Ranks waiting;
  for (const LogMatch* one : all) {
    (one->rule->kind == F::COLLECTIVE_MISMATCH ? blame.suspects : blame.culprits)
        .insert(one->named.begin(), one->named.end());
    if (one->rule->tier != witness || one->rule->kind != F::COLLECTIVE_TIMEOUT) continue;
    if (one->origin.rank) waiting.insert(*one->origin.rank);
  }
  if (blame.suspects.size() == 1) blame.suspects.clear();  // Half of a mismatch.
  if (all.front()->rule->kind != F::COLLECTIVE_TIMEOUT) return blame;
  if (!blame.culprits.empty())
    blame.clues[kAbsentRank] = "the log names the ranks that did not join";
  find_late(all, blame);
  if (blame.culprits.empty()) blame.suspects = find_silent(waiting, scan);
  blame.silent = !blame.suspects.empty();
  if (blame.silent) blame.clues[kAbsentRank] = "not every rank reported the time-out";
  if (!blame.clues.contains(kAbsentRank)) compare_collectives(all, blame.clues);
  return blame;
}

std::set<std::string> hosts_of(const Ranks& ranks, const Placement& placement) {
  std::set<std::string> hosts;
  for (const std::uint32_t rank : ranks) hosts.insert(placement.host_of(rank));
  hosts.erase("");
  return hosts;
}

std::string host_of_peer(const std::string& peer, const Placement& placement) {
  const std::string host = placement.host_at(peer);
  return host.empty() ? peer : host;
}

// Where several hosts fail to reach one, and no other, that one is at fault.
void compare_reports(const std::vector<const LogMatch*>& all, const Placement& placement,
                     Blame& blame) {
  const LogMatch& root = *all.front();
  std::set<std::string> reporters;
  std::set<std::string> peers;
  for (const LogMatch* one : all) {
    if (one->rule != root.rule || one->origin.host.empty()) continue;
    reporters.emplace(short_name(one->origin.host));
    peers.insert(host_of_peer(one->peer, placement));
  }
  if (reporters.size() < 2) return;
  if (root.rule->tier >= link && peers.size() == 1 && !peers.begin()->empty() &&
      !reporters.contains(std::string(short_name(*peers.begin())))) {
    blame.clues[kOnePeer] =
        fmt::format("{} hosts fail with {} alone", reporters.size(), *peers.begin());
    if (root.rule->tier == link) blame.hosts = peers;
  } else {
    blame.clues[kSeveralHosts] = fmt::format("{} hosts report it", reporters.size());
  }
}

std::string name_ranks(const Ranks& ranks, std::string_view noun) {
  const std::string list = number_ranges({ranks.begin(), ranks.end()});
  if (list.size() > 100)
    return fmt::format("{} {}s from {} on", ranks.size(), noun, *ranks.begin());
  return fmt::format("{}{} {}", noun, ranks.size() == 1 ? "" : "s", list);
}

std::string name_place(const Blame& blame) {
  std::set<std::string> devices;
  for (const std::string& device : blame.devices)
    devices.insert(device.starts_with("GPU") ? device : "PCI " + device);
  const std::string hosts = some_of(blame.hosts);
  return hosts + (hosts.empty() || devices.empty() ? "" : ", ") + some_of(devices);
}

std::string describe(const LogMatch& root, const Blame& blame, std::string_view noun,
                     const Placement& placement, const LogFinding& result) {
  const std::string place = name_place(blame);
  std::string text;
  if (!blame.culprits.empty()) {
    text = fmt::format("on {}{}.", name_ranks(blame.culprits, noun),
                       place.empty() ? "" : " (" + place + ")");
  } else if (!place.empty()) {
    text = fmt::format("on {}.", place);
  } else if (root.origin.local && !only_witnessed(root)) {
    text = fmt::format("on local rank {}.", *root.origin.local);
  } else {
    text = only_witnessed(root) || !result.reported_by.empty()
               ? "The log names no culprit."
               : "The log names no rank, host or device.";
  }
  if (!blame.suspects.empty()) {
    const std::string hosts = some_of(hosts_of(blame.suspects, placement));
    text += fmt::format(" Look at {}{}{}.", name_ranks(blame.suspects, "rank"),
                        hosts.empty() ? "" : " (" + hosts + ")",
                        blame.silent ? ", which reported nothing" : "");
  }
  if (!result.reported_by.empty()) {
    text += fmt::format(" Reported {}by {} {}", result.reported_by.size() > 1 ? "first " : "", noun,
                        result.reported_by.front());
    const Ranks others(result.reported_by.begin() + 1, result.reported_by.end());
    text += others.empty() ? "." : fmt::format(", then by {}.", name_ranks(others, noun));
  }
  Blame witness;
  add_place(root.origin, witness);
  if (only_witnessed(root) && !name_place(witness).empty() && blame.culprits.empty() &&
      blame.suspects.empty())
    text += fmt::format(" Seen from {}.", name_place(witness));
  if (!root.peer.empty()) {
    const std::string host = placement.host_at(root.peer);
    text +=
        fmt::format(" The other end is {}{}.", root.peer, host.empty() ? "" : " (" + host + ")");
  }
  const auto& bystanders = result.finding.bystanders();
  if (!bystanders.empty())
    text += fmt::format(" R{} failed only as a result.",
                        name_ranks({bystanders.begin(), bystanders.end()}, "rank").substr(1));
  return text;
}

void add_caveats(const LogMatch& root, const Traceback& traceback, LogFinding& result) {
  const Rule& rule = *root.rule;
  const auto add = [&](bool holds, const char* text) {
    if (holds) result.caveats.emplace_back(text);
  };
  const bool of_the_host = rule.library == "driver" || rule.library == "monitor";
  add(of_the_host ? !traceback.frame.empty() : rule.is(kSticky),
      "The error is sticky: it surfaces at some later call, so a traceback shows who noticed it "
      "and not the kernel that failed.");
  add(rule.tier == vague && !rule.is(kSticky) && rule.kind == F::LIBRARY_EXECUTION,
      "This status can hide an earlier, sticky error, which surfaces at a later call; the "
      "traceback may point at the wrong layer.");
  add(traceback.replica.has_value(),
      "DataParallel raises the error of the lowest-numbered replica that failed. Others may have "
      "failed too, or first.");
  add(rule.kind == F::COLLECTIVE_TIMEOUT || rule.kind == F::HANG,
      "The first rank to time out is not the cause: it was waiting for another rank.");
  add(rule.kind == F::NETWORK && only_witnessed(root),
      "The rank that reports a failed connection need not be the cause: the fault may be at either "
      "end, or between them.");
  add(rule.kind == F::COLLECTIVE_MISMATCH,
      "The rank that reports a mismatch need not be the cause: either side may be the wrong one.");
  add(rule.tier == wrapper, "This error follows another, which these logs do not hold.");
  add(rule.tier == guess && !rule.is(kLastWords) && rule.kind != F::CRASH,
      "This message is not a known one, so its kind is guessed from its words.");
  add(rule.is(kLastWords),
      "No error was printed. If the log was cut here, or the job is only slow, nothing has "
      "failed.");
  add(root.hearsay, "The error is quoted in prose, and not in a log.");
}

}  // namespace

Traceback traceback_of(const ErrorChain& chain) {
  if (chain.root->traceback.is_known()) return chain.root->traceback;
  for (const LogMatch* one : chain.others) {
    if (is_a_cuda_call(*one) && one->traceback.is_known()) return one->traceback;
  }
  return chain.root->traceback;
}

Clues assign_blame(const ErrorChain& chain, const Scan& scan, LogFinding& result) {
  const Placement& placement = scan.placement;
  const LogMatch& root = *chain.root;
  std::vector<const LogMatch*> all = {&root};
  all.insert(all.end(), chain.others.begin(), chain.others.end());
  const bool witnessed = only_witnessed(root);
  Blame blame = witnessed ? find_awaited(all, scan) : find_struck(chain, all, placement);
  if (blame.hosts.empty()) blame.hosts = hosts_of(blame.culprits, placement);
  compare_reports(all, placement, blame);

  Ranks seen = blame.culprits;
  Ranks bystanders;
  for (const LogMatch* one : all) {
    if (!one->origin.rank || one->rule->tier > wrapper || !seen.insert(*one->origin.rank).second)
      continue;
    if (witnessed && blame.culprits.empty()) {
      result.reported_by.push_back(*one->origin.rank);
    } else if (!blame.suspects.contains(*one->origin.rank)) {
      bystanders.insert(*one->origin.rank);
    }
  }
  const Traceback traceback = traceback_of(chain);
  const bool by_replica = traceback.replica && seen.empty();
  if (by_replica && *traceback.replica == 0) {
    result.reported_by.push_back(0);
  } else if (by_replica) {
    blame.culprits.insert(*traceback.replica);
    if (blame.devices.empty() && traceback.device)
      blame.devices.insert(fmt::format("GPU {}", *traceback.device));
  }

  F& finding = result.finding;
  finding.mutable_replicas()->Add(blame.culprits.begin(), blame.culprits.end());
  finding.mutable_suspects()->Add(blame.suspects.begin(), blame.suspects.end());
  finding.mutable_bystanders()->Add(bystanders.begin(), bystanders.end());
  for (const std::string& host : blame.hosts) finding.add_hosts(host);
  result.devices.assign(blame.devices.begin(), blame.devices.end());
  result.who = describe(root, blame, by_replica ? "replica" : "rank", placement, result);
  if (const auto silent = hosts_of(blame.suspects, placement); blame.silent && silent.size() == 1)
    finding.add_hosts(*silent.begin());
  add_caveats(root, traceback, result);

  Clues& clues = blame.clues;
  if (traceback.data_parallel) clues[kDataParallel] = "the traceback runs through DataParallel";
  if (blame.culprits.size() > 1 && !witnessed)
    clues[kSeveralRanks] = fmt::format("{} ranks had the same error", blame.culprits.size());
  if (root.several_processes && result.devices.size() == 1)
    clues[kOneGpu] = "several processes had it, all on the same GPU";
  return clues;
}

}  // namespace shakedown::logs
