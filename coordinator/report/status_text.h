// What `shakedown status` prints. All of it is printable, whatever names the runs have.
#pragma once

#include <string>

#include "coordinator/fleet/observer.h"
#include "proto/service.pb.h"

namespace shakedown {

Progress progress_of(const pb::RunSummary& summary);

std::string describe_runs(const pb::RunList& list);

// What matters most comes first, so that it can be cut to a screen of that many columns.
std::string describe_status(const pb::RunStatus& status, std::size_t columns);

std::string describe_history(const pb::DeviceHistory& history);

}  // namespace shakedown
