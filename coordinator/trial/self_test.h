// Every trial begins with a round in which one bit is flipped, and which the rules judge unawares.
#pragma once

#include "coordinator/diagnosis/results/round.h"
#include "coordinator/trial/trial_spec.h"

namespace shakedown {

// Its replica is a rank.
pb::Fault plant_flip(const TrialSpec& spec);

struct SelfTest {
  bool noticed = false;  // The rules found something,
  bool traced = false;   // and it was the flip.
  Findings others;
};

SelfTest judge_self_test(const PlannedWorkload& model, const Schedule& schedule, RoundRecord record,
                         const pb::Fault& planted);

}  // namespace shakedown
