#include <google/protobuf/util/json_util.h>

#include <stdexcept>

#include "base/errors.h"
#include "base/text.h"
#include "coordinator/report/formats.h"

namespace shakedown {

std::string to_json(const google::protobuf::Message& message, bool indented) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = indented;
  options.preserve_proto_field_names = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) throw std::runtime_error("cannot write JSON: " + status.ToString());
  return json;
}

pb::Report report_from_json(const std::string& json) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  pb::Report report;
  if (trim(json).empty()) throw InputError("not a report: it is empty");
  if (json.starts_with("\xff\xfe") || json.starts_with("\xfe\xff"))
    throw InputError("it is UTF-16 or UTF-32; save it as UTF-8");
  const std::size_t mark = json.starts_with("\xef\xbb\xbf") ? 3 : 0;
  const auto status =
      google::protobuf::util::JsonStringToMessage(json.substr(mark), &report, options);
  if (!status.ok())
    throw InputError("not a report: " + printable(std::string(status.message()).substr(0, 200)));
  if (report.run_id().empty()) throw InputError("not a report: it has no run_id");
  return report;
}

}  // namespace shakedown
