// What is slower than the hardware allows. One cause slows many measurements, so a run gathers its
// shortfalls, and they become few findings.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/diagnosis/speed/reasons.h"

namespace shakedown {

struct Shortfall {
  Area area = Area::device;
  Members members;
  std::string summary;
  double ratio = 0;  // Of what was expected; 0 if it is a setting that was found, and no speed.
  pb::Finding::Severity severity = pb::Finding::ERROR;
  std::optional<SlowReason> reason;
  std::string workload;
  std::string setting;

  const Members& named() const { return reason ? reason->members : members; }
};
using Shortfalls = std::vector<Shortfall>;

inline bool is_below_floor(const pb::Measurement& measured) {
  return measured.value() < measured.floor();
}

// "tflops is 401, 0.60 of the 664 that healthy hardware reaches".
std::string describe_ratio(const pb::Measurement& measured);

Shortfall make_shortfall(const pb::Measurement& measured, const Members& of,
                         const Topology& topology, const SlowReasons& reasons);

// "node3 GPU 2", or on the network "node3 mlx5_2:1".
std::vector<std::string> name_parts(const Member& member, Area area, const Topology& topology,
                                    const Connections& connections = {});

// One finding for each reason, and without one for each host, or for all if most have it.
Findings gather_shortfalls(const Shortfalls& shortfalls, const Topology& topology,
                           std::size_t hosts);

// Without those whose GPUs all have a THERMAL error, which says the same.
Findings without_the_overheated(Findings shortfalls, const Findings& conditions);

// Set-ups that slow every job, and so are findings whether or not a speed was measured.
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
