#pragma once

#include <string>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// With the .proto's field names, and with zeros and empty lists written out.
std::string to_json(const google::protobuf::Message& message, bool indented = true);

// Fields that this version does not know are left out. Throws InputError.
pb::Report report_from_json(const std::string& json);

}  // namespace shakedown
