// Which findings are new, gone or the same. A finding is its kind and what it is held against.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>

#include "base/hosts/host_names.h"
#include "base/ranges.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/comparison/run_pair.h"

namespace shakedown {
namespace {

using FindingChange = Comparison::Finding::Change;

// A board, another part, a host, or a place in a workload.
struct Subject {
  std::string key;  // Equal in both runs.
  std::string name;
  const ComparedRun::Device* device = nullptr;
  std::string host;
};

struct Charge {
  const F* finding = nullptr;
  std::vector<Subject> subjects;
};

Subject subject_of(const ComparedRun::Device& device) {
  return {fmt::format("board {}", device.board), name_compared(*device.info), &device};
}

Subject subject_of(const std::string& host) {
  return {"host " + canonical_host(host), host, nullptr, host};
}

using GpusByName = std::unordered_map<std::string, const ComparedRun::Device*>;

std::vector<Subject> subjects_of(const ComparedRun& run, const GpusByName& gpus, const F& finding) {
  const F::Cause cause = finding.cause();
  const bool software = cause == F::DATA_PARALLEL || cause == F::LIBRARY || cause == F::WORKLOAD;
  const Subject in_the_work{fmt::format("work {}\n{}", finding.workload(), finding.layer())};
  if (software && finding.hosts().empty()) return {in_the_work};
  std::map<std::string, Subject> unique;
  std::vector<Subject> subjects;
  const auto add = [&](const Subject& one) {
    if (unique.emplace(one.key, one).second) subjects.push_back(one);
  };
  for (const std::string& part : finding.parts()) {
    const auto gpu = gpus.find(part);
    add(gpu != gpus.end() ? subject_of(*gpu->second)
                          : Subject{"part " + part, part, nullptr, part.substr(0, part.find(' '))});
  }
  if (subjects.empty() && (finding.kind() != F::WORKER_LOST || finding.hosts().empty())) {
    for (const std::uint32_t id :
         finding.replicas().empty() ? finding.suspects() : finding.replicas()) {
      if (const ComparedRun::Device* device = run.device_of(id)) add(subject_of(*device));
    }
  }
  if (subjects.empty()) {
    for (const std::string& host : finding.hosts()) add(subject_of(host));
  }
  if (subjects.empty()) add(in_the_work);
  return subjects;
}

// These kinds stand for many faults, which only their words tell apart.
std::string sort_of(const F& finding) {
  std::string sort = F::Kind_Name(finding.kind());
  if (finding.kind() == F::CONFIGURATION || finding.kind() == F::UNCLASSIFIED) {
    std::ranges::copy_if(finding.summary(), std::back_inserter(sort),
                         [](unsigned char letter) { return std::isalpha(letter) != 0; });
  }
  return sort;
}

struct Charges {
  explicit Charges(const ComparedRun& run) {
    GpusByName gpus;
    for (const ComparedRun::Device& device : run.devices) {
      if (is_gpu(device.info->device())) gpus.emplace(name_part(*device.info), &device);
    }
    for (const F& finding : run.report.findings()) {
      const Charge& charge = all.emplace_back(Charge{&finding, subjects_of(run, gpus, finding)});
      const std::string sort = sort_of(finding);
      for (const Subject& subject : charge.subjects) {
        F::Severity& worst = severities.try_emplace({sort, subject.key}, F::WARNING).first->second;
        worst = std::min(worst, finding.severity());
      }
    }
  }

  // How many of its subjects have such a finding here, that is at least so severe.
  std::size_t count(const Charge& charge, F::Severity severity) const {
    const std::string sort = sort_of(*charge.finding);
    return std::ranges::count_if(charge.subjects, [&](const Subject& subject) {
      const auto found = severities.find({sort, subject.key});
      return found != severities.end() && found->second <= severity;
    });
  }

  std::vector<Charge> all;
  std::map<std::pair<std::string, std::string>, F::Severity> severities;
};

// A finding is no less gone if nothing looked for it, but the reader must know.
std::string why_gone(const RunPair& runs, const Charge& charge) {
  const auto all = [&](const auto& holds) { return std::ranges::all_of(charge.subjects, holds); };
  if (all([](const Subject& one) {
        return one.device != nullptr && one.device->stand_in != nullptr;
      }))
    return "The board was replaced.";
  const bool present = all([&](const Subject& one) {
    if (one.device != nullptr)
      return one.device->twin != nullptr || one.device->stand_in != nullptr;
    return runs.before.host(one.host) == nullptr || runs.after.host(one.host) != nullptr;
  });
  if (!present) return "Not tested again: the second run lacks this hardware.";
  const std::string& name = charge.finding->workload();
  const auto& earlier = runs.before.report.workloads();
  const auto work = std::ranges::find_if(earlier, [&](const pb::WorkloadResult& one) {
    return one.name() == name && one.setting() == charge.finding->setting();
  });
  const auto ran_again = [&](const pb::WorkloadResult& one) {
    return is_same_work(*work, one) && one.steps() > 0;
  };
  if (work != earlier.end() && std::ranges::none_of(runs.after.report.workloads(), ran_again))
    return fmt::format("Not tested again: the second run did not do the same work as {}.", name);
  return runs.after.report.inconclusive().empty() ? "" : "The second run may have missed it.";
}

}  // namespace

void compare_findings(const RunPair& runs, Comparison& comparison) {
  const Charges before(runs.before);
  const Charges after(runs.after);
  const auto add = [&](FindingChange change, const Charge& charge, const std::string& note) {
    std::vector<std::string> places = mapped(charge.subjects, &Subject::name);
    std::erase(places, "");
    comparison.findings.push_back({change, charge.finding, std::move(places), note});
  };
  for (const Charge& charge : after.all) {
    const F& finding = *charge.finding;
    const std::size_t known = before.count(charge, finding.severity());
    // Only one of the suspects is at fault.
    const bool vague = finding.replicas().empty() && !finding.suspects().empty() &&
                       finding.parts().empty() && !about(finding).is(FindingKind::kSpeed);
    if (known == charge.subjects.size() || (vague && known > 0)) {
      const bool eased = finding.severity() == F::WARNING && before.count(charge, F::ERROR) > 0;
      add(FindingChange::same, charge, eased ? "It was an error." : "");
    } else if (known > 0) {
      add(FindingChange::fresh, charge,
          fmt::format("The first run had it on only {} of these.", known));
    } else {
      add(FindingChange::fresh, charge,
          before.count(charge, F::WARNING) > 0 ? "It was a warning." : "");
    }
  }
  for (const Charge& charge : before.all) {
    if (after.count(charge, F::WARNING) == 0)
      add(FindingChange::gone, charge, why_gone(runs, charge));
  }
  std::ranges::stable_sort(comparison.findings, {}, [](const Comparison::Finding& one) {
    return std::tuple(one.change, one.finding->severity());
  });
}

}  // namespace shakedown
