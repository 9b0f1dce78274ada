// The flags that `run` and `worker` share. Everything here throws InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags/command_line.h"
#include "worker/agent/replicas/inventory.h"

namespace shakedown {

std::vector<Flag> worker_flags();

// cuda or cpu; nothing for auto.
std::optional<std::string> read_backend(const Arguments& arguments);
std::optional<int> read_replicas(const Arguments& arguments);

// Without its position. `host` is for where there is no --node-name.
WorkerConfig read_worker_config(const Arguments& arguments, const std::string& host);

// The first line of whatever uses the CPU, or nothing. `user` is "run" or "worker".
std::string warn_of_cpu(const WorkerConfig& config, const std::string& user);

}  // namespace shakedown
