#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "coordinator/fleet/observer.h"
#include "coordinator/report/out/output_directory.h"

namespace shakedown {

struct SaveOptions {
  std::optional<std::string> out;
  std::string default_out;  // Without `out`, it writes there if it can; or nowhere.
  std::optional<std::string> summary_file;
  std::vector<std::string> inputs;
};

// Keeps --out and --summary-file up to date with a run. It writes on a thread of its own, so that
// neither a large report nor a slow disk holds up the coordinator. A full disk does not stop the
// run, whose result can still be printed.
class ReportSaver {
 public:
  // Saves the first report. Throws InputError if it cannot. `options` outlive it.
  ReportSaver(const SaveOptions& options, const pb::Report& first);

  bool writes_files() const { return directory_.has_value(); }
  // For report.html's plots. Any thread may call the source.
  void take_records_from(std::function<pb::Records()> source);

  // Waits a moment for it to be saved, so that what is printed next is on disk.
  void save_news(const pb::Report& report);
  bool wants_progress();
  // Never waits. It ignores the report unless one is due, or a workload has made its first steps.
  void save_progress(const pb::Report& report);
  void append_log(std::uint32_t replica, std::string_view bytes);

  // Lines for the user, each once.
  std::vector<std::string> take_notes();

  // One of these ends it. If anything cannot be saved, the report is made no pass.
  ResultPaths finish(pb::Report& report, pb::RunSummary::State state);
  // For a run that is refused.
  void withdraw();

 private:
  void open_directory(const pb::Report& first);
  void work(const std::stop_token& stop);
  void stop_working();
  void save_draft(const pb::Report& report, bool news, const std::stop_token& stop);
  bool save_files(const pb::Report& report, bool begun);
  bool save_views(const pb::Report& report, pb::RunSummary::State state);
  bool save_summary(const pb::Report& report, const ResultPaths& paths, bool last);
  bool attempt(const std::function<void()>& write);
  ResultPaths paths() const { return directory_ ? directory_->paths() : ResultPaths(); }
  void note(const std::string& line);

  const SaveOptions& options_;
  std::optional<OutputDirectory> directory_;
  Clock::time_point views_due_;
  bool lost_output_ = false;
  std::ptrdiff_t workloads_begun_ = 0;

  std::mutex mutex_;  // Guards the rest.
  std::condition_variable_any changed_;
  std::optional<pb::Report> pending_;
  bool news_ = false;  // Among what is pending.
  bool saving_ = false;
  Clock::time_point progress_due_;
  std::function<pb::Records()> records_;
  std::vector<std::string> notes_;
  std::string error_;  // The latest.
  std::jthread thread_;
};

}  // namespace shakedown
