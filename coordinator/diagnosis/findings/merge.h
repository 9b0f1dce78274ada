// One fault is one finding, however many trials and rules have seen it.
#pragma once

#include "coordinator/diagnosis/findings/findings.h"

namespace shakedown {

// Whether the data went wrong, or missing, between the replicas.
bool is_collective(const pb::Finding& finding);

// Whether it is such a fault, with nobody named.
bool needs_regrouping(const pb::Finding& finding);

// Removes from a round's findings those that an earlier round's explain: a fault that lasts shows
// again in the rounds that were under way.
void drop_repeats(Findings& later, const Findings& earlier);

// Adds the findings of one trial, with the run's numbers, but for those that say nothing new. One
// with culprits replaces those that only suspected them.
void add_findings(Findings& known, const Findings& fresh);

// `conditions` are findings about hardware and workers, which hold whatever ran. Each takes in the
// findings that it explains, and their place.
Findings explain_by(const Findings& conditions, Findings findings);

}  // namespace shakedown
