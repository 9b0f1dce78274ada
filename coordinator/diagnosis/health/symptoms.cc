#include "coordinator/diagnosis/health/symptoms.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace shakedown {
namespace {

using Follows = Symptom::Follows;
using Group = std::pair<std::string, F::Kind>;

struct Entry {
  const SymptomPlace* place;
  const Symptom* symptom;
  Group group;
  bool is_elsewhere = false;  // A fault of another part has raised it.
};

bool is_loss(const Symptom& symptom) {
  return symptom.kind == F::GPU_LOST && symptom.severity == F::ERROR &&
         symptom.follows == Follows::nothing;
}

bool is_lesser(const Symptom& symptom) {
  return symptom.follows == Follows::any_error || symptom.kind == F::LIBRARY_EXECUTION ||
         (symptom.kind == F::GPU_LOST && symptom.severity == F::WARNING);
}

// A GPU that is gone takes all else with it, and any error brings lesser events.
void follow_errors(std::vector<Entry>& entries) {
  std::map<std::string, std::string> losses;  // The key of the first GPU that each host has lost.
  for (const Entry& entry : entries) {
    if (is_loss(*entry.symptom)) losses.try_emplace(entry.place->host, entry.place->key);
  }
  std::map<std::string, F::Kind> worst;
  std::map<std::string, Group> broken_fabrics;  // By host.
  for (const auto& [place, symptom, group, is_elsewhere] : entries) {
    if (symptom->severity != F::ERROR || is_lesser(*symptom) || symptom->kind == F::CONFIGURATION)
      continue;
    if (symptom->follows == Follows::a_lost_gpu && losses.contains(place->host)) continue;
    worst.try_emplace(place->key, symptom->kind);
    if (is_loss(*symptom)) worst[place->key] = F::GPU_LOST;
    if (symptom->kind == F::NVLINK) broken_fabrics.try_emplace(place->host, group);
  }
  std::map<std::string, std::string> nvlink_keys;
  std::set<std::string> explained;
  for (const Entry& entry : entries) {
    if (entry.symptom->kind == F::NVLINK) nvlink_keys[entry.place->key] = entry.group.first;
    if (entry.is_elsewhere) explained.insert(entry.place->key);
  }
  for (auto& [place, symptom, group, is_elsewhere] : entries) {
    const auto own = worst.find(place->key);
    if (own != worst.end() && (own->second == F::GPU_LOST || is_lesser(*symptom))) {
      if (symptom->kind == F::CONFIGURATION) continue;
      group = {own->second == F::NVLINK ? nvlink_keys.at(place->key) : place->key, own->second};
      is_elsewhere = own->second == F::NVLINK && explained.contains(place->key);
    } else if (symptom->follows != Follows::nothing && losses.contains(place->host)) {
      group = {losses.at(place->host), F::GPU_LOST};
      is_elsewhere = true;
    } else if (symptom->follows == Follows::any_error && broken_fabrics.contains(place->host)) {
      group = broken_fabrics.at(place->host);
      is_elsewhere = true;
    }
  }
}

std::string summarise(const std::vector<const Entry*>& entries) {
  constexpr std::size_t kMostQuoted = 5;
  std::set<std::string_view> said;
  std::string summary;
  for (const Entry* entry : entries) {
    if (said.insert(entry->symptom->what).second && said.size() <= kMostQuoted)
      summary += (summary.empty() ? "" : "; ") + entry->symptom->what;
  }
  if (said.size() > kMostQuoted) summary += fmt::format("; and {} more", said.size() - kMostQuoted);
  summary.front() = static_cast<char>(std::toupper(summary.front()));
  return summary;
}

F make_finding(F::Kind kind, std::vector<const Entry*> entries) {
  std::ranges::stable_sort(entries, {}, [&](const Entry* entry) {
    const Symptom& symptom = *entry->symptom;
    return std::tuple(entry->is_elsewhere, symptom.severity, symptom.disposition,
                      symptom.kind != kind, symptom.follows);
  });
  const Symptom& lead = *entries.front()->symptom;
  F finding;
  finding.set_kind(kind);
  finding.set_severity(lead.severity);
  finding.set_disposition(lead.disposition);
  // A warning of this kind can be an Xid of which nothing is known.
  if (kind != F::GPU_LOST || lead.severity == F::ERROR) finding.set_cause(about(kind).cause);
  finding.set_action(lead.action);
  finding.set_summary(summarise(entries));
  std::set<std::uint32_t> replicas;
  std::set<std::string_view> hosts;
  std::set<std::string_view> parts;
  for (const Entry* entry : entries) {
    const SymptomPlace& place = *entry->place;
    if (entry->is_elsewhere || entry->symptom->severity != lead.severity) continue;
    if (hosts.insert(place.host).second) finding.add_hosts(place.host);
    for (const std::string& part : place.parts) {
      if (parts.insert(part).second) finding.add_parts(part);
    }
    if (place.members == nullptr) continue;
    for (const Member& member : *place.members) replicas.insert(member.id);
  }
  finding.mutable_replicas()->Assign(replicas.begin(), replicas.end());
  return finding;
}

}  // namespace

SymptomPlace at_gpu(const GpuView& gpu) {
  const std::string part = name_part(gpu.info());
  return {part + " " + gpu.info().device(), gpu.info().host(), &gpu.members, {part}};
}

SymptomPlace at_host(const HostView& host, const std::string& part) {
  const std::string name = host.name + " " + part;
  return {name, host.name, &host.members, {name}};
}

Findings Symptoms::findings() const {
  std::vector<Entry> entries;
  entries.reserve(seen_.size());
  for (const auto& [place, symptom] : seen_) {
    const auto joined =
        symptom.kind == F::NVLINK ? nvlink_keys_.find(place.key) : nvlink_keys_.end();
    const auto [key, is_elsewhere] =
        joined == nvlink_keys_.end() ? std::pair(place.key, false) : joined->second;
    entries.push_back({&place, &symptom, {key, symptom.kind}, is_elsewhere});
  }
  follow_errors(entries);
  std::map<Group, std::vector<const Entry*>> groups;
  for (const Entry& entry : entries) groups[entry.group].push_back(&entry);
  Findings findings;
  findings.reserve(groups.size());
  for (const auto& [group, own] : groups) findings.push_back(make_finding(group.second, own));
  return findings;
}

}  // namespace shakedown
