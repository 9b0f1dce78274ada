#include "cli/console/follow.h"

#include <fmt/format.h>

#include <thread>

#include "base/clock.h"
#include "base/ranges.h"
#include "base/text.h"
#include "cli/console/signals.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/status.h"
#include "coordinator/report/text.h"
#include "worker/agent/session/worker.h"

namespace shakedown {
namespace {

constexpr auto kInterval = 100ms;
constexpr auto kOutageTimeout = 15s;
constexpr auto kCancelTimeout = 2s;
// Fetching a report that has only come further takes one part in so many of the time at most.
constexpr int kPollingShare = 10;

class RunFollower {
 public:
  RunFollower(Client& client, pb::Report report, RunConsole& console, OnSignal on_signal)
      : client_(client), report_(std::move(report)), console_(console), on_signal_(on_signal) {
    client_.give_up_when([this] { return is_out_of_time(); });
  }
  RunFollower(const RunFollower&) = delete;
  RunFollower& operator=(const RunFollower&) = delete;
  ~RunFollower() { client_.give_up_when(nullptr); }

  int follow() {
    // Under the id that the service has given it.
    console_.saver().save_news(report_);
    std::string refusal;
    for (;; std::this_thread::sleep_for(cancelled_ ? kInterval / 5 : kInterval)) {
      if (is_leaving()) {
        return console_.give_up(
            report_, fmt::format("{0} ended the wait, but not the run: see `shakedown status {1}` "
                                 "and `shakedown cancel {1}`",
                                 *caught_signal(), report_.run_id()));
      }
      try {
        const pb::RunSummary summary = look();
        heard_ = Clock::now();
        if (summary.state() == pb::RunSummary::REFUSED) {
          refusal = summary.headline();
          break;
        }
        if (is_over(summary.state())) return present(client_, report_, summary.state(), console_);
      } catch (const Unreachable& error) {
        if (Clock::now() - heard_ > (report_.has_schedule() ? kRestartTimeout : kOutageTimeout))
          return console_.give_up(report_, error.what());
      } catch (const std::runtime_error& error) {
        return console_.give_up(report_, error.what());
      }
      if (is_out_of_time() && !is_leaving()) {
        return console_.give_up(report_,
                                *console_.interruption() + ", and the coordinator did not answer");
      }
    }
    throw InputError(printable(refusal));
  }

 private:
  bool is_leaving() const { return on_signal_ == OnSignal::leave && caught_signal(); }

  // Only one thread at a time asks: the client's, during a call.
  bool is_out_of_time() {
    if (!interrupted_ && console_.interruption()) interrupted_ = Clock::now();
    return is_leaving() || (interrupted_ && Clock::now() - *interrupted_ > kCancelTimeout);
  }

  pb::RunSummary look() {
    if (const std::optional<std::string> why = console_.interruption();
        why && !cancelled_ && !is_leaving()) {
      client_.cancel(report_.run_id(), *why);
      cancelled_ = true;
    }
    const pb::RunStatus status = client_.status(report_.run_id(), true);
    const pb::RunSummary& summary = status.summary();
    const bool over = is_over(summary.state());
    if (over || summary.revision() != revision_) {
      report_ = client_.report(report_.run_id());
      revision_ = summary.revision();
      tell_the_news();
    }
    // A service that has been restarted counts anew.
    if (status.notes_before() + status.notes_size() < notes_) notes_ = 0;
    for (std::uint32_t number = status.notes_before(); const std::string& note : status.notes()) {
      if (++number > notes_) console_.on_note(note);
      notes_ = std::max(notes_, number);
    }
    if (std::exchange(storage_error_, status.storage_error()) != status.storage_error() &&
        !storage_error_.empty())
      console_.on_note("The coordinator cannot save this run: " + storage_error_);
    if (over) return summary;
    console_.on_progress(progress_of(summary));
    save_progress();
    return summary;
  }

  void tell_the_news() {
    if (report_.replicas().empty()) return;
    std::exchange(joined_, true) ? console_.on_findings(report_) : console_.on_joined(report_);
    for (int i = workloads_; i < report_.workloads_size(); ++i) {
      if (report_.workloads(i).seconds() == 0) continue;
      console_.on_workload(report_, report_.workloads(i));
      workloads_ = i + 1;
    }
  }

  void save_progress() {
    const auto began = Clock::now();
    if (!joined_ || began < progress_due_ || !console_.saver().wants_progress()) return;
    // The run may have ended since its status was read, and only its end may save a pass.
    if (pb::Report report = client_.report(report_.run_id());
        contains(report.inconclusive(), kUnfinished))
      console_.on_steps(report_ = std::move(report));
    progress_due_ = began + kPollingShare * (Clock::now() - began);
  }

  Client& client_;
  pb::Report report_;
  RunConsole& console_;
  OnSignal on_signal_;
  Clock::time_point heard_ = Clock::now();
  std::optional<Clock::time_point> interrupted_;
  Clock::time_point progress_due_;
  std::uint32_t revision_ = 0;
  std::uint32_t notes_ = 0;
  int workloads_ = 0;
  std::string storage_error_;
  bool joined_ = false;
  bool cancelled_ = false;
};

}  // namespace

int follow(Client& client, pb::Report report, RunConsole& console, OnSignal on_signal) {
  return RunFollower(client, std::move(report), console, on_signal).follow();
}

int present(Client& client, pb::Report& report, pb::RunSummary::State state, RunConsole& console) {
  if (console.saver().writes_files()) {
    pb::Records records = client.records(report.run_id());
    for (const pb::Record& record : records.records()) {
      if (!record.log().empty()) console.on_output(record.replica(), record.log());
    }
    console.saver().take_records_from([records = std::move(records)] { return records; });
  }
  return console.close(report, state);
}

std::string watch_command(const std::string& run, const pb::Invitation& coordinator) {
  return fmt::format("shakedown status {} --watch --coordinator {}", run, target_of(coordinator));
}

}  // namespace shakedown
