// A spec's NCCL settings as environment variables. The fields of pb::Nccl are the allowed names.
#pragma once

#include <algorithm>
#include <cctype>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "proto/pb.h"
#include "proto/workload.pb.h"

namespace shakedown {

inline constexpr std::size_t kLongestNcclValue = 200;
inline constexpr std::string_view kNcclPunctuation = "_,.:;^=-";  // No slash, and so no path.

inline bool is_nccl_value(std::string_view value) {
  return !value.empty() && value.size() <= kLongestNcclValue &&
         std::ranges::all_of(value, [](unsigned char letter) {
           return std::isalnum(letter) != 0 ||
                  kNcclPunctuation.find(static_cast<char>(letter)) != std::string_view::npos;
         });
}

inline std::map<std::string, std::string> nccl_variables(const pb::Nccl& settings) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  pb::Nccl::GetReflection()->ListFields(settings, &fields);
  std::map<std::string, std::string> variables;
  for (const auto* field : fields)
    variables.emplace(field->name(), pb::Nccl::GetReflection()->GetString(settings, field));
  return variables;
}

}  // namespace shakedown
