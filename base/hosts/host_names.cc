#include "base/hosts/host_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/hosts/ip_address.h"
#include "base/text.h"

namespace shakedown {
namespace {

constexpr auto kNone = std::string_view::npos;
// Some hostfiles repeat each host once for each of its cores.
constexpr std::size_t kMostWritten = 16 * kMostHosts;
constexpr std::size_t kMostDigits = 18;

constexpr std::array kLocalhost = {"localhost",     "localhost.localdomain",
                                   "localhost4",    "localhost6",
                                   "ip6-localhost", "127.0.0.1",
                                   "127.0.1.1",     "::1"};
constexpr std::array kFileEndings = {".txt", ".csv", ".tsv", ".json", ".yaml", ".yml",
                                     ".lst", ".cfg", ".ini", ".log",  ".conf", ".dat"};

bool has_only(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == kNone;
}

bool is_number(std::string_view text) {
  return has_only(text, "0123456789") && text.size() <= kMostDigits;
}

InputError not_a_host(std::string_view word, std::string_view why = "") {
  return InputError(
      fmt::format("{} is not a host name{}{}", quote(word), why.empty() ? "" : ": ", why));
}

InputError too_many() {
  return InputError("a list can name at most " + counted(kMostHosts, "host"));
}

void check_name(const std::string& name) {
  if (is_ip_address(name)) return;
  const std::string lower = lower_case(name);
  if (lower.find('/') != kNone ||
      std::ranges::any_of(kFileEndings, [&](const char* end) { return lower.ends_with(end); }))
    throw not_a_host(name, "it looks like a file name");
  if (has_only(lower, "0123456789.")) throw not_a_host(name, "it is not an IP address either");
  if (!has_only(lower, "abcdefghijklmnopqrstuvwxyz0123456789.-_") || lower.starts_with('-') ||
      lower.starts_with('.') || lower.ends_with('.') || lower.find("..") != kNone)
    throw not_a_host(name);
}

// Leaves out "user@", and MPICH's ":8" with whatever follows that.
std::string_view host_of(std::string_view word) {
  std::string_view host = word.substr(word.find('@') + 1);
  if (is_ip_address(std::string(host))) return host;
  std::size_t end = host.find(':');
  // A range of IPv6 addresses, as in "fd00::[1-4]".
  if (const std::size_t open = host.find('['); open != kNone && end < open) return host;
  std::string_view name = host.substr(0, end);
  if (const std::size_t close = host.find(']');
      host.starts_with('[') && close != kNone && end < close) {
    name = host.substr(1, close - 1);
    end = close + 1 < host.size() ? close + 1 : kNone;
    if (!is_ip_address(std::string(name))) throw not_a_host(word);
  }
  if (end == kNone) return name;
  const std::string_view rest = host.substr(end + 1);
  const std::size_t more = rest.find(':');
  if (host[end] != ':' || !is_number(rest.substr(0, more)) ||
      (more != kNone && rest.find('=') == kNone))
    throw not_a_host(word);
  return name;
}

// "08-10,7". As in Slurm, each number is as wide as the first of its range.
std::vector<std::string> expand_numbers(std::string_view ranges, std::string_view word,
                                        std::size_t most) {
  std::vector<std::string> numbers;
  for (std::size_t at = 0; at <= ranges.size();) {
    const std::string_view range = ranges.substr(at, ranges.find(',', at) - at);
    at += range.size() + 1;
    const std::string first(range.substr(0, range.find('-')));
    const std::string last(range.substr(range.find('-') + 1));
    if (!is_number(first) || !is_number(last))
      throw not_a_host(word, "a range is written as in node[01-04,07]");
    const std::uint64_t low = std::stoull(first);
    const std::uint64_t high = std::stoull(last);
    if (low > high) throw not_a_host(word, fmt::format("the range {} runs backwards", range));
    if (high - low >= most - numbers.size()) throw too_many();
    for (std::uint64_t number = low; number <= high; ++number)
      numbers.push_back(fmt::format("{:0{}}", number, first.size()));
  }
  return numbers;
}

std::vector<std::string> expand(std::string_view word) {
  std::vector<std::string> made = {""};
  for (std::string_view rest = word; !rest.empty();) {
    const std::string_view text = rest.substr(0, rest.find('['));
    rest.remove_prefix(text.size());
    std::vector<std::string> numbers = {""};
    if (!rest.empty()) {
      const std::size_t close = rest.find(']');
      if (close == kNone) throw not_a_host(word, "its [ has no ]");
      numbers = expand_numbers(rest.substr(1, close - 1), word, kMostHosts / made.size());
      rest.remove_prefix(close + 1);
    }
    std::vector<std::string> longer;
    for (const std::string& start : made) {
      for (const std::string& number : numbers) {
        if (longer.emplace_back(start).append(text).append(number).size() > kLongestHostName)
          throw not_a_host(word, fmt::format("it has over {} characters", kLongestHostName));
      }
    }
    made = std::move(longer);
  }
  return made;
}

}  // namespace

std::string canonical_host(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  const std::string lower = lower_case(name);
  return canonical_address(lower).value_or(lower);
}

bool is_ip_address(const std::string& text) { return canonical_address(text).has_value(); }

std::vector<std::string_view> split_hosts(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> words;
  bool in_range = false;
  for (std::size_t start = 0, at = 0; at <= text.size(); ++at) {
    if (at < text.size()) {
      in_range = text[at] == '[' || (in_range && text[at] != ']');
      if (in_range || separators.find(text[at]) == kNone) continue;
    }
    if (const auto word = trim(text.substr(start, at - start)); !word.empty())
      words.push_back(word);
    start = at + 1;
  }
  return words;
}

void HostList::add(std::string_view word) {
  const std::string_view host = host_of(word);
  if (host.empty()) throw not_a_host(word);
  for (std::string& name : expand(host)) add_name(std::move(name));
}

void HostList::add_list(std::string_view list) {
  const std::vector<std::string_view> words = split_hosts(list, ",\r\n");
  if (words.empty()) throw InputError("needs names with commas between them, as in node1,node2");
  for (const std::string_view word : words) {
    if (word.find_first_of(" \t") != kNone)
      throw not_a_host(word, "it has a space, and names need commas between them");
    add(word);
  }
}

void HostList::add_name(std::string name) {
  if (name.size() > 1 && name.ends_with('.')) name.pop_back();
  check_name(name);
  if (std::ranges::count(kLocalhost, canonical_host(name)) > 0) name = own_;
  if (seen_.insert(canonical_host(name)).second) names_.push_back(std::move(name));
  if (names_.size() > kMostHosts) throw too_many();
  if (++written_ > kMostWritten)
    throw InputError(
        fmt::format("a list can hold at most {}, with the repeats", counted(kMostWritten, "name")));
}

}  // namespace shakedown
