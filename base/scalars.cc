#include "base/scalars.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

struct Unit {
  std::string_view name;
  std::int64_t milliseconds;
};

// Largest first; of two spellings the first is the one that is printed.
constexpr std::array kUnits = {Unit{"d", 86'400'000}, Unit{"h", 3'600'000}, Unit{"m", 60'000},
                               Unit{"min", 60'000},   Unit{"s", 1000},      Unit{"sec", 1000},
                               Unit{"ms", 1}};

template <class Number>
std::optional<Number> parse_all(std::string_view text) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// Removes and returns the leading run of those characters.
std::string_view take(std::string_view& text, std::string_view characters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(characters));
  text = trim(text.substr(run.size()));
  return run;
}

std::optional<double> milliseconds_in(std::string_view text) {
  if (const auto seconds = parse_all<double>(text)) return *seconds * 1000;
  double total = 0;
  do {
    const auto amount = parse_all<double>(take(text, "0123456789."));
    const auto* unit =
        std::ranges::find(kUnits, take(text, "abcdefghijklmnopqrstuvwxyz"), &Unit::name);
    if (!amount || unit == kUnits.end()) return std::nullopt;
    total += *amount * static_cast<double>(unit->milliseconds);
  } while (!text.empty());
  return total;
}

}  // namespace

std::uint64_t parse_whole(std::string_view text, std::uint64_t least, std::uint64_t most) {
  std::string digits(trim(text));
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  std::optional<std::uint64_t> value = parse_all<std::uint64_t>(digits);
  // "1.000" is a thousand in much of the world, so it is not taken for one.
  const bool ambiguous = digits.size() > 4 && digits.ends_with(".000");
  if (const auto real = parse_all<double>(digits); !value && real && !ambiguous) {
    constexpr double kExactLimit = 0x1p53;
    if (*real >= 0 && *real < kExactLimit && *real == std::floor(*real)) {
      value = static_cast<std::uint64_t>(*real);
    }
  }
  if (!value || *value < least || *value > most) {
    throw InputError(
        fmt::format("needs a whole number from {} to {}, not {}", least, most, quote(text)));
  }
  return *value;
}

double parse_real(std::string_view text) {
  std::string_view digits = trim(text);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  const std::optional<double> value = parse_all<double>(digits);
  if (!value || !std::isfinite(*value))
    throw InputError("needs a number such as 0.2, not " + quote(text));
  return *value;
}

bool parse_bool(std::string_view text) {
  const std::string word = lower_case(trim(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  throw InputError("needs true or false, not " + quote(text));
}

std::chrono::milliseconds parse_duration(std::string_view text) {
  constexpr double kYear = 365.0 * 86'400'000;
  const std::optional<double> total = milliseconds_in(lower_case(trim(text)));
  if (!total || std::isnan(*total) || *total < 1 || *total > kYear) {
    throw InputError("needs a time from 1ms to 365d, such as 90s, 10m or 1h30m, not " +
                     quote(text));
  }
  return std::chrono::milliseconds(std::llround(*total));
}

std::chrono::milliseconds parse_duration_with_unit(std::string_view text) {
  const std::chrono::milliseconds time = parse_duration(text);
  if (parse_all<double>(trim(text)))
    throw InputError(fmt::format("needs a unit, as in {0}s, {0}min, {0}h or {0}d", trim(text)));
  return time;
}

std::string format_duration(std::chrono::milliseconds duration) {
  const auto* unit = std::ranges::find_if(kUnits, [&](const Unit& candidate) {
    return duration.count() % candidate.milliseconds == 0;
  });
  return fmt::format("{}{}", duration.count() / unit->milliseconds, unit->name);
}

std::uint64_t parse_bytes(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  const std::size_t start = lower.find_last_of("0123456789.") + 1;
  std::string_view unit = trim(std::string_view(lower).substr(start));
  const std::size_t prefix =
      unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit[0]);
  if (prefix != std::string::npos) unit.remove_prefix(1);
  const bool binary = prefix != std::string::npos && (unit == "i" || unit == "ib");
  if (start == 0 || (!unit.empty() && unit != "b" && !binary))
    throw InputError("needs a size such as 4096, 64KiB or 1.5GiB, not " + quote(text));
  if (prefix == std::string::npos)
    return parse_whole(lower.substr(0, start), 0, std::uint64_t{1} << 50);
  const double bytes =
      parse_real(lower.substr(0, start)) * std::pow(unit == "b" ? 1000 : 1024, prefix + 1);
  if (bytes < 0 || bytes > 0x1p50)
    throw InputError("needs a size from 0 to 1024TiB, not " + quote(text));
  return static_cast<std::uint64_t>(bytes);
}

std::string format_exact_bytes(std::uint64_t bytes) {
  const char* unit = "";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return std::to_string(bytes) + unit;
}

std::size_t parse_choice(std::string_view what, std::string_view text,
                         const std::vector<std::string>& choices) {
  const auto plain = [](std::string word) {
    std::ranges::replace(word, '-', '_');
    return word;
  };
  const auto found = std::ranges::find(choices, plain(lower_case(trim(text))), plain);
  if (found == choices.end()) throw InputError(unknown_name(what, text, choices));
  return found - choices.begin();
}

}  // namespace shakedown
