#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// With the .proto's field names, and with zeros and empty lists written out.
std::string to_json(const pb::Report& report);

}  // namespace shakedown
