#pragma once

#include <vector>

#include "worker/replica/step/expert_rows.h"
#include "worker/replica/step/runner.h"

namespace shakedown {

// Where the shards of one step lie. A replica's role says which shards it has, and its rank where
// they are in a bucket, so that changes from step to step.
class ShardMap {
 public:
  // Both outlive it.
  ShardMap(const Runner& runner, const ExpertRows& rows) : runner_(runner), rows_(rows) {}

  void begin_step(std::uint32_t rank, std::uint32_t role);

  // Of this replica's shard, within the whole parameter.
  Index first_element(const Node& layer, const ParameterTensors& parameter) const;
  // Of a shard that lies in the first chunk of a bucket, or in none.
  ChunkLayout layout_of(TensorId shard, int bucket) const;

  Exchange call_of(const Bucket& bucket) const;
  // Zeroes the part of an all-to-all's output that receives nothing.
  void clear_gaps(const Bucket& bucket) const;
  // The sums that add up to a probe. They have no result yet.
  std::vector<ProbeTask> parts_of(const Probe& probe) const;

 private:
  const Sharding& sharding() const { return runner_.graph().sharding; }
  // For each place in the bucket's group, that of its role.
  Rotation shard_of_chunk(const Bucket& bucket) const {
    return sharding().from_to(rank_, role_).within(sharding().group(bucket.peers));
  }
  Range weights_of(const Probe& probe) const;

  const Runner& runner_;
  const ExpertRows& rows_;
  std::uint32_t rank_ = 0;
  std::uint32_t role_ = 0;
};

}  // namespace shakedown
