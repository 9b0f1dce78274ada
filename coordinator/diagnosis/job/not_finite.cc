#include "coordinator/diagnosis/job/not_finite.h"

#include <fmt/format.h>

#include <array>

namespace shakedown {
namespace {

using StepValue = pb::JobStep::Value;

constexpr std::size_t kMostUsual = 1024;
constexpr int kMostSkippedForTheLoss = 8;  // A smaller scale does not mend the forward pass.
constexpr int kMostSkipped = 200;          // By then any scale has been halved to nothing.

bool is_weight(const StepValue& value) { return value.place() >= StepValue::OLD_WEIGHT; }

bool spoils_the_update(const pb::JobStep& step) {
  return contains(step.not_finite(), StepValue::LOSS, &StepValue::place) ||
         contains(step.not_finite(), StepValue::GRADIENT, &StepValue::place);
}

// Old weights are read at the update, but the step began with them.
std::int64_t position_of(const StepValue& value) {
  return value.place() == StepValue::OLD_WEIGHT ? -1 : std::int64_t{value.order()};
}

F describe_origin(const StepValue& value, std::uint32_t step) {
  struct Words {
    F::Pass pass;
    const char* why;
    const char* action;
  };
  constexpr const char* kGuard =
      "Look there for a division by zero, a logarithm or a root of zero or less, or an overflow.";
  constexpr std::array<Words, StepValue::Place_ARRAYSIZE> kWords = {{
      {F::FORWARD, "It came with the data, or from code that ran before this module.",
       "Check that rank's batch of that step, and its preprocessing."},
      {F::FORWARD, "All that was read before it was finite.", kGuard},
      {F::FORWARD, "The model's outputs were finite, so the loss function or its targets made it.",
       kGuard},
      {F::BACKWARD,
       "The loss was finite. It arose in the backward pass, in that layer or just after it.",
       "Look there for a root, a norm or a power of zero, or for a torch.where that hides a NaN. "
       "torch.autograd.set_detect_anomaly(True) names the operation."},
      {F::FORWARD, "The weight changed between two updates.",
       "Look for code that loads or writes the weights. If there is none, test the device."},
      {F::OPTIMIZER, "The ranks' own gradients were finite, as far as they were read.",
       "Check the clipping, the learning rate, and whether the optimizer's epsilon fits the type."},
  }};
  const Words& words = kWords.at(value.place());
  F finding =
      start_job_finding(F::NOT_FINITE,
                        fmt::format("{} began in {}, step {}",
                                    value.nan() ? "A NaN" : "An infinity", value.tensor(), step),
                        words.why, words.action);
  if (value.place() != StepValue::OLD_WEIGHT) blame_the_program(finding);
  finding.set_step(step);
  finding.set_pass(words.pass);
  finding.set_tensor(value.tensor());
  finding.set_layer(value.layer());
  finding.set_line(value.line());
  return finding;
}

void add_sentence(F& finding, const std::string& sentence) {
  finding.set_explanation(finding.explanation() + " " + sentence);
}

}  // namespace

std::optional<F> NotFiniteCheck::find_origin(const StepRow& row) const {
  const bool any_spoils =
      std::ranges::any_of(row, [](const auto& one) { return spoils_the_update(one.second); });
  std::set<std::string> harmless;
  for (const auto& [rank, step] : row) {
    if (!any_spoils || spoils_the_update(step)) continue;
    for (const StepValue& value : step.not_finite()) {
      if (!is_weight(value)) harmless.insert(value.tensor());
    }
  }
  std::map<std::uint32_t, const StepValue*> firsts;
  for (const auto& [rank, step] : row) {
    if (any_spoils && !spoils_the_update(step)) continue;
    for (const StepValue& value : step.not_finite()) {
      // A mask has infinities, but no NaN.
      const bool is_excused = usual_.contains(value.tensor() + (value.nan() ? " NaN" : "")) ||
                              (!value.nan() && harmless.contains(value.tensor()));
      if (!is_excused &&
          (!firsts.contains(rank) || position_of(value) < position_of(*firsts[rank])))
        firsts[rank] = &value;
    }
  }
  if (firsts.empty()) return std::nullopt;
  const auto [rank, first] = *std::ranges::min_element(
      firsts, {}, [](const auto& one) { return position_of(*one.second); });
  F finding = describe_origin(*first, row.at(rank).step());
  for (const auto& [other, value] : firsts) {
    if (value->tensor() == first->tensor() && value->place() == first->place() &&
        (value->place() > StepValue::LAYER || value->order() == first->order()))
      finding.add_replicas(other);
  }
  return finding;
}

void NotFiniteCheck::learn_what_is_usual(const StepRow& row) {
  for (const auto& [rank, step] : row) {
    if (spoils_the_update(step) || step.unfinished()) continue;
    for (const StepValue& value : step.not_finite()) {
      const bool came_with_the_model = !has_begun_ && value.place() == StepValue::OLD_WEIGHT;
      if ((!is_weight(value) || came_with_the_model) && usual_.size() < kMostUsual)
        usual_.insert(value.tensor() + (value.nan() ? " NaN" : ""));
    }
  }
  has_begun_ = true;
}

void NotFiniteCheck::add(const StepRow& row) {
  if (finding_ && finding_->severity() == F::ERROR) return;
  learn_what_is_usual(row);
  latest_ = find_origin(row);
  bool is_spoilt = false;
  bool reached_the_weights = false;
  bool all_read = true;
  for (const auto& [rank, step] : row) {
    is_spoilt = is_spoilt || spoils_the_update(step);
    all_read = all_read && step.weights_read();
    for (const StepValue& value : step.not_finite()) {
      if (is_weight(value) && !usual_.contains(value.tensor() + (value.nan() ? " NaN" : "")))
        reached_the_weights = true;
    }
  }
  if (!unconfirmed_ || !is_spoilt) unconfirmed_ = latest_;
  if (reached_the_weights && unconfirmed_) {
    finding_ = unconfirmed_;
    if (is_spoilt) add_sentence(*finding_, "The update then spread it to the weights.");
    return;
  }
  if (all_read) unconfirmed_.reset();
  if (is_spoilt) return judge_skipped(row);
  skipped_ = skipped_for_the_loss_ = 0;
}

void NotFiniteCheck::judge_skipped(const StepRow& row) {
  if (!latest_) return;
  const auto is_nan = [&](StepValue::Place place, bool is_the_origin) {
    return std::ranges::any_of(row.at(latest_->replicas(0)).not_finite(),
                               [&](const StepValue& one) {
                                 return one.place() == place && one.nan() &&
                                        (!is_the_origin || one.tensor() == latest_->tensor());
                               });
  };
  const bool for_the_loss = is_nan(StepValue::LOSS, false);
  if (skipped_++ == 0 || (for_the_loss && skipped_for_the_loss_ == 0)) first_skipped_ = latest_;
  skipped_for_the_loss_ = for_the_loss ? skipped_for_the_loss_ + 1 : 0;
  if (first_skipped_ &&
      (skipped_ >= kMostSkipped || skipped_for_the_loss_ >= kMostSkippedForTheLoss)) {
    finding_ = first_skipped_;
    add_sentence(*finding_, fmt::format("The job then skipped {} steps in a row.", skipped_));
  } else if (!finding_ && for_the_loss && is_nan(StepValue::INPUT, true)) {
    finding_ = latest_;
    finding_->set_severity(F::WARNING);
    add_sentence(*finding_, "It did not reach the weights.");
  }
}

}  // namespace shakedown
