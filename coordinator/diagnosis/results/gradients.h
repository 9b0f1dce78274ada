// Whether the gradients can be summed exactly, and whether they are worth comparing.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/diagnosis/results/round.h"

namespace shakedown {

// For each parameter, the power of two that takes its gradient to fixed point. It comes from the
// median of the replicas' largest gradients, so that one faulty replica cannot spoil it.
std::vector<double> agree_on_scales(std::span<const pb::Prepared> warm_ups);

// Why a round's agreement proves nothing, if so: zeros and NaNs agree whatever the hardware does.
std::optional<std::string> find_vacuous_step(const RoundRecord& record);

}  // namespace shakedown
