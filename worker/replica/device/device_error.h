#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace shakedown {

// A library's failure, in the library's own terms. what() holds its words.
struct DeviceError : std::runtime_error {
  DeviceError(std::string from, int number, std::string name, const std::string& words,
              std::string in_call)
      : std::runtime_error(words),
        library(std::move(from)),
        code(number),
        status(std::move(name)),
        call(std::move(in_call)) {}

  std::string library;
  int code;
  std::string status;
  std::string call;
};

}  // namespace shakedown
