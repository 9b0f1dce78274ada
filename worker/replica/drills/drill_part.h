#pragma once

#include "worker/replica/step/trial_part.h"

namespace shakedown {

// A replica's part in a trial of a drill. See Runner for `attempt`.
std::unique_ptr<TrialPart> make_drill_part(Device& device, const pb::Prepare& request,
                                           std::optional<StageMarker>& attempt);

}  // namespace shakedown
