#pragma once

#include <filesystem>
#include <vector>

#include "coordinator/run/resumption.h"

namespace shakedown {

// The reports in --out that the burn-in with this first report may resume, the newest first.
std::vector<ReportPointer> read_earlier_launches(const std::filesystem::path& out,
                                                 const pb::Report& first);

}  // namespace shakedown
