// What the hand-off needs of Slurm or of Kubernetes.
#pragma once

#include <memory>
#include <stdexcept>
#include <stop_token>
#include <string>
#include <vector>

#include "coordinator/handoff/handoff.h"

namespace shakedown {

struct NodeNames {
  std::string name;
  std::vector<std::string> aliases;
};

struct NodeView {
  enum class Hold {
    kAbsent,
    kInService,
    kOurs,
    kOursButDown,  // It has our drain, but Slurm keeps it out for a reason of its own too.
    kOthers,
  };

  std::string node;
  Hold hold = Hold::kAbsent;
  std::string said;     // The scheduler's words for why it is out.
  bool marked = false;  // Something that we wrote is on it.
  std::string version;  // A change fails if the node is no longer at this version.
};

// The node has changed since it was read, and nothing was done.
class NodeChanged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// One thread uses it. Every call has a deadline, and throws std::runtime_error if it fails.
class NodeScheduler {
 public:
  virtual ~NodeScheduler() = default;

  virtual std::vector<NodeNames> nodes(const std::stop_token& stop) = 0;
  virtual NodeView look(const std::string& node, const std::stop_token& stop) = 0;
  // For a node that is in service, or that an earlier call has taken out in part.
  virtual void take_out(const NodeView& view, const std::string& reason,
                        const std::stop_token& stop) = 0;
  // Removes our marks. The node returns to service only if its hold is kOurs.
  virtual void withdraw(const NodeView& view, const std::stop_token& stop) = 0;
};

std::unique_ptr<NodeScheduler> make_slurm();
std::unique_ptr<NodeScheduler> make_kubernetes(KubernetesAccess access);

}  // namespace shakedown
