#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/job/watched_ranks.h"
#include "coordinator/report/evidence.h"
#include "coordinator/report/progress.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

std::string first_line(const pb::Report& report) {
  return fmt::format("{}  {} on {} ({:.0f} s){}\n", pb::Verdict_Name(report.verdict()),
                     printable(report.title()), counted(report.replicas_size(), "replica"),
                     report.seconds(), on_cpu(report) ? ", on the CPU: no GPU tested" : "");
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
  if (!report.left_out().empty())
    text += paragraph(
        fmt::format("{}",
                    fmt::join(shortened(mapped(report.left_out(), &pb::LeftOutHost::host)), ", ")),
        "  Left out, as `shakedown fleet` shows: ");
  return text;
}

std::string describe_burn_in(pb::Schedule schedule) {
  schedule.clear_ends();
  std::string text = paragraph(describe_place(schedule), "  Burn-in: ");
  for (const pb::Schedule::Pause& pause : schedule.pauses()) {
    text += paragraph(
        fmt::format("at {}{}: {}", format_moment(pause.began()),
                    pause.has_ended()
                        ? " for " + format_time(static_cast<double>(pause.ended().seconds() -
                                                                    pause.began().seconds()))
                        : "",
                    pause.reason()),
        "  Paused ");
  }
  return text;
}

std::string describe_sweep(const pb::Sweep& sweep) {
  std::string text = paragraph(fmt::format("{}, over {}:", sweep.workload(), sweep.field()));
  for (const auto& [lead, ranges] : {std::pair{"    fails at ", &sweep.failed()},
                                     {"    passes at ", &sweep.passed()},
                                     {"    untested at ", &sweep.untested()},
                                     {"    not valid at ", &sweep.refused()}}) {
    if (!ranges->empty()) text += paragraph(fmt::format("{}", fmt::join(*ranges, ", ")), lead);
  }
  return text;
}

std::string describe_speeds(const pb::Report& report) {
  SpeedRows rows;
  for (const pb::WorkloadResult& result : report.workloads()) {
    if (!result.setting().empty()) continue;
    for (const pb::Measurement& one : lowest_ratios(result))
      rows.emplace_back(result.name() + "." + one.metric(), one);
  }
  return rows.empty() ? "" : "\n" + format_speed_table("The lowest speeds", rows);
}

bool is_only_not_reproduced(const pb::WorkloadResult& result) {
  return result.verdict() == pb::PASS && !result.not_reproduced().empty();
}

std::string describe_differences(const pb::WorkloadResult& result) {
  std::string text =
      "\n" + paragraph(fmt::format("A fault of the model was not reproduced. That does not clear "
                                   "it, since {} differs from it:",
                                   result.name()));
  for (const std::string& why :
       shortened({result.not_reproduced().begin(), result.not_reproduced().end()}))
    text += paragraph(why, "  - ");
  return text;
}

std::string as_shell_word(const std::string& text) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           contains(std::string_view("-_./:,=+@%"), static_cast<char>(letter));
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return text;
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

// The table of speeds has the hardware's floors, and a baseline's are too many.
std::string describe_criteria(const pb::Report& report) {
  std::string text;
  for (const pb::Criterion& criterion : report.criteria()) {
    if (criterion.name() == "--min" || !criterion.has_floor())
      text += paragraph(describe_criterion(criterion),
                        fmt::format("  {}  ", pb::Verdict_Name(criterion.verdict())));
  }
  return text;
}

}  // namespace

std::string describe_replicas(const pb::Report& report) {
  const std::string replicas = counted(report.replicas_size(), "replica");
  std::set<std::string> names;  // The report's hosts include those that were expected in vain.
  for (const pb::ReplicaResult& replica : report.replicas()) names.insert(replica.host());
  names.erase("");  // Of a rank that never came.
  const std::string hosts = names.size() == 1 ? *names.begin() : counted(std::ssize(names), "host");
  if (on_cpu(report)) return fmt::format("{} on the CPU of {}", replicas, hosts);
  std::set<std::string> models;
  for (const pb::DeviceInfo& device : report.devices()) models.insert(device.model());
  return fmt::format("{} {} {} ({}) of {}", replicas,
                     report.replicas_size() > report.devices_size() ? "sharing" : "on",
                     counted(report.devices_size(), "GPU"), fmt::join(models, ", "), hosts);
}

std::string name_of(const pb::WorkloadResult& result) {
  return result.name() + (result.setting().empty() ? "" : " with " + result.setting());
}

std::string describe_sharding(const pb::WorkloadResult& result) {
  std::string text;
  if (result.has_peak_percent())
    text += fmt::format(" ({:.3g}% of the peak)", result.peak_percent());
  if (result.has_tokens_per_second())
    text += fmt::format(", {} tokens/s", with_commas(std::llround(result.tokens_per_second())));
  if (result.has_exposed_ms())
    text += fmt::format(", {:.1f} ms of exposed communication", result.exposed_ms());
  if (result.has_scaling_percent())
    text += fmt::format(", {:.0f}% of one host's speed a replica", result.scaling_percent());
  return text;
}

std::string describe_result(const pb::WorkloadResult& result) {
  std::string line = fmt::format("{}  {}: {}", pb::Verdict_Name(result.verdict()),
                                 printable(result.name()), counted(result.steps(), "step"));
  if (is_only_not_reproduced(result)) line += ", not reproduced";
  if (!result.has_step_ms()) return line;
  line += fmt::format(", {:.1f} ms a step", result.step_ms());
  if (result.tflops() >= 0.1) line += fmt::format(", {:.1f} TFLOP/s a replica", result.tflops());
  if (result.has_shards()) line += describe_sharding(result);
  if (result.has_memory_gbps())
    line += fmt::format(", {:.4g} GB/s over {:.2g}% of the free memory", result.memory_gbps(),
                        result.memory_covered_percent());
  if (result.has_busbw_gbps())
    line += fmt::format(", {:.3g} GB/s bus bandwidth", result.busbw_gbps());
  if (result.has_busbw_gbps() && !result.transports().empty())
    line += fmt::format(" by {}", fmt::join(result.transports(), "+"));
  if (result.has_h2d_gbps())
    line += fmt::format(", {:.3g} GB/s in, {:.3g} out", result.h2d_gbps(), result.d2h_gbps());
  if (result.has_p2p_gbps()) line += fmt::format(", {:.4g} to a peer", result.p2p_gbps());
  if (result.has_sms_tested())
    line += fmt::format(", {} voted", counted(result.sms_tested(), "SM"));
  if (!result.fitted().empty()) line += ", fitted with " + result.fitted();
  if (result.has_watts()) line += fmt::format(", {:.0f} W", result.watts());
  return line + fmt::format(", {} checked", format_bytes(result.checked_bytes()));
}

std::vector<std::string> fold_gaps(const pb::Report& report) {
  using Frame = std::pair<std::string_view, std::string_view>;  // Before the name, and after it.
  std::set<std::string_view> workloads;
  for (const pb::WorkloadResult& result : report.workloads()) workloads.insert(result.name());
  std::vector<Frame> frames;
  std::map<Frame, std::vector<std::string>> names;
  for (const std::string_view gap : report.not_covered()) {
    std::size_t begin = 0;
    std::size_t end = 0;
    for (; begin < gap.size(); begin = end + 1) {
      end = std::min(gap.find_first_of(" :", begin), gap.size());
      if (workloads.contains(gap.substr(begin, end - begin))) break;
    }
    if (begin >= gap.size()) begin = end = gap.size();
    const Frame frame{gap.substr(0, begin), gap.substr(end)};
    if (!names.contains(frame)) frames.push_back(frame);
    names[frame].emplace_back(gap.substr(begin, end - begin));
  }
  return mapped(frames, [&](const Frame& frame) {
    return fmt::format("{}{}{}", frame.first, fmt::join(shortened(names[frame]), ", "),
                       frame.second);
  });
}

std::string describe_criterion(const pb::Criterion& criterion) {
  return fmt::format("{} {}: {}", criterion.name(), criterion.required(), criterion.measured());
}

std::string shell_words(const std::vector<std::string>& words) {
  return fmt::format("{}", fmt::join(mapped(words, as_shell_word), " "));
}

std::string command_line_of(const pb::Report& report) {
  std::vector<std::string> words;
  for (const auto& [name, value] : report.environment())
    words.push_back(name + "=" + as_shell_word(value));
  std::ranges::sort(words);
  for (const std::string& word : report.command()) words.push_back(as_shell_word(word));
  return fmt::format("{}", fmt::join(words, " "));
}

std::string summarise_briefly(const pb::Report& report, const std::string& report_path) {
  std::string text = first_line(report) + describe_hosts(report);
  text += fmt::format("  Run: {}{}\n", printable(report.run_id()),
                      report_path.empty() ? "" : "   Report: " + printable(report_path));
  for (const pb::Finding& finding : report.findings())
    text += fmt::format("  {}\n", printable(describe_briefly(report, finding)));
  for (const std::string& why : report.inconclusive()) text += paragraph(why, "  Inconclusive: ");
  return text;
}

std::string summarise(const pb::Report& report, const std::string& report_path,
                      const std::string& reproducers_directory) {
  const std::string verdict = pb::Verdict_Name(report.verdict());
  std::string text = first_line(report);
  for (const pb::Finding& finding : report.findings()) {
    text += "\n" + describe_finding(report, finding, reproducers_directory);
    if (const std::string folder = evidence_folder(finding);
        !folder.empty() && !report_path.empty())
      text += fmt::format(
          "  Evidence for the vendor: {}/\n",
          printable(std::filesystem::path(report_path).replace_filename(folder).string()));
  }
  if (!report.inconclusive().empty()) text += "\n";
  for (const std::string& why : report.inconclusive()) text += paragraph(why, "  Inconclusive: ");

  text += "\n";
  for (const pb::WorkloadResult& result : report.workloads()) {
    if (result.setting().empty()) text += "  " + describe_result(result) + "\n";
  }
  text += describe_criteria(report);
  for (const pb::WorkloadResult& result : report.workloads()) {
    if (result.setting().empty() && is_only_not_reproduced(result))
      text += describe_differences(result);
  }
  for (const pb::Sweep& sweep : report.sweeps()) text += describe_sweep(sweep);
  const std::string speeds = describe_speeds(report);
  text += speeds;
  if (report.hosts_size() + report.left_out_size() > 1)
    text += (speeds.empty() ? "" : "\n") + describe_hosts(report);
  if (report.schedule().has_saved()) text += describe_burn_in(report.schedule());
  for (const std::string& fault : report.injected())
    text += paragraph(fault, "  Injected on purpose: ");
  if (!report.not_covered().empty()) text += "\n  Not covered:\n";
  for (const std::string& gap : shortened(fold_gaps(report))) text += paragraph(gap, "  - ");
  std::vector<std::string> last;
  if (!contains(report.workloads(), kJob, &pb::WorkloadResult::kind))
    last.push_back(fmt::format("Seed: {}", report.seed()));
  if (!report_path.empty()) last.push_back("Report: " + printable(report_path));
  if (!last.empty()) text += fmt::format("\n  {}\n", fmt::join(last, "   "));
  if (on_cpu(report)) text += fmt::format("\n{} on the CPU only: no GPU was tested.\n", verdict);
  return text;
}

}  // namespace shakedown
