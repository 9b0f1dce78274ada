#pragma once

#include <map>
#include <vector>

#include "worker/replica/step/runner.h"

namespace shakedown {

// How many rows this replica exchanges with each other one under expert parallelism. The library
// needs those numbers on the host, so count() and settle() wait for the device, as a real job does.
class ExpertRows {
 public:
  explicit ExpertRows(const Runner& runner) : runner_(runner) {}

  // Fills a bucket of row counts from the choices of its top_k.
  void count(const Bucket& bucket);
  // From the counts that have arrived to the first row of each product.
  void settle(const Bucket& bucket);

  // The bytes of an all-to-all's input or output, by the other replica's share of the experts.
  std::vector<Range> parts(const Bucket& bucket, Probe::Extent side) const;
  // Zeroes the rows of a hosted layer's tensor that no product writes.
  void clear_unused(const Node& layer, TensorView rows) const;

  bool has_dropped() const { return has_dropped_; }

 private:
  struct Rows {
    std::vector<RowRange> own;     // Of this replica's tokens, for each host of experts.
    std::vector<RowRange> hosted;  // From each sender.
  };

  const Runner& runner_;
  std::map<int, Rows> rows_;  // By the node of row counts.
  bool has_dropped_ = false;
};

}  // namespace shakedown
