// From slow links between hosts to the ports that make them slow. A link has two ends, and a slow
// switch has many, so each suspect is timed against ports that are known to be fast.
#pragma once

#include <functional>
#include <set>

#include "coordinator/diagnosis/speed/links.h"
#include "coordinator/diagnosis/speed/reasons.h"

namespace shakedown {

struct TestLink {
  Member suspect;
  Member reference;
  std::string port;  // If not empty, the suspect uses this port alone.
};

// Times them side by side, and gives each one's milliseconds, unless it could not be timed.
using TimeLinks = std::function<std::vector<std::optional<double>>(const std::vector<TestLink>&)>;

struct SlowPorts {
  Findings findings;
  std::set<std::uint32_t> replicas;  // Whose slow links they account for.
};

// Looks at the links over RDMA only.
SlowPorts find_slow_ports(const LinkComparisons& links, const Topology& topology,
                          const Connections& connections, const TimeLinks& time);

}  // namespace shakedown
