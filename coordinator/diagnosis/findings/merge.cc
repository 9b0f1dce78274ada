#include "coordinator/diagnosis/findings/merge.h"

#include <algorithm>
#include <set>

namespace shakedown {
namespace {

using Ids = google::protobuf::RepeatedField<std::uint32_t>;

// Both are sorted.
bool overlap(const Ids& a, const Ids& b) {
  return std::ranges::any_of(a,
                             [&](std::uint32_t id) { return std::ranges::binary_search(b, id); });
}

bool only_suspects(const F& finding) { return !finding.suspects().empty(); }

bool accuses(const F& finding) {
  return !finding.hosts().empty() && finding.severity() == F::ERROR;
}

bool same_family(const F& a, const F& b) {
  return a.kind() == b.kind() || (is_collective(a) && is_collective(b));
}

bool adds_nothing(const F& fresh, const F& known) {
  if (only_suspects(fresh))
    return same_family(fresh, known) && std::ranges::includes(known.suspects(), fresh.suspects());
  if (fresh.replicas().empty() || !std::ranges::includes(known.replicas(), fresh.replicas()))
    return false;
  const bool said_again = fresh.severity() == F::WARNING ||
                          (fresh.cause() == F::ENVIRONMENT && fresh.error() == known.error());
  return accuses(known) || (said_again && fresh.kind() == known.kind());
}

bool outdates(const F& fresh, const F& known) {
  if (only_suspects(known))
    return same_family(fresh, known) && (overlap(fresh.replicas(), known.suspects()));
  return known.severity() == F::WARNING && known.kind() == fresh.kind() &&
         !fresh.replicas().empty() && std::ranges::equal(known.replicas(), fresh.replicas());
}

// An error that returns in the same place on other replicas follows the data, not a device.
bool recurs_elsewhere(const F& fresh, const F& known) {
  if (fresh.kind() != known.kind() || fresh.workload() != known.workload() ||
      only_suspects(fresh) || fresh.layer() != known.layer() || fresh.pass() != known.pass() ||
      fresh.replicas().empty()) {
    return false;
  }
  if (!accuses(fresh) && !accuses(known))
    return fresh.severity() == F::ERROR && !only_suspects(known);
  const bool stays_with_its_culprit =
      about(fresh).is(FindingKind::kVoted | FindingKind::kCollective | FindingKind::kSpeed |
                      FindingKind::kHardware | FindingKind::kWholeHost);
  return !stays_with_its_culprit && !fresh.layer().empty() && fresh.step() == known.step() &&
         fresh.error() == known.error();
}

void merge_recurrence(F& known, const F& fresh) {
  if (accuses(known) || accuses(fresh)) {
    add_experiment(known, "run on other replicas", "it came back in the same place");
    known.set_action(
        "Other devices failed in the same place, which points to the workload or a library.");
  }
  known.clear_hosts();
  std::set<std::uint32_t> struck(known.replicas().begin(), known.replicas().end());
  std::set<std::uint32_t> spared(known.bystanders().begin(), known.bystanders().end());
  struck.insert(fresh.replicas().begin(), fresh.replicas().end());
  spared.insert(fresh.bystanders().begin(), fresh.bystanders().end());
  std::erase_if(spared, [&](std::uint32_t id) { return struck.contains(id); });
  known.mutable_replicas()->Assign(struck.begin(), struck.end());
  known.mutable_bystanders()->Assign(spared.begin(), spared.end());
}

bool explains(const F& condition, const F& finding) {
  if (condition.severity() != F::ERROR || about(condition).cause == F::ENVIRONMENT) return false;
  const bool theirs = overlap(finding.replicas(), condition.replicas());
  const bool among = is_collective(finding) && overlap(finding.suspects(), condition.replicas());
  if (about(condition).is(FindingKind::kWholeHost)) {
    return among || (finding.kind() == F::WORKER_LOST &&
                     (theirs || overlap(finding.replicas(), condition.bystanders())));
  }
  const bool only_theirs =
      theirs && std::ranges::includes(condition.replicas(), finding.replicas());
  if (about(condition).is(FindingKind::kSlowsDown))
    return only_theirs && about(finding).is(FindingKind::kSpeed);
  return among || (only_theirs && finding.kind() != F::WORKER_LOST);
}

void absorb(F& condition, const F& finding) {
  if (!condition.workload().empty()) return;
  condition.set_workload(finding.workload());
  condition.set_layer(finding.layer());
  if (finding.has_step()) condition.set_step(finding.step());
  if (finding.has_pass()) condition.set_pass(finding.pass());
  if (finding.kind() != F::WORKER_LOST) {
    add_experiment(condition, "in the run",
                   finding.summary() + (finding.error().empty() ? "" : ": " + finding.error()));
  }
  if (!condition.bystanders().empty()) return;
  for (const std::uint32_t id :
       only_suspects(finding) ? finding.suspects() : finding.bystanders()) {
    if (!std::ranges::binary_search(condition.replicas(), id)) condition.add_bystanders(id);
  }
}

}  // namespace

bool is_collective(const pb::Finding& finding) {
  return about(finding).is(FindingKind::kCollective);
}

bool needs_regrouping(const pb::Finding& finding) {
  return is_collective(finding) && only_suspects(finding);
}

void drop_repeats(Findings& later, const Findings& earlier) {
  const auto named = [](const F& one) -> const Ids& {
    return only_suspects(one) ? one.suspects() : one.replicas();
  };
  for (const F& known : earlier) {
    std::erase_if(later, [&](const F& fresh) {
      return overlap(named(fresh), named(known)) &&
             (needs_regrouping(fresh) || !needs_regrouping(known));
    });
  }
}

void add_findings(Findings& known, const Findings& fresh) {
  Findings added;
  for (const F& finding : fresh) {
    const auto covers = [&](const F& other) { return adds_nothing(finding, other); };
    // The run goes on without the culprit, and will see this again if it is another fault.
    const auto blames_a_suspect = [&](const F& other) {
      return accuses(other) && overlap(other.replicas(), finding.suspects());
    };
    if (std::ranges::any_of(known, covers) || std::ranges::any_of(added, covers) ||
        std::ranges::any_of(fresh, blames_a_suspect))
      continue;
    std::erase_if(known, [&](const F& other) { return outdates(finding, other); });
    const auto first = std::ranges::find_if(
        known, [&](const F& other) { return recurs_elsewhere(finding, other); });
    if (first == known.end()) {
      added.push_back(finding);
    } else {
      merge_recurrence(*first, finding);
    }
  }
  // Whoever is at fault in the same trial did not only wait.
  for (F& finding : added) {
    Ids& bystanders = *finding.mutable_bystanders();
    for (const F& other : fresh) {
      const auto named = [&](std::uint32_t id) {
        return std::ranges::binary_search(other.replicas(), id);
      };
      bystanders.erase(std::remove_if(bystanders.begin(), bystanders.end(), named),
                       bystanders.end());
    }
  }
  append(known, added);
}

Findings explain_by(const Findings& conditions, Findings findings) {
  Findings merged = conditions;
  std::erase_if(findings, [&](const F& finding) {
    bool explained = false;
    for (F& condition : merged) {
      if (!explains(condition, finding)) continue;
      absorb(condition, finding);
      explained = true;
    }
    return explained;
  });
  append(findings, merged);
  std::ranges::stable_sort(findings, {}, &F::severity);
  return findings;
}

}  // namespace shakedown
