#include "coordinator/diagnosis/health/symptoms.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace shakedown {
namespace {

using F = pb::Finding;
using Follows = Symptom::Follows;
using Group = std::pair<std::string, F::Kind>;

struct Entry {
  const SymptomPlace* spot;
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

F::Cause cause_of(F::Kind kind, F::Severity severity) {
  switch (kind) {
    case F::NVLINK:
    case F::NETWORK:
    case F::PCIE: return F::LINK;
    case F::ECC:
    case F::THERMAL: return F::DEVICE;
    case F::GPU_LOST: return severity == F::ERROR ? F::DEVICE : F::UNKNOWN;
    case F::CONFIGURATION: return F::ENVIRONMENT;
    default: return F::UNKNOWN;
  }
}

// A GPU that is gone takes all else with it, and any error brings lesser events.
void follow_errors(std::vector<Entry>& entries, const std::map<std::string, std::string>& losses) {
  std::map<std::string, F::Kind> worst;
  std::map<std::string, Group> broken_fabrics;  // By host.
  for (const auto& [spot, symptom, group, is_elsewhere] : entries) {
    if (symptom->severity != F::ERROR || is_lesser(*symptom) || symptom->kind == F::CONFIGURATION)
      continue;
    if (symptom->follows == Follows::a_lost_gpu && losses.contains(spot->host)) continue;
    worst.try_emplace(spot->key, symptom->kind);
    if (is_loss(*symptom)) worst[spot->key] = F::GPU_LOST;
    if (symptom->kind == F::NVLINK) broken_fabrics.try_emplace(spot->host, group);
  }
  std::map<std::string, std::string> nvlink_keys;
  std::set<std::string> explained;
  for (const Entry& entry : entries) {
    if (entry.symptom->kind == F::NVLINK) nvlink_keys[entry.spot->key] = entry.group.first;
    if (entry.is_elsewhere) explained.insert(entry.spot->key);
  }
  for (auto& [spot, symptom, group, is_elsewhere] : entries) {
    const auto own = worst.find(spot->key);
    if (own != worst.end() && (own->second == F::GPU_LOST || is_lesser(*symptom))) {
      if (symptom->kind == F::CONFIGURATION) continue;
      group = {own->second == F::NVLINK ? nvlink_keys.at(spot->key) : spot->key, own->second};
      is_elsewhere = own->second == F::NVLINK && explained.contains(spot->key);
    } else if (symptom->follows != Follows::nothing && losses.contains(spot->host)) {
      group = {losses.at(spot->host), F::GPU_LOST};
      is_elsewhere = true;
    } else if (symptom->follows == Follows::any_error && broken_fabrics.contains(spot->host)) {
      group = broken_fabrics.at(spot->host);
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
  finding.set_cause(cause_of(kind, lead.severity));
  finding.set_action(lead.action);
  finding.set_summary(summarise(entries));
  std::set<std::uint32_t> replicas;
  std::set<std::string_view> hosts;
  std::set<std::string_view> parts;
  for (const Entry* entry : entries) {
    const SymptomPlace& spot = *entry->spot;
    if (entry->is_elsewhere || entry->symptom->severity != lead.severity) continue;
    if (hosts.insert(spot.host).second) finding.add_hosts(spot.host);
    for (const std::string& part : spot.parts) {
      if (parts.insert(part).second) finding.add_parts(part);
    }
    if (spot.members == nullptr) continue;
    for (const Member& member : *spot.members) replicas.insert(member.id);
  }
  finding.mutable_replicas()->Assign(replicas.begin(), replicas.end());
  return finding;
}

}  // namespace

SymptomPlace spot_of(const SurveyedGpu& gpu) {
  const std::string part = name_part(gpu.info());
  return {part + " " + gpu.info().device(), gpu.info().host(), &gpu.members, {part}};
}

SymptomPlace spot_of(const SurveyedHost& host, const std::string& part) {
  const std::string name = host.name + " " + part;
  return {name, host.name, &host.members, {name}};
}

std::map<std::string, std::string> Symptoms::losses() const {
  std::map<std::string, std::string> losses;
  for (const auto& [spot, symptom] : seen_) {
    if (is_loss(symptom)) losses.try_emplace(spot.host, spot.key);
  }
  return losses;
}

Findings Symptoms::findings() const {
  std::vector<Entry> entries;
  entries.reserve(seen_.size());
  for (const auto& [spot, symptom] : seen_) {
    const auto joined =
        symptom.kind == F::NVLINK ? nvlink_keys_.find(spot.key) : nvlink_keys_.end();
    const auto [key, is_elsewhere] =
        joined == nvlink_keys_.end() ? std::pair(spot.key, false) : joined->second;
    entries.push_back({&spot, &symptom, {key, symptom.kind}, is_elsewhere});
  }
  follow_errors(entries, losses());
  std::map<Group, std::vector<const Entry*>> groups;
  for (const Entry& entry : entries) groups[entry.group].push_back(&entry);
  Findings findings;
  findings.reserve(groups.size());
  for (const auto& [group, own] : groups) findings.push_back(make_finding(group.second, own));
  return findings;
}

}  // namespace shakedown
