// The web page: one document that loads nothing, and runs no script but its own.
#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

// It asks its server for all that it shows.
std::string make_live_page();

// It holds one run.
std::string make_report_page(const pb::PageData& page_data, const pb::Report& report);

// The JSON from which the page shows a run's version, command line and criteria.
std::string criteria_json(const pb::Report& report);

}  // namespace shakedown
