// The flags that several commands share. Everything here throws InputError.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/flags/command_line.h"
#include "proto/pb.h"
#include "proto/service.pb.h"
#include "worker/agent/replicas/inventory.h"

namespace shakedown {

// Whether such a flag's value is a hostfile's path, and not a list.
bool is_hostfile(const std::string& value);

// The hosts of a hostfile or of a list; none without the flag. `own` is this host's name. Throws
// InputError.
std::vector<std::string> read_hosts(const Arguments& arguments, const std::string& flag,
                                    const std::string& own);

// For a run that this host takes part in. A lone word without a digit that is not this host is
// most likely a mistyped file, and would fail the run only at its end. Throws InputError.
void reject_mistyped_hostfile(const Arguments& arguments, const std::string& flag,
                              const std::string& own);

// --node-name and --host-root.
std::vector<Flag> host_flags();
std::optional<std::string> read_node_name(const Arguments& arguments);
std::filesystem::path read_host_root(const Arguments& arguments);

// The flags that `run` and `worker` share.
std::vector<Flag> worker_flags();

// cuda or cpu; nothing for auto.
std::optional<std::string> read_backend(const Arguments& arguments);
std::optional<int> read_replicas(const Arguments& arguments);

// Without its position. `host` is for where there is no --node-name.
WorkerConfig read_worker_config(const Arguments& arguments, const std::string& host);

// The first line of whatever uses the CPU, or nothing. `user` is "run" or "worker".
std::string warn_of_cpu(const WorkerConfig& config, const std::string& user);

// The flags that `run` and `submit` share.
std::vector<Flag> spec_flags();

// All but what is in files.
pb::RunSpec read_spec(const Arguments& arguments);

// Only rank 0 reads files, so that they need not be on the other hosts. `own` is this host's
// name.
void read_files(const Arguments& arguments, const std::string& own, pb::RunSpec& spec);

inline Flag set_flag() {
  return {"set", "FIELD=VALUE", "Change a field of every workload, as in train.batch=8", true};
}

}  // namespace shakedown
