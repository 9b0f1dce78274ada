// What Python's faulthandler writes.
#pragma once

#include <string>

#include "proto/job.pb.h"
#include "proto/pb.h"

namespace shakedown {

// The stack of the last thread in the text, which is the main one.
pb::Stack parse_stack_dump(const std::string& text, const pb::RankIdentity& rank);

// The fatal signal that the text names, or 0.
int signal_in_dump(const std::string& text);

}  // namespace shakedown
