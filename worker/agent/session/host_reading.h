// Reads the host in a process of its own, which can be left behind in a driver that hangs, and
// which closes NVML by ending.
#pragma once

#include <optional>
#include <stop_token>

#include "base/clock.h"
#include "proto/control.pb.h"
#include "worker/agent/replicas/inventory.h"

namespace shakedown {

inline constexpr Milliseconds kHealthTimeout = 20s;

// Uses the `host` and the `host_root` of `config`, and starts this program again, as `shakedown
// health`. It returns within about a second of the timeout, and at once after a stop. Whatever goes
// wrong is in the result.
pb::Hello read_host_apart(const WorkerConfig& config, Milliseconds timeout,
                          const std::stop_token& stop = {});

// In the process that read_host_apart has started, this does the work and never returns.
void become_host_reader_if_asked();

}  // namespace shakedown
