// Groups whose bus bandwidth is lower than that of groups of the same shape.
#pragma once

#include <map>
#include <optional>

#include "coordinator/diagnosis/hardware/paths.h"

namespace shakedown {

struct LikeGroups {
  double gbps = 0;  // Of a typical one,
  Members fast;     // and its members.
  double least_share = 0;

  bool outrun(const pb::Measurement& measured) const {
    return measured.value() < least_share * gbps;
  }
};

class GroupComparison {
 public:
  // `everyone` is by id. The last two outlive it.
  GroupComparison(const std::vector<pb::Measurement>& bus_bandwidths, const Members& everyone,
                  const Topology& topology);

  std::optional<LikeGroups> peers_of(const pb::Measurement& measured) const;

 private:
  // Its paths, and the models of its GPUs.
  using Shape = std::pair<std::vector<Path>, std::map<std::string, int>>;

  Shape shape_of(const pb::Measurement& measured) const;

  const Members& everyone_;
  const Topology& topology_;
  std::map<Shape, std::vector<pb::Measurement>> by_shape_;  // Fastest first.
};

// Without culprits, all its members are suspects.
pb::Finding describe_slow_group(const pb::Measurement& measured, const LikeGroups& peers,
                                const Members& group, const Members& culprits);

}  // namespace shakedown
