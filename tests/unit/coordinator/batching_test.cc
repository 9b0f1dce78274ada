#include "coordinator/trial/batching.h"

#include <gtest/gtest.h>

#include "proto/protocol.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

TEST(Batching, FillsTheHoldThoughTheCoordinatorIsBehind) {
  for (const Seconds round_time : {123ms, 200ms, 600ms}) {
    const Batching chosen = choose_batching(1, 1200ms, round_time, 41ms);
    EXPECT_EQ(chosen.batch, 8);
    EXPECT_EQ(chosen.ahead, 24);
  }
}

TEST(Batching, SendsSingleRoundsToASmallFleetOrASlowOne) {
  EXPECT_EQ(choose_batching(1, 0ms, 3ms, 1ms).batch, 1);
  EXPECT_EQ(choose_batching(1, 1200ms, 3s, 1s).batch, 1);
  EXPECT_EQ(choose_batching(1, 1200ms, 3s, 1s).ahead, 3);
}

TEST(Batching, HandsOutOneRoundWhileItsTimeIsUnknown) {
  const Batching chosen = choose_batching(1, 1200ms, 0s, 0s);
  EXPECT_EQ(chosen.batch, 1);
  EXPECT_EQ(chosen.ahead, 1);
}

TEST(Batching, DoubtsAReplicasTimeThatIsFarFromItsOwn) {
  EXPECT_EQ(choose_batching(1, 1200ms, 10s, 1ms).batch, 1);
  EXPECT_EQ(choose_batching(1, 1200ms, 123ms, 1h).batch, 8);
}

TEST(Batching, NeverShrinksNorOutrunsWhatReplicasRemember) {
  EXPECT_EQ(choose_batching(8, 1200ms, 3s, 1s).batch, 8);
  const Batching fastest = choose_batching(1, 1200ms, 3us, 1us);
  EXPECT_GE(fastest.ahead, 3 * fastest.batch);
  EXPECT_LE(fastest.ahead, kRememberedRounds / 2);
}

}  // namespace
}  // namespace shakedown
