#include "coordinator/report/json.h"

#include <google/protobuf/util/json_util.h>

#include <stdexcept>

namespace shakedown {

std::string to_json(const pb::Report& report) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(report, &json, options);
  if (!status.ok())
    throw std::runtime_error("cannot write the report as JSON: " + status.ToString());
  return json;
}

}  // namespace shakedown
