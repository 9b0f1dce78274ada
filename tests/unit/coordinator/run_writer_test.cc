// What the writer stores, and in which order, for a run of many replicas.
#include "coordinator/service/run_writer.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "coordinator/report/status.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr int kReplicas = 300;

std::filesystem::path make_directory() {
  std::filesystem::path directory = testing::TempDir() + "writer-" + std::to_string(getpid());
  std::filesystem::create_directory(directory);
  return directory;
}

class LargeRun : public testing::Test {
 protected:
  void SetUp() override {
    for (int replica = 0; replica < kReplicas; ++replica)
      report_.add_replicas()->set_replica(replica);
    const pb::RunSummary summary = summarise_run(report_, pb::RunSummary::QUEUED);
    ASSERT_TRUE(store_.create({}, summary, report_));
    run_ = std::make_shared<LiveRun>(summary, report_, true);
    queries_.add(run_);
    run_->on_joined(report_);
    run_->on_output(kReplicas - 1, "the last replica's log");
  }

  void TearDown() override { std::filesystem::remove_all(directory_); }

  pb::Records stored_records() { return store_.records(parse<pb::RecordQuery>("run_id: 'r'")); }

  void write_until_records_exceed(int count) {
    const auto deadline = Clock::now() + 20s;
    while (stored_records().records_size() <= count && Clock::now() < deadline) {
      writer_.write();
      std::this_thread::sleep_for(10ms);
    }
  }

  std::filesystem::path directory_ = make_directory();
  Log log_ = [](const std::string& /*line*/) {};
  Store store_{directory_ / "runs.db", log_};
  Registry registry_{store_, log_};
  RunQueries queries_{store_, registry_, nullptr};
  RunWriter writer_{store_, registry_, queries_, std::nullopt, log_};
  pb::Report report_ = parse<pb::Report>("run_id: 'r'");
  std::shared_ptr<LiveRun> run_;
};

TEST_F(LargeRun, HasAFindingSavedBetweenThePartsOfItsRecords) {
  write_until_records_exceed(0);
  const int part = stored_records().records_size();
  ASSERT_THAT(part, testing::AllOf(testing::Gt(0), testing::Lt(kReplicas)));

  *report_.add_findings() = parse<pb::Finding>("kind: SILENT_CORRUPTION replicas: 7");
  run_->on_findings(report_);
  writer_.write();
  EXPECT_EQ(store_.find("r").value_or(Store::Run()).report.findings_size(), 1);
  EXPECT_EQ(run_->shown().report->findings_size(), 1);
  EXPECT_EQ(stored_records().records_size(), part);

  write_until_records_exceed(kReplicas - 1);
  ASSERT_EQ(stored_records().records_size(), kReplicas);
  EXPECT_EQ(stored_records().records(kReplicas - 1).log(), "the last replica's log");
}

TEST_F(LargeRun, HasItsProgressSavedWithoutAnyNews) {
  // With so many, no save of the records comes in time to take the progress along.
  for (int replica = kReplicas; replica < 10'000; ++replica)
    report_.add_replicas()->set_replica(replica);
  report_.set_seconds(80'000);
  run_->on_joined(report_);
  writer_.write();
  report_.set_seconds(80'001);
  run_->on_steps(report_);
  const auto saved_seconds = [&] {
    return store_.find("r").value_or(Store::Run()).report.seconds();
  };
  for (const auto deadline = Clock::now() + 20s;
       saved_seconds() < 80'001 && Clock::now() < deadline; std::this_thread::sleep_for(10ms))
    writer_.write();
  EXPECT_EQ(saved_seconds(), 80'001);
}

TEST_F(LargeRun, HasAllItsRecordsSavedWithItsEnd) {
  run_->finish(report_);
  writer_.write();
  EXPECT_EQ(stored_records().records_size(), kReplicas);
  EXPECT_THAT(queries_.live_runs(), testing::IsEmpty());
}

}  // namespace
}  // namespace shakedown
