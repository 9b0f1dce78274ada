// The flags of `shakedown run`. Everything here throws InputError.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "coordinator/control/run.h"
#include "worker/agent/python_libraries.h"

namespace shakedown {

std::vector<Flag> run_flags();

struct Endpoint {
  std::string address;
  int port = 0;  // Any free one.
};

// What every rank needs.
struct RunOptions {
  std::string backend;     // cuda or cpu.
  bool fell_back = false;  // To the CPU, for want of a GPU.
  std::optional<int> replicas;
  std::optional<std::string> node_name;
  std::optional<Endpoint> listen;
  std::optional<std::chrono::milliseconds> deadline;
  std::optional<std::string> out;
  bool json = false;
  std::vector<std::string> operands;
  std::optional<PythonLibraries> libraries;
  RunRequest request;  // Without workloads and hosts.
};

RunOptions read_run_options(const Arguments& arguments);

// Only rank 0 reads files, so that they need not be on the other hosts.
void read_workloads(const Arguments& arguments, RunOptions& options);
std::optional<std::vector<std::string>> read_expected_hosts(const Arguments& arguments);

}  // namespace shakedown
