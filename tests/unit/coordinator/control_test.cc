// The coordinator over real gRPC on loopback, against a worker whose replica answers by script.
#include <gmock/gmock.h>
#include <grpcpp/create_channel.h>

#include <thread>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/queries/run_queries.h"
#include "coordinator/run/run.h"
#include "coordinator/service/rpc_server.h"
#include "proto/control.grpc.pb.h"
#include "proto/protocol.h"
#include "tests/support/stages.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class Silent : public RunObserver {
 public:
  void on_joined(const pb::Report& report) override {
    EXPECT_EQ(report.verdict(), pb::INCONCLUSIVE);
  }
  void on_findings(const pb::Report& report) override {
    ADD_FAILURE() << report.findings(0).summary();
  }
  void on_workload(const pb::Report& report, const pb::WorkloadResult& /*result*/) override {
    EXPECT_NE(report.verdict(), pb::PASS);
  }
};

struct Script {
  bool digests_see_flips = true;
  bool digests_in_order = true;
  std::uint64_t nonzero_gradients = 1;
  int steps_in_a_round = kStepsPerRound;
};

class ScriptedWorker {
 public:
  ScriptedWorker(int port, const Script& script) : script_(script) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    stub_ = pb::Coordinator::NewStub(grpc::CreateCustomChannel(
        "ipv4:127.0.0.1:" + std::to_string(port), grpc::InsecureChannelCredentials(), arguments));
  }

  grpc::Status work(const std::optional<std::string>& token) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + 20s);
    if (token) context.AddMetadata(kTokenKey, kTokenPrefix + *token);
    const auto stream = stub_->Work(&context);
    pb::WorkerEvent event;
    event.mutable_arrival();
    stream->Write(event);
    event.mutable_hello()->add_slots()->set_device("cpu");
    event.mutable_hello()->set_host("a");
    event.mutable_hello()->set_version("1");
    stream->Write(event);
    for (pb::WorkerCommand command; stream->Read(&command);) {
      if (command.has_replica()) *event.mutable_replica() = answer(command.replica());
      if (command.has_stop()) event.mutable_exited();
      if (command.has_start()) event.set_life(command.start().life());
      if (command.has_replica() || command.has_stop()) stream->Write(event);
    }
    return stream->Finish();
  }

 private:
  pb::ReplicaEvent answer(const pb::ReplicaCommand& command) {
    pb::ReplicaEvent event;
    if (command.has_prepare())
      event.mutable_prepared()->mutable_largest_gradients()->Resize(model_.plan.parameter_count, 1);
    if (command.has_connect()) event.mutable_connected();
    if (command.has_round()) {
      event.mutable_packed_round()->set_ticket(command.round().ticket());
      event.mutable_packed_round()->set_facts(run(command.round()).SerializeAsString());
    }
    if (command.has_recall()) *event.mutable_digests() = digests_.at(command.recall().ticket());
    if (command.has_finish()) event.mutable_finished();
    return event;
  }

  pb::RoundFacts run(const pb::Round& round) {
    pb::RoundFacts facts;
    pb::RoundDigests& digests = digests_[round.ticket()];
    facts.set_ticket(round.ticket());
    digests.set_ticket(round.ticket());
    for (int phase = 0; phase < script_.steps_in_a_round; ++phase) {
      facts.add_steps()->set_nonzero_gradients(script_.nonzero_gradients);
      facts.mutable_steps(phase)->add_buckets();
      digests.add_steps()->mutable_probes()->Resize(static_cast<int>(model_.plan.probes.size()), 0);
    }
    for (const pb::Fault& fault : round.faults()) {
      if (!script_.digests_see_flips) continue;
      const int phase = static_cast<int>(fault.step() % kStepsPerRound);
      const int stage =
          find_stage(model_.graph, model_.plan, fault.layer(), static_cast<Pass>(fault.pass()))
              .value_or(0);
      facts.mutable_steps(phase)->set_local(1);
      digests.mutable_steps(phase)->set_probes(
          script_.digests_in_order ? model_.plan.stages[stage].first_probe : 0, 1);
    }
    return facts;
  }

  Script script_;
  PlannedWorkload model_{load("mlp").workloads[0].spec.train()};
  std::unique_ptr<pb::Coordinator::Stub> stub_;
  std::map<std::uint32_t, pb::RoundDigests> digests_;
};

pb::Report run_with(const Script& script) {
  std::jthread worker;
  RunQueries queries;
  const RpcServer server({kLoopback}, {}, "secret", queries);
  WorkerStreams& streams = *server.main_hub();
  worker = std::jthread([&script, port = streams.port()] {
    EXPECT_TRUE(ScriptedWorker(port, script).work("secret").ok());
  });
  const RunRequest request{
      .workloads = {load("mlp").workloads[0].spec}, .slots = {{}}, .workers = {{"a"}}};
  Silent observer;
  return run(streams, request, start_report(request), observer);
}

TEST(Control, PassesAReplicaWhoseChecksWork) {
  const pb::Report report = run_with({});
  EXPECT_EQ(report.verdict(), pb::PASS);
  EXPECT_TRUE(report.workloads(0).self_test_passed());
  EXPECT_EQ(report.workloads(0).steps(), 30);
}

TEST(Control, IsInconclusiveWhenAgreementWouldProveNothing) {
  const std::vector<std::pair<Script, std::string>> cases = {
      {{.digests_see_flips = false}, "the checks missed a flip"},
      {{.digests_in_order = false}, "the checks found something else"},
      {{.nonzero_gradients = 0}, "the gradients are all zero"},
      {{.steps_in_a_round = 2}, "does not fit the step plan"},
  };
  for (const auto& [script, reason] : cases) {
    const pb::Report report = run_with(script);
    EXPECT_EQ(report.verdict(), pb::INCONCLUSIVE);
    EXPECT_THAT(report.inconclusive(), ElementsAre(HasSubstr(reason)));
  }
}

TEST(WorkerStreams, RefusesAWrongOrMissingToken) {
  const std::string token = make_token();
  EXPECT_EQ(token.size(), 64);
  RunQueries queries;
  const RpcServer server({kLoopback}, {}, token, queries);
  WorkerStreams& streams = *server.main_hub();
  for (const auto& wrong : std::vector<std::optional<std::string>>{
           std::nullopt, "", token.substr(0, 63), token + "0", make_token()}) {
    EXPECT_EQ(ScriptedWorker(streams.port(), {}).work(wrong).error_code(),
              grpc::StatusCode::UNAUTHENTICATED);
  }
  EXPECT_TRUE(streams.take(0ms).empty());
}

}  // namespace
}  // namespace shakedown
