#pragma once

#include <stop_token>

#include "proto/control.pb.h"
#include "worker/agent/inventory.h"

namespace shakedown {

// Offers replicas to the coordinator and obeys it, until it ends the stream or `stop` is requested.
// No replica outlives the call. Throws std::runtime_error if the coordinator is refused or lost.
void run_worker(const Offer& offer, const pb::Invitation& invitation,
                const std::stop_token& stop = {});

}  // namespace shakedown
