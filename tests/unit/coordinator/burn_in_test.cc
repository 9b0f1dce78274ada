// A burn-in's cycles, and what it keeps when it is lost.
#include <gmock/gmock.h>

#include "base/errors.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/planning/cycles.h"
#include "coordinator/run/request.h"
#include "tests/support/messages.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

pb::Schedule schedule_for(const std::string& spec) {
  return start_report(make_request(parse<pb::RunSpec>(spec), {.on_cpu = true})).schedule();
}

TEST(BurnIn, IsItsSuiteOrWhateverLastsMoreThanAnHour) {
  EXPECT_EQ(schedule_for("workloads {name: 'burn-in'} duration {seconds: 86400}").cycles(), 24);
  EXPECT_EQ(schedule_for("workloads {name: 'burn-in'} duration {seconds: 3601}").cycles(), 2);
  EXPECT_EQ(schedule_for("workloads {name: 'burn-in'} duration {seconds: 60}").cycles(), 1);
  EXPECT_EQ(
      schedule_for("workloads {name: 'gemm'} workloads {name: 'mlp'} duration {seconds: 7200}")
          .cycles(),
      4);
  for (const char* other :
       {"workloads {name: 'acceptance'}", "workloads {name: 'burn-in'} steps: 3",
        "workloads {name: 'gemm'} duration {seconds: 3600}"})
    EXPECT_EQ(schedule_for(other).cycles(), 0) << other;
  EXPECT_THROW(schedule_for("workloads {name: 'mlp'} cycle {seconds: 60}"), InputError);
}

TEST(Timetable, GivesOverrunsToTheRestButNotTheTimeOfAFinding) {
  const std::vector<Slot> slots = {{0, 100s, 1}, {0, 100s, 1}, {0, 100s, 2}, {}, {1, 10s, 1}};
  Timetable timetable(slots, Timetable::first_schedule(slots, std::nullopt));
  const auto next = [&](Milliseconds now, bool after_a_finding = false) {
    timetable.end(now, after_a_finding);
    return timetable.begin(now);
  };
  timetable.count_start_up(4s);
  EXPECT_EQ(timetable.begin(0s), 24s);
  EXPECT_EQ(next(36s), 56s);
  EXPECT_EQ(next(156s, true), 196s);
  EXPECT_EQ(next(196s), std::nullopt);
  EXPECT_EQ(next(200s), 210s);
}

TEST(BurnIn, GoesRoundEachHourAndEndsOnTimeThoughItOverrunsAndIsLost) {
  const std::vector<Slot> slots = {{0, 24h, 1}, {0, 24h, 3}};
  Timetable timetable(slots, Timetable::first_schedule(slots, 1h));
  Milliseconds now{};
  std::vector<Milliseconds> starts;
  while (!timetable.is_over()) {
    if (timetable.workload() == 0) starts.push_back(now);
    const Milliseconds due = timetable.begin(now).value();
    now += (due - now) / 2;
    timetable = Timetable(slots, timetable.state(now));
    EXPECT_NEAR(timetable.begin(now).value().count(), due.count(), 1);
    timetable.end(now = due + 5s, false);
  }
  ASSERT_EQ(starts.size(), 24);
  EXPECT_EQ(timetable.position(), 48);
  for (std::size_t cycle = 1; cycle < starts.size(); ++cycle)
    EXPECT_LE(starts[cycle] - starts[cycle - 1], 1h + 6s);
  EXPECT_NEAR(timetable.state(now).served_seconds(), 86'405, 0.1);
}

TEST(BurnIn, KeepsTheFailureAndTheMissedFloorOfAnEarlierCycle) {
  const auto earlier = parse<pb::WorkloadResult>(
      "verdict: FAIL steps: 6 seconds: 1 trials {replicas: 0 verdict: PASS steps: 6} "
      "measurements {metric: 'memory_gbps' replicas: 0 value: 5 floor: 8} "
      "measurements {metric: 'memory_gbps' replicas: 1 value: 9 floor: 8} "
      "measurements {metric: 'memory_gbps' replicas: 2 value: 9}");
  const pb::WorkloadResult joined = join_results(
      earlier, parse<pb::WorkloadResult>(
                   "verdict: PASS steps: 3 seconds: 1 trials {replicas: 0 verdict: PASS steps: 3} "
                   "measurements {metric: 'memory_gbps' replicas: 0 value: 10} "
                   "measurements {metric: 'memory_gbps' replicas: 1 value: 10}"));
  EXPECT_EQ(joined.verdict(), pb::FAIL);
  EXPECT_EQ(joined.steps(), 9);
  EXPECT_THAT(mapped(joined.trials(), &pb::TrialSummary::steps), ElementsAre(9));
  EXPECT_THAT(mapped(joined.measurements(), &pb::Measurement::value), ElementsAre(5, 10, 9));
  EXPECT_EQ(joined.memory_gbps(), 5);

  auto report = parse<pb::Report>("criteria {name: '--min' value: 10 floor: 8 verdict: PASS}");
  join_criteria({parse<pb::Criterion>("name: '--min' value: 5 floor: 8 verdict: FAIL")}, report);
  EXPECT_THAT(mapped(report.criteria(), &pb::Criterion::verdict), ElementsAre(pb::FAIL));
}

// The hosts a, b and c, 100 s and 5 workloads into a burn-in. Each replica gets its `changes`.
pb::Report lost_burn_in(const std::array<const char*, 3>& changes, const std::string& findings) {
  auto report = parse<pb::Report>(
      findings +
      " workloads {} workloads {} workloads {} inconclusive: 'cancelled by SIGTERM' "
      "schedule {planned_seconds: 900 served_seconds: 100 cycle: 2 cycles: 9 workload: 2}");
  for (int id = 0; id < 3; ++id) {
    const std::string host(1, static_cast<char>('a' + id));
    report.add_hosts()->set_host(host);
    pb::ReplicaResult& replica = *report.add_replicas() = parse<pb::ReplicaResult>(
        fmt::format("replica: {0} host: '{1}' device: 'cpu:{1}' workloads_completed: 5", id, host));
    replica.MergeFrom(parse<pb::ReplicaResult>(changes.at(id)));
  }
  return report;
}

TEST(BurnIn, ForgivesTheWorkersThatEndedWithItAndRepeatsWhatTheyMissed) {
  const pb::Report paused =
      pause_if_possible(
          lost_burn_in(
              {"", "dropped_at: 20 workloads_completed: 1",
               "dropped_at: 97 workloads_completed: 2"},
              "findings {kind: WORKER_LOST cause: ENVIRONMENT replicas: [1, 2] hosts: ['b', 'c']}"),
          false)
          .value();
  EXPECT_THAT(in_short({paused.findings().begin(), paused.findings().end()}),
              ElementsAre("WORKER_LOST 1 on b"));
  EXPECT_THAT(hosts_still_in(paused), ElementsAre("a", "c"));
  const pb::Schedule& schedule = paused.schedule();
  EXPECT_EQ(std::tuple(schedule.cycle(), schedule.workload(), schedule.served_seconds()),
            std::tuple(1U, 2U, 97.0));
  EXPECT_EQ(schedule.pauses(0).reason(), "cancelled by SIGTERM");
  EXPECT_THAT(paused.inconclusive(), ElementsAre(kUnfinished));
}

TEST(BurnIn, KeepsAHostThatDiedAloneButNotThoseThatALauncherKilled) {
  const std::string one = "findings {kind: WORKER_LOST replicas: 1 hosts: 'b'} ";
  const pb::Report alone = lost_burn_in({"", "dropped_at: 99", ""}, one);
  EXPECT_EQ(pause_if_possible(alone, true).value().verdict(), pb::FAIL);
  const pb::Report both = lost_burn_in({"", "dropped_at: 99", "dropped_at: 99"},
                                       one + "findings {kind: WORKER_LOST replicas: 2 hosts: 'c'}");
  EXPECT_THAT(pause_if_possible(both, true).value().findings(), IsEmpty());
  EXPECT_EQ(pause_if_possible(both, false).value().findings_size(), 2);
}

TEST(BurnIn, ResumesInANewLaunchOnlyWithMostOfItsOwnHosts) {
  const auto resumes = [](const std::vector<pb::Report>& reports, const std::string& hosts) {
    const auto hellos = mapped(hosts, [](char host) {
      return parse<pb::Hello>(
          fmt::format("host: '{0}' version: '1' slots {{device: 'cpu:{0}'}}", host));
    });
    const auto share = [](const pb::Report& one) {
      return std::make_shared<const pb::Report>(one);
    };
    return choose_to_resume(mapped(reports, share), hellos).has_value();
  };
  const pb::Report lost = lost_burn_in({"", "", ""}, "");
  EXPECT_TRUE(resumes({lost}, "cba"));
  EXPECT_TRUE(resumes({lost}, "ab"));
  EXPECT_FALSE(resumes({lost}, "a"));
  EXPECT_FALSE(resumes({lost}, "abcd"));
  pb::Report other = lost;
  other.mutable_schedule()->set_complete(true);
  EXPECT_FALSE(resumes({other, lost}, "abc"));
  for (pb::HostResult& host : *other.mutable_hosts()) host.set_host("elsewhere");
  EXPECT_TRUE(resumes({other, lost}, "abc"));
  other = lost;
  other.add_findings()->add_replicas(7);
  EXPECT_FALSE(resumes({other}, "abc"));
}

}  // namespace
}  // namespace shakedown
