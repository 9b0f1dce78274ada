#pragma once

#include <cstdio>
#include <mutex>
#include <string>
#include <vector>

#include "base/file_descriptor.h"
#include "worker/replica/host/nccl_lines.h"

namespace shakedown {

// NCCL tells only its log how it connects, and what first went wrong. This reads that log as it is
// written, and passes on what NCCL_DEBUG asked for, to NCCL_DEBUG_FILE if there is one.
// Any thread may call it. An answer holds all that NCCL has written by then.
class NcclLog {
 public:
  // The first call must come before NCCL's, for it changes those variables.
  static NcclLog& instance();

  void begin_communicator();
  Routes routes();
  std::vector<std::string> warnings();

 private:
  NcclLog();
  void follow();
  void catch_up();  // Under mutex_.

  FileDescriptor reading_;
  FileDescriptor writing_;
  bool verbose_ = false;
  std::FILE* onward_ = stderr;
  std::mutex mutex_;
  std::string pending_;  // Guarded by mutex_, as are lines_.
  NcclLines lines_;
};

// NCCL_DEBUG_SUBSYS for one who has `asked` for these, or for none, with INIT and NET among them.
std::string with_needed_subsystems(const std::string& asked);

}  // namespace shakedown
