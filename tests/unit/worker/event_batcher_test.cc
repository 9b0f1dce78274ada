#include "worker/agent/session/event_batcher.h"

#include <gmock/gmock.h>

#include "tests/support/messages.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

class EventBatcherTest : public testing::Test {
 protected:
  EventBatcherTest() { note("start {hold_ms: 500}"); }

  void note(const std::string& command) { batcher.note(parse<pb::WorkerCommand>(command)); }

  // For how long all that it holds may now wait.
  std::chrono::milliseconds post(const std::string& event) {
    batcher.post(parse<pb::WorkerEvent>(event), now);
    return std::chrono::duration_cast<std::chrono::milliseconds>(batcher.due() - now);
  }

  EventBatcher batcher;
  EventBatcher::Time now = EventBatcher::Time() + 1h;
};

TEST_F(EventBatcherTest, SendsABatchOfRoundsInOrderWithTheLatestRecorder) {
  note("replica {round {ticket: 1 more_follow: true}}");
  note("replica {round {ticket: 2}}");
  EXPECT_EQ(post("recorder {collectives_begun: 1}"), 500ms);
  now += 100ms;
  EXPECT_EQ(post("replica {round {ticket: 1 steps {local: 7}}}"), 400ms);
  EXPECT_EQ(post("recorder {collectives_begun: 2}"), 400ms);
  EXPECT_EQ(post("replica {round {ticket: 2}}"), 0ms);

  pb::Events sent;
  ASSERT_TRUE(sent.ParseFromString(batcher.take().batch()));
  ASSERT_EQ(sent.events_size(), 3);
  EXPECT_EQ(sent.events(0).recorder().collectives_begun(), 2);
  pb::RoundFacts facts;
  ASSERT_TRUE(facts.ParseFromString(sent.events(1).replica().packed_round().facts()));
  EXPECT_EQ(facts.steps(0).local(), 7);
  EXPECT_EQ(sent.events(2).replica().packed_round().ticket(), 2);
  EXPECT_EQ(batcher.due(), EventBatcher::Time::max());
}

TEST_F(EventBatcherTest, HoldsNoBadNews) {
  for (const char* event :
       {"exited {}", "replica {failure {}}", "readings {gpus {xids: 79}}",
        "readings {gpus {lost: 'gone'}}", "readings {checkup: 1}", "leaving: 'x'"}) {
    EXPECT_EQ(post("readings {gpus {sample {celsius: 60}}}"), 500ms);
    EXPECT_EQ(post(event), 0ms) << event;
    batcher.take();
  }
}

TEST_F(EventBatcherTest, AnswersAPingAtOnceAndHoldsNothingAfterAnUrgentOne) {
  for (const bool urgent : {false, true}) {
    note(urgent ? "ping {urgent: true}" : "ping {}");
    EXPECT_EQ(post("recorder {}"), 0ms);
    EXPECT_TRUE(batcher.take().has_recorder());
    EXPECT_EQ(post("recorder {}"), urgent ? 0ms : 500ms);
    batcher.take();
  }
}

}  // namespace
}  // namespace shakedown
