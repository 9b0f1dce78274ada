#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "cli/command_line.h"
#include "coordinator/report/output_directory.h"
#include "coordinator/report/progress.h"

namespace shakedown {

struct ConsoleOptions {
  std::optional<std::string> out;
  bool out_by_default = false;  // Without `out`, it writes in ./out if it can.
  std::optional<std::string> summary_file;
  bool json = false;
  std::vector<std::string> inputs;
  std::optional<std::chrono::milliseconds> deadline;
  Clock::time_point began = Clock::now();
  std::string first_line;
};

Flag summary_file_flag();

// In place, since Kubernetes mounts that one file. It says so if it cannot.
void write_summary_file(const std::string& path, const std::string& text);

// From --out, --summary-file, --json, --deadline and the operands. Throws InputError.
ConsoleOptions read_console_options(const Arguments& arguments);

// A run's face: progress, the files of --out, signals, the deadline and the closing words.
class RunConsole : public RunObserver {
 public:
  // Saves the first report. Throws InputError if a given --out cannot be written.
  RunConsole(ConsoleOptions options, const pb::Report& first);

  bool writes_files() const { return directory_.has_value(); }
  // For report.html's plots.
  void take_records_from(std::function<pb::Records()> source) { records_ = std::move(source); }

  void on_progress(const Progress& progress) override { progress_.show(progress); }
  void on_joined(const pb::Report& report) override;
  void on_findings(const pb::Report& report) override;
  void on_note(const std::string& note) override { progress_.say(note); }
  void on_workload(const pb::Report& report, const pb::WorkloadResult& result) override;
  void on_output(std::uint32_t replica, std::string_view bytes) override;
  // Any thread may call this one.
  std::optional<std::string> interruption() override;

  // Saves and prints the report, and returns the exit code. If it cannot be saved, it is no pass.
  int close(pb::Report& report, pb::RunSummary::State state = pb::RunSummary::FINISHED);
  // The same for a run whose end it will not see.
  int give_up(pb::Report report, const std::string& why);

 private:
  template <class Write>
  bool write(Write write_files);
  void save(const pb::Report& report);
  void save_views(const pb::Report& report, pb::RunSummary::State state);
  void save_summary(const pb::Report& report, bool saved = true);
  void announce(const pb::Report& report, bool warnings);

  const ConsoleOptions options_;
  ProgressPrinter progress_;
  std::optional<OutputDirectory> directory_;
  std::function<pb::Records()> records_;
  Clock::time_point views_due_;
  std::string write_error_;
  std::set<std::string> announced_;
};

}  // namespace shakedown
