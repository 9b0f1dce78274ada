#pragma once

#include <google/protobuf/message.h>

#include <map>
#include <string>

#include "base/errors.h"
#include "workloads/yaml/tree.h"

namespace shakedown {

// Fills a message from YAML by reflection, so a new field in a .proto needs no code here.
// It remembers where each field came from. Everything throws InputError.
class YamlReader {
 public:
  explicit YamlReader(google::protobuf::Message& message) : root_(message) {}

  void read(const YamlNode& document, const Source& source);

  // Applies "train.batch=8". A list's element goes by its index or its name, as in
  // "train.layers.net.resnet.depth=18"; the value is YAML.
  void set(const std::string& assignment, const Source& source);

  // The error, preceded by the place of its field or of the nearest field around it.
  InputError locate(const SpecError& error) const;

 private:
  using Message = google::protobuf::Message;
  using Field = google::protobuf::FieldDescriptor;

  void read_message(const YamlNode& node, Message& message, const std::string& path);
  void read_field(const YamlNode& node, Message& message, const Field& field,
                  const std::string& path);
  void read_value(const YamlNode& node, Message& message, const Field& field, int index,
                  const std::string& path);
  void assign(Message& message, const std::string& path, std::string_view rest,
              const YamlNode& value);
  void note(const std::string& path, int line);

  Message& root_;
  Source source_;
  std::map<std::string, std::string> places_;  // By field path.
};

}  // namespace shakedown
