#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "worker/ipc/channel.h"
#include "worker/replica/step/trial_part.h"

namespace shakedown {

// The library, status and words of any exception.
pb::ReplicaError describe_error(const std::exception& error);

// Obeys the commands on a channel, trial after trial.
// Its waits have no deadline of their own: the coordinator has one, and then kills the process.
class Session : private Rendezvous {
 public:
  using OpenDevice = std::function<std::unique_ptr<Device>()>;

  Session(const Channel& channel, const FlightRecorder& recorder, OpenDevice open_device);

  // Returns once the channel has closed. After a failure it reports and then only waits: a process
  // that left would break its peers' connections, and they would report errors of their own.
  void serve();

 private:
  void obey(const pb::ReplicaCommand& command);
  bool report_round();
  void drain_to(std::size_t rounds);
  void report_failure(const std::exception& error);
  void send(const pb::ReplicaEvent& event);
  TrialPart& part();

  void publish(const std::string& key, const std::string& value) override;
  std::string await(const std::string& key) override;
  void break_off(const std::exception& error) override;

  const Channel& channel_;
  const FlightRecorder& recorder_;
  OpenDevice open_device_;
  std::mutex sending_;
  bool has_failed_ = false;  // Guarded by sending_.
  std::optional<StageMarker> attempt_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<TrialPart> part_;
  std::map<std::string, std::string> published_;
};

}  // namespace shakedown
