#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

// Who computes which shard when. Replicas with equal signatures form a class, and the class's
// shards move on by one replica each turn, to another host where there is one.
//
// Where the model is sharded too, a shard of the data stands for a role: see Sharding. All roles
// must then move together, so among unlike replicas none does, and each is a class by itself.
class Schedule {
 public:
  struct Member {
    std::string signature;
    std::string host;
  };

  Schedule() = default;
  explicit Schedule(const std::vector<Member>& replicas, const Sharding& sharding = {});

  // Shards are numbered like the replica that has them in turn 0.
  std::uint32_t shard(std::uint32_t replica, std::uint32_t turn) const;

  std::uint32_t class_of(std::uint32_t replica) const { return positions_[replica].group; }
  const std::vector<ReplicaIds>& classes() const { return classes_; }
  const Sharding& sharding() const { return sharding_; }

 private:
  struct ClassPosition {
    std::uint32_t group = 0;
    std::uint32_t position = 0;
  };

  std::vector<ReplicaIds> classes_;  // Each in the order of rotation.
  std::vector<ClassPosition> positions_;
  Sharding sharding_;
  std::vector<ReplicaIds> roles_;  // For each turn, if they rotate.
};

}  // namespace shakedown
