// A report in the formats that other programs read.
#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/report.pb.h"
#include "proto/service.pb.h"

namespace shakedown {

// With the .proto's field names, and with zeros and empty lists written out.
std::string to_json(const google::protobuf::Message& message, bool indented = true);

// Fields that this version does not know are left out. Throws InputError.
pb::Report report_from_json(const std::string& json);

// A case for the run, for each workload and for each host, and a skipped one for each thing that
// was not covered. Only a run that has passed has no failure and no error.
std::string to_junit(const pb::Report& report);

// As the Open Compute Project's diagnostic output 2.0: one step for each workload, and a last one
// for the hosts.
std::string to_ocp(const pb::Report& report);

// The web page: one document that loads nothing, and runs no script but its own.

// It asks its server for all that it shows.
std::string make_live_page();

// It holds one run.
std::string make_report_page(const pb::PageData& page_data, const pb::Report& report);

// The JSON from which the page shows a run's version, command line, criteria and first page.
std::string criteria_json(const pb::Report& report);

// The part of it for that first page, which somebody signs.
std::string sign_off_json(const pb::Report& report);

// The files of page/, which the build compiles in.
extern const char* const kPageStyle;
extern const char* const kPageScript;

}  // namespace shakedown
