// What a vendor needs to accept the return of a device that gives wrong results.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// The name of the finding's folder among its run's files; empty if it has none.
std::string evidence_folder(const pb::Finding& finding);

// That folder's files, each as its name and its text.
std::vector<std::pair<std::string, std::string>> evidence_files(const pb::Report& report,
                                                                const pb::Finding& finding);

}  // namespace shakedown
