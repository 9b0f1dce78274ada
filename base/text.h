// Wording that messages share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);

// As std::getline reads them: a separator at the very end begins no further part.
std::vector<std::string> split_on(char separator, std::string_view text);

// `text` with '?' for each byte that is not UTF-8. Protobuf drops a whole message over one string
// that is not UTF-8, so outside text passes here.
std::string to_utf8(std::string_view text);

// `text` with control characters and no-break spaces as escapes: they show, and steer no terminal.
std::string printable(std::string_view text);

// Printable, in double quotes, and cut if it is long.
std::string quote(std::string_view text);

// `unknown field "bacth"; did you mean "batch"? (valid: ...)`, where `what` is "field".
std::string unknown_name(std::string_view what, std::string_view name,
                         const std::vector<std::string>& valid);

// Printable lines of about 100 columns, broken between words. The first begins with `lead` and the
// others with `indent`.
std::string wrap(const std::string& text, const std::string& lead, const std::string& indent);

// "1 step", "1,200 steps".
std::string counted(std::int64_t count, std::string_view noun);
std::string with_commas(std::int64_t number);

// "72 bytes", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace shakedown
