// Which replicas hold which shards of a model. Replicas are numbered by rank, and what they work on
// by role. In a round's first step the two are equal.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <vector>

namespace shakedown {

struct Graph;

// Some ranks or roles at equal distances. Each one is in exactly one such group.
struct RankGroup {
  std::uint32_t stride = 1;
  std::uint32_t size = 1;

  std::uint32_t place_of(std::uint32_t rank) const { return rank / stride % size; }
  // The one at that place in the group of `rank`.
  std::uint32_t member(std::uint32_t rank, std::uint32_t place) const {
    return rank - place_of(rank) * stride + place * stride;
  }

  auto operator<=>(const RankGroup&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Adds a shift to each digit of a number in mixed radix, without a carry. So it maps every group
// whose stride and size are made of whole digits to another such group.
struct Rotation {
  std::array<std::uint32_t, 4> radices{1, 1, 1, 1};  // From the least significant.
  std::array<std::uint32_t, 4> shifts{};

  constexpr std::uint32_t operator()(std::uint32_t number) const {
    std::uint32_t result = 0;
    std::uint32_t weight = 1;
    for (int digit = 0; digit < 4; ++digit) {
      if (radices[digit] == 1) continue;
      result += (number / weight + shifts[digit]) % radices[digit] * weight;
      weight *= radices[digit];
    }
    return result;
  }

  // The same for the places in a group.
  Rotation within(RankGroup group) const;
};

// Who takes part in a collective together.
enum class Participants {
  everyone,
  shards,         // Those that hold one copy of a parameter between them.
  copies,         // Those that hold the same shard of it.
  expert_shards,  // The same two for an expert's parameter.
  expert_copies,
  experts,  // Those that have all experts between them.
};

// Each of the last three divides `replicas`, and of any two, one divides the other.
struct Sharding {
  std::uint32_t replicas = 1;
  std::uint32_t shards = 1;   // Of a parameter.
  std::uint32_t experts = 1;  // A layer's experts are dealt among so many.
  std::uint32_t host = 1;     // The replicas on each host, or 1 if that does not fit the others.

  bool is_split() const { return shards > 1 || experts > 1; }
  RankGroup group(Participants peers) const;
  // From ranks to roles. Any three turns in a row give a role to three ranks, where there are
  // three, and on other hosts where `host` is known.
  Rotation in_turn(std::uint32_t turn) const;
  // The rotation that takes the one to the other.
  Rotation from_to(std::uint32_t from, std::uint32_t to) const;
};

// For a trial with so many replicas on each host, in the order of their ranks. Any number will do:
// where a size does not divide it, the next larger one that does is taken.
Sharding choose_sharding(const Graph& graph, const std::vector<std::uint32_t>& hosts);

}  // namespace shakedown
