#pragma once

#include <optional>
#include <set>
#include <string>

#include "cli/console/report_saver.h"
#include "coordinator/job/job_judge.h"

namespace shakedown {

// Saves a watched job's report and tells of its findings. Standard output is the job's, so it
// prints on standard error.
class JobConsole {
 public:
  // Saves the first report. Throws InputError if it cannot.
  JobConsole(SaveOptions options, bool json, const pb::Report& first);

  // Called often.
  void update(JobJudge& judge, Milliseconds now);
  // Another worker writes the report, so --out is left as it was.
  void withdraw();
  pb::JobOutcome close(pb::Report report);

  static void say(const std::string& text);

 private:
  SaveOptions options_;
  bool json_;
  pb::Report first_;
  std::optional<ReportSaver> saver_;
  Milliseconds updated_{};
  std::set<std::string> seen_;  // At the last update,
  std::set<std::string> told_;  // and twice in a row.
};

}  // namespace shakedown
