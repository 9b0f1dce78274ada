#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "proto/job.pb.h"
#include "proto/pb.h"
#include "worker/agent/job/process_state.h"

namespace shakedown {

// A Python process of a watched job: its socket, its pulse and its end.
class RankProcess {
 public:
  RankProcess(FileDescriptor socket, pid_t pid, std::filesystem::path kernel_log);

  // Its facts since the last call, and then what we have seen of it. It never waits.
  std::vector<pb::RankFact> take(Milliseconds now);
  void answer(const std::string& line) const;

  // To poll for its end; negative once that has come.
  int socket() const { return closed_at_ ? -1 : socket_.get(); }
  bool has_ended() const { return has_ended_; }
  bool has_joined() const { return identity_.joined(); }
  std::uint32_t ranks() const { return identity_.ranks(); }

 private:
  void receive(Milliseconds now, std::vector<pb::RankFact>& facts);
  void parse(std::string_view line, std::vector<pb::RankFact>& facts);
  std::optional<pb::RankPulse> look_at_silence(Milliseconds now);
  std::optional<pb::RankEnding> look_for_the_end(Milliseconds now);
  std::string read_dump() const;

  FileDescriptor socket_;
  FileDescriptor dump_;
  ProcessState process_;
  std::filesystem::path kernel_log_;
  pb::RankIdentity identity_;
  std::string unfinished_;
  std::optional<Milliseconds> heard_;
  Milliseconds looked_{};
  std::uint64_t oom_kills_ = count_oom_kills();  // Of the host, a moment ago.
  bool has_asked_for_stack_ = false;
  bool is_leaving_ = false;
  std::optional<Milliseconds> closed_at_;
  double closed_time_ = 0;
  bool has_ended_ = false;
};

}  // namespace shakedown
