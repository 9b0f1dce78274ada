// The webhook's queue, Slurm's text, node names, and the programs' deadlines.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "coordinator/handoff/node_match.h"
#include "coordinator/handoff/program.h"
#include "coordinator/handoff/slurm.h"
#include "coordinator/handoff/webhook.h"
#include "tests/unit/handoff/scripted_fleet.h"

namespace shakedown {
namespace {

class WebhookQueue : public testing::Test {
 protected:
  WebhookQueue() { restart(); }

  void restart() {
    ledger_.emplace(fleet_.links(), 200'000);
    webhook_.emplace(
        [this](const std::string& json, const std::stop_token&) {
          tried_.push_back(nlohmann::json::parse(json));
          if (!accepts_) throw std::runtime_error("status 503");
          accepted_.push_back(tried_.back().value("event", "") + " " +
                              tried_.back().value("host", ""));
        },
        *ledger_);
  }
  void step(Milliseconds later = 60s) {
    ledger_->refresh();
    webhook_->queue();
    webhook_->deliver(now_ += later, {});
  }

  ScriptedFleet fleet_{10};
  std::optional<HandoffLedger> ledger_;
  std::optional<Webhook> webhook_;
  std::vector<nlohmann::json> tried_;
  std::vector<std::string> accepted_;
  bool accepts_ = true;
  Clock::time_point now_ = Clock::now();
};

TEST_F(WebhookQueue, TellsOfEachHostOnceAndKeepsToTheShare) {
  for (const char* host : {"n3", "n2", "n1"}) fleet_.set(host, pb::Concern::BAD);
  step();
  step();
  EXPECT_EQ(fleet_.shown("n1", "webhook"), "WITHHELD");
  EXPECT_EQ(tried_.at(0)["reason"], "a \"wrong\" bit");
  fleet_.set("n2", pb::Concern::GOOD);
  step();
  step();
  EXPECT_THAT(accepted_, testing::ElementsAre("taken_out n3", "taken_out n2", "given_back n2",
                                              "taken_out n1"));
}

TEST_F(WebhookQueue, KeepsTheOrderAndTheIdsOverAnOutageAndARestart) {
  accepts_ = false;
  for (const auto& [host, state] :
       {std::pair{"n5", pb::Concern::BAD}, {"n1", pb::Concern::BAD}, {"n5", pb::Concern::GOOD}}) {
    fleet_.set(host, state);
    step();
  }
  step(0s);
  EXPECT_EQ(tried_.size(), 3);
  EXPECT_EQ(fleet_.shown("n1", "webhook"), "FAILED*");
  EXPECT_EQ(fleet_.events.size(), 2);
  restart();
  accepts_ = true;
  step();
  step();
  EXPECT_THAT(accepted_, testing::ElementsAre("taken_out n5", "taken_out n1", "given_back n5"));
  EXPECT_EQ(tried_.at(0)["id"], tried_.at(3)["id"]);
  EXPECT_EQ(fleet_.shown("n5", "webhook"), "");
}

std::string shown_by_scontrol(const std::string& state, const std::string& reason) {
  return "NodeName=n1 Arch=x86_64\n   NodeAddr=10.0.0.1 NodeHostName=h1 Version=22.05\n   State=" +
         state + " ThreadsPerCore=1\n" + (reason.empty() ? "" : "   Reason=" + reason + "\n") +
         "   Comment=State=DOWN\n\n";
}

TEST(SlurmText, ADrainIsOursOnlyWithTheVeryReasonThatWeGave) {
  using enum NodeView::Hold;
  const std::string ours = slurm_reason("n1", "GPU 3: \"Xid\" 79\nState=RESUME | é");
  EXPECT_THAT(ours, testing::MatchesRegex("shakedown: GPU 3: Xid 79 State=RESUME #[0-9a-f]{8}"));
  const std::string by = " [root@2026-01-01T00:00:00]";
  const std::vector<std::tuple<std::string, std::string, NodeView::Hold>> cases = {
      {"IDLE", "", kInService},
      {"IDLE+CLOUD+POWERED_DOWN", "", kInService},
      {"MIXED+DRAIN", ours + by, kOurs},
      {"IDLE+DRAIN+POWERING_DOWN", ours + by, kOurs},
      {"IDLE+DRAIN", ours + " : Not responding" + by, kOurs},
      {"DOWN+DRAIN+NOT_RESPONDING", ours + by, kOursButDown},
      {"DOWN*+DRAIN", ours + by, kOursButDown},
      {"IDLE+DRAIN+REBOOT_REQUESTED", ours + by, kOursButDown},
      {"IDLE+DRAIN", ours + " : Prolog error" + by, kOthers},
      {"IDLE+DRAIN", ours + by + "\n          keep it out", kOthers},
      {"IDLE+DRAIN", "shakedown: said so" + by, kOthers},
      {"IDLE+DRAIN", "shakedown: RMA," + ours.substr(10) + by, kOthers},
      {"IDLE+DRAIN", slurm_reason("n2", "GPU 3") + by, kOthers},
      {"DOWN", "Not responding" + by, kOthers},
      {"IDLE+FAIL", ours + by, kOthers}};
  for (const auto& [state, reason, hold] : cases)
    EXPECT_EQ(read_slurm_node("n1", shown_by_scontrol(state, reason)).hold, hold)
        << state << reason;
}

TEST(SlurmText, AnAnswerAboutOtherNodesIsRefused) {
  const std::string one = shown_by_scontrol("IDLE", "");
  EXPECT_THAT(read_slurm_names(one).at(0).aliases, testing::ElementsAre("h1", "10.0.0.1"));
  for (const std::string& shown : {one + one, std::string(), std::string("NodeName=n1\n")})
    EXPECT_THROW(read_slurm_node("n1", shown), std::runtime_error);
  EXPECT_THROW(read_slurm_node("gpus", one), std::runtime_error);
}

TEST(NodeMatch, FindsTheOneNodeThatAHostIsOrSaysWhyNot) {
  const std::vector<NodeNames> nodes = {
      {"a", {}},      {"b.site", {"b"}}, {"c", {"box7", "10.0.0.7"}},        {"d.east", {}},
      {"d.west", {}}, {"e", {}},         {"f", {"localhost", "172.17.0.1"}}, {"g.east", {"g"}},
      {"h", {}},      {"i", {}}};
  const std::vector<std::pair<NodeNames, std::string>> cases = {
      {{"A.site.", {"c"}}, "a"},
      {{"b", {}}, "b.site"},
      {{"box7.site", {}}, "c"},
      {{"d", {}}, "it could be the node \"d.east\" or \"d.west\""},
      {{"e.east", {"e"}}, "the node \"e\" could also be the host \"e.west\""},
      {{"e.west", {"e"}}, "the node \"e\" could also be the host \"e.east\""},
      {{"pod-1", {"localhost", "172.17.0.1"}}, "no node"},
      {{"g.west", {"g"}}, "no node"},
      {{"h", {"h.site"}}, "h"},
      {{"h.site", {"h"}}, "h"},
      {{"rack3-slot1", {"i.site"}}, "i"},
      {{"ALL", {}}, "no node"},
      {{"a,c", {}}, "no node"},
      {{"[a-c]", {}}, "no node"},
      {{"../nodes/a", {}}, "no node"}};
  std::vector<NodeNames> hosts;
  hosts.reserve(cases.size());
  for (const auto& one : cases) hosts.push_back(one.first);
  const NodeMatcher matcher(hosts, nodes);
  for (const auto& [host, wanted] : cases) {
    try {
      EXPECT_EQ(matcher.node_of(host.name), wanted);
    } catch (const std::runtime_error& error) {
      EXPECT_GT(wanted.size(), 6) << host.name;
      EXPECT_THAT(error.what(), testing::StartsWith(wanted));
    }
  }
}

TEST(HandoffProgram, EndsAtItsDeadlineOrAStop) {
  const ProgramResult result = run_program({"sh", "-c", "cat; echo no >&2; exit 3"}, "$in", {});
  EXPECT_EQ(std::tuple(result.code, result.out, result.complaint()), std::tuple(3, "$in", "no"));
  EXPECT_THROW(run_program({"sleep", "1000"}, "", {}, 20ms), std::runtime_error);
  const std::stop_source stop;
  stop.request_stop();
  EXPECT_THROW(run_program({"sleep", "1000"}, "", stop.get_token(), 1000s), std::runtime_error);
  EXPECT_THROW(run_program({"no-such-program"}, "", {}), std::runtime_error);
}

}  // namespace
}  // namespace shakedown
