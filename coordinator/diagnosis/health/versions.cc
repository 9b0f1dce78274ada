#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/health/preflight.h"

namespace shakedown {
namespace {

using Version = std::pair<int, int>;  // Major and minor.
using Names = google::protobuf::Map<std::string, std::string>;

// The first NCCL for each generation of GPUs.
constexpr std::array<std::pair<Version, Version>, 2> kFirstNccl = {
    {{{10, 0}, {2, 25}}, {{9, 0}, {2, 15}}}};

constexpr Version kLastCudnnForVolta = {9, 10};

std::optional<Version> parse(const std::string& text) {
  Version version;
  char dot = 0;
  if (std::istringstream(text) >> version.first >> dot >> version.second) return version;
  return std::nullopt;
}

std::optional<Version> find(const Names& names, const char* name) {
  return names.count(name) == 0 ? std::nullopt : parse(names.at(name));
}

std::string show(const Version& version) {
  return fmt::format("{}.{}", version.first, version.second);
}

struct VersionMismatch {
  F::Severity severity;
  std::string words;
};

// The first, since one wrong library often misfits in several ways.
std::optional<VersionMismatch> find_mismatch(const pb::DeviceInfo& gpu) {
  const auto architecture = parse(gpu.architecture());
  const auto driver = find(gpu.libraries(), "cuda_driver");
  const auto cuda = find(gpu.libraries(), "cuda");
  const auto nccl = find(gpu.libraries(), "nccl");
  if (!architecture || !driver || !cuda || !nccl) return std::nullopt;
  if (driver->first < cuda->first)
    return VersionMismatch{
        F::ERROR, fmt::format("the driver supports CUDA {}, and the runtime is {}", show(*driver),
                              show(*cuda))};
  if (cuda->first >= 13 && *architecture < Version{7, 5})
    return VersionMismatch{F::ERROR, fmt::format("CUDA {} does not support compute capability {}",
                                                 show(*cuda), show(*architecture))};
  if (const auto cudnn = find(gpu.libraries(), "cudnn");
      cudnn && *cudnn > kLastCudnnForVolta && *architecture < Version{7, 5})
    return VersionMismatch{
        F::ERROR, fmt::format("cuDNN {} does not support compute capability {}; {} does",
                              show(*cudnn), show(*architecture), show(kLastCudnnForVolta))};
  for (const auto& [generation, first] : kFirstNccl) {
    if (*architecture >= generation && *nccl < first)
      return VersionMismatch{
          F::ERROR, fmt::format("NCCL {} is older than compute capability {}, which needs {}",
                                show(*nccl), show(*architecture), show(first))};
  }
  if (const auto own = find(gpu.made_for(), "cudnn_cuda"); own && own->first != cuda->first)
    return VersionMismatch{
        own->first > driver->first ? F::ERROR : F::WARNING,
        fmt::format("cuDNN was built for CUDA {}, and the runtime is {}", show(*own), show(*cuda))};
  if (const auto newest = find(gpu.made_for(), "cudnn_architecture");
      newest && newest->first < architecture->first)
    return VersionMismatch{
        F::WARNING, fmt::format("cuDNN knows compute capabilities up to {}, and the GPU has {}",
                                show(*newest), show(*architecture))};
  return std::nullopt;
}

// For each value, the hosts that have it.
using Holders = std::map<std::string, std::set<std::string>>;

// The hosts that lack the value which more hosts have than any other; all, if there is none such.
void judge_spread(const std::string& name, const Holders& holders, F::Severity severity,
                  std::map<std::set<std::string>, F>& by_hosts) {
  if (holders.size() < 2) return;
  const auto size = [](const auto& entry) { return entry.second.size(); };
  const std::size_t most = size(*std::ranges::max_element(holders, {}, size));
  const bool tied = std::ranges::count(holders, most, size) > 1;
  std::set<std::string> odd;
  std::vector<std::string> parts;
  for (const auto& [value, hosts] : holders) {
    if (tied || hosts.size() < most) odd.insert(hosts.begin(), hosts.end());
    parts.push_back(
        fmt::format("{} on {}", value,
                    hosts.size() == 1 ? *hosts.begin() : fmt::format("{} hosts", hosts.size())));
  }
  const auto [entry, fresh] = by_hosts.try_emplace(odd, start_finding(F::VERSION_MISMATCH));
  F& finding = entry->second;
  finding.set_severity(fresh ? severity : std::min(severity, finding.severity()));
  finding.set_summary("Versions that differ within the run");
  finding.set_action(
      "Install the same versions on all hosts. Results are compared only between equal libraries.");
  finding.set_error(
      fmt::format("{}{} {}", fresh ? "" : finding.error() + "; ", name, fmt::join(parts, ", ")));
  finding.mutable_hosts()->Assign(odd.begin(), odd.end());
}

}  // namespace

Findings judge_versions(const Hardware& hardware) {
  std::map<std::string, F> mismatches;
  std::map<std::string, Holders> libraries;
  std::map<std::string, Holders> firmware;
  for (const auto& [id, gpu] : hardware.devices()) {
    const pb::DeviceInfo& info = gpu.info;
    if (const std::optional<VersionMismatch> mismatch = find_mismatch(info)) {
      F& finding =
          mismatches.try_emplace(mismatch->words, start_finding(F::VERSION_MISMATCH)).first->second;
      finding.set_severity(mismatch->severity);
      finding.set_error(mismatch->words);
      add_host(finding, info.host());
      if (mismatch->severity == F::ERROR) continue;
    }
    for (const auto& [name, version] : info.libraries())
      libraries[name][version].insert(info.host());
    if (info.has_vbios()) firmware[info.model()][info.vbios()].insert(info.host());
  }
  std::map<std::set<std::string>, F> differences;
  for (const auto& [name, holders] : libraries) judge_spread(name, holders, F::ERROR, differences);
  for (const auto& [model, holders] : firmware)
    judge_spread("VBIOS", holders, F::WARNING, differences);

  Findings findings;
  for (const auto& [words, finding] : mismatches) findings.push_back(finding);
  for (const auto& [hosts, finding] : differences) findings.push_back(finding);
  return findings;
}

}  // namespace shakedown
