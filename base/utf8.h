// Protobuf drops a whole message over one string that is not UTF-8, so outside text passes here.
#pragma once

#include <string>
#include <string_view>

namespace shakedown {

// `text` with '?' for each byte that is not UTF-8.
std::string to_utf8(std::string_view text);

}  // namespace shakedown
