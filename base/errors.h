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

// Returns what `read` does, and puts "PLACE: " before the message of its InputError.
template <class Read>
auto with_place(const std::string& place, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(place + ": " + error.what());
  }
}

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

inline constexpr int kExitPass = 0;
inline constexpr int kExitFail = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitInconclusive = 3;

}  // namespace shakedown
