#pragma once

#include <google/protobuf/message.h>

#include <string>

namespace shakedown {

// A workload or a suite as YAML that YamlReader reads back into an equal message.
std::string to_yaml(const google::protobuf::Message& message);

}  // namespace shakedown
