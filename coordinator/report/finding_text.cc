#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostListed = 12;
constexpr const char* kNobody = "The evidence names no replica.";
constexpr std::ptrdiff_t kMostFrames = 6;

// "replicas 1, 2, 3 (node1, GPUs 1-3)".
std::string with_devices(const pb::Report& report, const ReplicaIds& replicas) {
  std::map<std::string, std::uint32_t> indices;
  std::set<std::string_view> theirs;
  for (const std::uint32_t id : replicas)
    theirs.insert(report.replicas(static_cast<int>(id)).device());
  for (const pb::DeviceInfo& device : report.devices()) {
    if (theirs.contains(device.device())) indices[device.device()] = device.index();
  }
  std::map<std::string, std::set<std::uint32_t>> by_host;
  for (const std::uint32_t id : replicas) {
    const pb::ReplicaResult& replica = report.replicas(static_cast<int>(id));
    std::set<std::uint32_t>& gpus = by_host[replica.host()];
    if (indices.contains(replica.device())) gpus.insert(indices[replica.device()]);
  }
  std::vector<std::string> places;
  for (const auto& [host, gpus] : by_host) {
    const std::string numbers = number_ranges({gpus.begin(), gpus.end()}, 3);
    places.push_back(host.empty()   ? "host unknown"
                     : gpus.empty() ? host
                     : on_cpu(report)
                         ? host + ", CPU"
                         : fmt::format("{}, GPU{} {}", host, gpus.size() == 1 ? "" : "s", numbers));
  }
  return fmt::format("{} ({})", name_replicas(replicas), fmt::join(shortened(places), "; "));
}

// ", SM 7, unit fp32".
std::string within_the_device(const pb::Report& report, const F& finding) {
  const std::string sms = name_sms({finding.sms().begin(), finding.sms().end()}, !on_cpu(report));
  return (finding.sms().empty() ? "" : ", " + sms) +
         (finding.unit().empty() ? "" : ", unit " + finding.unit());
}

std::string who(const pb::Report& report, const pb::Finding& finding) {
  std::string text;
  if (!finding.replicas().empty()) {
    text = "on " + with_devices(report, {finding.replicas().begin(), finding.replicas().end()}) +
           within_the_device(report, finding) + ".";
  } else if (!finding.suspects().empty()) {
    text = (finding.suspects_size() == 1 ? "at or on the way to " : "somewhere among ") +
           with_devices(report, {finding.suspects().begin(), finding.suspects().end()}) + ".";
  } else if (!finding.hosts().empty()) {
    text = fmt::format(
        "on {}.", fmt::join(shortened({finding.hosts().begin(), finding.hosts().end()}), ", "));
  } else {
    text = kNobody;
  }
  if (finding.bystanders().empty()) return text;
  const std::string bystanders =
      name_replicas({finding.bystanders().begin(), finding.bystanders().end()});
  return fmt::format("{} R{} only waited.", text, bystanders.substr(1));
}

std::string headline(const pb::Report& report, const pb::Finding& finding) {
  const bool say_workload = report.workloads_size() > 1 && !finding.workload().empty();
  const std::string setting = finding.setting().empty() ? "" : " with " + finding.setting();
  return (finding.severity() == F::WARNING ? "Warning: " : "") +
         (say_workload ? finding.workload() + setting + ": " : "") + finding.summary();
}

std::string describe_evidence(const pb::Evidence& evidence) {
  const auto show = [&](double value, const std::string& bits) {
    if (evidence.type() == "uint64") return bits;
    const std::string number =
        evidence.type() == "fp64" ? fmt::format("{}", value) : fmt::format("{:.10g}", value);
    return bits.empty() ? number : fmt::format("{} ({})", number, bits);
  };
  const bool any_finite = evidence.expected_bits().empty() && std::isnan(evidence.expected());
  std::string text = fmt::format(
      ", element {} ({}){} is {}, not {}",
      with_commas(static_cast<std::int64_t>(evidence.element())), evidence.type(),
      evidence.address().empty() ? "" : " at " + evidence.address(),
      show(evidence.actual(), evidence.actual_bits()),
      any_finite ? "a finite number" : show(evidence.expected(), evidence.expected_bits()));
  const ReplicaIds bits(evidence.differing_bits().begin(), evidence.differing_bits().end());
  if (!bits.empty())
    text += fmt::format(": bit{} {}", bits.size() == 1 ? "" : "s", number_ranges(bits));
  if (evidence.wrong_elements() > 1)
    text += fmt::format("; {} are wrong",
                        counted(static_cast<std::int64_t>(evidence.wrong_elements()), "element"));
  return text;
}

std::string describe_cause(const F& finding) {
  constexpr std::array kWords = {"not found",
                                 "the device",
                                 "a link",
                                 "data parallelism, not the hardware",
                                 "the library, not the hardware",
                                 "the workload",
                                 "the environment",
                                 "transient"};
  static_assert(kWords.size() == F::Cause_ARRAYSIZE, "Each cause needs its words, in order.");
  if (finding.cause() == F::UNKNOWN && finding.experiments().empty() &&
      finding.explanation().empty())
    return "";
  return wrap(fmt::format("Cause: {}. {}", kWords.at(finding.cause()), finding.explanation()), "  ",
              "  ") +
         "\n";
}

// If most have short names, those go in two columns, as far as they fit.
std::string describe_experiments(const F& finding) {
  constexpr std::size_t kChangeWidth = 18;
  constexpr std::size_t kColumnWidth = 32;
  const auto is_short = [](const F::Experiment& one) {
    return one.change().size() + 2 <= kChangeWidth;
  };
  const bool in_columns =
      2 * std::ranges::count_if(finding.experiments(), is_short) > finding.experiments_size();
  std::string text;
  std::string left;
  const auto end_line = [&] {
    if (!left.empty()) text += "  " + std::exchange(left, {}) + "\n";
  };
  for (const F::Experiment& one : finding.experiments()) {
    const std::string cell =
        printable(fmt::format("{:<{}}{}", one.change(), kChangeWidth, one.outcome()));
    if (!in_columns || !is_short(one) || cell.size() > 2 * kColumnWidth) {
      end_line();
      text += paragraph(one.change() + ": " + one.outcome());
    } else if (!left.empty() && left.size() + 2 <= kColumnWidth) {
      left = fmt::format("{:<{}}{}", left, kColumnWidth, cell);
    } else {
      end_line();
      left = cell;
    }
  }
  end_line();
  return text.empty() ? text : "  Experiments:\n" + text + "\n";
}

// What it takes to find the card in its host, to reset or return it, and to look up its history.
std::string identify_culprits(const pb::Report& report, const F& finding) {
  if (finding.disposition() != F::REPLACE && finding.disposition() != F::RESET) return "";
  std::set<std::string_view> theirs;
  for (const std::uint32_t id : finding.replicas())
    theirs.insert(report.replicas(static_cast<int>(id)).device());
  std::vector<std::string> cards;
  for (const pb::DeviceInfo& gpu : report.devices()) {
    if (!is_gpu(gpu.device()) || !theirs.contains(gpu.device())) continue;
    cards.push_back(gpu.device() + (gpu.has_pci() ? ", PCI " + gpu.pci() : "") +
                    (gpu.has_serial() ? ", serial " + gpu.serial() : ""));
  }
  std::string text;
  for (const std::string& card : shortened(cards)) text += paragraph(card, "  Device: ");
  return text;
}

std::string list_parts(const F& finding) {
  return fmt::format("{}",
                     fmt::join(shortened({finding.parts().begin(), finding.parts().end()}), ", "));
}

std::string describe_reproducer(const pb::Reproducer& reproducer, const std::string& directory) {
  const std::string layers = counted(reproducer.layers(), "layer");
  if (directory.empty())
    return fmt::format("  Smallest case: in the report of --json ({})\n", layers);
  const std::string stem =
      printable((std::filesystem::path(directory) / reproducer.name()).string());
  if (reproducer.script().empty()) return fmt::format("  Smallest case: {}.yaml\n", stem);
  return fmt::format("  Smallest case: {0}.yaml ({1}), {0}.py\n", stem, layers);
}

// Its innermost frames, back to the job's own line.
std::string describe_stack(const F& finding) {
  const auto& frames = finding.stack();
  const auto own = std::ranges::find_if(
      frames, [&](const std::string& frame) { return frame.starts_with(finding.line() + " "); });
  const auto first = frames.end() - std::min<std::ptrdiff_t>(frames.size(), kMostFrames);
  std::string text = own < first ? fmt::format("    {}\n    ...\n", printable(*own)) : "";
  for (auto frame = first; frame != frames.end(); ++frame)
    text += "    " + printable(*frame) + "\n";
  return text.empty() ? "" : "  Stack, with the innermost call last:\n" + text;
}

}  // namespace

std::string describe_briefly(const pb::Report& report, const pb::Finding& finding) {
  pb::Finding alone = finding;
  alone.clear_bystanders();
  const std::string place = who(report, alone);
  return fmt::format("{}{} {}{}", headline(report, finding), place == kNobody ? '.' : ',', place,
                     finding.parts().empty() ? "" : " Parts: " + list_parts(finding) + ".");
}

std::string describe_finding(const pb::Report& report, const pb::Finding& finding,
                             const std::string& directory) {
  std::string text = paragraph(headline(report, finding)) + paragraph(who(report, finding)) + "\n";
  text += describe_cause(finding) + describe_experiments(finding);
  if (!finding.parts().empty()) text += paragraph(list_parts(finding), "  Parts: ");
  text += paragraph(finding.action(), "  Do this: ") + identify_culprits(report, finding);
  if (finding.has_reproducer()) text += describe_reproducer(finding.reproducer(), directory);
  // Unbroken, so that it can be pasted.
  if (!finding.next_command().empty())
    text += "  Next: " + printable(finding.next_command()) + "\n";

  std::string details;
  if (!finding.line().empty()) details += "  Line: " + printable(finding.line()) + "\n";
  if (!finding.error().empty()) details += paragraph(finding.error(), "  Error: ");
  if (!finding.tensor().empty()) {
    details += paragraph(
        finding.tensor() + (finding.has_evidence() ? describe_evidence(finding.evidence()) : ""),
        "  First wrong tensor: ");
  }
  for (const std::string& condition : finding.conditions()) details += paragraph(condition);
  details += describe_stack(finding);
  return details.empty() ? text : text + "\n" + details;
}

std::string paragraph(const std::string& text, const std::string& lead) {
  return wrap(text, lead, std::string(lead.size(), ' '));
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
         !contains(report.replicas(), "cuda", &pb::ReplicaResult::backend);
}

}  // namespace shakedown
