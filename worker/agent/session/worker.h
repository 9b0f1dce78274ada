#pragma once

#include <functional>
#include <stop_token>
#include <string>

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

// A worker of `shakedown serve`.
using Say = std::function<void(const std::string&)>;

// Takes part in every run that it is assigned to, until `stop`, and connects again whenever
// it has lost the coordinator. Throws WrongToken.
void stand_by(const WorkerConfig& config, const pb::Invitation& coordinator,
              const std::stop_token& stop, const Say& say);

// For how long the ranks of a burn-in, and whoever follows it, wait for its service to be back.
inline constexpr std::chrono::seconds kRestartTimeout{600};

// Takes part in the run that the invitation names, or returns when that has ended unstarted.
// Throws std::runtime_error if the coordinator is refused or lost.
void stand_by_once(const WorkerConfig& config, const pb::Invitation& invitation,
                   const std::stop_token& stop, const Say& say);

}  // namespace shakedown
