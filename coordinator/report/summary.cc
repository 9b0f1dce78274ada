#include "coordinator/report/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "coordinator/diagnosis/findings.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kMostListed = 12;

// Indented, and broken between words.
std::string paragraph(const std::string& text, const std::string& lead = "  ") {
  std::string result;
  std::string line = lead;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    if (line.size() > lead.size() && line.size() + 1 + word.size() > kWidth) {
      result += line + "\n";
      line.assign(lead.size(), ' ');
    }
    line += (line.size() > lead.size() ? " " : "") + printable(word);
  }
  return result + line + "\n";
}

std::vector<std::string> shortened(std::vector<std::string> items) {
  if (items.size() <= kMostListed) return items;
  const std::size_t more = items.size() - kMostListed;
  items.resize(kMostListed);
  items.push_back(fmt::format("and {} more in the report", more));
  return items;
}

bool on_cpu(const pb::Report& report) {
  return !report.replicas().empty() &&
         std::ranges::count(report.replicas(), "cuda", &pb::ReplicaResult::backend) == 0;
}

// "replicas 1, 2, 3 (node1, GPUs 1, 2, 3)".
std::string with_devices(const pb::Report& report, const ReplicaIds& replicas) {
  std::map<std::string, std::uint32_t> indices;
  for (const pb::DeviceInfo& device : report.devices()) indices[device.device()] = device.index();
  std::map<std::string, std::set<std::uint32_t>> by_host;
  for (const std::uint32_t id : replicas) {
    const pb::ReplicaResult& replica = report.replicas(static_cast<int>(id));
    std::set<std::uint32_t>& gpus = by_host[replica.host()];
    if (indices.contains(replica.device())) gpus.insert(indices[replica.device()]);
  }
  std::vector<std::string> places;
  for (const auto& [host, gpus] : by_host) {
    const std::string numbers = number_ranges({gpus.begin(), gpus.end()});
    places.push_back(gpus.empty() ? host
                     : on_cpu(report)
                         ? host + ", CPU"
                         : fmt::format("{}, GPU{} {}", host, gpus.size() == 1 ? "" : "s", numbers));
  }
  return fmt::format("{} ({})", name_replicas(replicas), fmt::join(shortened(places), "; "));
}

std::string who(const pb::Report& report, const pb::Finding& finding) {
  std::string text;
  if (!finding.replicas().empty()) {
    text =
        "on " + with_devices(report, {finding.replicas().begin(), finding.replicas().end()}) + ".";
  } else if (!finding.suspects().empty()) {
    text = "somewhere among " +
           with_devices(report, {finding.suspects().begin(), finding.suspects().end()}) + ".";
  } else if (!finding.hosts().empty()) {
    text = fmt::format(
        "on {}.", fmt::join(shortened({finding.hosts().begin(), finding.hosts().end()}), ", "));
  } else {
    text = "The evidence names no replica.";
  }
  if (finding.bystanders().empty()) return text;
  const std::string bystanders =
      name_replicas({finding.bystanders().begin(), finding.bystanders().end()});
  return fmt::format("{} R{} only waited.", text, bystanders.substr(1));
}

std::string headline(const pb::Report& report, const pb::Finding& finding) {
  const bool say_workload = report.workloads_size() > 1 && !finding.workload().empty();
  return (finding.severity() == pb::Finding::WARNING ? "Warning: " : "") +
         (say_workload ? finding.workload() + ": " : "") + finding.summary();
}

std::string describe_evidence(const pb::Evidence& evidence) {
  const auto show = [&](double value, const std::string& bits) {
    const std::string number =
        evidence.type() == "fp64" ? fmt::format("{}", value) : fmt::format("{:.10g}", value);
    return bits.empty() ? number : fmt::format("{} ({})", number, bits);
  };
  const ReplicaIds bits(evidence.differing_bits().begin(), evidence.differing_bits().end());
  return fmt::format(
      ", element {} ({}) is {}, not {}{}",
      with_commas(static_cast<std::int64_t>(evidence.element())), evidence.type(),
      show(evidence.actual(), evidence.actual_bits()),
      show(evidence.expected(), evidence.expected_bits()),
      bits.empty() ? ""
                   : fmt::format(": bit{} {}", bits.size() == 1 ? "" : "s", number_ranges(bits)));
}

std::string describe_hosts(const pb::Report& report) {
  std::string text;
  for (const auto& [lead, verdict] : {std::pair{"  Good hosts: ", pb::PASS},
                                      {"  Bad hosts: ", pb::FAIL},
                                      {"  Untested hosts: ", pb::INCONCLUSIVE}}) {
    std::vector<std::string> names;
    for (const pb::HostResult& host : report.hosts()) {
      if (host.verdict() == verdict) names.push_back(host.host());
    }
    if (!names.empty())
      text += paragraph(fmt::format("{}", fmt::join(shortened(names), ", ")), lead);
  }
  return text;
}

std::string describe_finding(const pb::Report& report, const pb::Finding& finding) {
  std::string text = paragraph(headline(report, finding));
  text += paragraph(who(report, finding)) + "\n";
  if (!finding.error().empty()) text += paragraph(finding.error(), "  Error: ");
  if (!finding.tensor().empty()) {
    text += paragraph(
        finding.tensor() + (finding.has_evidence() ? describe_evidence(finding.evidence()) : ""),
        "  First wrong tensor: ");
  }
  for (const pb::Finding::Experiment& experiment : finding.experiments()) {
    text += paragraph(experiment.change() + ": " + experiment.outcome(), "  Tried: ");
  }
  if (finding.cause() != pb::Finding::UNKNOWN)
    text += paragraph(lower_case(pb::Finding::Cause_Name(finding.cause())), "  Cause: ");
  return text + paragraph(finding.action(), "  Next: ");
}

}  // namespace

std::string describe_replicas(const pb::Report& report) {
  const std::string replicas = counted(report.replicas_size(), "replica");
  const std::string hosts =
      report.hosts_size() == 1 ? report.hosts(0).host() : counted(report.hosts_size(), "host");
  if (on_cpu(report)) return fmt::format("{} on the CPU of {}", replicas, hosts);
  std::set<std::string> models;
  for (const pb::DeviceInfo& device : report.devices()) models.insert(device.model());
  return fmt::format("{} {} {} ({}) of {}", replicas,
                     report.replicas_size() > report.devices_size() ? "sharing" : "on",
                     counted(report.devices_size(), "GPU"), fmt::join(models, ", "), hosts);
}

std::string describe_briefly(const pb::Report& report, const pb::Finding& finding) {
  pb::Finding alone = finding;
  alone.clear_bystanders();
  return fmt::format("{}, {}", headline(report, finding), who(report, alone));
}

std::string describe_result(const pb::WorkloadResult& result) {
  std::string line = fmt::format("{}  {}: {}", pb::Verdict_Name(result.verdict()),
                                 printable(result.name()), counted(result.steps(), "step"));
  if (!result.has_step_ms()) return line;
  line += fmt::format(", {:.1f} ms a step", result.step_ms());
  if (result.tflops() >= 0.1) line += fmt::format(", {:.1f} TFLOP/s a replica", result.tflops());
  if (result.has_watts()) line += fmt::format(", {:.0f} W", result.watts());
  return line + fmt::format(", {} checked", format_bytes(result.checked_bytes()));
}

std::string summarise(const pb::Report& report, const std::string& title,
                      const std::string& report_path) {
  const std::string verdict = pb::Verdict_Name(report.verdict());
  std::string text = fmt::format("{}  {} on {} ({:.0f} s){}\n", verdict, printable(title),
                                 counted(report.replicas_size(), "replica"), report.seconds(),
                                 on_cpu(report) ? ", on the CPU: no GPU tested" : "");
  for (const pb::Finding& finding : report.findings())
    text += "\n" + describe_finding(report, finding);
  if (!report.inconclusive().empty()) text += "\n";
  for (const std::string& why : report.inconclusive()) text += paragraph(why, "  Inconclusive: ");

  text += "\n";
  for (const pb::WorkloadResult& result : report.workloads())
    text += "  " + describe_result(result) + "\n";
  if (report.hosts_size() > 1) text += describe_hosts(report);
  for (const std::string& fault : report.injected())
    text += paragraph(fault, "  Injected on purpose: ");
  if (!report.not_covered().empty()) text += "\n  Not covered:\n";
  for (const std::string& gap :
       shortened({report.not_covered().begin(), report.not_covered().end()})) {
    text += paragraph(gap, "  - ");
  }
  text += fmt::format("\n  Seed: {}{}\n", report.seed(),
                      report_path.empty() ? "" : "   Report: " + printable(report_path));
  if (on_cpu(report)) text += fmt::format("\n{} on the CPU only: no GPU was tested.\n", verdict);
  return text;
}

}  // namespace shakedown
