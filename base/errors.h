#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace shakedown {

// A wrong flag or file. The message names the place; the program exits with 2.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A wrong field of a spec. Whoever read the spec adds the file and the line.
class SpecError : public InputError {
 public:
  SpecError(std::string field, const std::string& problem)
      : InputError(problem), field_(std::move(field)) {}

  // A path such as "train.layers[2].conv2d.out".
  const std::string& field() const { return field_; }

 private:
  std::string field_;
};

}  // namespace shakedown
