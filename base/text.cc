#include "base/text.h"

#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <mutex>
#include <numeric>
#include <sstream>
#include <utility>

#include "base/file_descriptor.h"

namespace shakedown {
namespace {

constexpr std::size_t kLongestQuote = 80;
constexpr std::size_t kLongestList = 16;
// Opened at the start, since a later error may be that no file can be opened.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function does not throw.
iconv_t converter = iconv_open("UTF-32LE", "UTF-8");

// Insertions, deletions, replacements and swaps of neighbours that turn one name into the other.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> two_back(b.size() + 1);
  std::vector<std::size_t> previous(b.size() + 1);
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_back = std::exchange(previous, row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({replaced, previous[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_back[j - 2] + 1);
      }
    }
  }
  return row.back();
}

// A name that holds the other whole ("batch" and "batch_size") is as near as a slip of one letter.
const std::string& nearest(std::string_view name, const std::vector<std::string>& valid) {
  const std::string typed = lower_case(name.substr(0, kLongestQuote));
  const auto distance = [&](const std::string& candidate) {
    const std::string other = lower_case(candidate.substr(0, kLongestQuote));
    const std::size_t edits = edit_distance(typed, other);
    const bool nested =
        std::min(typed.size(), other.size()) >= 3 &&
        (typed.find(other) != std::string::npos || other.find(typed) != std::string::npos);
    return std::pair{nested ? std::min<std::size_t>(edits, 1) : edits, edits};
  };
  return *std::ranges::min_element(valid, {}, distance);
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return result;
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string> split_on(char separator, std::string_view text) {
  std::vector<std::string> parts;
  for (std::size_t at = 0; at < text.size(); at += parts.back().size() + 1)
    parts.emplace_back(text.substr(at, text.find(separator, at) - at));
  return parts;
}

// UTF-32 holds every character and nothing else, so iconv stops at each byte that is not UTF-8.
std::string to_utf8(std::string_view text) {
  static std::mutex mutex;
  check_system(reinterpret_cast<std::intptr_t>(converter), "iconv_open");
  const std::lock_guard lock(mutex);
  std::string result(text);
  std::vector<char> unused(4 * (text.size() + 1));
  char* in = result.data();
  char* out = unused.data();
  for (std::size_t left = text.size(), room = unused.size();
       iconv(converter, &in, &left, &out, &room) != 0 && left > 0;)
    *in = '?';
  return result;
}

std::string printable(std::string_view text) {
  const std::string valid = to_utf8(text);
  std::string result;
  for (std::size_t at = 0; at < valid.size(); ++at) {
    // U+0080 to U+00A0 are 0xc2 and then their own number.
    const bool high = valid[at] == '\xc2' && static_cast<unsigned char>(valid[at + 1]) <= 0xa0;
    if (high) ++at;
    const auto code = static_cast<unsigned char>(valid[at]);
    result +=
        high || code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : valid.substr(at, 1);
  }
  return result;
}

std::string quote(std::string_view text) {
  return fmt::format("\"{}{}\"", printable(text.substr(0, kLongestQuote)),
                     text.size() > kLongestQuote ? "..." : "");
}

std::string unknown_name(std::string_view what, std::string_view name,
                         const std::vector<std::string>& valid) {
  std::string message = fmt::format("unknown {} {}", what, quote(name));
  if (valid.empty()) return message + "; there are none here";
  message += fmt::format("; did you mean {}?", quote(nearest(name, valid)));
  if (valid.size() <= kLongestList) {
    message += printable(fmt::format(" (valid: {})", fmt::join(valid, ", ")));
  }
  return message;
}

std::string wrap(const std::string& text, const std::string& lead, const std::string& indent) {
  constexpr std::size_t kWidth = 100;
  std::string result;
  std::string line = lead;
  std::istringstream words(text);
  bool empty = true;
  for (std::string word; words >> word; empty = false) {
    if (!empty && line.size() + 1 + word.size() > kWidth) {
      result += std::exchange(line, indent) + "\n";
    } else if (!empty) {
      line += " ";
    }
    line += printable(word);
  }
  return result + line + "\n";
}

std::string counted(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string with_commas(std::int64_t number) {
  std::string digits = std::to_string(number);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return counted(static_cast<std::int64_t>(bytes), "byte");
  constexpr std::array kByteUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kByteUnits.at(unit));
}

}  // namespace shakedown
