// How runs, health checks and operators change the states of hosts and boards.
#include "coordinator/registry/registry.h"

#include <gmock/gmock.h>
#include <google/protobuf/util/time_util.h>
#include <unistd.h>

#include <filesystem>

#include "base/errors.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/fleet_text.h"
#include "coordinator/report/status.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* kBadBoard =
    "kind: SILENT_CORRUPTION cause: DEVICE replicas: 0 hosts: 'a' workload: 'gemm' summary: 'bits'";

// Each of `places` is a host's letter and a board's digit. A host's boards fill its slots in order.
pb::Report report_on(const std::vector<std::string>& places, const std::string& finding = "",
                     const std::string& kind = "gemm") {
  static int runs = 0;
  auto report = parse<pb::Report>(
      fmt::format("run_id: 'r{}' workloads {{name: '{}' kind: '{}' verdict: PASS steps: 3}}",
                  ++runs, kind, kind));
  *report.mutable_started() = google::protobuf::util::TimeUtil::GetCurrentTime();
  std::map<char, int> slots;
  for (const std::string& place : places) {
    const int slot = slots[place[0]]++;
    if (slot == 0) report.add_hosts()->set_host({place[0]});
    *report.add_devices() = parse<pb::DeviceInfo>(
        fmt::format("device: 'GPU-{1}' host: '{0}' serial: 'S{1}' index: {2} pci: '0:{2}'",
                    place[0], place[1], slot));
    const int id = report.replicas_size();
    *report.add_replicas() = parse<pb::ReplicaResult>(
        fmt::format("replica: {} host: '{}' device: 'GPU-{}' backend: 'cuda' verdict: PASS", id,
                    place[0], place[1]));
  }
  if (!finding.empty()) *report.add_findings() = parse<pb::Finding>(finding);
  decide_verdicts(report);
  return report;
}

class FleetRegistry : public testing::Test {
 protected:
  FleetRegistry() {
    std::filesystem::create_directory(directory_);
    registry_.emplace(store_.emplace(directory_ / "runs.db", log_), log_);
  }
  ~FleetRegistry() override { std::filesystem::remove_all(directory_); }

  void take(const pb::Report& report, pb::RunSummary::State state = pb::RunSummary::FINISHED) {
    registry().take_run(summarise_run(report, state), report);
  }
  void mark(const std::string& text) { registry().mark(parse<pb::FleetMark>(text)); }
  void restart() {
    registry().save();
    registry_.emplace(store_.value(), log_);
  }

  Registry& registry() { return registry_.value(); }
  pb::FleetStatus about(const std::string& name) { return registry().status(name).value(); }
  std::string host(const std::string& name) { return name_state(about(name).hosts(0).state()); }
  std::string board(const std::string& name) { return name_state(about(name).devices(0).state()); }
  std::vector<std::string> left_out() {
    return mapped(registry().left_out(), &pb::LeftOutHost::host);
  }

  std::filesystem::path directory_ = testing::TempDir() + "registry-" + std::to_string(getpid());
  Log log_ = [](const std::string& /*line*/) {};
  std::optional<Store> store_;
  std::optional<Registry> registry_;
};

TEST_F(FleetRegistry, KeepsABadHostOutUntilARetestOfTheSameKindPassesOnItsGpus) {
  take(report_on({"a1", "a2", "b3"}, kBadBoard));
  EXPECT_THAT((std::array{host("a"), board("S1"), board("gpu-2"), host("b")}),
              ElementsAre("bad", "bad", "good", "good"));
  take(report_on({"b3"}));
  take(report_on({"a1", "a2"}, "", "copy"));
  EXPECT_THAT(about("a").events(0).text(), HasSubstr("a retest needs a `gemm` workload"));
  pb::Report on_the_cpu = report_on({"a1"});
  on_the_cpu.mutable_replicas(0)->set_backend("cpu");
  take(on_the_cpu);
  restart();
  EXPECT_THAT(left_out(), ElementsAre("a"));
  take(report_on({"a1", "a2"}));
  EXPECT_THAT((std::array{host("a"), board("S1")}), ElementsAre("good", "good"));
  EXPECT_THAT(left_out(), IsEmpty());
}

TEST_F(FleetRegistry, WantsALongRetestForALateFaultAndASecondHostForALink) {
  take(report_on({"a1"}, std::string(kBadBoard) + " seconds: 7200"));
  pb::Report retest = report_on({"a1"});
  take(retest);
  EXPECT_EQ(host("a"), "bad");
  retest.set_seconds(3600);
  take(retest);
  EXPECT_EQ(host("a"), "good");

  take(
      report_on({"a1", "b2"}, "kind: NETWORK cause: LINK replicas: 0 hosts: 'a' workload: 'gemm'"));
  take(report_on({"a1"}));
  EXPECT_THAT((std::array{host("a"), board("S1")}), ElementsAre("bad", "good"));
  take(report_on({"a1", "b2"}));
  EXPECT_EQ(host("a"), "good");
}

TEST_F(FleetRegistry, WantsAPeerInTheRetestOfALoneGpuThatWasOutvoted) {
  take(report_on({"a1", "b2", "c3"}, kBadBoard));
  take(report_on({"a1"}));
  EXPECT_EQ(host("a"), "bad");
  take(report_on({"a1", "b2"}));
  EXPECT_EQ(host("a"), "good");
  take(report_on({"a1"}, "kind: WRONG_RESULT replicas: 0"));
  EXPECT_EQ(board("S1"), "suspect");
}

TEST_F(FleetRegistry, HoldsNothingAgainstAHostForSoftware) {
  for (const char* cause : {"DATA_PARALLEL", "LIBRARY", "WORKLOAD", "ENVIRONMENT"}) {
    take(report_on({"a1"}, fmt::format("kind: CRASH cause: {} replicas: 0 hosts: 'a'", cause)));
    EXPECT_EQ(host("a"), "good") << cause;
  }
  pb::Report report = report_on({"a1", "b2"}, "kind: ILLEGAL_ACCESS replicas: 0 hosts: 'a'");
  take(report, pb::RunSummary::RUNNING);
  EXPECT_EQ(host("a"), "suspect");
  EXPECT_THAT(left_out(), ElementsAre("a"));
  report.mutable_findings(0)->set_cause(pb::Finding::LIBRARY);
  take(report);
  EXPECT_EQ(host("a"), "good");
  EXPECT_EQ(about("a").hosts(0).fault_count(), 0);
}

TEST_F(FleetRegistry, FollowsABoardToAnotherHostByItsSerial) {
  take(report_on({"a1", "a2", "b3"}, kBadBoard));
  pb::Report moved = report_on({"b1"}, "", "copy");
  moved.mutable_devices(0)->set_device("GPU-other");
  moved.mutable_replicas(0)->set_device("GPU-other");
  take(moved);
  restart();
  EXPECT_THAT(left_out(), ElementsAre("a", "b"));
  EXPECT_THAT(mapped(about("S1").events(), &pb::FleetEvent::host), ElementsAre("b", "a", "a"));
  EXPECT_EQ(about("GPU-1").devices(0).run_count(), 2);
  EXPECT_TRUE(about("S3").devices(0).removed());

  take(report_on({"a4", "a2"}));
  take(report_on({"b3"}));
  EXPECT_THAT(left_out(), IsEmpty());
  EXPECT_EQ(board("S1"), "bad");
}

TEST_F(FleetRegistry, TakesNoPlaceOfABoardFromAPausedBurnIn) {
  pb::Report burn_in = report_on({"a1"});
  take(burn_in, pb::RunSummary::RUNNING);
  take(report_on({"b1"}));
  burn_in.mutable_schedule()->add_pauses();
  take(burn_in, pb::RunSummary::QUEUED);
  EXPECT_EQ(about("S1").devices(0).host(), "b");
}

TEST_F(FleetRegistry, TrustsNoSerialThatIsBlankOrIsInTwoHosts) {
  for (const char* serial : {"0000000000000", "N/A", "1234"}) {
    pb::Report report = report_on({"a1", "b2"}, kBadBoard);
    for (pb::DeviceInfo& device : *report.mutable_devices()) device.set_serial(serial);
    take(report);
    EXPECT_THAT(left_out(), ElementsAre("a")) << serial;
  }
}

TEST_F(FleetRegistry, CountsOneFaultForEachRunAndLetsAnOperatorClearIt) {
  const pb::Report first =
      report_on({"a1", "b2"}, "kind: ECC cause: DEVICE replicas: 0 hosts: 'a'");
  take(first, pb::RunSummary::RUNNING);
  EXPECT_EQ(host("a"), "bad");
  mark("names: 'S1' state: GOOD reason: 'reset'");
  restart();
  take(first);
  EXPECT_EQ(host("a"), "good");
  EXPECT_FALSE(about("a").hosts(0).repeat_offender());
  take(report_on({"a1"}, kBadBoard));
  EXPECT_TRUE(about("a").hosts(0).repeat_offender());
  EXPECT_EQ(about("S1").devices(0).fault_count(), 2);
}

TEST_F(FleetRegistry, EndsARepairOnlyByARunThatBeganAfterIt) {
  const pb::Report earlier = report_on({"a1", "b2"});
  take(earlier, pb::RunSummary::RUNNING);
  registry().set_workers({parse<pb::RunList::Host>(
      fmt::format("host: 'a' workers: 1 run_id: '{}'", earlier.run_id()))});
  EXPECT_THROW(mark("names: 'a,z' state: IN_REPAIR"), InputError);
  EXPECT_THAT(left_out(), IsEmpty());
  mark("names: 'a' state: IN_REPAIR");
  take(earlier);
  EXPECT_EQ(host("a"), "in repair");
  take(report_on({"a1"}));
  EXPECT_EQ(host("a"), "good");
  mark("names: 'b' forget: true");
  EXPECT_EQ(about("").hosts_size(), 1);
}

TEST_F(FleetRegistry, ConfirmsALinkFaultOfAHealthCheckAndTrustsAPortAgain) {
  const pb::Report down = report_on({"a1"}, "kind: NETWORK cause: LINK hosts: 'a'");
  const pb::Report clean = report_on({"a1"});
  std::vector<std::string> states;
  for (const pb::Report* check : {&clean, &down, &clean, &down, &down, &clean}) {
    registry().take_check(*check);
    states.push_back(host("a"));
  }
  EXPECT_THAT(states, ElementsAre("good", "suspect", "good", "suspect", "bad", "bad"));
  for (int check = 0; check < 9; ++check) registry().take_check(clean);
  EXPECT_EQ(host("a"), "good");

  registry().take_check(report_on({"a1"}, "kind: ECC cause: DEVICE replicas: 0 hosts: 'a'"));
  for (int check = 0; check < 20; ++check) registry().take_check(clean);
  EXPECT_EQ(board("S1"), "bad");
  for (int check = 0; check < 3; ++check)
    registry().take_check(report_on({"b2"}, "kind: CONFIGURATION cause: ENVIRONMENT hosts: 'b'"));
  EXPECT_EQ(host("b"), "suspect");
}

}  // namespace
}  // namespace shakedown
