// Single values as people type them, in files and in flags alike. All parsers throw InputError,
// with a message to which the caller adds the place.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace shakedown {

// "8", "+8", "8.0", "1e3" or "1_000".
std::uint64_t parse_whole(std::string_view text, std::uint64_t least, std::uint64_t most);

// "0.2", ".2" or "2e-1"; finite.
double parse_real(std::string_view text);

// true, yes, on or 1, and their opposites, in any case.
bool parse_bool(std::string_view text);

// "500ms", "90s", "1.5m", "1h30m", "2d", or a bare number of seconds; from 1 ms to a year.
std::chrono::milliseconds parse_duration(std::string_view text);
// For a time that may be long, so that a bare number could be meant as hours or days.
std::chrono::milliseconds parse_duration_with_unit(std::string_view text);
std::string format_duration(std::chrono::milliseconds duration);

// "4096", "64KiB", "1.5 GiB" or "10GB". K, M, G and T alone are powers of two, as in nccl-tests.
std::uint64_t parse_bytes(std::string_view text);
// Exactly, in a form that parse_bytes reads.
std::string format_exact_bytes(std::uint64_t bytes);

// The index of `text` among the lower-case `choices`. Case does not matter, and - is _.
std::size_t parse_choice(std::string_view what, std::string_view text,
                         const std::vector<std::string>& choices);

}  // namespace shakedown
