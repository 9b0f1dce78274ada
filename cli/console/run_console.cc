#include "cli/console/run_console.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/scalars.h"
#include "base/text.h"
#include "base/waiting.h"
#include "cli/console/signals.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

// mpirun and srun merge standard error and output, and would put progress into the summary's lines.
void let_the_reader_catch_up(int file) {
  struct stat kind {};
  if (fstat(file, &kind) != 0 || !S_ISFIFO(kind.st_mode)) return;
  int unread = 0;
  poll_until([&] { return ioctl(file, FIONREAD, &unread) != 0 || unread <= 0; }, 50ms, 1ms);
}

}  // namespace

ConsoleOptions read_console_options(const Arguments& arguments) {
  ConsoleOptions options;
  options.out = arguments.one("out", non_empty);
  options.summary_file = arguments.one("summary-file", non_empty);
  options.json = arguments.is_on("json");
  options.inputs = arguments.operands;
  options.deadline = arguments.one("deadline", parse_duration);
  return options;
}

RunConsole::RunConsole(ConsoleOptions options, const pb::Report& first)
    : options_(std::move(options)), progress_(stderr), saver_(options_, first) {
  if (!options_.first_line.empty()) progress_.say(options_.first_line);
  pass_on_notes();
}

int RunConsole::attend(const std::function<int()>& run) {
  try {
    return run();
  } catch (const InputError&) {
    saver_.withdraw();
    pass_on_notes();
    throw;
  }
}

void RunConsole::save(const pb::Report& report) {
  if (report.schedule().has_saved()) place_ = describe_place(report.schedule());
  saver_.save_news(report);
  pass_on_notes();
}

void RunConsole::pass_on_notes() {
  for (const std::string& note : saver_.take_notes()) progress_.say(note);
}

void RunConsole::on_progress(const Progress& progress) {
  pass_on_notes();
  Progress placed = progress;
  if (placed.place.empty()) placed.place = place_;
  progress_.show(placed);
}

void RunConsole::on_steps(const pb::Report& report) {
  if (report.schedule().has_saved()) place_ = describe_place(report.schedule());
  saver_.save_progress(report);
}

void RunConsole::on_joined(const pb::Report& report) {
  save(report);
  progress_.say(fmt::format("Run {}: {}, seed {}", report.run_id(), describe_replicas(report),
                            report.seed()));
  announce(report, true);
}

void RunConsole::on_findings(const pb::Report& report) {
  save(report);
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
  save(report);
  announce(report, true);
  progress_.say(fmt::format("{}: {} after {}", name_of(result), pb::Verdict_Name(result.verdict()),
                            counted(result.steps(), "step")));
}

void RunConsole::on_output(std::uint32_t replica, std::string_view bytes) {
  saver_.append_log(replica, bytes);
}

std::optional<std::string> RunConsole::interruption() {
  if (const std::optional<std::string> signal = caught_signal()) return "cancelled by " + *signal;
  if (options_.deadline && Clock::now() - options_.began >= *options_.deadline)
    return "the deadline of " + format_duration(*options_.deadline) + " passed";
  return std::nullopt;
}

int RunConsole::close(pb::Report& report, pb::RunSummary::State state) {
  const ResultPaths paths = saver_.finish(report, state);
  pass_on_notes();
  progress_.say("");
  let_the_reader_catch_up(STDERR_FILENO);
  if (options_.json) std::fputs(to_json(report).c_str(), stdout);
  std::fputs(summarise(report, paths.report, paths.reproducers).c_str(),
             options_.json ? stderr : stdout);
  std::fflush(stdout);
  return exit_code(report.verdict());
}

int RunConsole::give_up(pb::Report report, const std::string& why) {
  break_off(report, why);
  return close(report, pb::RunSummary::INTERRUPTED);
}

}  // namespace shakedown
