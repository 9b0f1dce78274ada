#include "base/hosts/hostfile.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

using Words = std::vector<std::string_view>;

constexpr std::array kHeadings = {"host",      "hosts", "hostname", "hostnames", "host_name",
                                  "hostfile",  "node",  "nodes",    "nodename",  "nodelist",
                                  "node_name", "name",  "ip",       "address"};

std::string replace_all(std::string_view text, std::string_view part, std::string_view with) {
  std::string replaced;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    replaced.append(text.substr(0, at)).append(with);
    text.remove_prefix(at + part.size());
  }
  return replaced.append(text);
}

// Without "slots=8", "slots = 8" and a bare count.
Words hosts_among(const Words& words) {
  Words hosts;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string_view word = words[at];
    const bool is_setting = word.find('=') < word.find(':') ||
                            (at + 1 < words.size() && words[at + 1].starts_with('=')) ||
                            (at > 0 && words[at - 1].ends_with('='));
    if (!is_setting && word.find_first_not_of("0123456789") != std::string_view::npos)
      hosts.push_back(word);
  }
  return hosts;
}

// Each word of a title would be taken for a host, and fail a healthy run. Hosts with only spaces
// between them are told from such words by their digits.
bool is_title(std::string_view line, const Words& hosts, bool first) {
  if (first && std::ranges::count(kHeadings, lower_case(hosts[0])) > 0) return true;
  return hosts.size() > split_hosts(line, ",").size() &&
         std::ranges::any_of(hosts, [](std::string_view host) {
           return host.size() > 2 && host.find_first_of("0123456789.") == std::string_view::npos &&
                  !is_ip_address(std::string(host));
         });
}

// Returns whether it has a host.
bool read_line(std::string_view line, bool first, HostList& list) {
  const Words words = split_hosts(line, " \t,");
  const Words hosts = hosts_among(words);
  if (words.empty()) return false;
  if (hosts.empty()) throw InputError(quote(trim(line)) + " names no host");
  if (is_title(line, hosts, first))
    throw InputError(quote(trim(line)) +
                     " looks like a title; put # before it, or write one host a line");
  for (const std::string_view host : hosts) list.add(host);
  return true;
}

}  // namespace

void parse_hostfile(const std::string& text, const std::string& file_name, HostList& hosts) {
  const auto failure = [&](const std::string& why) {
    return InputError(printable(file_name) + why);
  };
  if (text.size() > kMaxHostfileBytes)
    throw failure(": the file is larger than the limit of " + format_bytes(kMaxHostfileBytes));
  if (text.find('\0') != std::string_view::npos)
    throw failure(": this is not plain text; save the file as UTF-8");
  std::string plain = text;
  for (const auto& [part, with] :
       {std::pair{"\ufeff", ""}, {"\u00a0", " "}, {"\r\n", "\n"}, {"\r", "\n"}})
    plain = replace_all(plain, part, with);

  std::istringstream lines(plain);
  int number = 0;
  bool any = false;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    try {
      any = read_line(line.substr(0, line.find('#')), !any, hosts) || any;
    } catch (const InputError& error) {
      throw failure(fmt::format(":{}: {}", number, error.what()));
    }
  }
  if (!any) throw failure(": it names no host");
}

}  // namespace shakedown
