// Links that are slower than others of their kind, and transports that are slower than they need
// be.
#pragma once

#include "coordinator/diagnosis/hardware.h"
#include "coordinator/diagnosis/meter.h"

namespace shakedown {

struct SlowLink {
  Link link;
  Link typical;
};

// Whether the first takes so much longer that it is no noise. docs/findings.md has the thresholds.
bool is_slower(const Link& link, const Link& typical);

// Slowest first. Links are alike if they join the same models in the same way, within a host or
// between two.
std::vector<SlowLink> find_slow_links(const std::vector<Link>& links, const Hardware& hardware);

// `confirmed` are those of `slow` that were slow by themselves too, with those times. A host or a
// replica is named if it has several links and all are slow; otherwise the two ends are suspects.
Findings blame_links(const std::vector<SlowLink>& confirmed, const std::vector<SlowLink>& slow,
                     const std::vector<Link>& links);

// A warning if NCCL joined these hosts by sockets although each has an active InfiniBand port.
Findings judge_transports(const std::vector<std::string>& transports, const Members& members,
                          const Hardware& hardware);

}  // namespace shakedown
