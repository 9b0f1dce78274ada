// The service's parts that need no process: the pool, the records, the schema, the lost workers.
#include <SQLiteCpp/SQLiteCpp.h>
#include <gmock/gmock.h>

#include "base/errors.h"
#include "coordinator/queries/telemetry.h"
#include "coordinator/report/status.h"
#include "coordinator/service/worker_pool.h"
#include "coordinator/store/schema.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using F = pb::Finding;

WorkerPool pool_of(const std::vector<std::string>& offers) {
  WorkerPool pool;
  for (int stream = 0; const std::string& text : offers) {
    auto offer = parse<pb::Standby>(text);
    offer.set_id(std::to_string(stream));
    pool.enter(stream++, offer);
  }
  return pool;
}

TEST(WorkerPool, CountsGpusAsTheRunWill) {
  const WorkerPool pool = pool_of({"host: 'a' backend: 'cuda' gpus: ['0', '1'] cpu_replicas: 3",
                                   "host: 'a' backend: 'cuda' gpus: ['0', '1'] cpu_replicas: 3",
                                   "host: 'b' backend: 'cuda' gpus: ['2', '3'] replicas: 1",
                                   "host: 'c' backend: 'cpu' fell_back: true cpu_replicas: 3",
                                   "host: 'd' backend: 'cuda' gpus: '4' run_id: 'another'"});
  const auto lack = [&](const std::string& spec) {
    return pool.select(parse<pb::RunSpec>(spec), "r").lack;
  };
  EXPECT_EQ(lack("expect_gpus: 3"), "");
  EXPECT_EQ(lack("expect_gpus: 4"), "4 GPUs (the workers have 3)");
  EXPECT_EQ(lack("expect_gpus: 4 replicas: 2"), "");
  EXPECT_EQ(lack("expect_gpus: 11 backend: 'cpu'"), "11 GPUs (the workers have 10)");
  EXPECT_EQ(lack("hosts: ['a', 'd']"), "a worker on d");
}

TEST(WorkerPool, HasAWorkerOnceHoweverOftenItConnects) {
  WorkerPool pool = pool_of({"host: 'a'"});
  EXPECT_EQ(pool.enter(5, parse<pb::Standby>("id: '0' host: 'a'")), 0);
  pool.leave(0);
  ASSERT_EQ(pool.select({}, "r").workers.size(), 1);
  EXPECT_EQ(pool.select({}, "r").workers[0].stream, 5);
}

TEST(WorkerPool, GivesReplicasANetworkThatAllOfThemAreOn) {
  const auto towards = [](const std::vector<std::string>& offers) {
    std::vector<std::string> all;
    for (const pb::RunAssignment& one : assign_workers({}, pool_of(offers).select({}, "r")))
      all.push_back(one.towards());
    return all;
  };
  EXPECT_THAT(towards({"address: '10.0.0.1'", "address: '10.0.0.1'"}),
              ElementsAre("127.0.0.1", "127.0.0.1"));
  EXPECT_THAT(towards({"address: '127.0.0.1'", "address: '10.0.0.2'"}),
              ElementsAre("10.0.0.2", ""));
}

TEST(Telemetry, KeepsAPeakAndTheMeanOfTenHoursInBoundedMemory) {
  Telemetry telemetry(1);
  pb::GpuSample sample;
  for (int half_seconds = 0; half_seconds < 72'000; ++half_seconds) {
    sample.set_celsius(half_seconds == 1001 ? 95 : 60);
    sample.set_watts(half_seconds % 2 == 0 ? 600 : 700);
    telemetry.add(0.5 * half_seconds, 0, sample);
    telemetry.add_output(0, "a line of thirty bytes or so\n");
  }
  telemetry.add_output(0, "last\xff");
  const pb::Record record = telemetry.records().records(0);
  EXPECT_EQ(record.seconds_per_point(), 256);
  ASSERT_EQ(record.celsius_size(), 141);
  EXPECT_EQ(record.celsius(1), 95);
  EXPECT_EQ(std::ranges::count(record.celsius(), 60), 140);
  EXPECT_THAT(record.watts(), testing::Each(testing::FloatNear(650, 0.5)));
  EXPECT_LT(record.log().size(), 1'100'000);
  EXPECT_TRUE(record.log().ends_with("last?"));
}

TEST(Telemetry, AbridgesAllButTheNamed) {
  pb::Records records;
  for (int replica = 0; replica < 4096; ++replica) {
    pb::Record& record = *records.add_records();
    record.set_replica(replica);
    record.set_seconds_per_point(1);
    record.mutable_celsius()->Resize(256, 60);
  }
  abridge(records, {7});
  EXPECT_EQ(records.records(7).celsius_size(), 256);
  EXPECT_EQ(records.records(8).celsius_size(), 16);
  EXPECT_EQ(records.records(8).seconds_per_point(), 16);
}

TEST(Status, ShowsTheSlowestPairOfEachCell) {
  auto report = parse<pb::Report>(R"(workloads {
      measurements {metric: 'link_gbps' value: 90 replicas: [0, 95]}
      measurements {metric: 'link_gbps' value: 20 replicas: [1, 94]}
      measurements {metric: 'busbw_gbps' value: 1 replicas: [0, 1]}})");
  for (int replica = 0; replica < 96; ++replica) report.add_replicas();
  const pb::LinkMap map = make_status({}, report).links(0);
  EXPECT_EQ(map.replicas_per_cell(), 2);
  ASSERT_EQ(map.cells_size(), 1);
  EXPECT_EQ(map.cells(0).ShortDebugString(), "column: 47 gbps: 20 one: 1 other: 94");
}

TEST(Schema, MigratesWhollyOrNotAtAll) {
  SQLite::Database database(":memory:", SQLite::OPEN_READWRITE);
  migrate(database);
  database.exec("INSERT INTO runs (id, state, verdict, summary) VALUES ('kept', '', '', '')");
  std::vector<const char*> later(migrations().begin(), migrations().end());
  later.insert(later.end(), {"ALTER TABLE runs ADD COLUMN note TEXT DEFAULT 'new'", "nonsense"});
  EXPECT_THROW(migrate(database, later), SQLite::Exception);
  EXPECT_NO_THROW(check_schema(database));
  later.pop_back();
  migrate(database, later);
  EXPECT_EQ(database.execAndGet("SELECT id || note FROM runs").getString(), "keptnew");
  EXPECT_THROW(check_schema(database), InputError);
}

// The cause and the hosts of each finding.
std::vector<std::string> judge(std::vector<WorkerState> workers,
                               CoordinatorPlace home = CoordinatorPlace::elsewhere) {
  for (std::uint32_t id = 0; WorkerState & worker : workers) worker.members = {{id++, worker.host}};
  std::vector<std::string> all;
  for (const F& finding : judge_losses(workers, home)) {
    all.push_back(F::Cause_Name(finding.cause()));
    for (const std::string& host : finding.hosts()) all.back() += " " + host;
  }
  return all;
}

TEST(Losses, BlameNoHostForWhatMayBeTheCoordinatorsFault) {
  const WorkerState early{.host = "a", .loss = "lost", .lost_at = 1min};
  const WorkerState late{.host = "b", .loss = "lost", .lost_at = 60min};
  const WorkerState later{.host = "c", .loss = "lost", .lost_at = 60min + 20s};
  EXPECT_THAT(judge({early, late, later}), ElementsAre("ENVIRONMENT b c", "UNKNOWN a"));
  EXPECT_THAT(judge({{.host = "a"}, late, later}), ElementsAre("UNKNOWN b", "UNKNOWN c"));
  EXPECT_THAT(judge({early, late}), ElementsAre("UNKNOWN a", "UNKNOWN b"));
  EXPECT_THAT(judge({late, later}, CoordinatorPlace::with_rank_0),
              ElementsAre("UNKNOWN b", "UNKNOWN c"));
  EXPECT_THAT(judge({{.host = "a", .loss = "lost", .abandoned = true}}),
              ElementsAre("ENVIRONMENT a"));
  // One rank dies, and mpirun ends the others.
  EXPECT_THAT(judge({late, {.host = "c", .loss = "left", .lost_at = 60min, .left = true}}),
              ElementsAre("ENVIRONMENT c", "UNKNOWN b"));
}

TEST(Losses, BlameNoHostWhoseRankNeverCame) {
  const WorkerState lost{.host = "b", .loss = "lost"};
  const WorkerState absent{.host = "c", .loss = "never came", .absent = true};
  EXPECT_THAT(judge({{.host = "a"}, lost, absent}), ElementsAre("ENVIRONMENT c", "UNKNOWN b"));
  EXPECT_THAT(judge({lost, absent}), ElementsAre("ENVIRONMENT c", "UNKNOWN b"));
}

}  // namespace
}  // namespace shakedown
