#include "cli/watch/job_console.h"

#include <fmt/ranges.h>

#include "base/errors.h"
#include "base/text.h"
#include "coordinator/job/failing_operation.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

// A finding is told when two updates have had it, since the news of its cause may be on its way.
constexpr auto kUpdateInterval = 500ms;

void point_commands_at(const std::string& directory, pb::Report& report) {
  for (F& finding : *report.mutable_findings()) {
    std::string& command = *finding.mutable_next_command();
    if (const std::size_t at = command.find(kOperationFile); at != std::string::npos)
      command.replace(at, kOperationFile.size(),
                      shell_words({FilePath(directory) / kOperationFile}));
  }
}

}  // namespace

JobConsole::JobConsole(SaveOptions options, bool json, const pb::Report& first)
    : options_(std::move(options)),
      json_(json),
      first_(first),
      saver_(std::in_place, options_, first) {}

void JobConsole::say(const std::string& text) {
  std::fprintf(stderr, "shakedown: %s\n", printable(text).c_str());
}

void JobConsole::update(JobJudge& judge, Milliseconds now) {
  if (now - updated_ < kUpdateInterval || !saver_) return;
  updated_ = now;
  pb::Report report = judge.snapshot();
  point_commands_at(options_.out.value_or(options_.default_out), report);
  std::set<std::string> seen;
  std::vector<std::string> news;
  for (const F& finding : report.findings()) {
    const std::string key = fmt::format("{} {} {}", F::Kind_Name(finding.kind()),
                                        fmt::join(finding.replicas(), ","), finding.step());
    seen.insert(key);
    if (!seen_.contains(key)) continue;
    if (told_.insert(key).second)
      news.push_back(describe_briefly(report, finding) +
                     (finding.line().empty() ? "" : " At " + finding.line()));
  }
  if (!told_.empty() && seen.empty())
    news.emplace_back("The job has gone on well, so that finding is withdrawn.");
  std::erase_if(told_, [&](const std::string& key) { return !seen.contains(key); });
  seen_ = seen;
  // A draft makes --out ours for good, and the workers may share it.
  if (judge.has_rank_0() && !news.empty()) saver_->save_news(report);
  if (judge.has_rank_0() && seen == told_) saver_->save_progress(report);
  for (const std::string& line : news) say(line);
  for (const std::string& note : saver_->take_notes()) say(note);
}

void JobConsole::withdraw() {
  if (saver_) saver_->withdraw();
  saver_.reset();
}

pb::JobOutcome JobConsole::close(pb::Report report) {
  point_commands_at(options_.out.value_or(options_.default_out), report);
  ResultPaths paths;
  try {
    if (!saver_) saver_.emplace(options_, first_);
    paths = saver_->finish(report, pb::RunSummary::FINISHED);
    for (const std::string& note : saver_->take_notes()) say(note);
  } catch (const InputError& error) {
    say(error.what());
  }
  if (json_) std::fputs(to_json(report).c_str(), stdout);
  std::fputs(("\n" + summarise(report, paths.report, paths.reproducers)).c_str(), stderr);
  pb::JobOutcome outcome;
  outcome.set_has_error(report.verdict() == pb::FAIL);
  outcome.set_text(summarise_briefly(report, paths.report));
  return outcome;
}

}  // namespace shakedown
