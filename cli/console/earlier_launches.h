#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "coordinator/run/resumption.h"

namespace shakedown {

// The reports in --out that the burn-in with this first report may resume, the newest first. `say`
// hears of one that cannot be read.
std::vector<ReportPointer> read_earlier_launches(
    const std::filesystem::path& out, const pb::Report& first,
    const std::function<void(const std::string&)>& say);

}  // namespace shakedown
