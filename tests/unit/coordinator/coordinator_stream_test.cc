// A real worker's stream against a real server, on loopback.
#include "worker/agent/session/coordinator_stream.h"

#include <gmock/gmock.h>

#include "coordinator/queries/run_queries.h"
#include "coordinator/service/rpc_server.h"
#include "proto/protocol.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

class UplinkTest : public testing::Test {
 protected:
  pb::Invitation invitation() const {
    pb::Invitation made;
    made.set_address(kLoopback);
    made.set_port(server.port());
    return made;
  }

  void post(const std::string& event) { coordinator_stream.post(parse<pb::WorkerEvent>(event)); }

  WorkerStreams::Event hear() {
    const std::deque<WorkerStreams::Event> events = streams->take(20s);
    EXPECT_EQ(events.size(), 1);
    return events.at(0);
  }

  void send_batch(const std::string& commands) {
    post("arrival {}");
    pb::WorkerCommand batch;
    batch.set_batch(parse<pb::Commands>(commands).SerializeAsString());
    streams->send(hear().stream, batch);
  }

  RunQueries queries;
  RpcServer server{{kLoopback}, {}, "", queries};
  std::shared_ptr<WorkerStreams> streams = server.open_streams("run");
  Connection connection{invitation()};
  std::stop_source stop;
  CoordinatorStream coordinator_stream{connection, "run", stop.get_token(), true};
};

TEST_F(UplinkTest, TakesABatchApartAndAnswersItInOneMessage) {
  send_batch(R"(commands {start {hold_ms: 60000}}
                commands {replica {round {ticket: 1 more_follow: true}}}
                commands {replica {round {ticket: 2}}})");
  EXPECT_TRUE(coordinator_stream.next().value().has_start());
  for (const int ticket : {1, 2})
    EXPECT_EQ(coordinator_stream.next().value().replica().round().ticket(), ticket);
  post("replica {round {ticket: 1}}");
  EXPECT_TRUE(streams->take(50ms).empty());
  post("replica {round {ticket: 2}}");
  pb::Events events;
  ASSERT_TRUE(events.ParseFromString(hear().message.value().batch()));
  EXPECT_EQ(events.events_size(), 2);
  streams->close();
  EXPECT_FALSE(coordinator_stream.next());
  EXPECT_NO_THROW(coordinator_stream.finish());
}

TEST_F(UplinkTest, SendsWhatItHoldsWhenNothingFollows) {
  send_batch("commands {start {hold_ms: 30}}");
  coordinator_stream.next();
  post("recorder {collectives_begun: 5}");
  EXPECT_EQ(hear().message.value().recorder().collectives_begun(), 5);
}

TEST_F(UplinkTest, SaysThatItLeavesAndDoesSoUnanswered) {
  stop.request_stop();
  EXPECT_EQ(hear().message.value().leaving(), "was told to end");
  EXPECT_FALSE(coordinator_stream.next());
}

TEST_F(UplinkTest, AWorkerThatFloodsIsMadeToWaitAndLosesNothing) {
  constexpr std::uint32_t kEvents = 200;
  for (std::uint32_t rank = 0; rank < kEvents; ++rank)
    post("arrival {rank: " + std::to_string(rank) + "}");
  for (std::uint32_t next = 0; next < kEvents;) {
    const std::deque<WorkerStreams::Event> events = streams->take(20s);
    ASSERT_THAT(events, testing::SizeIs(testing::AllOf(testing::Ge(1), testing::Le(64))));
    for (const WorkerStreams::Event& event : events)
      EXPECT_EQ(event.message.value().arrival().rank(), next++);
  }
}

}  // namespace
}  // namespace shakedown
