#include <fmt/format.h>
#include <re2/re2.h>

#include <filesystem>

#include "base/hosts/hostfile.h"
#include "base/hosts/known_hosts.h"
#include "base/text.h"
#include "cli/flags/options.h"
#include "worker/agent/launch/addresses.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

InputError no_such_file(const std::string& value) {
  return InputError(fmt::format(
      "{0}: cannot read it: there is no such file; for a host of that name, add a comma: {0},",
      printable(value)));
}

// As "hosts", "good-hosts", "hostfile2" or "rack1.list".
bool is_named_like_a_hostfile(const std::string& value) {
  static const RE2 kName(
      R"((?i)([\w.-]*[._-])?(hosts|nodes|machines|list|\w*(host|node|machine)s?[_-]?(file|list))\d*)");
  return RE2::FullMatch(value, kName);
}

}  // namespace

bool is_hostfile(const std::string& value) {
  std::error_code absent;
  const std::filesystem::file_status status = std::filesystem::status(value, absent);
  return value.find('/') != std::string::npos || (exists(status) && !is_directory(status));
}

std::vector<std::string> read_hosts(const Arguments& arguments, const std::string& flag,
                                    const std::string& own) {
  HostList hosts(own);
  arguments.each(flag, [&](const std::string& value) {
    if (is_hostfile(value)) {
      parse_hostfile(read_file(value, kMaxHostfileBytes), value, hosts);
    } else if (is_named_like_a_hostfile(value)) {
      throw no_such_file(value);
    } else {
      hosts.add_list(value);
    }
  });
  return hosts.names();
}

void reject_mistyped_hostfile(const Arguments& arguments, const std::string& flag,
                              const std::string& own) {
  static const RE2 kWord("[A-Za-z_-]+");
  arguments.each(flag, [&](const std::string& value) {
    if (is_hostfile(value) || !RE2::FullMatch(value, kWord)) return;
    HostList named(own);
    named.add(value);
    KnownHosts here;
    here.add(own, host_aliases());
    if (here.match(named.names()).front().empty()) throw no_such_file(value);
  });
}

}  // namespace shakedown
