#pragma once

#include <optional>
#include <set>
#include <string>

#include "cli/run_options.h"
#include "coordinator/report/output_directory.h"
#include "coordinator/report/progress.h"

namespace shakedown {

// Rank 0's face: progress, the files of --out, signals, the deadline and the closing words.
class RunConsole : public RunObserver {
 public:
  // Saves the first report. Throws InputError if a given --out cannot be written.
  RunConsole(const RunOptions& options, const pb::Report& first, Clock::time_point began);

  void on_progress(const Progress& progress) override { progress_.show(progress); }
  void on_joined(const pb::Report& report) override;
  void on_findings(const pb::Report& report) override;
  void on_note(const std::string& note) override { progress_.say(note); }
  void on_workload(const pb::Report& report, const pb::WorkloadResult& result) override;
  void on_output(std::uint32_t replica, std::string_view bytes) override;
  std::optional<std::string> interruption() override;

  // Saves and prints the report, and returns the exit code.
  int close(pb::Report report);

 private:
  template <class Write>
  bool write(Write write_files);
  void announce(const pb::Report& report, bool warnings);

  const RunOptions& options_;
  Clock::time_point began_;
  ProgressPrinter progress_;
  std::optional<OutputDirectory> directory_;
  std::string write_error_;
  std::set<std::string> announced_;
};

}  // namespace shakedown
