// Which devices and GPU libraries a host has, and which of the devices are a worker's.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "worker/agent/launch/greeting.h"
#include "worker/agent/replicas/python_libraries.h"

namespace shakedown {

// Whether there is any sign of one, usable or not. It loads no driver.
bool has_nvidia_device(const std::filesystem::path& root = "/");

// The indices of a worker's share of the GPUs that it sees. With more workers than GPUs, they
// share.
std::vector<int> deal_gpus(int gpus, const LocalRank& position);

// The replicas that a worker has on the CPU unless --replicas says otherwise.
inline int default_cpu_replicas(const LocalRank& position) { return position.launched ? 1 : 3; }

struct WorkerConfig {
  LocalRank position;
  std::string host;
  std::string backend;
  std::optional<int> replicas;
  std::chrono::milliseconds timeout{60'000};
  std::optional<PythonLibraries> libraries;
  bool fell_back = false;                             // To the CPU, for want of a GPU.
  std::filesystem::path host_root = "/";              // Has the host's sys/ and dev/.
  std::chrono::milliseconds health_interval{60'000};  // Of an idle worker's checks; 0 for none.
};

// Asks the replica program for the devices, since the worker itself must not load CUDA.
pb::Hello make_hello(const WorkerConfig& config, const std::stop_token& stop);

// The part of make_hello that follows the asking.
void fill_slots(const WorkerConfig& config, const pb::DeviceList& found, pb::Hello& hello);

// What the GPU replica's program says of the libraries that it loads on this host: lines of a name,
// a tab and a version. Throws std::runtime_error with the reason if there is none, or it does not
// run.
std::string ask_for_gpu_libraries();

}  // namespace shakedown
