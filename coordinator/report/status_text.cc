#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/progress.h"
#include "coordinator/report/status.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using R = pb::ReplicaStatus;
using S = pb::RunSummary;

constexpr int kMostFindings = 8;
constexpr std::size_t kMostRows = 16;
constexpr std::array kMarks = {'.', '+', '-', '!', '?', 'X'};  // By R::State.
static_assert(kMarks.size() == R::State_ARRAYSIZE);

char mark_of(R::State state) { return R::State_IsValid(state) ? kMarks.at(state) : ' '; }
bool is_in_trouble(const R* replica) { return replica->state() >= R::WARNING; }

// Until a run ends, INCONCLUSIVE only says that it has not.
std::string state_of(const S& run) {
  const bool paused = run.state() == S::QUEUED && !run.schedule().pauses().empty();
  std::string state = paused ? "paused" : lower_case(S::State_Name(run.state()));
  const std::string& verdict = pb::Verdict_Name(run.verdict());
  if (run.state() == S::FINISHED) return verdict;
  if (!is_over(run.state()) && run.verdict() == pb::INCONCLUSIVE) return state;
  return fmt::format("{}, {}", verdict, state);
}

std::string describe_storage(const std::string& error) {
  return error.empty() ? "" : paragraph(error, "Runs are not being saved: ") + "\n";
}

std::string describe_finding_in(const pb::RunStatus& status, const pb::Finding& finding) {
  const bool culprits = !finding.replicas().empty();
  const auto& ids = culprits ? finding.replicas() : finding.suspects();
  std::string text = finding.summary();
  if (!ids.empty())
    text += (culprits ? ", on " : ", among ") + name_replicas({ids.begin(), ids.end()});
  if (!finding.hosts().empty())
    text += fmt::format(
        " ({})", fmt::join(shortened({finding.hosts().begin(), finding.hosts().end()}), ", "));
  if (finding.cause() != F::UNKNOWN) text += "; cause " + pb::Finding::Cause_Name(finding.cause());
  if (status.workloads_size() > 1 && !finding.workload().empty())
    text = finding.workload() + ": " + text;
  text = paragraph(fmt::format("{}, after {}.", text, format_time(finding.seconds())),
                   finding.severity() == F::ERROR ? "X " : "! ");
  // While the run lasts, an experiment may still change the advice.
  if (is_over(status.summary().state()) && !finding.action().empty())
    text += paragraph(finding.action(), "  Do this: ");
  return text;
}

// All of a few replicas; of many, those in trouble.
std::string describe_replicas(const pb::RunStatus& status) {
  std::vector<const R*> rows;
  for (const R& replica : status.replicas()) rows.push_back(&replica);
  if (rows.size() > kMostRows) {
    std::erase_if(rows, std::not_fn(is_in_trouble));
    std::ranges::stable_sort(rows, std::greater(), &R::state);
    rows.resize(std::min(rows.size(), kMostRows / 2));
  }
  if (rows.empty()) return "";
  const bool over = is_over(status.summary().state());
  Table table = {{"", "REPLICA", "HOST", "GPU", "STATE", "STEPS", over ? "MAX TEMP" : "TEMP",
                  over ? "MAX POWER" : "POWER", over ? "" : "STEP"}};
  for (const R* one : rows) {
    table.push_back({std::string(1, mark_of(one->state())), std::to_string(one->replica()),
                     one->host(), one->has_index() ? std::to_string(one->index()) : "-",
                     lower_case(R::State_Name(one->state())), with_commas(one->steps()),
                     one->has_celsius() ? fmt::format("{} C", one->celsius()) : "-",
                     one->has_watts() ? fmt::format("{} W", one->watts()) : "-",
                     one->has_step_ms() ? fmt::format("{:.1f} ms", one->step_ms()) : ""});
  }
  return "\n" + to_text(table);
}

// A mark for each replica, with the hosts in trouble first.
std::string describe_grid(const pb::RunStatus& status, std::size_t columns) {
  if (status.replicas_size() <= static_cast<int>(kMostRows)) return "";
  struct Host {
    std::string name;
    std::string marks;
    R::State worst = R::RUNNING;
  };
  std::vector<Host> hosts;
  std::map<std::string, std::size_t> places;
  std::array<int, kMarks.size()> counts{};
  std::size_t longest_name = 0;
  std::size_t most_marks = 0;
  for (const R& replica : status.replicas()) {
    const auto [place, fresh] = places.emplace(replica.host(), hosts.size());
    if (fresh) hosts.push_back({printable(replica.host())});
    Host& host = hosts[place->second];
    host.marks += mark_of(replica.state());
    host.worst = std::max(host.worst, replica.state());
    if (R::State_IsValid(replica.state())) ++counts.at(replica.state());
    longest_name = std::max(longest_name, host.name.size());
    most_marks = std::max(most_marks, host.marks.size());
  }
  std::ranges::stable_sort(hosts, std::greater(), &Host::worst);
  std::string text = "\n";
  for (int state = R::State_MAX; state >= 0; --state) {
    if (counts.at(state) == 0) continue;
    text += fmt::format("{} {} {}   ", kMarks.at(state), with_commas(counts.at(state)),
                        lower_case(R::State_Name(static_cast<R::State>(state))));
  }
  const std::size_t across = std::max<std::size_t>(columns / (longest_name + most_marks + 4), 1);
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    text += fmt::format("{}{:<{}} {:<{}}", i % across == 0 ? "\n" : "   ", hosts[i].name,
                        longest_name, hosts[i].marks, most_marks);
  }
  return text + "\n";
}

}  // namespace

std::string to_text(Table table) {
  std::vector<std::size_t> widths(table[0].size());
  for (std::vector<std::string>& row : table) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], (row[i] = printable(row[i])).size());
  }
  std::string text;
  for (const std::vector<std::string>& row : table) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += fmt::format("{:<{}}", row[i], widths[i] + 2);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

Progress progress_of(const S& summary) {
  Progress progress{summary.workload(), summary.phase().empty() ? "starting" : summary.phase(),
                    summary.steps()};
  if (summary.total_steps() > 0)
    progress.total_steps = std::max(summary.total_steps(), summary.steps());
  if (summary.schedule().has_saved()) progress.place = describe_place(summary.schedule());
  return progress;
}

std::string describe_runs(const pb::RunList& list) {
  std::string text = describe_storage(list.storage_error());
  if (list.runs().empty()) {
    text += "No runs yet.\n";
  } else {
    Table table = {{"RUN", "STATE", "REPLICAS", "TIME", "WORKLOADS", ""}};
    for (const S& run : list.runs()) {
      const bool waits = !is_over(run.state()) && run.headline().empty();
      table.push_back({run.run_id(), state_of(run), with_commas(run.replicas()),
                       format_time(run.seconds()), run.title().substr(0, 40),
                       waits ? describe(progress_of(run)) : run.headline()});
      if (!is_over(run.state()) && run.schedule().has_saved())
        table.push_back({"", "", "", "", "", describe_place(run.schedule())});
    }
    text +=
        to_text(table) + (list.more() ? "There are older runs; raise --limit to see them.\n" : "");
  }
  std::int64_t workers = 0;
  std::int64_t gpus = 0;
  std::vector<std::string> names;
  for (const pb::RunList::Host& host : list.hosts()) {
    if (names.size() < kMostRows) names.push_back(host.host());
    workers += host.workers();
    gpus += host.gpus();
  }
  if (workers == 0) return text + "\nNo worker is connected.\n";
  if (std::ssize(names) < list.hosts_size()) names.emplace_back("and more in --json");
  return text +
         fmt::format("\n{} with {} on {}. Idle hosts: {}.\n", counted(workers, "worker"),
                     counted(gpus, "GPU"), counted(list.hosts_size(), "host"),
                     std::ranges::count(list.hosts(), "", &pb::RunList::Host::run_id)) +
         paragraph(fmt::format("{}", fmt::join(names, ", ")), "Hosts: ");
}

std::string describe_status(const pb::RunStatus& status, std::size_t columns) {
  const S& run = status.summary();
  std::string text = describe_storage(status.storage_error());
  text += printable(fmt::format("{}  run {}: {} on {} of {} ({}){}", state_of(run), run.run_id(),
                                run.title(), counted(run.replicas(), "replica"),
                                counted(run.hosts(), "host"), format_time(run.seconds()),
                                status.on_cpu() ? ", on the CPU: no GPU tested" : "")) +
          "\n";
  if (!is_over(run.state())) text += describe(progress_of(run)) + "\n";
  if (!is_over(run.state()) && run.schedule().has_saved())
    text += "Burn-in: " + describe_place(run.schedule()) + "\n";
  for (const pb::LeftOutHost& host : status.left_out())
    text += paragraph(host.host() + ". " + host.reason(), "Left out: ");
  if (!status.findings().empty() || !status.inconclusive().empty()) text += "\n";
  for (int i = 0; i < std::min(status.findings_size(), kMostFindings); ++i)
    text += describe_finding_in(status, status.findings(i));
  if (status.findings_size() > kMostFindings)
    text += fmt::format("and {} more in the report\n", status.findings_size() - kMostFindings);
  for (const std::string& why : status.inconclusive()) text += paragraph(why, "Inconclusive: ");
  return text + describe_replicas(status) + describe_grid(status, columns);
}

std::string describe_history(const pb::DeviceHistory& history) {
  std::string text = printable(
      fmt::format("{} on {}: {} in {}, {} transient{}", history.device(), history.host(),
                  counted(history.finding_count(), "finding"), counted(history.run_count(), "run"),
                  history.transient_count(),
                  history.injected_count() == 0
                      ? ""
                      : fmt::format(", {} with a fault injected", history.injected_count())));
  if (history.runs().empty()) return text + "\n";
  Table table = {{"RUN", "HOST", "STATE", "STEPS", "MAX TEMP", "FINDINGS"}};
  for (const pb::DeviceHistory::Run& run : history.runs()) {
    std::vector<std::string> findings;
    for (const pb::Finding& finding : run.findings())
      findings.push_back(
          fmt::format("{} ({})", finding.summary(), pb::Finding::Cause_Name(finding.cause())));
    if (run.injected()) findings.emplace_back("a fault was injected");
    table.push_back({run.run_id(), run.host(), lower_case(R::State_Name(run.state())),
                     with_commas(run.steps()),
                     run.has_max_celsius() ? fmt::format("{} C", run.max_celsius()) : "-",
                     fmt::format("{}", fmt::join(findings, "; "))});
  }
  return text + "\n\n" + to_text(table);
}

}  // namespace shakedown
