// Links that are slower than others of their kind.
#pragma once

#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/reasons.h"

namespace shakedown {

inline constexpr double kSlowLinkFactor = 1.4;  // Between GPUs.

struct LinkComparison {
  Link link;
  Link typical;
  // Of the measurement with each link by itself. Only one that is `done` can make a finding.
  enum class Retiming : std::uint8_t { none, failed, done } retiming = Retiming::none;
};
using LinkComparisons = std::vector<LinkComparison>;

// Whether the link takes so much longer that it is no noise. docs/speeds.md has the thresholds.
bool is_slow(const LinkComparison& comparison);

// Slowest first. Links are alike if they join the same models by the same kind of path, at the same
// rate. Those whose path is the library's choice are left out.
LinkComparisons compare_links(const std::vector<Link>& links, const Topology& topology);

// The places of the slow links that were not timed again, and that no culprit accounts for.
std::vector<std::size_t> find_open_links(const LinkComparisons& links);

// One finding for each host or replica that the slow links have in common. Of the other slow links,
// those that meet make one finding, with their ends as suspects.
AreaFindings blame_links(const LinkComparisons& links);

}  // namespace shakedown
