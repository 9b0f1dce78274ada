// What a client's request can fail with, besides InputError and StoreError.
#pragma once

#include "base/errors.h"

namespace shakedown {

class NotFound : public InputError {
 public:
  using InputError::InputError;
};

// A stated limit has been reached.
class Overload : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace shakedown
