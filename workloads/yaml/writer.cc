#include "workloads/yaml/writer.h"

#include <fmt/format.h>
#include <google/protobuf/duration.pb.h>
#include <google/protobuf/util/time_util.h>
#include <yaml-cpp/emitter.h>

#include <vector>

#include "base/scalars.h"
#include "base/text.h"

namespace shakedown {
namespace {

using google::protobuf::Duration;
using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;

// The fields that are set, and the enums that cannot be unset.
std::vector<const Field*> fields_to_write(const Message& message) {
  std::vector<const Field*> fields;
  const auto& access = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    const bool set = field->is_repeated() ? access.FieldSize(message, field) > 0
                                          : access.HasField(message, field);
    const bool always =
        field->enum_type() != nullptr && !field->is_repeated() && !field->has_presence();
    if (set || always) fields.push_back(field);
  }
  return fields;
}

// NOLINTBEGIN(misc-no-recursion): as deep as the .proto's messages.

void write_message(YAML::Emitter& out, const Message& message);

void write_single(YAML::Emitter& out, const Message& message, const Field& field) {
  const auto& access = *message.GetReflection();
  switch (field.cpp_type()) {
    case Field::CPPTYPE_UINT32: out << access.GetUInt32(message, &field); break;
    case Field::CPPTYPE_UINT64: out << format_exact_bytes(access.GetUInt64(message, &field)); break;
    case Field::CPPTYPE_DOUBLE: out << fmt::format("{}", access.GetDouble(message, &field)); break;
    case Field::CPPTYPE_BOOL: out << access.GetBool(message, &field); break;
    case Field::CPPTYPE_STRING: out << access.GetString(message, &field); break;
    case Field::CPPTYPE_ENUM: out << lower_case(access.GetEnum(message, &field)->name()); break;
    case Field::CPPTYPE_MESSAGE: write_message(out, access.GetMessage(message, &field)); break;
    default: throw std::logic_error("no YAML form for " + std::string(field.full_name()));
  }
}

void write_list(YAML::Emitter& out, const Message& message, const Field& field) {
  const auto& access = *message.GetReflection();
  const int size = access.FieldSize(message, &field);
  const bool is_shape =
      field.name() == "input" || field.name() == "shape" || field.name() == "order";
  if (field.cpp_type() == Field::CPPTYPE_UINT32 && size == 1 && !is_shape) {
    out << access.GetRepeatedUInt32(message, &field, 0);
    return;
  }
  const bool is_prose =
      field.name() == "approximated" || field.name() == "left_out" || field.name() == "hazards";
  if (field.message_type() == nullptr && !is_prose) out << YAML::Flow;
  out << YAML::BeginSeq;
  for (int i = 0; i < size; ++i) {
    if (field.cpp_type() == Field::CPPTYPE_UINT32) {
      out << access.GetRepeatedUInt32(message, &field, i);
    } else if (field.cpp_type() == Field::CPPTYPE_DOUBLE) {
      out << fmt::format("{}", access.GetRepeatedDouble(message, &field, i));
    } else if (field.cpp_type() == Field::CPPTYPE_STRING) {
      out << access.GetRepeatedString(message, &field, i);
    } else if (field.cpp_type() == Field::CPPTYPE_ENUM) {
      out << lower_case(access.GetRepeatedEnum(message, &field, i)->name());
    } else {
      write_message(out << YAML::Flow, access.GetRepeatedMessage(message, &field, i));
    }
  }
  out << YAML::EndSeq;
}

void write_message(YAML::Emitter& out, const Message& message) {
  if (const auto* duration = dynamic_cast<const Duration*>(&message)) {
    out << format_duration(std::chrono::milliseconds(
        google::protobuf::util::TimeUtil::DurationToMilliseconds(*duration)));
    return;
  }
  const std::vector<const Field*> fields = fields_to_write(message);
  const auto* choice = fields.size() == 1 ? fields[0]->containing_oneof() : nullptr;
  if (choice != nullptr && choice->name() == "kind" &&
      fields[0]->message_type()->field_count() == 0) {
    out << std::string(fields[0]->name());
    return;
  }
  out << YAML::BeginMap;
  for (const Field* field : fields) {
    out << YAML::Key << std::string(field->name()) << YAML::Value;
    (field->is_repeated() ? write_list : write_single)(out, message, *field);
  }
  out << YAML::EndMap;
}

// NOLINTEND(misc-no-recursion)

}  // namespace

std::string to_yaml(const Message& message) {
  YAML::Emitter out;
  write_message(out, message);
  return std::string(out.c_str()) + "\n";
}

}  // namespace shakedown
