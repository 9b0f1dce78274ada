// Weights that should be equal on several ranks, and where they parted.
#pragma once

#include <optional>
#include <string>

#include "coordinator/diagnosis/job/rank_rows.h"
#include "coordinator/diagnosis/job/watched_ranks.h"

namespace shakedown {

// Follows one model on one set of peers.
class DriftCheck {
 public:
  explicit DriftCheck(pb::JobModel model);

  void add(std::uint32_t rank, const pb::WeightDigests& digests);
  void advance(const IsAwaited& is_awaited);

  const std::optional<pb::Finding>& finding() const { return finding_; }
  // The first step that used different weights.
  std::uint32_t first_step() const { return first_step_; }
  // Why the weights are no longer compared; empty while they are.
  const std::string& gap() const { return gap_; }

 private:
  using Row = RankRows<pb::WeightDigests>::Row;

  void judge(Row row);
  bool is_left_by_training(const Row& row, const std::vector<int>& tensors) const;
  pb::Finding describe(const Row& row, const std::vector<int>& tensors) const;
  void explain(pb::Finding& finding, const Row& row, const std::vector<int>& tensors) const;

  pb::JobModel model_;
  std::vector<std::uint32_t> peers_;
  RankRows<pb::WeightDigests> rows_;
  Row equal_;  // The latest in which the weights agreed.
  std::optional<pb::Finding> finding_;
  std::uint32_t first_step_ = 0;
  std::string gap_;
};

}  // namespace shakedown
