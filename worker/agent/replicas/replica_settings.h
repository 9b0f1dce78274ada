// The environment in which a replica starts.
#pragma once

#include <string>

#include "proto/control.pb.h"
#include "worker/agent/replicas/child.h"

namespace shakedown {

// Adds NCCL's settings to the `environment` that the replica would inherit. NCCL reads them once in
// a process. The user's own win, but for the workload's, the host id and an experiment's transport.
// `address` is the worker's own.
Environment environment_for(const pb::Start& start, const pb::DeviceInfo& device,
                            const std::string& address, Environment environment);

}  // namespace shakedown
