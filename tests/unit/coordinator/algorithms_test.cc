#include "coordinator/planning/algorithms.h"

#include <gtest/gtest.h>

namespace shakedown {
namespace {

// Each replica has timed one product.
Algorithms choose_from(const std::vector<std::pair<std::string, std::vector<double>>>& replicas,
                       Algorithms chosen = {}) {
  std::vector<pb::Prepared> warm_ups;
  for (const auto& [product, seconds] : replicas) {
    (*warm_ups.emplace_back().mutable_algorithm_times())[product].mutable_seconds()->Add(
        seconds.begin(), seconds.end());
  }
  return choose_algorithms(warm_ups, chosen);
}

TEST(Algorithms, AreChosenByTheMedianOfEachKindOfDevice) {
  EXPECT_EQ(choose_from({{"h100", {1, 0.98, 0.99}},
                         {"h100", {2, 1.96, 1}},
                         {"h100", {1, 0.97, 0.99}},
                         {"a100", {3, 3.1, 2.9}}}),
            (Algorithms{{"h100", 1}, {"a100", 2}}));
}

TEST(Algorithms, StayTheLibrarysWithinTheNoiseOrIfAnyReplicaGotOtherBits) {
  EXPECT_EQ(choose_from({{"a", {1, 0.998}}, {"b", {1, 0.5}}, {"b", {1, 0}}, {"b", {1, 0.5}}}),
            (Algorithms{{"a", 0}, {"b", 0}}));
}

TEST(Algorithms, NeverChangeWithinARun) {
  EXPECT_EQ(choose_from({{"a", {1, 0.5, 2}}}, {{"a", 2}, {"other", 1}}), (Algorithms{{"a", 2}}));
}

}  // namespace
}  // namespace shakedown
