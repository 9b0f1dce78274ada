#include "cli/run_console.h"

#include <fmt/format.h>

#include <atomic>
#include <csignal>

#include "coordinator/diagnosis/verdict.h"
#include "coordinator/report/finding_text.h"
#include "coordinator/report/json.h"
#include "coordinator/report/summary.h"
#include "proto/utf8.h"
#include "workloads/scalars.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

std::atomic<int> received_signal = 0;

// A second Ctrl-C ends the process at once.
void catch_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action.sa_handler = [](int caught) { received_signal = caught; };
    action.sa_flags = SA_RESTART | (number == SIGINT ? static_cast<int>(SA_RESETHAND) : 0);
    sigaction(number, &action, nullptr);
  }
}

}  // namespace

RunConsole::RunConsole(const RunOptions& options, const pb::Report& first, Clock::time_point began)
    : options_(options), began_(began), progress_(stderr) {
  catch_signals();
  std::string complaint;
  try {
    directory_.emplace(options.out.value_or("out"), first, options.operands);
  } catch (const std::system_error& error) {
    complaint = fmt::format("cannot write in {}: {}", quote(options.out.value_or("out")),
                            error.code().message());
    if (options.out) throw InputError("--out: " + complaint);
  }
  if (options.backend == "cpu") {
    progress_.say(
        fmt::format("{}: this run uses the CPU and tests no GPU.",
                    options.fell_back ? "No NVIDIA device was found" : "As --backend asks"));
  }
  if (!complaint.empty())
    progress_.say(fmt::format("No report file, since it {}. Give --out DIR.", complaint));
}

// A full disk must not stop a run: its result can still be printed.
template <class Write>
bool RunConsole::write(Write write_files) {
  try {
    if (directory_) write_files();
    return true;
  } catch (const std::system_error& error) {
    if (write_error_.empty()) progress_.say(fmt::format("Cannot write {}", error.what()));
    write_error_ = to_utf8(error.what());
    return false;
  }
}

void RunConsole::on_joined(const pb::Report& report) {
  write([&] { directory_->save(report); });
  progress_.say(fmt::format("Run {}: {}, seed {}", report.run_id(), describe_replicas(report),
                            report.seed()));
  announce(report, true);
}

void RunConsole::on_findings(const pb::Report& report) {
  write([&] { directory_->save(report); });
  announce(report, false);
}

// Once for each kind and culprit, although a finding's words change as more is learnt. A warning
// waits for its workload's end: an error that explains it may be on its way.
void RunConsole::announce(const pb::Report& report, bool warnings) {
  for (const pb::Finding& finding : report.findings()) {
    if (!warnings && finding.severity() == pb::Finding::WARNING) continue;
    const std::string key =
        fmt::format("{} {} {} {}", pb::Finding::Kind_Name(finding.kind()),
                    fmt::join(finding.replicas(), ","), fmt::join(finding.suspects(), ","),
                    finding.replicas().empty() ? fmt::format("{}", fmt::join(finding.hosts(), ","))
                                               : finding.workload());
    if (announced_.insert(key).second) progress_.say(describe_briefly(report, finding));
  }
}

void RunConsole::on_workload(const pb::Report& report, const pb::WorkloadResult& result) {
  write([&] { directory_->save(report); });
  announce(report, true);
  progress_.say(fmt::format("{}{}: {} after {}", result.name(),
                            result.setting().empty() ? "" : " with " + result.setting(),
                            pb::Verdict_Name(result.verdict()), counted(result.steps(), "step")));
}

void RunConsole::on_output(std::uint32_t replica, std::string_view bytes) {
  write([&] { directory_->append_log(replica, bytes); });
}

std::optional<std::string> RunConsole::interruption() {
  if (const int number = received_signal)
    return fmt::format("cancelled by SIG{}", sigabbrev_np(number));
  if (options_.deadline && Clock::now() - began_ >= *options_.deadline) {
    return "the deadline of " + format_duration(*options_.deadline) + " passed";
  }
  return std::nullopt;
}

int RunConsole::close(pb::Report report) {
  const bool saved = write([&] { directory_->save(report); });
  if (!saved) {
    // The file says INCONCLUSIVE, and the exit code must not say better.
    report.add_inconclusive("the report could not be saved: " + write_error_);
    decide_verdicts(report);
  }
  progress_.say("");
  if (options_.json) std::fputs(to_json(report).c_str(), stdout);
  const std::string path = directory_ && saved ? directory_->report_path().string() : "";
  std::fputs(summarise(report, fmt::format("{}", fmt::join(options_.operands, ", ")), path).c_str(),
             options_.json ? stderr : stdout);
  std::fflush(stdout);
  return exit_code(report.verdict());
}

}  // namespace shakedown
