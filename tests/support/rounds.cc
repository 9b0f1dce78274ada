#include "tests/support/rounds.h"

#include <gtest/gtest.h>

#include <chrono>

#include "base/clock.h"
#include "proto/protocol.h"
#include "tests/support/models.h"
#include "worker/replica/session/trainer.h"

namespace shakedown {

void expect_a_round_to_time_its_step(TestDevice& test) {
  using namespace std::chrono_literals;
  pb::Prepare request;
  *request.mutable_train() = library_train("mlp");
  request.set_replicas(1);
  Trainer trainer(*test.device, request, test.attempt);
  trainer.warm_up(request);
  pb::Round round;
  round.mutable_shards()->Resize(kStepsPerRound, 0);

  const Clock::time_point began = Clock::now();
  trainer.submit(round);
  std::optional<TrialPart::Outcome> outcome;
  while (!outcome && Clock::now() - began < 60s) outcome = trainer.poll();
  const pb::RoundFacts facts = outcome.value_or(TrialPart::Outcome()).facts;
  ASSERT_EQ(facts.steps_size(), kStepsPerRound);
  EXPECT_GT(facts.step_ns(), facts.steps(1).forward_ns());
  EXPECT_LT(facts.step_ns(), (Clock::now() - began) / 1ns);
}

}  // namespace shakedown
