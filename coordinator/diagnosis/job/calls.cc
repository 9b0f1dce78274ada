#include "coordinator/diagnosis/job/calls.h"

#include <fmt/ranges.h>

namespace shakedown {
namespace {

using Variant = CallLedger::Variant;

constexpr std::size_t kMostOpenCalls = 8192;  // Of a group.
constexpr std::size_t kMostGroups = 65'536;
constexpr std::size_t kMostVariantsNamed = 4;

ReplicaIds absent_from(const std::vector<Variant>& variants, const ReplicaIds& ranks) {
  return filtered(ranks, [&](std::uint32_t rank) {
    return std::ranges::none_of(
        variants, [&](const Variant& one) { return std::ranges::binary_search(one.ranks, rank); });
  });
}

// That of most ranks. On a tie it is DDP's own, which the program has not chosen. A rank that is
// yet to call sides with DDP too.
const Variant* find_usual(const CallLedger::Disagreement& disagreement) {
  const auto weight = [&](const Variant& one) {
    return 2 * one.ranks.size() + (one.call.by_ddp() ? 1 + 2 * disagreement.silent.size() : 0);
  };
  const Variant& most = *std::ranges::max_element(disagreement.variants, {}, weight);
  return std::ranges::count(disagreement.variants, weight(most), weight) == 1 ? &most : nullptr;
}

}  // namespace

void CallLedger::add(const pb::RankGroup& group) {
  if (groups_.size() < kMostGroups)
    groups_[group.name()].ranks.assign(group.ranks().begin(), group.ranks().end());
}

void CallLedger::add(std::uint32_t rank, const pb::CollectiveCall& call, bool is_a_clean_up) {
  latest_[rank] = call;
  const auto known = groups_.find(call.group());
  if (known == groups_.end()) return;
  Group& group = known->second;
  if (call.index() < group.forgotten || call.index() > group.disputed.value_or(call.index()))
    return;
  std::vector<Variant>& variants = group.open[call.index()];
  auto like = std::ranges::find_if(variants, [&](const Variant& one) {
    return one.call.operation() == call.operation() && one.call.arguments() == call.arguments();
  });
  if (like == variants.end()) like = variants.insert(like, {call, {}});
  like->ranks.insert(std::ranges::upper_bound(like->ranks, rank), rank);
  like->is_a_clean_up = like->is_a_clean_up || is_a_clean_up;
  if (variants.size() > 1) {
    group.disputed = call.index();
  } else if (like->ranks.size() == group.ranks.size()) {
    group.open.erase(call.index());
  } else if (group.open.size() > kMostOpenCalls && !group.disputed) {
    group.forgotten = group.open.extract(group.open.begin()).key() + 1;
  }
}

std::optional<CallLedger::Disagreement> CallLedger::disagreement() const {
  std::optional<Disagreement> first;
  for (const auto& [name, group] : groups_) {
    if (!group.disputed) continue;
    const std::vector<Variant>& variants = group.open.at(*group.disputed);
    if (first && first->variants[0].call.step() <= variants[0].call.step()) continue;
    first = {variants, absent_from(variants, group.ranks),
             std::ranges::all_of(variants, [&](const Variant& one) {
               return one.call.has_sequence() && one.call.sequence() == variants[0].call.sequence();
             })};
  }
  return first;
}

std::vector<CallLedger::OpenCall> CallLedger::open_calls() const {
  std::vector<OpenCall> calls;
  for (const auto& [name, group] : groups_) {
    if (group.open.empty() || group.disputed) continue;
    const std::vector<Variant>& first = group.open.begin()->second;
    calls.push_back({first[0], absent_from(first, group.ranks)});
  }
  return calls;
}

const pb::CollectiveCall* CallLedger::latest_call(std::uint32_t rank) const {
  const auto latest = latest_.find(rank);
  return latest == latest_.end() ? nullptr : &latest->second;
}

std::string name_call(const pb::CollectiveCall& call) {
  return (call.by_ddp() ? "DDP's " : "") + call.operation() +
         (call.arguments().empty() ? "" : " " + call.arguments());
}

F describe_disagreement(const CallLedger::Disagreement& disagreement, const WatchedRanks& ranks) {
  const Variant* usual = find_usual(disagreement);
  std::vector<std::string> sentences;
  F finding = start_job_finding(
      F::COLLECTIVE_MISMATCH, "", "",
      "Make every rank call the same collectives in the same order. Look for a branch on the rank "
      "or on the data, and for ranks with different numbers of batches.");
  blame_the_program(finding);
  for (const Variant& variant : disagreement.variants) {
    if (sentences.size() < kMostVariantsNamed)
      sentences.push_back(fmt::format("{} called {} at {}.", name_ranks_first(variant.ranks),
                                      name_call(variant.call), variant.call.line()));
    if (&variant == usual) continue;
    (usual != nullptr ? finding.mutable_replicas() : finding.mutable_suspects())
        ->Add(variant.ranks.begin(), variant.ranks.end());
    if (finding.has_step()) continue;
    finding.set_step(loop_step(variant.call.step(), variant.call.after_update()));
    finding.set_line(variant.call.line());
    finding.set_summary(
        fmt::format("The ranks called different collectives in step {}", finding.step()));
    const auto& failure = ranks.at(variant.ranks[0]).failure;
    if (!failure || failure->state() != pb::RankFailure::PENDING ||
        failure->step() + 1 < finding.step() || failure->phase() == pb::RankPulse::WAIT ||
        failure->step() > variant.call.step())
      continue;
    finding.set_error(failure->message());
  }
  sort_replicas(finding);
  finding.set_explanation(fmt::format("{}", fmt::join(sentences, " ")));
  add_bystanders(finding, ranks);
  return finding;
}

}  // namespace shakedown
