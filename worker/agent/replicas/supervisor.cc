#include "worker/agent/replicas/supervisor.h"

#include <algorithm>
#include <utility>

#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr auto kTick = 20ms;
constexpr auto kRecorderInterval = 100ms;
constexpr auto kShortestFreeze = 300ms;  // The pulse comes every 50 ms.
constexpr auto kLongestDying = 1s;

}  // namespace

Supervisor::Supervisor(const std::vector<std::string>& command, const Environment& environment,
                       Report report)
    : child_(command, environment),
      report_(std::move(report)),
      thread_([this](const std::stop_token& abandon) { watch(abandon); }) {}

void Supervisor::send(const pb::ReplicaCommand& command) {
  const std::lock_guard lock(mutex_);
  if (command.has_prepare()) remembered_.clear();
  if (!command.has_recall()) return child_.channel().send(command);
  pb::WorkerEvent event;
  pb::RoundDigests& digests = *event.mutable_replica()->mutable_digests();
  digests.set_ticket(command.recall().ticket());
  const auto found = std::ranges::find(remembered_, digests.ticket(), &pb::RoundDigests::ticket);
  if (found != remembered_.end()) digests = *found;
  report_(std::move(event));
}

void Supervisor::stop(Milliseconds grace) {
  child_.channel().close_for_sending();
  kill_at_ = Clock::now() + grace;
  if (grace == 0ms) child_.kill();
}

void Supervisor::watch(const std::stop_token& abandon) {
  pb::WorkerEvent event;
  event.mutable_started()->set_pid(child_.pid());
  report_(event);
  while (!abandon.stop_requested() && !child_.channel().ended()) {
    child_.wait_for_activity(kRecorderInterval);
    relay_events();
    look();
  }
  await_exit(abandon);
}

void Supervisor::await_exit(const std::stop_token& abandon) {
  auto give_notice_at = Clock::now() + kLongestDying;
  while (!abandon.stop_requested()) {
    look();
    pb::WorkerEvent event;
    if (const std::optional<pb::ReplicaError> ending = child_.wait_for_exit(kTick)) {
      *event.mutable_exited()->mutable_status() = *ending;
      *event.mutable_exited()->mutable_recorder() = read_recorder();
      return report_(event);
    }
    if (Clock::now() < give_notice_at) continue;
    // The driver can hold a dying process for long, and its peers' errors must not get the blame.
    give_notice_at = Clock::time_point::max();
    pb::ReplicaError& error = *event.mutable_replica()->mutable_failure()->add_errors();
    error.set_library("process");
    error.set_status("EPIPE");
    error.set_message("the process has closed its files, but has not ended yet");
    report_(event);
  }
}

void Supervisor::look() {
  if (Clock::now() >= kill_at_.load()) child_.kill();
  pb::WorkerEvent event;
  event.set_log(child_.read_output());
  if (!event.log().empty()) report_(std::move(event));
  if (Clock::now() < next_reading_) return;
  next_reading_ = Clock::now() + kRecorderInterval;
  frozen_ = child_.watch_pulse();
  report_recorder(false);
}

void Supervisor::relay_events() {
  pb::WorkerEvent event;
  while (child_.channel().receive(*event.mutable_replica())) {
    if (!event.replica().has_digests()) {
      report_(event);
      continue;
    }
    const std::lock_guard lock(mutex_);
    remembered_.push_back(event.replica().digests());
    if (remembered_.size() > kRememberedRounds) remembered_.pop_front();
  }
}

void Supervisor::report_recorder(bool even_if_unchanged) {
  const std::lock_guard lock(mutex_);
  pb::WorkerEvent event;
  *event.mutable_recorder() = read_recorder();
  std::string reading = event.recorder().SerializeAsString();
  if (reading == last_reading_ && !even_if_unchanged) return;
  last_reading_ = std::move(reading);
  report_(std::move(event));
}

pb::Recorder Supervisor::read_recorder() const {
  const Markers markers = child_.recorder().read();
  pb::Recorder recorder;
  if (const std::optional<StageMarker> marker = StageMarker::decode(markers.stage)) {
    recorder.mutable_position()->set_step(marker->step);
    recorder.mutable_position()->set_stage(marker->stage);
  }
  recorder.set_collectives_begun(markers.collectives_begun);
  recorder.set_collectives_finished(markers.collectives_finished);
  if (const auto frozen = frozen_.load(); frozen >= kShortestFreeze)
    recorder.set_frozen_ms(frozen.count());
  return recorder;
}

}  // namespace shakedown
