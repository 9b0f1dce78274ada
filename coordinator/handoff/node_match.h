// Which of a scheduler's nodes a host is.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "coordinator/handoff/scheduler.h"

namespace shakedown {

// A host's own name counts for more than its aliases, and so does a node's. A name may have more or
// less of a domain than the other side's, but never another. The result is always a name that the
// scheduler itself has listed.
class NodeMatcher {
 public:
  NodeMatcher(const std::vector<NodeNames>& hosts, const std::vector<NodeNames>& nodes);

  // Throws std::runtime_error if there is none, or if the choice would be a guess.
  std::string node_of(const std::string& host) const;

 private:
  struct Fit {
    int distance = 0;  // 0 for equal names.
    std::vector<std::string> nodes;
    std::vector<std::string> aliases;  // The host's.
  };

  std::map<std::string, Fit> fits_;  // By host.
};

}  // namespace shakedown
