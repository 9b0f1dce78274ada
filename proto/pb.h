#pragma once

namespace shakedown {

// The generated messages. Headers that only pass them on declare them and skip protobuf's headers.
namespace v1 {}
namespace pb = v1;

}  // namespace shakedown
