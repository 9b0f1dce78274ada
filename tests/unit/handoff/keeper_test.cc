// The loop against a scripted scheduler and a scripted service.
#include <gmock/gmock.h>

#include "coordinator/handoff/node_keeper.h"
#include "tests/unit/handoff/scripted_fleet.h"

namespace shakedown {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Hold = NodeView::Hold;

struct ScriptedNodes {
  std::map<std::string, Hold> holds;
  std::vector<std::string> calls;            // Those that change a node.
  std::function<void()> before = [] {};      // Each change,
  std::function<void()> afterwards = [] {};  // and after it has taken effect.
  bool answers = true;
  int looks = 0;
};

class ScriptedScheduler : public NodeScheduler {
 public:
  explicit ScriptedScheduler(ScriptedNodes& script) : script_(script) {}

  std::vector<NodeNames> nodes(const std::stop_token&) override {
    answer();
    std::vector<NodeNames> names;
    names.reserve(script_.holds.size());
    for (const auto& [name, hold] : script_.holds) names.push_back({name, {}});
    return names;
  }
  NodeView look(const std::string& node, const std::stop_token&) override {
    answer();
    const Hold hold = script_.holds.contains(node) ? script_.holds[node] : Hold::kAbsent;
    return {node, hold, "its words", hold == Hold::kOurs || hold == Hold::kOursButDown};
  }
  void take_out(const NodeView& view, const std::string&, const std::stop_token&) override {
    if (view.hold == Hold::kInService) change("out " + view.node, view.node, Hold::kOurs);
  }
  void withdraw(const NodeView& view, const std::stop_token&) override {
    if (view.hold == Hold::kOurs) change("back " + view.node, view.node, Hold::kInService);
  }

 private:
  void answer() {
    ++script_.looks;
    if (!script_.answers) throw std::runtime_error("no answer");
  }
  void change(const std::string& call, const std::string& node, Hold hold) {
    script_.before();
    script_.calls.push_back(call);
    script_.holds[node] = hold;
    script_.afterwards();
  }

  ScriptedNodes& script_;
};

struct Killed {};

class Keeper : public testing::Test {
 protected:
  Keeper() {
    for (const auto& [name, host] : fleet_.hosts) nodes_.holds[name] = Hold::kInService;
    restart();
  }

  void restart(std::optional<std::uint32_t> most_out = 200'000) {
    ledger_.emplace(fleet_.links(), most_out);
    keeper_.emplace("slurm", std::make_unique<ScriptedScheduler>(nodes_), *ledger_);
  }
  void step(Milliseconds later = 60s) {
    ledger_->refresh();
    keeper_->step(now_ += later, {});
  }
  std::string shown(const std::string& host) { return fleet_.shown(host, "slurm"); }

  ScriptedFleet fleet_{10};
  ScriptedNodes nodes_;
  std::optional<HandoffLedger> ledger_;
  std::optional<NodeKeeper> keeper_;
  Clock::time_point now_ = Clock::now();
};

TEST_F(Keeper, AGoodOrSuspectFleetCostsNoCall) {
  fleet_.set("n1", pb::Concern::SUSPECT);
  step();
  EXPECT_EQ(nodes_.looks, 0);
  EXPECT_THAT(fleet_.events, IsEmpty());
}

TEST_F(Keeper, ABadHostGoesOutOnceAndReturnsWhenItIsNeitherBadNorInRepair) {
  for (const auto state : {pb::Concern::BAD, pb::Concern::IN_REPAIR}) {
    fleet_.set("n1", state);
    step();
    EXPECT_EQ(shown("n1"), "TAKEN_OUT*");
  }
  fleet_.set("n1", pb::Concern::SUSPECT);
  step(0s);
  EXPECT_EQ(shown("n1"), "");
  EXPECT_THAT(nodes_.calls, ElementsAre("out n1", "back n1"));
  EXPECT_THAT(fleet_.events, ElementsAre("n1 slurm: taken out", "n1 slurm: given back"));
}

TEST_F(Keeper, TheShareHoldsOverARestartAndRoomGoesToWhoHasWaitedLongest) {
  for (int n = 9; n >= 0; --n) fleet_.set("n" + std::to_string(n), pb::Concern::BAD);
  step();
  restart();
  step();
  EXPECT_THAT(nodes_.calls, ElementsAre("out n9", "out n8"));
  EXPECT_EQ(shown("n7"), "WITHHELD");
  EXPECT_EQ(fleet_.events.size(), 10);
  EXPECT_EQ(fleet_.events.back(),
            "n0 slurm: withheld: --max-out allows 2 of 10 hosts to be out, and 2 are out");
  fleet_.set("n8", pb::Concern::GOOD);
  step(0s);
  EXPECT_THAT(nodes_.calls, ElementsAre("out n9", "out n8", "back n8", "out n7"));
}

TEST_F(Keeper, TheShareCountsOtherTargetsAndNoForgottenHost) {
  fleet_.set("n0", pb::Concern::BAD);
  *fleet_.hosts["n0"].add_handoffs() =
      make_handoff("kubernetes", pb::Handoff::TAKEN_OUT, "", "n0", true);
  nodes_.holds.erase("n0");
  fleet_.hosts["n9"].set_forgotten(true);
  fleet_.set("n1", pb::Concern::BAD);
  step();
  EXPECT_EQ(shown("n1"), "WITHHELD");
  EXPECT_EQ(fleet_.shown("n0", "kubernetes"), "TAKEN_OUT*");
}

TEST_F(Keeper, AWebhookThatIsDownKeepsNoRoomForAGoodHost) {
  restart(100'000);
  *fleet_.hosts["n0"].add_handoffs() = make_handoff("webhook", pb::Handoff::FAILED, "", "", true);
  fleet_.set("n1", pb::Concern::BAD);
  step();
  EXPECT_EQ(shown("n1"), "TAKEN_OUT*");
}

TEST(HandoffShare, IsRoundedDownAndOnlyTheDefaultHasAMinimum) {
  for (const auto& [fleet, most] : {std::pair{0, 0}, {1, 0}, {2, 1}, {19, 1}, {20, 2}, {512, 51}})
    EXPECT_EQ(most_hosts_out(fleet, std::nullopt), most) << fleet;
  EXPECT_EQ(most_hosts_out(9, 100'000), 0);
  EXPECT_EQ(most_hosts_out(100, 290'000), 29);
  EXPECT_EQ(most_hosts_out(1, 1'000'000), 1);
}

TEST_F(Keeper, ANodeThatWasOutAlreadyIsNeverGivenBack) {
  nodes_.holds["n1"] = Hold::kOthers;
  nodes_.holds["n2"] = Hold::kOurs;  // By another service.
  for (const auto& [state, wanted] :
       {std::pair{pb::Concern::BAD, "LEFT_ALONE"}, {pb::Concern::GOOD, ""}}) {
    for (const char* host : {"n1", "n2"}) fleet_.set(host, state);
    step();
    step();
    for (const char* host : {"n1", "n2"}) EXPECT_EQ(shown(host), wanted);
  }
  EXPECT_THAT(nodes_.calls, IsEmpty());
  EXPECT_EQ(fleet_.events.size(), 2);
}

TEST_F(Keeper, ABadHostIsTakenWhenAnothersDrainEnds) {
  nodes_.holds["n1"] = Hold::kOthers;
  fleet_.set("n1", pb::Concern::BAD);
  step();
  nodes_.holds["n1"] = Hold::kInService;
  step();
  EXPECT_THAT(nodes_.calls, ElementsAre("out n1"));
}

TEST_F(Keeper, ANodeThatAnotherHasTakenSinceTheLastLookStaysOut) {
  fleet_.set("n1", pb::Concern::BAD);
  step();
  nodes_.holds["n1"] = Hold::kOthers;
  fleet_.set("n1", pb::Concern::GOOD);
  step(0s);
  EXPECT_THAT(nodes_.calls, ElementsAre("out n1"));
  EXPECT_THAT(fleet_.events.back(), HasSubstr("somebody else keeps it out"));
}

TEST_F(Keeper, WhoeverOverrulesItIsNotFoughtUntilTheNextFault) {
  for (const Hold first : {Hold::kInService, Hold::kOthers}) {
    nodes_.calls.clear();
    fleet_.set("n1", pb::Concern::BAD);
    step();
    for (const Hold hold : {first, Hold::kInService}) {
      nodes_.holds["n1"] = hold;
      step();
      restart();
    }
    EXPECT_EQ(shown("n1"), "LEFT_ALONE");
    fleet_.set("n1", pb::Concern::GOOD);
    step();
    EXPECT_THAT(nodes_.calls, ElementsAre("out n1"));
  }
}

TEST_F(Keeper, ANodeThatIsDownReturnsOnlyOnceItIsUp) {
  fleet_.set("n1", pb::Concern::BAD);
  step();
  nodes_.holds["n1"] = Hold::kOursButDown;
  fleet_.set("n1", pb::Concern::GOOD);
  step();
  EXPECT_EQ(shown("n1"), "TAKEN_OUT*");
  nodes_.holds["n1"] = Hold::kOurs;
  step();
  EXPECT_THAT(nodes_.calls, ElementsAre("out n1", "back n1"));
}

TEST_F(Keeper, AKillAroundAChangeIsMadeGoodWhateverTheHostIsThen) {
  for (auto* moment : {&nodes_.before, &nodes_.afterwards}) {
    for (const bool while_giving_back : {false, true}) {
      for (const auto then : {pb::Concern::BAD, pb::Concern::GOOD}) {
        fleet_.set("n1", pb::Concern::BAD);
        if (while_giving_back) {
          step();
          fleet_.set("n1", pb::Concern::GOOD);
        }
        *moment = [] { throw Killed{}; };  // NOLINT(*-exception-baseclass): nothing may catch it.
        EXPECT_THROW(step(), Killed);
        EXPECT_EQ(shown("n1"), "FAILED*");
        *moment = [] {};
        restart();
        fleet_.set("n1", then);
        step();
        EXPECT_EQ(nodes_.holds["n1"], then == pb::Concern::BAD ? Hold::kOurs : Hold::kInService);
        fleet_.set("n1", pb::Concern::GOOD);
        step();
        EXPECT_EQ(shown("n1"), "");
      }
    }
  }
}

TEST_F(Keeper, NothingIsDoneThatCannotBeRecorded) {
  fleet_.writable = false;
  fleet_.set("n1", pb::Concern::BAD);
  EXPECT_THROW(step(), std::runtime_error);
  EXPECT_THAT(nodes_.calls, IsEmpty());
  fleet_.writable = true;
  step();
  EXPECT_EQ(shown("n1"), "TAKEN_OUT*");
}

TEST_F(Keeper, AFailureIsToldOnceAndRetriedLaterAndLater) {
  nodes_.answers = false;
  fleet_.set("n1", pb::Concern::BAD);
  for (int second = 0; second < 60; ++second) step(1s);
  EXPECT_THAT(nodes_.looks, testing::AllOf(testing::Ge(4), testing::Le(6)));
  EXPECT_EQ(shown("n1"), "FAILED");
  EXPECT_THAT(fleet_.events, ElementsAre("n1 slurm: failed, and will be tried again: no answer"));
  for (const bool answers : {true, false}) {
    nodes_.answers = answers;
    step();
    EXPECT_EQ(shown("n1"), "TAKEN_OUT*");
  }
  fleet_.set("n1", pb::Concern::GOOD);
  step();
  EXPECT_EQ(shown("n1"), "FAILED*");
  nodes_.answers = true;
  step();
  EXPECT_THAT(nodes_.calls, ElementsAre("out n1", "back n1"));
}

TEST_F(Keeper, ANodeThatChangesUnderItIsReadAgain) {
  nodes_.before = [&] {
    nodes_.holds["n1"] = Hold::kOthers;
    throw NodeChanged("conflict");
  };
  fleet_.set("n1", pb::Concern::BAD);
  step();
  EXPECT_EQ(shown("n1"), "LEFT_ALONE");
}

TEST_F(Keeper, AHostWithoutANodeTakesNoRoomAndAForgottenOneStaysOut) {
  nodes_.holds.erase("n1");
  for (const char* host : {"n1", "n2"}) fleet_.set(host, pb::Concern::BAD);
  step();
  EXPECT_EQ(shown("n1"), "FAILED");
  EXPECT_THAT(fleet_.events.front(), HasSubstr("no node has this host's name"));
  fleet_.hosts["n2"].set_forgotten(true);
  step();
  EXPECT_EQ(shown("n2"), "");
  EXPECT_THAT(nodes_.calls, ElementsAre("out n2"));
}

}  // namespace
}  // namespace shakedown
