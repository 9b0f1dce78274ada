// What the repeats of its failing operation add to a finding of silent corruption.
#pragma once

#include <span>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/repeats/repeat_search.h"

namespace shakedown {

// The device on which an operation was repeated.
struct RepeatedOn {
  Member member;
  std::uint32_t sms = 0;
};

// For an operation that a device is to repeat although nothing was wrong yet.
pb::Finding suspect_operation(const PlannedWorkload& model, const pb::Operation& operation,
                              const Member& member);

// A fault that comes back is the device's. One that does not is transient, unless the replays of
// its round had shown it again.
pb::Finding judge_repeats(pb::Finding finding, const PlannedWorkload& model,
                          const RepeatSearch& search, const RepeatedOn& device);

// `units` are the findings of that workload on the same device.
void name_the_unit(pb::Finding& finding, const Findings& units, const Member& member);

// How many calls a control needs for its silence to mean something.
std::uint64_t calls_of_a_control(const pb::Finding& finding);

struct Control {
  std::uint32_t replica = 0;
  CallTally tally;
};

// If every control has the fault too, and no SM was found, it is the library's.
void judge_controls(pb::Finding& finding, const PlannedWorkload& model, const CallTally& suspect,
                    std::span<const Control> controls);

}  // namespace shakedown
