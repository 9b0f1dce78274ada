// The changes that might let a failing workload pass. None is reported before it has been run.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "proto/workload.pb.h"
#include "workloads/graph/graph.h"

namespace shakedown {

struct Remedy {
  // From the least sacrifice to the greatest.
  enum class Kind { order, even_batch, nchw, fp32, batch, native };

  Kind kind = Kind::native;
  std::string change;  // For a table: "NCHW".
  std::string advice;  // "use the NCHW layout".
  pb::Train train;
};

// Nothing if it would change nothing, or make the workload invalid. `layer` is the one that fails,
// and `batch` is the one to try, for each replica.
std::optional<Remedy> make_remedy(Remedy::Kind kind, const pb::Train& train, std::uint32_t replicas,
                                  const std::string& layer, std::int64_t batch = 0);

// Nothing for an invalid spec.
std::optional<Graph> try_graph(const pb::Train& train, Role role = {});

}  // namespace shakedown
