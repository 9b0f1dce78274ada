#include "coordinator/logs/roots.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>

namespace shakedown::logs {
namespace {

using enum Tier;

constexpr std::size_t kMostIncidents = 100;
constexpr double kHour = 3600;
// Lines of one failure lie this close together.
constexpr std::uint64_t kNear = 200;

// Two files may be in different time zones.
bool are_far_apart(const LogMatch& a, const LogMatch& b) {
  if (!a.first || !b.first || a.first->since_boot != b.first->since_boot) return false;
  if (a.first->since_boot && a.file != b.file) return false;
  const double gap =
      std::max(a.first->seconds - b.last->seconds, b.first->seconds - a.last->seconds);
  const bool one_clock =
      a.file == b.file && (a.rule->library == "driver") == (b.rule->library == "driver");
  return gap > (one_clock ? 2 : 15) * kHour && gap < 364 * 24 * kHour;
}

// Only where the logs show it.
bool precedes(const LogMatch& a, const LogMatch& b) {
  if (a.file == b.file) return a.order < b.order;
  return a.first && b.first && !a.first->since_boot && !b.first->since_boot &&
         a.first->seconds < b.first->seconds;
}

bool is_long_before(const LogMatch& a, const LogMatch& b) {
  return a.file == b.file && a.last_line + kNear < b.line;
}

bool is_of_the_host(const LogMatch& one) {
  return one.rule->library == "driver" || one.rule->library == "monitor";
}

// A launcher's label is the rank unless the logs show otherwise.
void settle_ranks(std::vector<LogMatch>& log_matches, const Placement& placement) {
  constexpr std::uint32_t kUsualGpus = 8;  // Of a host. A larger job likely has several hosts.
  bool tasks_are_ranks = true;
  bool locals_are_ranks = placement.ranks() <= kUsualGpus;
  std::set<std::string_view> hosts;
  std::set<std::string_view> pods;
  std::set<std::string_view> files;
  for (const LogMatch& one : log_matches) {
    const Origin& origin = one.origin;
    if (differ(origin.task, origin.rank) || origin.local) tasks_are_ranks = false;
    if (differ(origin.local, origin.rank) || origin.task.value_or(0) > 0) locals_are_ranks = false;
    if (!origin.local && origin.rank.value_or(0) >= kUsualGpus) locals_are_ranks = false;
    if (!origin.host.empty() && !is_of_the_host(one)) hosts.insert(short_name(origin.host));
    if (!origin.pod.empty()) pods.insert(origin.pod);
    if (origin.local) files.insert(one.file);
  }
  if (std::max({hosts.size(), pods.size(), files.size(), placement.hosts()}) > 1)
    locals_are_ranks = false;
  for (LogMatch& one : log_matches) {
    Origin& origin = one.origin;
    if (!origin.rank && tasks_are_ranks) origin.rank = origin.task;
    if (!origin.rank && locals_are_ranks) origin.rank = origin.local;
  }
}

// In a container the job knows its host by another name than the kernel does. Then a name would
// only keep the job's errors from the kernel's.
void settle_hosts(std::vector<LogMatch>& log_matches, const Placement& placement) {
  const auto is_foreign = [&](const LogMatch& one) {
    return is_of_the_host(one) && !one.origin.host.empty() && !placement.knows(one.origin.host);
  };
  if (std::ranges::any_of(log_matches, is_foreign)) return;
  for (LogMatch& one : log_matches) {
    Origin& origin = one.origin;
    if (is_of_the_host(one)) continue;
    if (origin.rank && origin.host.empty()) origin.host = placement.host_of(*origin.rank);
    if (!origin.rank && !origin.host.empty() && !one.rule->is(kBlameless) && one.rule->tier < link)
      origin.rank = placement.rank_on(origin.host, origin.device);
  }
}

// dcgmi prints why a test failed in the rows under its result.
bool gives_the_reason(const LogMatch& reason, const LogMatch& result) {
  constexpr std::uint64_t kMostRows = 16;
  return result.rule->is(kResult) && reason.file == result.file && reason.line >= result.line &&
         reason.line <= result.last_line + kMostRows && !reason.rule->is(kResult);
}

bool stops_others(const LogMatch& one) { return !one.minor && !one.rule->is(kStopsNobody); }

// For two reports of the hardware.
bool is_the_same_defect(const LogMatch& root, const LogMatch& other) {
  const Rule& rule = *other.rule;
  const bool same_host = may_share_host(root.origin, other.origin);
  const bool same_device = may_share_process(root.origin, other.origin);
  // A link has two ends, and either may report it.
  if (rule.kind == root.rule->kind) {
    const bool of_a_port = rule.kind == F::PCIE && (rule.is(kSummary) || root.rule->is(kSummary));
    return rule.kind == F::NVLINK || rule.kind == F::PEER_TO_PEER || of_a_port ? same_host
                                                                               : same_device;
  }
  if (rule.kind == F::PCIE && root.rule->is(kGone)) return same_host;
  if (!stops_others(root) || rule.is(kStopsNobody)) return false;
  if (rule.kind == F::NVLINK && root.rule->kind == F::GPU_LOST)
    return same_host && (root.rule->is(kGone) || !precedes(other, root));
  if (rule.is(kSummary) && (root.rule->kind == F::NVLINK || root.rule->kind == F::PCIE))
    return same_host;
  if (rule.is(kSummary) || rule.is(kFollows)) return same_device;
  return same_host && root.origin.device == other.origin.device &&
         (other.minor || !precedes(other, root));
}

// For an error that struck in its own process, and not through a peer.
bool hardware_explains(const LogMatch& root, const LogMatch& other) {
  const Rule& rule = *other.rule;
  if (rule.tier == fault && !rule.is(kFollows)) return rule.kind == root.rule->kind;
  // The programs on the neighbours of a broken link or a lost GPU fail with it.
  const bool spreads = root.rule->kind == F::NVLINK || root.rule->kind == F::PCIE ||
                       (root.rule->is(kGone) && (!is_of_the_host(other) || rule.tier == trace));
  return spreads ? may_share_host(root.origin, other.origin)
                 : may_share_process(root.origin, other.origin);
}

// The same, where the root is a program's error too.
bool error_explains(const LogMatch& root, const LogMatch& other) {
  const Rule& rule = *other.rule;
  const bool same = may_share_process(root.origin, other.origin);
  const bool sticky = root.rule->is(kSticky);
  // One mistake, or one bug, strikes many ranks.
  if (root.rule == other.rule) return true;
  if (root.rule->kind == rule.kind && rule.tier == root.rule->tier)
    return same || (rule.kind != F::CONFIGURATION && rule.kind != F::VERSION_MISMATCH);
  if (rule.tier == trace) return same && sticky;
  const bool together = root.file == other.file || (root.origin.rank && other.origin.rank);
  if (rule.tier == fault) {
    if (root.rule->kind == F::VERSION_MISMATCH && rule.kind == F::CONFIGURATION) return same;
    if (!same || !sticky || !rule.is(kFollows)) return false;
    return is_of_the_host(other) || (together && !precedes(other, root)) ||
           (is_of_the_host(root) && !rule.is(kSticky));
  }
  // A kernel fails when a peer, whose memory it has mapped, ends.
  if (!same)
    return rule.is(kSticky) && may_share_host(root.origin, other.origin) && !precedes(other, root);
  // The driver's line and a kernel's assertion may come after the error that they explain.
  if (is_of_the_host(root) || root.rule->kind == F::DEVICE_ASSERT) return true;
  return (together || sticky) && !is_long_before(other, root);
}

// For a line that no rule reads.
bool accounts_for(const LogMatch& root, const LogMatch& other) {
  if (is_of_the_host(other))
    return is_of_the_host(root) && !root.minor && may_share_host(root.origin, other.origin);
  if (!stops_others(root)) return root.file == other.file && root.line == other.line;
  if (other.rule->is(kSummary)) return true;
  if (!may_share_process(root.origin, other.origin)) return false;
  if (other.rule->is(kException)) return root.file == other.file && precedes(root, other);
  return !is_long_before(other, root);
}

// A match, with the tier that it has among the others.
struct TieredMatch {
  LogMatch* log_match;
  Tier tier;
  double seconds;
};

bool explains(const TieredMatch& placed_root, const TieredMatch& placed) {
  const LogMatch& root = *placed_root.log_match;
  const LogMatch& other = *placed.log_match;
  const bool lasts = root.rule->kind == F::GPU_LOST && !precedes(other, root);
  const bool recurs = root.rule == other.rule && placed.tier <= trace;
  if (!lasts && !recurs && are_far_apart(root, other)) return false;
  if (placed.tier == unread) return accounts_for(root, other);
  if (other.rule->is(kResult) || root.rule->is(kResult))
    return root.rule == other.rule || gives_the_reason(root, other) ||
           gives_the_reason(other, root);
  if (placed.tier == hardware && placed_root.tier == hardware)
    return is_the_same_defect(root, other);
  if (!stops_others(root)) return root.rule->kind == other.rule->kind && root.minor == other.minor;
  // Whatever stops one rank, the others' collectives fail, and then the launcher ends them.
  if (placed.tier > death) return true;
  if (placed.tier == death) {
    return placed_root.tier == hardware || placed_root.tier == death ||
           root.rule->library == "system" || may_share_process(root.origin, other.origin) ||
           !precedes(other, root);
  }
  return placed_root.tier == hardware ? hardware_explains(root, other)
                                      : error_explains(root, other);
}

// Some errors are a cause or a result according to what came before them.
class EarlierErrors {
 public:
  explicit EarlierErrors(const std::vector<LogMatch>& log_matches) {
    for (const LogMatch& one : log_matches) {
      const Tier tier = one.rule->tier;
      if (!one.rule->is(kSummary) &&
          (tier == guess || (tier == unread && one.rule->library != "process")))
        first_unread_.try_emplace(one.file, &one);
      if (one.minor || tier > wrapper || one.rule->library == "launcher" ||
          (tier == wrapper && one.rule->is(kSummary)))
        continue;
      if (one.origin.rank) first_of_rank_.try_emplace(*one.origin.rank, &one);
      if (tier < link) continue;
      (tier == link || one.rule->kind == F::COLLECTIVE_TIMEOUT ? first_waiting_ : first_lost_)
          .try_emplace(one.file, &one);
    }
  }

  Tier tier_of(const LogMatch& one) const {
    const Rule& rule = *one.rule;
    // A rank that has timed out aborts its kernels, and closes its connections.
    if (rule.tier == vague && has_timed_out(one)) return wrapper;
    if (rule.tier == witness && rule.kind == F::NETWORK) {
      const auto is_not_later = [&](const auto& entry) { return !precedes(one, *entry.second); };
      return std::ranges::any_of(first_waiting_, is_not_later) ? wrapper : witness;
    }
    if (rule.tier == death && rule.kind == F::CRASH) return is_late(one) ? ending : death;
    if ((rule.kind == F::CRASH || rule.kind == F::WORKER_LOST) && rule.is(kSummary) &&
        may_follow_an_unread_error(one))
      return ending;
    const bool of_a_peer = rule.kind == F::NETWORK || rule.kind == F::COLLECTIVE_TIMEOUT ||
                           rule.kind == F::WORKER_LOST;
    const bool own_error =
        rule.tier == guess && !of_a_peer && (one.raised || rule.kind == F::CRASH);
    if ((rule.is(kException) || own_error) && was_missed(one) && !is_late(one)) return death;
    return rule.tier;
  }

 private:
  bool has_timed_out(const LogMatch& one) const {
    const auto first =
        one.origin.rank ? first_of_rank_.find(*one.origin.rank) : first_of_rank_.end();
    return first != first_of_rank_.end() && first->second->rule->kind == F::COLLECTIVE_TIMEOUT &&
           precedes(*first->second, one);
  }

  // Then its end says less than that error. A launcher's own errors come after it has told of one.
  bool may_follow_an_unread_error(const LogMatch& end) const {
    return std::ranges::any_of(first_unread_, [&](const auto& entry) {
      return end.rule->tier != death || !precedes(end, *entry.second);
    });
  }

  // Its rank has reported an error too, or the others were waiting already.
  bool is_late(const LogMatch& end) const {
    const auto is_earlier = [&](const auto& entry) { return precedes(*entry.second, end); };
    return (end.origin.rank && first_of_rank_.contains(*end.origin.rank)) ||
           std::ranges::any_of(first_waiting_, is_earlier);
  }

  bool was_missed(const LogMatch& exception) const {
    const bool alone =
        !first_lost_.contains(exception.file) && !first_waiting_.contains(exception.file);
    const auto missed_it = [&](const auto& entry) {
      const LogMatch& peer = *entry.second;
      if (are_far_apart(exception, peer)) return false;
      if (exception.origin.rank) return true;
      // Without a rank, only a connection that breaks soon after shows that a process ended of it.
      return peer.rule->kind == F::NETWORK && peer.rule->tier == witness &&
             !precedes(peer, exception) && !is_long_before(exception, peer) &&
             (peer.file == exception.file || alone);
    };
    return std::ranges::any_of(first_lost_, missed_it) ||
           std::ranges::any_of(first_waiting_, missed_it);
  }

  std::map<std::uint32_t, const LogMatch*> first_of_rank_;
  // In each file.
  std::map<std::string_view, const LogMatch*> first_unread_;
  std::map<std::string_view, const LogMatch*> first_waiting_;
  std::map<std::string_view, const LogMatch*> first_lost_;
};

// Likely roots first. A line without a time takes that of its neighbour in the file.
std::vector<TieredMatch> in_order(std::vector<LogMatch>& log_matches) {
  const EarlierErrors history(log_matches);
  const auto has_date = [](const LogMatch& one) { return one.first && !one.first->since_boot; };
  std::map<std::string_view, double> latest;
  for (const LogMatch& one : log_matches) {
    if (has_date(one)) latest.try_emplace(one.file, one.first->seconds);
  }
  std::vector<TieredMatch> placed;
  for (LogMatch& one : log_matches) {
    double& now = latest.try_emplace(one.file, std::numeric_limits<double>::max()).first->second;
    if (has_date(one)) now = one.first->seconds;
    placed.push_back({&one, history.tier_of(one), now});
  }
  std::ranges::sort(placed, {}, [](const TieredMatch& one) {
    const LogMatch& log_match = *one.log_match;
    const Rule& rule = *log_match.rule;
    const bool of_hardware = one.tier == hardware;
    // A GPU that cannot be used is often so because of versions that do not fit.
    const bool secondary =
        rule.is(kSummary) || (rule.kind == F::CONFIGURATION && rule.is(kFollows));
    return std::tuple(log_match.minor, one.tier, secondary, !rule.is(kGone),
                      of_hardware && rule.library != "driver", one.seconds, log_match.file,
                      log_match.order);
  });
  return placed;
}

}  // namespace

ErrorChains find_roots(std::vector<LogMatch>& log_matches, const Placement& placement) {
  // One rank's log may end in a wait because another rank has failed.
  const auto is_error = [](const LogMatch& one) { return !one.minor && !one.rule->is(kLastWords); };
  if (std::ranges::any_of(log_matches, is_error))
    std::erase_if(log_matches, [](const LogMatch& one) { return one.rule->is(kLastWords); });
  // What somebody says of an error counts only where no log shows one.
  const auto is_shown = [](const LogMatch& one) {
    return !one.hearsay && !one.minor && one.rule->tier < ending;
  };
  if (std::ranges::any_of(log_matches, is_shown))
    std::erase_if(log_matches, [](const LogMatch& one) { return one.hearsay; });
  settle_ranks(log_matches, placement);
  settle_hosts(log_matches, placement);

  ErrorChains chains;
  std::vector<TieredMatch> roots;
  for (const TieredMatch& placed : in_order(log_matches)) {
    const auto root =
        std::ranges::find_if(roots, [&](const TieredMatch& one) { return explains(one, placed); });
    if (root != roots.end()) {
      chains.found[root - roots.begin()].others.push_back(placed.log_match);
    } else if (placed.tier >= ending) {
      chains.unread.push_back(placed.log_match);
    } else if (roots.size() < kMostIncidents) {
      roots.push_back(placed);
      chains.found.push_back({placed.log_match});
    } else {
      ++chains.left_out;
    }
  }
  std::ranges::stable_sort(chains.found, {}, [](const ErrorChain& one) {
    return std::pair(one.root->minor, one.root->rule->is(kStopsNobody));
  });
  std::ranges::stable_sort(chains.unread, {}, [](const LogMatch* one) {
    return std::pair(one->rule->is(kSummary), !one->rule->is(kException));
  });
  return chains;
}

}  // namespace shakedown::logs
