// A finding, for a person at a terminal.
#pragma once

#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// "Silent corruption in fc1, forward, step 4, on replica 1 (node1, GPU 1)."
std::string describe_briefly(const pb::Report& report, const pb::Finding& finding);

// Its part of the closing text. `directory` is where the files are, and empty if there are none.
std::string describe_finding(const pb::Report& report, const pb::Finding& finding,
                             const std::string& directory);

// What the rest of that text shares with it.

// Indented, and broken between words.
std::string paragraph(const std::string& text, const std::string& lead = "  ");
std::vector<std::string> shortened(std::vector<std::string> items);
bool on_cpu(const pb::Report& report);

}  // namespace shakedown
