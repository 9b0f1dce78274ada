#include "worker/agent/supervisor.h"

#include <utility>

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 20ms;
constexpr auto kRecorderInterval = 200ms;

}  // namespace

Supervisor::Supervisor(const std::vector<std::string>& command, const Environment& environment,
                       Report report)
    : child_(command, environment),
      report_(std::move(report)),
      thread_([this](const std::stop_token& abandon) { watch(abandon); }) {}

void Supervisor::stop(std::chrono::milliseconds grace) {
  child_.close_channel();
  kill_at_ = Clock::now() + grace;
  if (grace == 0ms) child_.kill();
}

void Supervisor::watch(const std::stop_token& abandon) {
  pb::WorkerEvent event;
  event.mutable_started()->set_pid(child_.pid());
  report_(event);

  bool connected = true;
  while (!abandon.stop_requested()) {
    if (Clock::now() >= kill_at_.load()) child_.kill();
    if (connected) {
      child_.wait_for_activity(kTick);
      connected = relay_event();
    }
    relay_output();
    relay_recorder();
    if (connected) continue;
    if (const std::optional<pb::ReplicaError> ending = child_.wait_for_exit(kTick)) {
      *event.mutable_exited()->mutable_status() = *ending;
      *event.mutable_exited()->mutable_recorder() = read_recorder();
      report_(event);
      return;
    }
  }
}

bool Supervisor::relay_event() {
  if (!child_.channel().readable()) return true;
  pb::WorkerEvent event;
  if (!child_.channel().receive(*event.mutable_replica())) return false;
  report_(std::move(event));
  return true;
}

void Supervisor::relay_output() {
  pb::WorkerEvent event;
  event.set_log(child_.read_output());
  if (!event.log().empty()) report_(std::move(event));
}

void Supervisor::relay_recorder() {
  if (Clock::now() < next_reading_) return;
  next_reading_ = Clock::now() + kRecorderInterval;
  pb::WorkerEvent event;
  *event.mutable_recorder() = read_recorder();
  std::string reading = event.recorder().SerializeAsString();
  if (reading == last_reading_) return;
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
  return recorder;
}

}  // namespace shakedown
