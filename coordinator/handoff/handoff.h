// Tells schedulers which hosts are bad.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "proto/fleet.pb.h"
#include "proto/pb.h"

namespace shakedown {

// How to reach the API server: through kubectl if `url` is empty, and otherwise directly.
struct KubernetesAccess {
  std::string kubeconfig;
  std::string url;
  std::string token_file;  // It is read for each call, because tokens rotate.
  std::string ca_file;
};

// With no target, nothing is handed off.
struct HandoffOptions {
  bool slurm = false;
  std::optional<KubernetesAccess> kubernetes;
  std::string webhook_url;  // A secret.
  // The share of the fleet that may be out, in millionths.
  std::optional<std::uint32_t> most_out;
};

// The hand-off's view of the service. Any thread may call these.
struct HandoffLinks {
  // Every host, with its `handoffs`. Only a BAD or IN_REPAIR one is to be out; the service never
  // gives those states for a cause in software, nor before the cause is settled.
  std::function<std::vector<pb::FleetHost>()> hosts;
  // Replaces a host's `handoffs`, and adds `event` to its history unless that is empty. It is on
  // disk when this returns; if it cannot be, this throws std::runtime_error.
  std::function<void(const std::string& host, const std::vector<pb::Handoff>& handoffs,
                     const std::string& event)>
      record;
  std::function<void(const std::string&)> log;
};

// Keeps the schedulers in step with the hosts' states, on threads of its own.
class Handoff {
 public:
  Handoff(HandoffOptions options, HandoffLinks links);
  ~Handoff();

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace shakedown
