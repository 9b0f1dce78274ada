#include "coordinator/handoff/node_match.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/hosts/host_names.h"
#include "base/ranges.h"
#include "base/text.h"

namespace shakedown {
namespace {

struct Spelling {
  std::string name;
  bool is_alias = false;
  const NodeNames* owner = nullptr;
};

std::string first_label(const std::string& name) {
  return is_ip_address(name) ? name : name.substr(0, name.find('.'));
}

// Every host has the aliases of loopback, and many share a private address such as Docker's.
std::vector<Spelling> spellings_of(const NodeNames& owner, bool with_addresses) {
  std::vector<Spelling> all = {{canonical_host(owner.name), false, &owner}};
  for (const std::string& alias : owner.aliases) {
    std::string name = canonical_host(alias);
    if (name.empty() || name.starts_with("localhost") || name.starts_with("ip6-")) continue;
    if (with_addresses || !is_ip_address(name)) all.push_back({std::move(name), true, &owner});
  }
  return all;
}

bool differ_only_in_length(const std::string& one, const std::string& other) {
  return (one + ".").starts_with(other + ".") || (other + ".").starts_with(one + ".");
}

// "n1.a" is not "n1.b", even though both have the alias "n1".
bool are_namesakes(const std::string& one, const std::string& other) {
  return first_label(one) == first_label(other) && !differ_only_in_length(one, other);
}

}  // namespace

NodeMatcher::NodeMatcher(const std::vector<NodeNames>& hosts, const std::vector<NodeNames>& nodes) {
  std::map<std::string, std::vector<Spelling>> by_label;
  for (const NodeNames& node : nodes) {
    for (const Spelling& one : spellings_of(node, true))
      by_label[first_label(one.name)].push_back(one);
  }
  for (const NodeNames& host : hosts) {
    const std::vector<Spelling> own = spellings_of(host, false);
    Fit fit;
    for (const Spelling& ours : own) {
      for (const Spelling& theirs : by_label[first_label(ours.name)]) {
        if (!differ_only_in_length(ours.name, theirs.name)) continue;
        const bool equal_in_full = ours.name == theirs.name && ours.name != first_label(ours.name);
        if (!equal_in_full && are_namesakes(own[0].name, canonical_host(theirs.owner->name)))
          continue;
        const int distance = (ours.is_alias ? 4 : 0) + (theirs.is_alias ? 2 : 0) +
                             (ours.name != theirs.name ? 1 : 0);
        if (fit.nodes.empty() || distance < fit.distance) fit = {distance, {}, {}};
        if (distance == fit.distance && !contains(fit.nodes, theirs.owner->name))
          fit.nodes.push_back(theirs.owner->name);
      }
    }
    for (const Spelling& ours : own) fit.aliases.push_back(ours.name);
    if (!fit.nodes.empty()) fits_[host.name] = std::move(fit);
  }
}

std::string NodeMatcher::node_of(const std::string& host) const {
  const auto found = fits_.find(host);
  if (found == fits_.end())
    throw std::runtime_error(
        "no node has this host's name; give its worker the node's name with --node-name");
  const Fit& fit = found->second;
  if (contains(fit.nodes, host)) return host;
  if (fit.nodes.size() > 1)
    throw std::runtime_error(fmt::format(
        "it could be the node {} or {}; give its worker the node's name with --node-name",
        quote(fit.nodes[0]), quote(fit.nodes[1])));
  // One machine can be in the fleet under two names, and then one is an alias of the other.
  const std::string canonical = canonical_host(host);
  for (const auto& [rival, other] : fits_) {
    if (other.distance <= fit.distance && other.nodes == fit.nodes &&
        !contains(other.aliases, canonical))
      throw std::runtime_error(
          fmt::format("the node {} could also be the host {}; give the workers their nodes' names "
                      "with --node-name",
                      quote(fit.nodes[0]), quote(rival)));
  }
  return fit.nodes[0];
}

}  // namespace shakedown
