#pragma once

#include <stop_token>

#include "proto/control.pb.h"
#include "worker/agent/replicas/inventory.h"
#include "worker/agent/session/connection.h"

namespace shakedown {

// Offers replicas to the coordinator and obeys it, until it ends the stream or `stop` is requested.
// No replica outlives the call. Throws std::runtime_error if the coordinator is refused or lost.
// `address` is the replicas' own.
void work(const Connection& connection, const std::string& run_id, const WorkerConfig& config,
          const std::string& address, const std::stop_token& stop);

// The same for the coordinator that rank 0 hosts.
void run_worker(const WorkerConfig& config, const pb::Invitation& invitation,
                const std::stop_token& stop = {});

}  // namespace shakedown
