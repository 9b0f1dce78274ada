// Links that are slower than others of their kind, and transports that are slower than they need
// be.
#pragma once

#include "coordinator/diagnosis/hardware/hardware.h"
#include "coordinator/diagnosis/speed/meter.h"

namespace shakedown {

struct LinkComparison {
  Link link;
  Link typical;
  // Of the measurement with each link by itself. Only one that is `done` can make a finding.
  enum class Retiming : std::uint8_t { none, failed, done } retiming = Retiming::none;
};
using LinkComparisons = std::vector<LinkComparison>;

// Whether the link takes so much longer that it is no noise. docs/findings.md has the thresholds.
bool is_slow(const LinkComparison& comparison);

// Slowest first. Links are alike if they join the same models in the same way, within a host or
// between two.
LinkComparisons compare_links(const std::vector<Link>& links, const Hardware& hardware);

// The places of the slow links that were not timed again, and that no culprit accounts for.
std::vector<std::size_t> find_open_links(const LinkComparisons& links);

// One finding for each host or replica that the slow links have in common. Of the other slow links,
// those that meet make one finding, with their ends as suspects.
Findings blame_links(const LinkComparisons& links);

// A warning if NCCL joined these hosts by sockets although each has an active InfiniBand port.
Findings judge_transports(const std::vector<std::string>& transports, const Members& members,
                          const Hardware& hardware);

}  // namespace shakedown
