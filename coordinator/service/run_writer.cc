#include "coordinator/service/run_writer.h"

#include <fmt/format.h>

#include <numeric>

#include "base/scalars.h"
#include "coordinator/report/status.h"
#include "coordinator/trial/trial_spec.h"

namespace shakedown {
namespace {

constexpr auto kRetryInterval = 1s;
constexpr auto kWatchInterval = 500ms;
constexpr auto kRetentionInterval = 1s;

// A draft that has only come further is saved this often, but in no more than one part in so many
// of the time.
constexpr Clock::duration kProgressInterval = 2s;
constexpr int kProgressShare = 10;

// All of a run's records are written each time, so a large run does it less often.
constexpr Seconds kRecordsInterval = 2s;
constexpr Seconds kRecordsIntervalOfALongRun = 5s;
constexpr Seconds kRecordsIntervalForEachReplica = 5ms;
constexpr int kPointsBetweenSaves = 4;

// While a run goes on its records are saved in parts, so that a finding waits for one at most.
constexpr std::uint32_t kRecordsOfAPart = 128;

pb::Records part_of_records(const LiveRun& run, std::uint32_t first) {
  std::vector<std::uint32_t> replicas(kRecordsOfAPart);
  std::iota(replicas.begin(), replicas.end(), first);
  return run.records(replicas);
}

std::uint32_t next_part(std::uint32_t first, std::uint32_t replicas) {
  return first + kRecordsOfAPart < replicas ? first + kRecordsOfAPart : 0;
}

}  // namespace

void RunWriter::write(bool last) {
  for (const std::shared_ptr<LiveRun>& run : queries_.live_runs())
    write(*run, last || Clock::now() >= retry_at_);
  save_the_registry(last);
  watch_the_file(last);
  apply_retention();
}

void RunWriter::write(LiveRun& run, bool may_try) {
  LiveRun::Snapshot draft = run.draft();
  const pb::RunSummary summary = draft.summary;
  const auto [entry, fresh] = saved_.try_emplace(run.id());
  Saved& saved = entry->second;
  if (fresh) saved.revision = run.shown().summary.revision();
  const bool news = summary.revision() != saved.revision;
  const bool over = is_over(summary.state());

  const Seconds interval =
      std::max(kRecordsIntervalForEachReplica * summary.replicas(),
               std::clamp(Seconds(kPointsBetweenSaves * run.seconds_per_point()), kRecordsInterval,
                          kRecordsIntervalOfALongRun));
  const bool pauses = summary.state() == pb::RunSummary::QUEUED;
  const bool records_due = !news && !pauses && saved.next_record == 0 && summary.replicas() > 0 &&
                           Clock::now() - saved.records >= interval;

  const auto began = Clock::now();
  const bool progress_due = summary.seconds() > saved.seconds && began >= saved.progress_due;

  const bool passed = summary.verdict() == pb::PASS;
  const auto save = [&] {
    const pb::Records first = records_due ? part_of_records(run, 0) : pb::Records();
    store_.save(summary, *draft.report, over || pauses ? run.records() : first);
  };
  if (!news && !over && !records_due && !progress_due) {
    if (may_try) save_more_records(run, summary.replicas(), saved);
  } else if ((may_try || passed) && attempt(save)) {
    saved.revision = summary.revision();
    saved.seconds = summary.seconds();
    saved.progress_due =
        began + std::max(kProgressInterval, kProgressShare * (Clock::now() - began));
    if (records_due) {
      saved.records = Clock::now();
      saved.next_record = next_part(0, summary.replicas());
    }
  }
  const bool stored = saved.revision == summary.revision();
  if (!stored && passed) {
    // After a restart the database would say INCONCLUSIVE, and nobody must have heard better.
    return run.abandon(summary.state(), "the report could not be saved: " + error_);
  }
  register_draft(draft, news, saved);
  run.show(std::move(draft));
  if (!over || !stored) return;
  log_(fmt::format("Run {}: {}{}", run.id(), pb::Verdict_Name(summary.verdict()),
                   summary.headline().empty() ? "" : ". " + summary.headline()));
  queries_.retire(run.id());
  saved_.erase(entry);
}

// Without findings, only a run's start and its end say anything of its hosts.
void RunWriter::register_draft(const LiveRun::Snapshot& draft, bool news, Saved& saved) {
  const std::shared_ptr<const pb::Report> before = std::exchange(saved.registered, draft.report);
  if (before == draft.report || (before && is_over(draft.summary.state()) && saved.has_ended))
    return;
  saved.has_ended = is_over(draft.summary.state());
  const bool has_begun = news && (!before || before->replicas().empty());
  if (saved.has_ended || has_begun || !draft.report->findings().empty() ||
      (before && !before->findings().empty()))
    registry_.take_run(draft.summary, *draft.report);
}

// It waits for the runs that could not be saved, whose retries then show when a disk has room
// again.
void RunWriter::save_the_registry(bool last) {
  const bool runs_are_saved = std::ranges::all_of(queries_.live_runs(), [&](const auto& run) {
    const auto saved = saved_.find(run->id());
    return saved == saved_.end() || saved->second.revision == run->shown().summary.revision();
  });
  if (runs_are_saved && registry_.has_changes() && (last || Clock::now() >= retry_at_))
    attempt([&] { registry_.save(); });
}

void RunWriter::save_more_records(const LiveRun& run, std::uint32_t replicas, Saved& saved) {
  if (saved.next_record > 0 &&
      attempt([&] { store_.save(run.id(), part_of_records(run, saved.next_record)); }))
    saved.next_record = next_part(saved.next_record, replicas);
}

// Finding the file in its place does not show that a disk has room again.
void RunWriter::watch_the_file(bool last) {
  if (!last && Clock::now() < std::max(watch_at_, retry_at_)) return;
  watch_at_ = Clock::now() + kWatchInterval;
  if (error_.empty() || store_.is_lost()) attempt([&] { store_.keep_in_place(); });
}

void RunWriter::apply_retention() {
  if (!retention_ || Clock::now() < std::max(forget_at_, retry_at_)) return;
  forget_at_ = Clock::now() + kRetentionInterval;
  try {
    const auto deleted = store_.forget(std::chrono::system_clock::now() - *retention_);
    if (deleted.empty()) return;
    for (const std::string& id : deleted)
      log_(fmt::format("Run {} is deleted: it is older than --retention {}", id,
                       format_duration(*retention_)));
    queries_.forget_ended();
    registry_.forget_before(std::chrono::system_clock::now() - *retention_);
    forget_at_ = {};
  } catch (const StoreError& error) {
    log_(fmt::format("Cannot delete old runs: {}", error.what()));
    forget_at_ = Clock::now() + 1min;
  }
}

bool RunWriter::attempt(const std::function<void()>& work) {
  std::string error;
  try {
    work();
  } catch (const StoreError& failure) {
    error = failure.what();
    retry_at_ = Clock::now() + kRetryInterval;
  }
  if (error != error_) {
    log_(error.empty() ? "The database can be written again."
                       : fmt::format("Cannot write {}. Runs go on, and are saved when it can be "
                                     "written again.",
                                     error));
    queries_.set_storage_error(error_ = error);
  }
  return error.empty();
}

}  // namespace shakedown
