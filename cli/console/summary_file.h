// --summary-file: a verdict in a few lines, for a script or for Kubernetes.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "cli/flags/command_line.h"

namespace shakedown {

Flag summary_file_flag();

// Writes in place, since Kubernetes mounts that one file. What is there and is no summary is first
// copied to a new file, and the line that it returns says so. A pipe, a terminal or the program's
// own output gets only the `last` text. Throws std::system_error.
std::string write_summary_file(const std::string& path, const std::string& text, bool last);

// Calls `run`, after taking an earlier PASS out of the summary file that `words` or the environment
// name, however wrong the other words are. If that throws, the file says why.
int with_summary_file(std::span<char*> words, const std::function<int()>& run);

}  // namespace shakedown
