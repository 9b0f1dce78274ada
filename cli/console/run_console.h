#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "base/clock.h"
#include "cli/console/report_saver.h"
#include "cli/console/summary_file.h"
#include "cli/flags/command_line.h"
#include "coordinator/report/progress.h"

namespace shakedown {

struct ConsoleOptions : SaveOptions {
  bool json = false;
  std::optional<Milliseconds> deadline;
  Clock::time_point began = Clock::now();
  std::string first_line;
};

// From --out, --summary-file, --json, --deadline and the operands. Throws InputError.
ConsoleOptions read_console_options(const Arguments& arguments);

// A run's face: progress, the files of --out, signals, the deadline and the closing words.
class RunConsole : public RunObserver {
 public:
  // Saves the first report. Throws InputError if it cannot.
  RunConsole(ConsoleOptions options, const pb::Report& first);

  ReportSaver& saver() { return saver_; }

  // Calls `run`. If that refuses the run with an InputError, --out is left as it was before.
  int attend(const std::function<int()>& run);

  void on_progress(const Progress& progress) override;
  void on_joined(const pb::Report& report) override;
  void on_findings(const pb::Report& report) override;
  void on_note(const std::string& note) override { progress_.say(note); }
  void on_workload(const pb::Report& report, const pb::WorkloadResult& result) override;
  void on_steps(const pb::Report& report) override;
  void on_output(std::uint32_t replica, std::string_view bytes) override;
  // Any thread may call this one.
  std::optional<std::string> interruption() override;

  // Saves and prints the report, and returns the exit code. If it cannot be saved, it is no pass.
  int close(pb::Report& report, pb::RunSummary::State state = pb::RunSummary::FINISHED);
  // The same for a run whose end it will not see.
  int give_up(pb::Report report, const std::string& why);

 private:
  void save(const pb::Report& report);
  void pass_on_notes();
  void announce(const pb::Report& report, bool warnings);

  const ConsoleOptions options_;
  ProgressPrinter progress_;
  ReportSaver saver_;
  std::set<std::string> announced_;
  std::string place_;  // In a burn-in, by the latest report.
};

}  // namespace shakedown
