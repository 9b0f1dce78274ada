#include "coordinator/registry/concerns.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/fleet_text.h"
#include "coordinator/report/progress.h"
#include "coordinator/report/status.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using C = pb::Concern;

constexpr int kMostSuspects = 16;
// After this, the loss of a host can no longer turn out to be the loss of all. The second holds if
// the others have finished a workload since.
constexpr double kSecondsUntilALossIsSure = 45;
constexpr double kSecondsOfALaunchersEnd = 3;
// A burn-in of an hour is enough, even if it ends a little early.
constexpr double kSecondsOfTheLongestRetest = 3500;

bool has_a_cause_in_software(const F& finding) {
  return contains(std::array{F::DATA_PARALLEL, F::LIBRARY, F::WORKLOAD, F::ENVIRONMENT},
                  finding.cause());
}

bool is_of_a_gpus_own_link(const F& finding) {
  return finding.kind() == F::PCIE || finding.kind() == F::NVLINK;
}

bool is_settled(const F& finding, const pb::Report& report) {
  const bool has_gone_on =
      report.has_schedule() && finding.seconds() <= report.schedule().settled_seconds();
  if (about(finding).is(FindingKind::kWholeHost))
    return report.seconds() - finding.seconds() >
           (has_gone_on ? kSecondsOfALaunchersEnd : kSecondsUntilALossIsSure);
  if (has_gone_on || about(finding).cause != F::UNKNOWN) return true;
  // A fault that has a rate is still to be tried on other devices, in case it is the library's.
  return !finding.has_rate() &&
         std::ranges::all_of(report.hosts(), [&](const pb::HostResult& host) {
           return host.released() || !contains(finding.hosts(), host.host());
         });
}

// A GPU that is always wrong in the same way agrees with itself.
bool was_outvoted_from_other_hosts(const F& finding, const pb::Report& report) {
  return about(finding).is(FindingKind::kVoted) && !on_cpu(report) && report.devices_size() > 1 &&
         std::ranges::any_of(finding.hosts(), [&](const std::string& host) {
           return std::ranges::count(report.devices(), host, &pb::DeviceInfo::host) == 1;
         });
}

C::Retest retest_for(const F& finding, const pb::Report& report) {
  C::Retest retest;
  retest.set_on_gpu(!on_cpu(report));
  const auto workload =
      std::ranges::find(report.workloads(), finding.workload(), &pb::WorkloadResult::name);
  if (workload != report.workloads().end() && finding.kind() != F::WORKER_LOST)
    retest.set_kind(workload->kind());
  const bool is_between_hosts = finding.cause() == F::LINK && report.hosts_size() > 1 &&
                                !is_of_a_gpus_own_link(finding) &&
                                (!finding.workload().empty() || finding.parts().empty());
  retest.set_with_another_host(is_between_hosts || was_outvoted_from_other_hosts(finding, report));
  return retest;
}

class Charges {
 public:
  explicit Charges(const pb::Report& report) : report_(report) {
    for (const pb::HostResult& host : report.hosts()) hosts_.insert(host.host());
    for (const pb::DeviceInfo& device : report.devices()) devices_[device.device()] = &device;
  }

  // `concern` is for the culprits. The others that the finding names are suspects.
  void add(const F& finding, const C& concern) {
    const bool is_of_boards = !about(finding).is(FindingKind::kWholeHost) &&
                              finding.cause() != F::ENVIRONMENT &&
                              (finding.cause() != F::LINK || is_of_a_gpus_own_link(finding));
    C doubt = concern;
    doubt.set_state(C::SUSPECT);
    doubt.set_provisional(false);
    std::map<std::string, std::set<std::uint32_t>> gpus;  // The culprits' indices, by host.
    for (const std::uint32_t id : finding.hosts().empty() ? Ids() : finding.replicas()) {
      const pb::DeviceInfo* device = is_of_boards ? device_of(id) : nullptr;
      if (device == nullptr) continue;
      enter(device->host(), device->device(), finding.cause() == F::LINK ? doubt : concern);
      if (is_gpu(device->device())) gpus[device->host()].insert(device->index());
    }
    for (const std::string& host : finding.hosts()) {
      C own = concern;
      if (const ReplicaIds indices(gpus[host].begin(), gpus[host].end()); !indices.empty())
        own.set_reason(fmt::format("GPU {}: {}", number_ranges(indices), concern.reason()));
      enter(host, "", own);
    }
    // An error of one replica that blames nobody may still be its device's.
    const bool is_lone = finding.hosts().empty() && finding.replicas_size() == 1;
    const Ids& suspects = is_lone ? finding.replicas() : finding.suspects();
    for (const std::uint32_t id : suspects.size() > kMostSuspects ? Ids() : suspects) {
      if (const pb::DeviceInfo* device = device_of(id))
        enter(device->host(), is_of_boards ? device->device() : "", doubt);
    }
  }

  std::vector<Charge> take() && {
    std::ranges::stable_partition(all_, [](const Charge& one) { return !one.device.empty(); });
    return std::move(all_);
  }

 private:
  using Ids = google::protobuf::RepeatedField<std::uint32_t>;

  const pb::DeviceInfo* device_of(std::uint32_t id) const {
    if (std::cmp_greater_equal(id, report_.replicas_size())) return nullptr;
    const pb::ReplicaResult& replica = report_.replicas(static_cast<int>(id));
    const auto found = devices_.find(replica.device());
    // Workers with several --node-names can share one GPU, which the report has under the first.
    return found == devices_.end() || found->second->host() != replica.host() ? nullptr
                                                                              : found->second;
  }

  void enter(const std::string& host, const std::string& device, const C& concern) {
    if (!hosts_.contains(host)) return;
    const auto [place, fresh] = places_.try_emplace({host, device, concern.key()}, all_.size());
    if (fresh) all_.push_back({host, device, concern});
    C& known = all_[place->second].concern;
    if (std::pair{concern.state(), concern.provisional()} >
        std::pair{known.state(), known.provisional()})
      known = concern;
  }

  const pb::Report& report_;
  std::set<std::string> hosts_;
  std::map<std::string, const pb::DeviceInfo*> devices_;
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t> places_;
  std::vector<Charge> all_;
};

C start_concern(const F& finding, C::Source source, const std::string& key_prefix) {
  C concern;
  concern.set_source(source);
  concern.set_key(fmt::format("{}{}/{}", key_prefix, F::Kind_Name(finding.kind()),
                              F::Severity_Name(finding.severity())));
  concern.set_state(finding.severity() == F::ERROR && blames_hardware(finding) ? C::BAD
                                                                               : C::SUSPECT);
  concern.set_reason(finding.summary());
  *concern.mutable_finding() = without_lists(finding);
  // A fault of the whole fleet names thousands of parts, and each of them gets this concern.
  auto& parts = *concern.mutable_finding()->mutable_parts();
  if (parts.size() > kMostSuspects) parts.Clear();
  return concern;
}

}  // namespace

std::string key_prefix_of(const pb::Report& report) {
  const auto& pauses = report.schedule().pauses();
  return (pauses.empty() ? report.run_id() : pauses[0].run_id()) + "/";
}

std::vector<Charge> charges_of_run(const pb::Report& report, bool is_over) {
  Charges charges(report);
  for (const F& finding : report.findings()) {
    if (has_a_cause_in_software(finding)) continue;
    C concern = start_concern(finding, C::RUN, key_prefix_of(report));
    concern.set_run_id(report.run_id());
    concern.set_injected(!report.injected().empty());
    if (concern.injected())
      concern.set_reason(concern.reason() + " (the run had an injected fault)");
    *concern.mutable_retest() = retest_for(finding, report);
    if (concern.state() == C::BAD && !is_over && !is_settled(finding, report)) {
      concern.set_state(C::SUSPECT);
      concern.set_provisional(true);
    }
    charges.add(finding, concern);
  }
  return std::move(charges).take();
}

std::vector<Charge> charges_of_check(const pb::Report& report) {
  Charges charges(report);
  for (const F& finding : report.findings()) {
    if (has_a_cause_in_software(finding) && finding.severity() == F::WARNING) continue;
    C concern = start_concern(finding, C::HEALTH, "health/");
    if (has_a_cause_in_software(finding)) concern.set_state(C::SUSPECT);
    concern.mutable_retest()->set_on_gpu(true);
    charges.add(finding, concern);
  }
  return std::move(charges).take();
}

std::string lack_of_retest(const C& concern, const pb::Report& report) {
  const C::Retest& retest = concern.retest();
  if (retest.on_gpu() && on_cpu(report)) return "the GPUs";
  if (!retest.kind().empty() && std::ranges::none_of(report.workloads(), [&](const auto& result) {
        return result.kind() == retest.kind() && result.steps() > 0;
      }))
    return fmt::format("a `{}` workload", retest.kind());
  if (retest.with_another_host() &&
      std::ranges::count(report.hosts(), pb::PASS, &pb::HostResult::verdict) < 2)
    return "a second host";
  const double needed = std::min(concern.finding().seconds(), kSecondsOfTheLongestRetest);
  if (needed > kSecondsOfALateFault && report.seconds() < needed)
    return fmt::format("a duration of {}, since the fault came late", format_time(needed + 60));
  return "";
}

}  // namespace shakedown
