// Which host a user's name for it means.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace shakedown {

// The hosts that are there, by their names in the report and by all their other names.
class KnownHosts {
 public:
  // Once for each worker. `aliases` are its host's other names and its addresses.
  void add(const std::string& host, const std::vector<std::string>& aliases = {});

  // For each name its host, or "" if that is not there. A name may have more or less of a domain
  // than its host's, but never another. Throws InputError if a name fits several hosts equally
  // well, or if nothing tells which of two names with different domains is a host's.
  std::vector<std::string> match(const std::vector<std::string>& names) const;

  struct Choice {
    std::set<std::string> hosts;
    std::vector<std::string> missing;  // A host that is named with and without its domain, once.
  };

  // The same, as the hosts that are meant and the names that mean none.
  Choice choose(const std::vector<std::string>& names) const;

 private:
  using Index = std::unordered_map<std::string, std::set<std::string>>;

  // The hosts by one kind of their canonical names.
  struct Names {
    Index whole;
    Index shortened;  // Without one or more labels at the end.
    Index fullest;    // Those of which the host has no form with more of a domain.
  };

  struct Match {
    std::string host;
    std::optional<std::string> stem;  // What the host calls itself, if the name has more than that.
  };

  Match find(const std::string& name) const;

  std::array<Names, 2> names_;  // Those in the report, which count for more; and the aliases.
};

}  // namespace shakedown
