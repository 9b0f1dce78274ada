// Runs the package shakedown_import in the user's Python.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace shakedown {

// `python` is a program or the folder of an environment. What it prints goes to standard error.
// Throws InputError if it does not start, or gives no answer in that time.
std::string ask_python(const std::optional<std::string>& python, const std::string& request,
                       std::chrono::milliseconds timeout);

}  // namespace shakedown
