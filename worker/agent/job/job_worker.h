#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <string>

#include "worker/agent/job/rank_process.h"
#include "worker/agent/sensors/monitor.h"

namespace shakedown {

// Gathers what the ranks of a watched job report on this host, and reads their GPUs' sensors.
class JobWorker {
 public:
  JobWorker(std::string host, std::filesystem::path host_root, Milliseconds timeout);

  // Opens an abstract Unix socket, which only this user's processes may use. Returns its name.
  std::string listen(const std::string& id);
  void adopt(FileDescriptor socket);

  // Waits a moment, or until a process ends.
  pb::JobNews poll(Milliseconds now);
  // Has the error counters read. The answers come with later news.
  void check_up();
  bool is_checking_up() const { return !unanswered_.empty(); }

  void answer(std::uint32_t process, const std::string& line) const;
  bool has_processes() const { return !processes_.empty(); }
  bool has_all_ranks() const;

 private:
  void watch_gpu(const pb::DeviceInfo& gpu);

  std::string host_;
  std::filesystem::path host_root_;
  Milliseconds timeout_;
  FileDescriptor listener_;
  std::map<std::uint32_t, RankProcess> processes_;
  std::uint32_t next_process_ = 0;
  std::uint32_t checkups_ = 0;
  std::map<std::string, std::uint32_t> unanswered_;  // By GPU.
  std::mutex mutex_;                                 // Guards the next.
  std::vector<pb::JobNews::Sensors> readings_;
  std::map<std::string, Monitor> monitors_;
};

}  // namespace shakedown
