#pragma once

#include <string>

#include "base/text.h"
#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

// What is lost when NVML does not work, or does not know a GPU.
inline constexpr const char* kAllOfNvml =
    "Temperature, power, clocks, error counters and Xid events";

// For the report's `not_covered`.
inline pb::Unread make_unread(const std::string& what, const std::string& why) {
  pb::Unread unread;
  unread.set_what(to_utf8(what));
  unread.set_why(to_utf8(why));
  return unread;
}

}  // namespace shakedown
