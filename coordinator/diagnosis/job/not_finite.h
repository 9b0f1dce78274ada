// The rank and the tensor in which a NaN or an infinity began.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "coordinator/diagnosis/job/rank_rows.h"
#include "coordinator/diagnosis/job/watched_ranks.h"

namespace shakedown {

using StepRow = RankRows<pb::JobStep>::Row;

// Such values are common in a healthy job: in masks, and in the steps that loss scaling skips. They
// are an error once they reach the weights, or do not go away.
class NotFiniteCheck {
 public:
  // In the order of the steps.
  void add(const StepRow& row);

  const std::optional<pb::Finding>& finding() const { return finding_; }
  // Where those of the latest step began, if it had any. They may be why the job has stopped.
  const std::optional<pb::Finding>& latest() const { return latest_; }

 private:
  std::optional<pb::Finding> find_origin(const StepRow& row) const;
  void learn_what_is_usual(const StepRow& row);
  void judge_skipped(const StepRow& row);

  std::set<std::string> usual_;  // Tensors that are not finite in healthy steps too.
  bool has_begun_ = false;
  std::optional<pb::Finding> unconfirmed_;  // Since then, not all weights have been read.
  std::optional<pb::Finding> first_skipped_;
  int skipped_ = 0;  // Steps in a row.
  int skipped_for_the_loss_ = 0;
  std::optional<pb::Finding> latest_;
  std::optional<pb::Finding> finding_;
};

}  // namespace shakedown
