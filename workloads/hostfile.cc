#include "workloads/hostfile.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "workloads/errors.h"
#include "workloads/text.h"
#include "workloads/yaml_tree.h"

namespace shakedown {
namespace {

void replace_all(std::string& text, std::string_view part, std::string_view with) {
  for (std::size_t at = text.find(part); at != std::string::npos;
       at = text.find(part, at + with.size()))
    text.replace(at, part.size(), with);
}

std::string read_host(const std::string& word) {
  std::string host = word.substr(word.find('@') + 1);
  host.erase(std::min(host.find(':'), host.size()));
  if (host.ends_with('.')) host.pop_back();
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '_';
  };
  if (word.find('[') != std::string::npos)
    throw InputError("write each host out, as `scontrol show hostnames` does, and not " +
                     quote(word));
  if (host.empty() || !std::ranges::all_of(host, is_allowed))
    throw InputError(quote(word) + " is not a host name");
  return host;
}

}  // namespace

std::vector<std::string> parse_hostfile(const std::string& text, const std::string& file_name) {
  const auto failure = [&](const std::string& why) {
    return InputError(printable(file_name) + why);
  };
  if (text.size() > kMaxYamlBytes)
    throw failure(": the file is larger than the limit of " + format_bytes(kMaxYamlBytes));
  if (text.find('\0') != std::string::npos)
    throw failure(": this is not plain text; save the file as UTF-8");
  std::string plain = text;
  for (const auto& [part, with] :
       {std::pair{"\ufeff", ""}, {"\u00a0", " "}, {"\r\n", "\n"}, {"\r", "\n"}, {",", " "}})
    replace_all(plain, part, with);

  std::vector<std::string> hosts;
  std::set<std::string> seen;
  std::istringstream lines(plain);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    std::istringstream words(line.substr(0, line.find('#')));
    for (std::string word; words >> word;) {
      if (word.find('=') != std::string::npos) continue;
      // In "slots = 8", the name and the value are words of their own.
      if (std::string value; (words >> std::ws).peek() == '=') {
        if (words >> value && value == "=") words >> value;
        continue;
      }
      if (std::ranges::all_of(word, [](unsigned char letter) { return std::isdigit(letter) != 0; }))
        continue;
      try {
        if (const std::string host = read_host(word); seen.insert(lower_case(host)).second)
          hosts.push_back(host);
      } catch (const InputError& error) {
        throw failure(fmt::format(":{}: {}", number, error.what()));
      }
    }
  }
  if (hosts.empty()) throw failure(": it names no host");
  return hosts;
}

}  // namespace shakedown
