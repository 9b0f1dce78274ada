// From a report to what is shown of it at a glance.
#pragma once

#include <map>
#include <string>

#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

inline bool is_over(pb::RunSummary::State state) { return state >= pb::RunSummary::FINISHED; }

// For a history, in which the numbers of its replicas mean nothing.
pb::Finding without_lists(pb::Finding finding);

// Without its progress and its revision. It counts as submitted when it started.
pb::RunSummary summarise_run(const pb::Report& report, pb::RunSummary::State state);

// Without the latest readings and the notes.
pb::RunStatus make_status(const pb::RunSummary& summary, const pb::Report& report,
                          bool brief = false);

// What the run adds to the history of each of its devices, by id.
std::map<std::string, pb::DeviceHistory> history_of(const pb::RunSummary& summary,
                                                    const pb::Report& report);

}  // namespace shakedown
