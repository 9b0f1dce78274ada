// Set-ups that slow every job, and so are findings whether or not a speed was measured.
#pragma once

#include "coordinator/diagnosis/speed/shortfalls.h"

namespace shakedown {

// A limit far below the default or below that of like GPUs is an error, unless the user has said
// what speed will do.
Shortfalls judge_power_limits(const Members& members, const Topology& topology,
                              const SlowReasons& reasons, bool speed_is_given);

// Sockets beside RDMA, GPUDirect off, and the network where NVLink joins the hosts. A workload with
// NCCL settings of its own has asked for what it gets.
Shortfalls judge_transports(const pb::Workload& workload, const Members& members,
                            const Topology& topology, const SlowReasons& reasons);

// Whether its `nccl` takes a path away or narrows it, so that no speed can be expected of it.
bool restricts_nccl(const pb::Workload& workload);

}  // namespace shakedown
