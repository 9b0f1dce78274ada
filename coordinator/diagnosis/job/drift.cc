#include "coordinator/diagnosis/job/drift.h"

#include <fmt/ranges.h>

#include <bit>

#include "base/text.h"

namespace shakedown {
namespace {

using Digests = pb::WeightDigests;
using DigestRow = RankRows<Digests>::Row;
using DigestList = const google::protobuf::RepeatedField<std::int32_t>& (Digests::*)() const;

bool all_have(const DigestRow& row, DigestList list) {
  return !row.empty() && std::ranges::all_of(row, [&](const auto& one) {
    return (one.second.*list)().size() == one.second.before_size();
  });
}

// The tensors that are not equal on all ranks.
std::vector<int> differing(const DigestRow& row, DigestList list) {
  std::vector<int> tensors;
  if (!all_have(row, list)) return tensors;
  const auto& first = (row.begin()->second.*list)();
  for (int tensor = 0; tensor < first.size(); ++tensor) {
    const auto differs = [&](const auto& one) {
      return (one.second.*list)()[tensor] != first[tensor];
    };
    if (std::ranges::any_of(row, differs)) tensors.push_back(tensor);
  }
  return tensors;
}

template <class Value>
bool varies(const DigestRow& row, Value (Digests::*field)() const) {
  return std::ranges::any_of(row, [&](const auto& one) {
    return (one.second.*field)() != (row.begin()->second.*field)();
  });
}

// None without a strict majority.
ReplicaIds outvoted(const DigestRow& row) {
  std::map<std::vector<std::int32_t>, ReplicaIds> camps;
  for (const auto& [rank, one] : row)
    camps[{one.before().begin(), one.before().end()}].push_back(rank);
  for (const auto& camp : camps) {
    if (2 * camp.second.size() <= row.size()) continue;
    return filtered(mapped(row, &DigestRow::value_type::first),
                    [&](std::uint32_t rank) { return !contains(camp.second, rank); });
  }
  return {};
}

bool is_one_flipped_bit(const DigestRow& row, const std::vector<int>& tensors) {
  if (tensors.size() != 1) return false;
  const int tensor = tensors[0];
  const auto first = static_cast<std::uint32_t>(row.begin()->second.before(tensor));
  return std::ranges::all_of(row, [&](const auto& one) {
    const std::uint32_t gap = static_cast<std::uint32_t>(one.second.before(tensor)) - first;
    return gap == 0 || std::has_single_bit(gap) || std::has_single_bit(0 - gap);
  });
}

bool is_outside_ddp(const pb::JobModel& model) {
  return model.unreduced_size() == model.tensors_size();
}

std::string list_rates(const DigestRow& row) {
  const auto& [rank, first] = *row.begin();
  const auto other = std::ranges::find_if(
      row, [rates = first.rates()](const auto& one) { return one.second.rates() != rates; });
  return fmt::format("{} on rank {}, and {} on rank {}", first.rates(), rank, other->second.rates(),
                     other->first);
}

void put_down_to_the_program(F& finding, const std::string& why, const std::string& action) {
  blame_the_program(finding);
  finding.set_explanation(why);
  finding.set_action(action);
}

}  // namespace

DriftCheck::DriftCheck(pb::JobModel model)
    : model_(std::move(model)), peers_(model_.peers().begin(), model_.peers().end()) {}

void DriftCheck::add(std::uint32_t rank, const Digests& digests) {
  if (finding_ || !gap_.empty()) return;
  if (digests.before_size() == model_.tensors_size()) return rows_.add(rank, digests);
  gap_ = "the ranks' optimizers have different parameters";
}

void DriftCheck::advance(const IsAwaited& is_awaited) {
  while (std::optional<Row> row = rows_.take(peers_, is_awaited)) {
    if (!finding_ && gap_.empty() && row->size() > 1) judge(std::move(*row));
  }
}

void DriftCheck::judge(Row row) {
  const std::vector<int> tensors = differing(row, &Digests::before);
  if (tensors.empty()) {
    // Weights that an update has changed, and that are still equal, are copies of each other.
    if (!equal_.empty() &&
        !std::ranges::equal(equal_.begin()->second.before(), row.begin()->second.before()))
      model_.set_replicated(true);
    equal_ = std::move(row);
  } else if (varies(row, &Digests::history) && !is_one_flipped_bit(row, tensors)) {
    gap_ = "after a join() with uneven inputs, the ranks' optimizers have different states";
  } else if (!model_.replicated()) {
    gap_ = "they are not under DDP, and differed by the second update, so they may be shards";
  } else if (equal_.empty() && is_outside_ddp(model_)) {
    gap_ = "some that DDP does not have differed from the start, so each rank may have its own";
  } else if (is_left_by_training(row, tensors)) {
    finding_ = describe(row, tensors);
    first_step_ = row.begin()->second.step();
  }
}

// After its last update a rank may load other weights, such as the best ones, for itself alone.
bool DriftCheck::is_left_by_training(const Row& row, const std::vector<int>& tensors) const {
  if (std::ranges::none_of(row, [](const auto& one) { return one.second.last(); })) return true;
  return !differing(equal_, &Digests::after).empty() || is_one_flipped_bit(row, tensors);
}

F DriftCheck::describe(const Row& row, const std::vector<int>& tensors) const {
  F finding = start_job_finding(
      F::REPLICA_DRIFT, "", "",
      "Run the job again. If the same step fails, look for code that only some ranks run. If the "
      "same host fails, test it.");
  const std::string& tensor = model_.tensors(tensors[0]);
  finding.set_tensor(tensor);
  finding.set_layer(tensor.substr(0, contains(tensor, '.') ? tensor.rfind('.') : 0));
  set_culprits(finding, outvoted(row));
  explain(finding, row, tensors);
  finding.set_summary(fmt::format(
      "{}{} {} between the ranks{}", tensor,
      tensors.size() == 1 ? "" : " and " + counted(std::ssize(tensors) - 1, "other tensor"),
      tensors.size() == 1 ? "differs" : "differ", finding.summary()));
  if (!finding.replicas().empty()) return finding;
  if (finding.cause() != F::WORKLOAD)
    for (const auto& one : row) finding.add_suspects(one.first);
  // A job may want each rank to have its own copy of what it keeps out of DDP.
  if (is_outside_ddp(model_)) finding.set_severity(F::WARNING);
  return finding;
}

// Sets the summary to the words that say when.
void DriftCheck::explain(F& finding, const Row& row, const std::vector<int>& tensors) const {
  const Digests& now =
      finding.replicas().empty() ? row.begin()->second : row.at(finding.replicas(0));
  if (equal_.empty()) {
    finding.set_step(now.step());
    finding.set_summary(" before the first update");
    return put_down_to_the_program(
        finding,
        "They were changed on some ranks, or in different ways, after DDP had copied them.",
        "Initialise or load the weights before you wrap the model, or alike on every rank.");
  }
  const Digests& then = equal_.begin()->second;
  const bool is_next = now.key() == then.key() + 1;
  const bool follows = is_next && all_have(equal_, &Digests::after);
  const bool in_the_update = follows && !differing(equal_, &Digests::after).empty();
  const Row& update = is_next || now.last() ? equal_ : row;
  finding.set_step(is_next ? then.step() : now.step());
  std::string when = fmt::format(" in step {}, but not in step {}", now.step(), then.step());
  if (is_next) {
    when = fmt::format(" since {} step {}",
                       in_the_update ? "the update of"
                       : follows     ? "just after"
                                     : "the end of",
                       then.step());
  }
  finding.set_summary(when);
  if (in_the_update) finding.set_pass(F::OPTIMIZER);
  finding.set_line(then.update_line());
  const std::vector<int> gradients = differing(update, &Digests::gradients);
  if (std::ranges::any_of(update, [](const auto& one) {
        return one.second.has_averaged() && !one.second.averaged();
      })) {
    finding.set_line(then.forward_line());
    put_down_to_the_program(
        finding,
        "DDP did not average the gradients of that step, so each rank used its own. The forward "
        "pass went round the DDP wrapper, or every backward pass was under no_sync().",
        "Call the wrapper, and not model.module. Run the last micro-batch outside no_sync().");
  } else if (varies(update, &Digests::reductions)) {
    put_down_to_the_program(finding, "Some ranks left out an update that the others made.",
                            "Decide from an all-reduced value whether to skip a step.");
  } else if (varies(update, &Digests::rates)) {
    put_down_to_the_program(finding, "The learning rates differ: " + list_rates(update) + ".",
                            "Step the scheduler on every rank, and from an all-reduced metric.");
  } else if (contains(model_.unreduced(), static_cast<std::uint32_t>(tensors[0])) &&
             (in_the_update || !follows)) {
    put_down_to_the_program(
        finding, "DDP does not average the gradient of that tensor, so each rank used its own.",
        "Put the parameter in the model, and let it require a gradient, before you wrap the "
        "model.");
  } else if (in_the_update && !gradients.empty()) {
    finding.set_explanation(fmt::format(
        "The gradient of {} differed at the update. The program changed it after the all-reduce, "
        "or the all-reduce gave the ranks different sums.",
        model_.tensors(gradients[0])));
  } else if (in_the_update) {
    finding.set_explanation(
        "The weights, the gradients and the learning rates were equal. So the optimizer's state or "
        "settings differ, or a device computed the update wrongly.");
  } else {
    finding.set_explanation(fmt::format(
        "{}{}",
        follows ? "They were equal after the update, and changed before the next one. " : "",
        is_one_flipped_bit(row, tensors)
            ? "The checksums differ as they do for one flipped bit, which faulty memory or a stray "
              "write can cause."
            : "Look for code that writes to the weights on only some ranks."));
  }
}

}  // namespace shakedown
