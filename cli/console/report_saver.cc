#include "cli/console/report_saver.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/errors.h"
#include "base/text.h"
#include "cli/console/signals.h"
#include "cli/console/summary_file.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

constexpr auto kSaveTimeout = 250ms;
constexpr auto kProgressInterval = 1500ms;
// During a run, saving its progress takes no more than one part in so many of the thread's time,
constexpr int kProgressShare = 4;
// and the files besides report.json no more than this.
constexpr int kViewsShare = 50;

FilePath normal(const FilePath& path) {
  std::error_code no_directory;
  return std::filesystem::absolute(path, no_directory).lexically_normal();
}

bool is_lack_of_space(const std::error_code& code) {
  return code.value() == ENOSPC || code.value() == EDQUOT || code.value() == EFBIG;
}

}  // namespace

ReportSaver::ReportSaver(const SaveOptions& options, const pb::Report& first) : options_(options) {
  catch_signals();  // Whoever sees the first report can have a last one.
  if (options_.out || !options_.default_out.empty()) open_directory(first);
  if (!save_summary(first, paths(), false)) {
    const std::string why = "--summary-file: cannot write " + printable(error_);
    withdraw();
    throw InputError(why);
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
}

void ReportSaver::open_directory(const pb::Report& first) {
  const FilePath path = options_.out.value_or(options_.default_out);
  ResultFiles files = files_of(first);
  for (ResultFile& view : views_of(first, pb::RunSummary::RUNNING, {}))
    files.push_back(std::move(view));
  for (const ResultFile& file : files) {
    if (options_.summary_file && normal(*options_.summary_file) == normal(path / file.name))
      throw InputError(fmt::format("--summary-file: {} is one of the files of --out",
                                   quote(*options_.summary_file)));
  }
  try {
    directory_.emplace(path, first.run_id(), files, options_.inputs,
                       [this](const std::string& line) { note(line); });
  } catch (const std::system_error& error) {
    const std::string message =
        fmt::format("cannot write in {}: {}", quote(path.string()), error.code().message());
    // An earlier report that stays there would be taken for this run's.
    if (options_.out || is_lack_of_space(error.code()) || is_ordinary(path / kReportName))
      throw InputError("--out: " + message);
    note(fmt::format("No report file, since it {}. Give --out DIR.", message));
  }
}

void ReportSaver::take_records_from(std::function<pb::Records()> source) {
  const std::lock_guard lock(mutex_);
  records_ = std::move(source);
}

void ReportSaver::save_news(const pb::Report& report) {
  std::unique_lock lock(mutex_);
  pending_ = report;
  news_ = true;
  changed_.notify_all();
  changed_.wait_for(lock, kSaveTimeout, [&] { return !pending_ && !saving_; });
}

bool ReportSaver::wants_progress() {
  const std::lock_guard lock(mutex_);
  return directory_ && !saving_ && Clock::now() >= progress_due_;
}

void ReportSaver::save_progress(const pb::Report& report) {
  const auto begun = std::ranges::count_if(
      report.workloads(), [](const pb::WorkloadResult& workload) { return workload.steps() > 0; });
  const bool first_steps = std::exchange(workloads_begun_, begun) != begun;
  if (!wants_progress() && !(first_steps && directory_)) return;
  const std::lock_guard lock(mutex_);
  pending_ = report;
  changed_.notify_all();
}

void ReportSaver::append_log(std::uint32_t replica, std::string_view bytes) {
  if (directory_ && !attempt([&] { directory_->append_log(replica, bytes); })) lost_output_ = true;
}

std::vector<std::string> ReportSaver::take_notes() {
  const std::lock_guard lock(mutex_);
  return std::exchange(notes_, {});
}

void ReportSaver::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return pending_.has_value(); }) &&
         !stop.stop_requested()) {
    std::optional<pb::Report> report = std::exchange(pending_, std::nullopt);
    const bool news = std::exchange(news_, false);
    saving_ = true;
    lock.unlock();
    save_draft(report.value(), news, stop);
    report.reset();
    lock.lock();
    saving_ = false;
    changed_.notify_all();
  }
}

void ReportSaver::stop_working() { thread_ = {}; }

void ReportSaver::save_draft(const pb::Report& report, bool news, const std::stop_token& stop) {
  const auto began = Clock::now();
  // Once its replicas are known, nothing refuses a run.
  save_files(report, !report.replicas().empty());
  if (news) save_summary(report, paths(), false);
  const auto saved = Clock::now();
  if (saved >= views_due_ && !stop.stop_requested()) {
    save_views(report, pb::RunSummary::RUNNING);
    views_due_ = saved + kViewsShare * (Clock::now() - saved);
  }
  const std::lock_guard lock(mutex_);
  progress_due_ =
      began + std::max<Clock::duration>(kProgressInterval, kProgressShare * (saved - began));
}

ResultPaths ReportSaver::finish(pb::Report& report, pb::RunSummary::State state) {
  stop_working();
  ResultPaths places;
  const auto save_all = [&] {
    const bool saved = save_files(report, true);
    places = saved ? paths() : ResultPaths();
    const bool viewed = save_views(report, state);
    return saved && viewed && (!directory_ || attempt([&] { directory_->save_evidence(report); }));
  };
  if (save_all() && !lost_output_ && save_summary(report, places, true)) return places;
  // No file and no exit code must say better than those files that were not replaced.
  report.add_inconclusive("the report could not be saved: " + error_);
  decide_verdicts(report);
  save_all();
  save_summary(report, places, true);
  return places;
}

void ReportSaver::withdraw() {
  stop_working();
  if (directory_) attempt([&] { directory_->withdraw(); });
}

bool ReportSaver::save_files(const pb::Report& report, bool begun) {
  if (!directory_) return true;
  const bool prepared = attempt([&] {
    directory_->name_after(report.run_id());
    if (begun) directory_->settle();
  });
  return attempt([&] { directory_->save(files_of(report)); }) && prepared;
}

bool ReportSaver::save_views(const pb::Report& report, pb::RunSummary::State state) {
  if (!directory_) return true;
  std::unique_lock lock(mutex_);
  const std::function<pb::Records()> source = records_;
  lock.unlock();
  return attempt(
      [&] { directory_->save(views_of(report, state, source ? source() : pb::Records())); });
}

bool ReportSaver::save_summary(const pb::Report& report, const ResultPaths& paths, bool last) {
  return !options_.summary_file || attempt([&] {
    note(write_summary_file(*options_.summary_file, summarise_briefly(report, paths.report), last));
  });
}

bool ReportSaver::attempt(const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const std::runtime_error& error) {
    const std::lock_guard lock(mutex_);
    if (error_.empty()) notes_.push_back(fmt::format("Cannot write {}", error.what()));
    error_ = to_utf8(error.what());
    return false;
  }
}

void ReportSaver::note(const std::string& line) {
  const std::lock_guard lock(mutex_);
  if (!line.empty()) notes_.push_back(line);
}

}  // namespace shakedown
