#include "workloads/yaml/reader.h"

#include <fmt/format.h>
#include <google/protobuf/duration.pb.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <limits>

#include "base/scalars.h"
#include "base/text.h"

namespace shakedown {
namespace {

using google::protobuf::Duration;
using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;
using Kind = YamlNode::Kind;

// For `index`: a field that is not a list, or a new element of one that is.
constexpr int kNoIndex = -1;

std::string child(const std::string& path, std::string_view name) {
  return path.empty() ? printable(name) : path + "." + printable(name);
}

std::string element(const std::string& path, int index) {
  return fmt::format("{}[{}]", path, index);
}

bool is_scalar(const Field& field) {
  return field.message_type() == nullptr || field.message_type() == Duration::descriptor();
}

const Field& find_field(const Message& message, const std::string& name, const std::string& path) {
  const auto* type = message.GetDescriptor();
  if (const Field* field = type->FindFieldByName(name)) return *field;
  std::vector<std::string> names(type->field_count());
  for (int i = 0; i < type->field_count(); ++i) names[i] = type->field(i)->name();
  throw SpecError(path, unknown_name("field", name, names));
}

int parse_enum(const Field& field, const std::string& text) {
  const auto* type = field.enum_type();
  std::vector<std::string> names(type->value_count());
  for (int i = 0; i < type->value_count(); ++i) names[i] = lower_case(type->value(i)->name());
  return type->value(static_cast<int>(parse_choice("value", text, names)))->number();
}

// Lists hold numbers, strings, choices or messages; no spec has a list of other scalars.
void store(const std::string& text, Message& message, const Field& field, int index) {
  const auto& access = *message.GetReflection();
  switch (field.cpp_type()) {
    case Field::CPPTYPE_UINT32: {
      const auto value = static_cast<std::uint32_t>(
          parse_whole(text, 0, std::numeric_limits<std::uint32_t>::max()));
      if (index != kNoIndex) return access.SetRepeatedUInt32(&message, &field, index, value);
      if (field.is_repeated()) return access.AddUInt32(&message, &field, value);
      return access.SetUInt32(&message, &field, value);
    }
    case Field::CPPTYPE_STRING:
      if (index != kNoIndex) return access.SetRepeatedString(&message, &field, index, text);
      if (field.is_repeated()) return access.AddString(&message, &field, text);
      return access.SetString(&message, &field, text);
    case Field::CPPTYPE_DOUBLE:
      if (index != kNoIndex)
        return access.SetRepeatedDouble(&message, &field, index, parse_real(text));
      if (field.is_repeated()) return access.AddDouble(&message, &field, parse_real(text));
      return access.SetDouble(&message, &field, parse_real(text));
    case Field::CPPTYPE_BOOL: return access.SetBool(&message, &field, parse_bool(text));
    case Field::CPPTYPE_UINT64: return access.SetUInt64(&message, &field, parse_bytes(text));
    case Field::CPPTYPE_ENUM: {
      const int value = parse_enum(field, text);
      if (index != kNoIndex) return access.SetRepeatedEnumValue(&message, &field, index, value);
      if (field.is_repeated()) return access.AddEnumValue(&message, &field, value);
      return access.SetEnumValue(&message, &field, value);
    }
    case Field::CPPTYPE_MESSAGE:
      return access.MutableMessage(&message, &field)
          ->CopyFrom(google::protobuf::util::TimeUtil::MillisecondsToDuration(
              parse_duration(text).count()));
    default: throw std::logic_error("no YAML form for " + std::string(field.full_name()));
  }
}

// Removes the first part of "a.b" or "a[2].b", with the separator after it.
std::string take_part(std::string_view& rest, std::size_t length) {
  std::string part(rest.substr(0, length));
  rest.remove_prefix(part.size());
  rest.remove_prefix(std::min(rest.find_first_not_of(".[]"), rest.size()));
  return part;
}

std::string take_part(std::string_view& rest) { return take_part(rest, rest.find_first_of(".[]")); }

// Removes the index or the name that `rest` starts with. Names may hold dots: the longest wins.
int take_element(const Message& message, const Field& list, std::string_view& rest,
                 const std::string& path) {
  const int size = message.GetReflection()->FieldSize(message, &list);
  const Field* name_field =
      is_scalar(list) ? nullptr : list.message_type()->FindFieldByName("name");
  std::vector<std::string> names;
  int found = kNoIndex;
  std::size_t length = 0;
  for (int i = 0; i < size; ++i) {
    std::vector<std::string> spellings = {std::to_string(i)};
    if (name_field != nullptr) {
      const Message& item = message.GetReflection()->GetRepeatedMessage(message, &list, i);
      const std::string name = item.GetReflection()->GetString(item, name_field);
      if (!name.empty()) spellings.push_back(name);
    }
    names.push_back(spellings.back());
    for (const std::string& spelling : spellings) {
      const bool whole =
          rest.find_first_of(".]", spelling.size()) == spelling.size() || rest == spelling;
      if (!rest.starts_with(spelling) || !whole || spelling.size() < length) continue;
      found = i;
      length = spelling.size();
    }
  }
  if (found == kNoIndex) throw SpecError(path, unknown_name("element", take_part(rest), names));
  take_part(rest, length);
  return found;
}

}  // namespace

void YamlReader::read(const YamlNode& document, const Source& source) {
  source_ = source;
  note("", document.line);
  try {
    if (document.kind == Kind::null) throw SpecError("", "the file is empty");
    if (document.kind != Kind::map) throw SpecError("", "needs fields such as name: and train:");
    read_message(document, root_, "");
  } catch (const SpecError& error) {
    throw locate(error);
  }
}

void YamlReader::set(const std::string& assignment, const Source& source) {
  source_ = source;
  const std::size_t equals = assignment.find('=');
  try {
    if (equals == std::string::npos) throw SpecError("", "needs FIELD=VALUE, as in train.batch=8");
    assign(root_, "", trim(std::string_view(assignment).substr(0, equals)),
           *parse_yaml(assignment.substr(equals + 1), source));
  } catch (const SpecError& error) {
    throw InputError(fmt::format("{}: {}", source.at(1), error.what()));
  }
}

InputError YamlReader::locate(const SpecError& error) const {
  std::string known = error.field();
  while (!places_.contains(known)) {
    const std::size_t cut = known.find_last_of(".[");
    known.resize(cut == std::string::npos ? 0 : cut);
  }
  const std::string field = error.field().empty() ? "" : error.field() + ": ";
  return InputError{fmt::format("{}: {}{}", places_.at(known), field, error.what())};
}

// The recursion of these is as deep as the .proto's messages, whatever the file holds.
// NOLINTBEGIN(misc-no-recursion)

void YamlReader::read_message(const YamlNode& node, Message& message, const std::string& path) {
  const auto* kind = message.GetDescriptor()->FindOneofByName("kind");
  if (node.kind == Kind::scalar && kind != nullptr) {  // `relu` is short for `relu: {}`.
    std::vector<std::string> names(kind->field_count());
    for (int i = 0; i < kind->field_count(); ++i) names[i] = kind->field(i)->name();
    try {
      const auto chosen = static_cast<int>(parse_choice("kind", node.text, names));
      message.GetReflection()->MutableMessage(&message, kind->field(chosen));
    } catch (const InputError& error) {
      throw SpecError(path, error.what());
    }
    return;
  }
  if (node.kind == Kind::scalar || node.kind == Kind::list) {
    throw SpecError(path, "needs fields, as in {field: value}");
  }
  for (const YamlNode::Entry& entry : node.entries) {
    const std::string field_path = child(path, entry.key);
    note(field_path, entry.line);
    const Field& field = find_field(message, entry.key, field_path);
    if (const auto* choice = field.containing_oneof()) {
      if (const Field* other = message.GetReflection()->GetOneofFieldDescriptor(message, choice)) {
        throw SpecError(field_path,
                        fmt::format("cannot be combined with {}; keep one", other->name()));
      }
    }
    read_field(*entry.value, message, field, field_path);
  }
}

void YamlReader::read_field(const YamlNode& node, Message& message, const Field& field,
                            const std::string& path) {
  if (!field.is_repeated()) return read_value(node, message, field, kNoIndex, path);
  if (node.kind != Kind::list) {
    if (!is_scalar(field)) throw SpecError(path, "needs a list");
    return read_value(node, message, field, kNoIndex, path);  // `kernel: 3` is `kernel: [3]`.
  }
  int index = 0;
  for (const YamlNode::Pointer& item : node.items) {
    const std::string item_path = element(path, index++);
    // An empty item has the position of whatever follows it.
    note(item_path, item->kind == Kind::null ? node.line : item->line);
    read_value(*item, message, field, kNoIndex, item_path);
  }
}

void YamlReader::read_value(const YamlNode& node, Message& message, const Field& field, int index,
                            const std::string& path) {
  const auto& access = *message.GetReflection();
  if (!is_scalar(field)) {
    Message* target = index != kNoIndex     ? access.MutableRepeatedMessage(&message, &field, index)
                      : field.is_repeated() ? access.AddMessage(&message, &field)
                                            : access.MutableMessage(&message, &field);
    target->Clear();
    return read_message(node, *target, path);
  }
  if (node.kind == Kind::null) throw SpecError(path, "needs a value");
  if (node.kind != Kind::scalar) throw SpecError(path, "needs a single value");
  try {
    store(node.text, message, field, index);
  } catch (const InputError& error) {
    throw SpecError(path, error.what());
  }
}

void YamlReader::assign(Message& message, const std::string& path, std::string_view rest,
                        const YamlNode& value) {
  const auto& access = *message.GetReflection();
  const std::string name = take_part(rest);
  const Field& field = find_field(message, name, path);
  std::string target = child(path, field.name());
  int index = kNoIndex;
  if (field.is_repeated() && !rest.empty()) {
    index = take_element(message, field, rest, target);
    target = element(target, index);
  }
  if (rest.empty()) {
    std::erase_if(places_, [&](const auto& place) {
      return place.first.starts_with(target + ".") || place.first.starts_with(target + "[");
    });
    note(target, 1);
    if (index != kNoIndex) return read_value(value, message, field, index, target);
    access.ClearField(&message, &field);
    return read_field(value, message, field, target);
  }
  if (is_scalar(field)) throw SpecError(target, target + " is a single value and has no fields");
  if (const auto* choice = field.containing_oneof()) {
    const Field* other = access.GetOneofFieldDescriptor(message, choice);
    if (other != nullptr && other != &field) {
      throw SpecError(target, fmt::format("this is a {}, not a {}", other->name(), field.name()));
    }
  }
  assign(index == kNoIndex ? *access.MutableMessage(&message, &field)
                           : *access.MutableRepeatedMessage(&message, &field, index),
         target, rest, value);
}

// NOLINTEND(misc-no-recursion)

void YamlReader::note(const std::string& path, int line) { places_[path] = source_.at(line); }

}  // namespace shakedown
