#include "coordinator/diagnosis/failures/failures.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/ranges.h"
#include "workloads/graph/packing.h"

namespace shakedown {
namespace {

using Ranks = std::vector<std::uint32_t>;

class FailureClassifier {
 public:
  FailureClassifier(const PlannedWorkload& model, const Members& members,
                    std::span<const ReplicaOutcome> outcomes)
      : model_(model), members_(members), outcomes_(outcomes) {}

  FailureFindings judge() && {
    std::map<F::Kind, Ranks> groups;
    ReplicaIds bystanders;
    for (std::uint32_t rank = 0; rank < outcomes_.size(); ++rank) {
      const F::Kind kind = outcomes_[rank].failure ? classify(error_of(rank)) : F::NETWORK;
      if (outcomes_[rank].failure) groups[kind].push_back(rank);
      if (kind == F::NETWORK) bystanders.push_back(members_[rank].id);
    }
    if (groups.size() > 1) groups.erase(F::NETWORK);
    for (const auto& [kind, group] : groups) judge_kind(kind, group);
    for (F& finding : found_.findings) {
      // A transport's error comes from whoever noticed, who need not be at either end of the fault.
      (finding.kind() == F::NETWORK ? finding.mutable_suspects() : finding.mutable_bystanders())
          ->Add(bystanders.begin(), bystanders.end());
    }
    return std::move(found_);
  }

 private:
  void judge_kind(F::Kind kind, const Ranks& group) {
    if (kind == F::UNCLASSIFIED) {
      found_.inconclusive.push_back(fmt::format("an internal error on {}: {}",
                                                name_replicas(ids_of(picked(members_, group))),
                                                error_of(group[0]).message()));
    } else if (kind == F::NETWORK) {
      add_finding(kind, group);
    } else if (kind == F::WORKER_LOST) {
      accuse(add_finding(kind, group), picked(members_, group));
    } else if (is_common(kind, group)) {
      F& finding = add_finding(kind, group);
      for (const std::uint32_t rank : group) finding.add_replicas(members_[rank].id);
      if (kind == F::MISALIGNED_ACCESS && group[0] != 0) mention_packing(finding);
    } else {
      for (const Ranks& part : split(kind, group)) {
        F& finding = add_finding(kind, part);
        accuse(finding, picked(members_, part));
        // The same model fits on the others, so something else has this one's memory.
        if (kind == F::OUT_OF_MEMORY) finding.set_cause(F::ENVIRONMENT);
      }
    }
  }

  // Whether it looks like the software's: it struck all replicas in a role, or most of many.
  bool is_common(F::Kind kind, const Ranks& group) const {
    if (about(kind).is(FindingKind::kHardware)) return false;
    if (kind == F::UNSUPPORTED_SHAPE) return true;
    // The group is too large for the job's limit, and chance says who reaches that first.
    if (kind == F::CONFIGURATION && std::ranges::all_of(group, [&](std::uint32_t rank) {
          return error_of(rank).message().find("Too many open files") != std::string::npos;
        }))
      return true;
    // The same abort in the same place can be a bug; a kill comes from outside.
    const auto is_the_same_bug = [&](std::uint32_t rank) {
      const std::string& status = error_of(rank).status();
      return group.size() > 1 && status != "SIGKILL" && status == error_of(group[0]).status() &&
             failure_of(rank).position().stage() == failure_of(group[0]).position().stage();
    };
    if (kind == F::CRASH && !std::ranges::all_of(group, is_the_same_bug)) return false;
    // Under DataParallel, rank 0 has its own placement, and the last can have its own batch.
    const auto role_of = [&](std::uint32_t rank) {
      return std::pair(is_packed(model_.graph, rank),
                       model_.graph.batch_of({rank, static_cast<std::uint32_t>(members_.size())}));
    };
    std::set<std::pair<bool, std::int64_t>> roles;
    for (const std::uint32_t rank : group) roles.insert(role_of(rank));
    std::size_t alike = 0;
    for (std::uint32_t rank = 0; rank < members_.size(); ++rank)
      alike += roles.count(role_of(rank));
    return group.size() == alike || (group.size() >= 3 && 2 * group.size() > alike);
  }

  // By host where it struck all of a host's replicas, and else by replica. Those that share
  // a GPU run out of its memory together.
  std::vector<Ranks> split(F::Kind kind, const Ranks& group) const {
    std::map<std::string, std::size_t> present;
    std::map<std::string, Ranks> failed;
    for (const Member& member : members_) ++present[member.host];
    for (const std::uint32_t rank : group) failed[members_[rank].host].push_back(rank);
    std::vector<Ranks> parts;
    for (const auto& [host, ranks] : failed) {
      if (ranks.size() == present[host] && present.size() > 1) {
        parts.push_back(ranks);
        continue;
      }
      std::map<std::string, Ranks> on_gpu;
      for (const std::uint32_t rank : ranks) {
        const std::string& device = members_[rank].device;
        (kind == F::OUT_OF_MEMORY && is_gpu(device) ? on_gpu[device] : parts.emplace_back())
            .push_back(rank);
      }
      for (const auto& [gpu, sharers] : on_gpu) parts.push_back(sharers);
    }
    return parts;
  }

  // At the earliest of the group's places.
  F& add_finding(F::Kind kind, const Ranks& group) {
    const pb::Failure& first = failure_of(std::ranges::min(group, {}, [&](std::uint32_t rank) {
      const pb::Failure& failure = failure_of(rank);
      return std::tuple{!failure.has_position(), failure.position().step(),
                        failure.position().stage()};
    }));
    F& finding = found_.findings.emplace_back(start_finding(kind, first.errors(0)));
    // NCCL connects at a link's first use, so the place of an error in its set-up tells nothing.
    const bool of_set_up = kind == F::CONFIGURATION && first.errors(0).library() == "nccl";
    if (first.has_position() && !of_set_up) locate(finding, model_, first.position());
    finding.set_summary(finding.summary() + place_of(finding));
    return finding;
  }

  // Packing explains a misaligned access in the layer that it predicts.
  void mention_packing(F& finding) const {
    const std::optional<Misalignment> hazard = find_misalignment(model_.graph, finding.layer());
    if (!hazard) return;
    finding.set_disposition(F::FIX_MODEL);
    finding.set_action(fmt::format("{} {}", describe(*hazard), advise(*hazard)));
  }

  const pb::Failure& failure_of(std::uint32_t rank) const { return *outcomes_[rank].failure; }
  const pb::ReplicaError& error_of(std::uint32_t rank) const { return failure_of(rank).errors(0); }

  const PlannedWorkload& model_;
  const Members& members_;
  std::span<const ReplicaOutcome> outcomes_;
  FailureFindings found_;
};

}  // namespace

FailureFindings judge_failures(const PlannedWorkload& model, const Members& members,
                               std::span<const ReplicaOutcome> outcomes) {
  return FailureClassifier(model, members, outcomes).judge();
}

void excuse_cancellation(std::span<ReplicaOutcome> outcomes) {
  for (ReplicaOutcome& outcome : outcomes) {
    if (!outcome.failure) continue;
    const pb::ReplicaError& error = outcome.failure->errors(0);
    const std::string& status = error.status();
    if (status == "SIGTERM" || status == "SIGINT" || status == "SIGHUP" ||
        classify(error) == F::NETWORK)
      outcome.failure.reset();
  }
}

}  // namespace shakedown
