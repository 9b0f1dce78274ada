// How hosts are written, in every flag, file and message. Nothing here asks a name server.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

namespace shakedown {

inline constexpr std::size_t kMostHosts = 65'536;
inline constexpr std::size_t kLongestHostName = 253;

// Equal for all ways to write one name or address: lower case, and without a trailing dot.
std::string canonical_host(std::string_view name);
bool is_ip_address(const std::string& text);

// The words between `separators`. The commas of a range, as in "n[1,3]", separate nothing.
std::vector<std::string_view> split_hosts(std::string_view text, std::string_view separators);

// Gathers hosts in their order, each name once. Everything throws InputError.
class HostList {
 public:
  // `own` is the name of the host that localhost means.
  explicit HostList(std::string own) : own_(std::move(own)) {}

  // "node1", "10.0.0.1", "fd00::1" or Slurm's "rack[1-2]n[01-04,07]", with or without a launcher's
  // "user@" before it and ":8" after it.
  void add(std::string_view word);
  // One or more of those, with commas or line ends between them.
  void add_list(std::string_view list);

  const std::vector<std::string>& names() const { return names_; }

 private:
  void add_name(std::string name);

  std::string own_;
  std::vector<std::string> names_;
  std::unordered_set<std::string> seen_;
  std::size_t written_ = 0;  // With the repeats.
};

}  // namespace shakedown
