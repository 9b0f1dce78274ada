// The first page of a report, for whoever signs: what is accepted, and what has to be done.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>
#include <unordered_map>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/job/watched_ranks.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using SheetJson = nlohmann::json;

// Why the run accepts no host, whatever their verdicts; the weightiest first.
std::vector<std::string> bars_to_acceptance(const pb::Report& report) {
  const auto is_on_a_cpu = [](const pb::ReplicaResult& one) { return one.backend() == "cpu"; };
  const bool passed_in_part =
      report.verdict() == pb::PASS && report.has_schedule() && !report.schedule().complete();
  const bool unfinished = contains(report.inconclusive(), kUnfinished) || passed_in_part;
  std::vector<std::string> bars;
  if (unfinished) bars.emplace_back("the run has not finished");
  if (!report.injected().empty()) bars.emplace_back("a fault was injected on purpose");
  if (contains(report.workloads(), kJob, &pb::WorkloadResult::kind)) {
    bars.emplace_back("a job was watched, and no hardware was tested");
  } else if (std::ranges::any_of(report.replicas(), is_on_a_cpu)) {
    bars.emplace_back(on_cpu(report) ? "the run used the CPU, and tested no GPU"
                                     : "some hosts used the CPU, and tested no GPU");
  }
  if (!unfinished && (report.verdict() == pb::INCONCLUSIVE || !report.inconclusive().empty()))
    bars.emplace_back(report.verdict() == pb::FAIL ? "the run is incomplete"
                                                   : "the run is inconclusive");
  return bars;
}

enum class Service { replace, reset, check };
constexpr std::array kServiceWords = {"replace", "reset", "check"};

struct FaultyPart {
  Service service = Service::check;
  std::string host;
  std::string slot;  // Empty for the host as a whole.
  const pb::DeviceInfo* gpu = nullptr;
  std::vector<std::string> reasons;
};

class FaultyParts {
 public:
  explicit FaultyParts(const pb::Report& report) : report_(report) {
    for (const pb::HostResult& host : report.hosts()) hosts_.insert(host.host());
    for (const pb::DeviceInfo& device : report.devices()) {
      if (!is_gpu(device.device())) continue;
      by_id_[device.device()] = &device;
      by_name_.emplace(name_part(device), &device);
    }
  }

  // Returns whether the finding asks for work on hardware.
  bool add(const F& finding) {
    const Service service = finding.disposition() == F::REPLACE ? Service::replace
                            : finding.disposition() == F::RESET ? Service::reset
                                                                : Service::check;
    if ((finding.severity() == F::WARNING && service == Service::check) ||
        finding.cause() == F::ENVIRONMENT || (finding.hosts().empty() && finding.parts().empty()))
      return false;
    std::set<std::string> covered;
    const auto note = [&](FaultyPart part) {
      covered.insert(part.host);
      part.service = service;
      merge(part, finding.summary());
    };
    for (const std::string& name : finding.parts()) note(named(name));
    if (finding.parts().empty() && finding.kind() != F::WORKER_LOST) {
      for (const std::uint32_t id : finding.replicas()) {
        if (const pb::DeviceInfo* gpu = gpu_of(id)) note(whole(*gpu));
      }
    }
    for (const std::string& host : finding.hosts()) {
      if (!covered.contains(host)) note({.host = host});
    }
    return true;
  }

  const pb::DeviceInfo* gpu_of(std::uint32_t replica) const {
    if (std::cmp_greater_equal(replica, report_.replicas_size())) return nullptr;
    const auto found = by_id_.find(report_.replicas(static_cast<int>(replica)).device());
    return found == by_id_.end() ? nullptr : found->second;
  }

  std::vector<FaultyPart> sorted() const {
    std::vector<FaultyPart> parts = parts_;
    std::ranges::stable_sort(parts, {}, &FaultyPart::service);
    return parts;
  }

 private:
  static FaultyPart whole(const pb::DeviceInfo& gpu) {
    return {.host = gpu.host(), .slot = fmt::format("GPU {}", gpu.index()), .gpu = &gpu};
  }

  // From "node3 GPU 2", "node3 GPU 2 NVLink 5" or "node3 mlx5_2:1".
  FaultyPart named(const std::string& name) const {
    if (const auto gpu = by_name_.find(name); gpu != by_name_.end()) return whole(*gpu->second);
    FaultyPart part{.slot = name};
    for (auto end = name.find(' '); end != std::string::npos; end = name.find(' ', end + 1)) {
      const std::string start = name.substr(0, end);
      if (hosts_.contains(start)) part = {.host = start, .slot = name.substr(end + 1)};
      if (by_name_.contains(start)) part.gpu = by_name_.at(start);
    }
    return part;
  }

  void merge(const FaultyPart& part, const std::string& reason) {
    // The MIG slices of a board are one part.
    const bool slice = part.gpu != nullptr && part.gpu->limits().is_slice() && part.gpu->has_pci();
    const auto [place, fresh] =
        places_.try_emplace({part.host, slice ? part.gpu->pci() : part.slot}, parts_.size());
    FaultyPart& known = fresh ? parts_.emplace_back(part) : parts_[place->second];
    if (contains(known.reasons, reason)) return;
    known.reasons.insert(part.service < known.service ? known.reasons.begin() : known.reasons.end(),
                         reason);
    known.service = std::min(known.service, part.service);
  }

  const pb::Report& report_;
  std::set<std::string> hosts_;
  std::unordered_map<std::string, const pb::DeviceInfo*> by_id_;
  std::unordered_map<std::string, const pb::DeviceInfo*> by_name_;
  std::map<std::pair<std::string, std::string>, std::size_t> places_;
  std::vector<FaultyPart> parts_;
};

SheetJson part_json(const FaultyPart& part) {
  const pb::DeviceInfo& gpu = part.gpu != nullptr ? *part.gpu : pb::DeviceInfo::default_instance();
  return {{"service", kServiceWords.at(static_cast<std::size_t>(part.service))},
          {"host", part.host},
          {"slot", part.slot},
          {"pci", gpu.pci()},
          {"model", gpu.model()},
          {"serial", gpu.serial()},
          {"device", gpu.device()},
          {"why", fmt::format("{}", fmt::join(part.reasons, "; "))}};
}

std::string spelt(std::int64_t count, std::string_view noun) {
  return count == 1 ? fmt::format("one {}", noun) : counted(count, noun);
}

// "one GPU to replace", "3 parts to check".
std::vector<std::string> work_to_do(const std::vector<FaultyPart>& parts) {
  std::map<Service, std::pair<std::int64_t, std::set<std::string>>> all;
  for (const FaultyPart& part : parts) {
    auto& [count, nouns] = all[part.service];
    const bool board = part.gpu != nullptr && part.slot == fmt::format("GPU {}", part.gpu->index());
    ++count;
    nouns.insert(board ? "GPU" : part.slot.empty() ? "host" : "part");
  }
  return mapped(all, [](const auto& entry) {
    const auto& [count, nouns] = entry.second;
    return fmt::format("{} to {}", spelt(count, nouns.size() == 1 ? *nouns.begin() : "part"),
                       kServiceWords.at(static_cast<std::size_t>(entry.first)));
  });
}

// What was missed comes first, then what the user asked for, then the speeds nearest their floors.
// A report from before there were criteria has the floors in its measurements.
SheetJson promises_json(const pb::Report& report, const FaultyParts& parts) {
  using Rank = std::tuple<int, bool, double>;
  std::vector<std::pair<Rank, SheetJson>> rows;
  const auto add = [&](pb::Verdict verdict, std::optional<double> margin, const std::string& what,
                       const std::string& promised, const std::string& measured) {
    const int order = verdict == pb::FAIL ? 0 : verdict == pb::PASS ? 2 : 1;
    rows.emplace_back(Rank{order, margin.has_value(), margin.value_or(0)},
                      SheetJson{{"what", what},
                                {"promised", promised},
                                {"measured", measured},
                                {"verdict", pb::Verdict_Name(verdict)}});
  };
  std::set<std::pair<std::string, std::string>> own_floors;
  for (const pb::Criterion& one : report.criteria()) {
    if (one.name() == "expected speed") continue;
    if (one.name() == "--min") own_floors.emplace(one.workload(), one.metric());
    const bool of_baseline = one.name() != "--min" && one.floor() > 0;
    add(one.verdict(), of_baseline ? std::optional(one.value() / one.floor()) : std::nullopt,
        one.name(), one.required(), one.measured());
  }
  for (const pb::WorkloadResult& result : report.workloads()) {
    std::map<std::string, const pb::Measurement*> lowest;
    for (const pb::Measurement& one : result.measurements()) {
      if (!(one.floor() > 0) || own_floors.contains({result.name(), one.metric()})) continue;
      const pb::Measurement*& known = lowest[one.metric()];
      if (known == nullptr || one.value() / one.floor() < known->value() / known->floor())
        known = &one;
    }
    for (const auto& [metric, one] : lowest) {
      const pb::DeviceInfo* gpu =
          one->replicas().empty() ? nullptr : parts.gpu_of(one->replicas(0));
      const std::string others =
          one->replicas_size() > 1 ? fmt::format(" and {} more", one->replicas_size() - 1) : "";
      // A speed under its floor is timed again before it counts.
      const bool unconfirmed = one->value() < one->floor() && result.verdict() != pb::FAIL;
      add(one->value() < one->floor() ? result.verdict() : pb::PASS, one->value() / one->floor(),
          name_of(result) + "." + metric,
          fmt::format("at least {:.4g}{}", one->floor(),
                      one->has_expected() ? fmt::format(", expected {:.4g}", one->expected()) : ""),
          fmt::format("{:.4g}{}{}", one->value(), unconfirmed ? ", not confirmed," : "",
                      gpu != nullptr ? " on " + name_part(*gpu) + others : ""));
    }
  }
  std::ranges::stable_sort(rows, {}, &std::pair<Rank, SheetJson>::first);
  return mapped(rows, &std::pair<Rank, SheetJson>::second);
}

}  // namespace

std::string sign_off_json(const pb::Report& report) {
  const std::vector<std::string> bars = bars_to_acceptance(report);
  std::map<pb::Verdict, std::vector<std::string>> hosts;
  for (const pb::HostResult& host : report.hosts()) hosts[host.verdict()].push_back(host.host());
  FaultyParts faulty(report);
  std::vector<std::string> errors;
  std::int64_t warnings = 0;
  for (const F& finding : report.findings()) {
    if (faulty.add(finding)) continue;
    if (finding.severity() == F::WARNING) {
      ++warnings;
    } else {
      errors.push_back(describe_briefly(report, finding));
    }
  }
  const std::vector<FaultyPart> parts = faulty.sorted();

  const std::int64_t all = report.hosts_size() + report.left_out_size();
  const std::int64_t accepted = bars.empty() ? std::ssize(hosts[pb::PASS]) : 0;
  std::vector<std::string> news = work_to_do(parts);
  if (!errors.empty())
    news.push_back(spelt(std::ssize(errors), parts.empty() ? "error" : "other error"));
  if (!report.left_out().empty())
    news.push_back(spelt(report.left_out_size(), "host") + " left out");
  if (news.empty() && warnings > 0) news.push_back("with " + spelt(warnings, "warning"));
  news.insert(news.begin(),
              fmt::format("{} of {} accepted", with_commas(accepted), counted(all, "host")));
  const bool whole = accepted == all && report.verdict() == pb::PASS;

  std::vector<std::string> caveats(bars.begin() + (bars.empty() ? 0 : 1), bars.end());
  for (const std::string& why : report.inconclusive()) {
    if (why != kUnfinished) caveats.push_back(why);
  }
  const auto left_out = [](const pb::LeftOutHost& one) { return one.host(); };
  return SheetJson{{"standing", !bars.empty()  ? "VOID"
                                : whole        ? "WHOLE"
                                : accepted > 0 ? "PART"
                                               : "NONE"},
                   {"headline", bars.empty() ? fmt::format("{}", fmt::join(news, ", "))
                                             : "Not an acceptance: " + bars.front()},
                   {"caveats", caveats},
                   {"hardware", report.replicas().empty() ? "" : describe_replicas(report)},
                   {bars.empty() ? "accepted" : "passed", hosts[pb::PASS]},
                   {bars.empty() ? "passed" : "accepted", SheetJson::array()},
                   {"rejected", hosts[pb::FAIL]},
                   {"untested", hosts[pb::INCONCLUSIVE]},
                   {"left_out", mapped(report.left_out(), left_out)},
                   {"parts", mapped(parts, part_json)},
                   {"errors", errors},
                   {"warnings", warnings},
                   {"promises", promises_json(report, faulty)},
                   {"not_covered", fold_gaps(report)}}
      .dump(-1, ' ', false, SheetJson::error_handler_t::replace);
}

}  // namespace shakedown
