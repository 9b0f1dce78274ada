// What the kernel tells of a process that is not our child.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "base/file_descriptor.h"

namespace shakedown {

class ProcessState {
 public:
  explicit ProcessState(pid_t pid);

  pid_t pid() const { return pid_; }
  // The letter of ps, or 0 if it is gone.
  char state() const;
  // As wait() gives it. Before Linux 6.15 it is known only until the parent has taken it.
  std::optional<int> wait_status() const;

 private:
  pid_t pid_;
  FileDescriptor handle_;
  FileDescriptor stat_;
};

// How often the kernel has killed a process of this host for its memory.
std::uint64_t count_oom_kills();

// The line of the kernel's log that tells of this kill, or nothing.
std::string find_oom_kill(const std::filesystem::path& log, pid_t pid);

}  // namespace shakedown
