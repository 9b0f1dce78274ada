#include "base/hosts/known_hosts.h"

#include <fmt/format.h>

#include <map>

#include "base/errors.h"
#include "base/hosts/host_names.h"
#include "base/text.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostCandidatesShown = 8;

// "a.b" and "a" for "a.b.c". An address has none.
std::vector<std::string> stems_of(std::string name) {
  std::vector<std::string> stems;
  if (name.size() > kLongestHostName || is_ip_address(name)) return stems;
  for (std::size_t dot = name.rfind('.'); dot != std::string::npos; dot = name.rfind('.'))
    stems.push_back(name.erase(dot));
  return stems;
}

// Whether they are equal, or one only has more of a domain.
bool agree(const std::string& one, const std::string& other) {
  return (one + ".").starts_with(other + ".") || (other + ".").starts_with(one + ".");
}

const std::string& only(const std::set<std::string>& hosts, const std::string& name) {
  if (hosts.size() == 1) return *hosts.begin();
  std::vector<std::string> shown;
  for (const std::string& host : hosts) {
    if (shown.size() == kMostCandidatesShown) break;
    shown.push_back(quote(host));
  }
  if (hosts.size() > shown.size())
    shown.push_back(fmt::format("one of {} more", hosts.size() - shown.size()));
  throw InputError(fmt::format("the host {} is ambiguous: it could be {}; write one of those names",
                               quote(name), fmt::join(shown, " or ")));
}

}  // namespace

void KnownHosts::add(const std::string& host, const std::vector<std::string>& aliases) {
  std::set<std::string> stems;
  const auto enter = [&](Names& names, const std::string& name) {
    names.whole[name].insert(host);
    for (const std::string& stem : stems_of(name)) {
      names.shortened[stem].insert(host);
      stems.insert(stem);
    }
  };
  // A host's own name may take any domain, since its aliases need not be all that it has.
  enter(names_[0], canonical_host(host));
  names_[0].fullest[canonical_host(host)].insert(host);
  for (const std::string& alias : aliases) enter(names_[1], canonical_host(alias));
  for (const std::string& alias : aliases) {
    if (const std::string name = canonical_host(alias); !stems.contains(name))
      names_[1].fullest[name].insert(host);
  }
}

KnownHosts::Match KnownHosts::find(const std::string& name) const {
  const std::string canonical = canonical_host(name);
  for (const Names& names : names_) {
    for (const Index* index : {&names.whole, &names.shortened}) {
      if (const auto found = index->find(canonical); found != index->end())
        return {only(found->second, name), std::nullopt};
    }
  }
  for (const Names& names : names_) {
    for (const std::string& stem : stems_of(canonical)) {
      if (const auto found = names.fullest.find(stem); found != names.fullest.end())
        return {only(found->second, name), stem};
    }
  }
  return {};
}

std::vector<std::string> KnownHosts::match(const std::vector<std::string>& names) const {
  // By host and stem: the longest name so far that gives the stem a domain.
  using Domains = std::map<std::pair<std::string, std::string>, std::string>;
  Domains certain;
  std::vector<Match> matches;
  for (const std::string& name : names) {
    const Match& match = matches.emplace_back(find(name));
    if (match.host.empty() || match.stem) continue;
    const std::string canonical = canonical_host(name);
    for (const std::string& stem : stems_of(canonical)) {
      std::string& longest = certain[{match.host, stem}];
      if (canonical.size() > longest.size()) longest = canonical;
    }
  }
  Domains assumed;
  std::vector<std::string> hosts;
  for (const auto& [host, stem] : matches) {
    const std::string name = canonical_host(names[hosts.size()]);
    hosts.push_back(host);
    if (!stem) continue;
    if (const auto own = certain.find({host, *stem});
        own != certain.end() && !agree(own->second, name)) {
      hosts.back().clear();
      continue;
    }
    std::string& longest = assumed.try_emplace({host, *stem}, name).first->second;
    if (!agree(longest, name))
      throw InputError(fmt::format(
          "the host {} is ambiguous: it could be {} or {}; give its workers the full name with "
          "--node-name",
          quote(host), quote(longest), quote(name)));
    if (name.size() > longest.size()) longest = name;
  }
  return hosts;
}

KnownHosts::Choice KnownHosts::choose(const std::vector<std::string>& names) const {
  const std::vector<std::string> hosts = match(names);
  Choice choice;
  std::set<std::string> covered;
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (!hosts[at].empty()) {
      choice.hosts.insert(hosts[at]);
      continue;
    }
    choice.missing.push_back(names[at]);
    for (std::string& stem : stems_of(canonical_host(names[at]))) covered.insert(std::move(stem));
  }
  std::erase_if(choice.missing, [&](const std::string& name) {
    return !covered.insert(canonical_host(name)).second;
  });
  return choice;
}

}  // namespace shakedown
