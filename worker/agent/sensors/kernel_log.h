#pragma once

#include <filesystem>
#include <string>

#include "base/file_descriptor.h"
#include "proto/health.pb.h"
#include "proto/pb.h"

namespace shakedown {

// Finds Xid, SXid and AER events in /dev/kmsg, or in a plain file of that format. It never waits,
// and takes nothing away from other readers.
class KernelLog {
 public:
  explicit KernelLog(const std::filesystem::path& file);

  // Adds the events since the last call, or since boot, with like ones counted together.
  void read(pb::Readings& readings);

 private:
  void take(const std::string& record, pb::Readings& readings);

  FileDescriptor file_;
  int refusal_;             // Why it could not be opened.
  std::string unfinished_;  // The start of a line.
  bool is_first_ = true;
  bool has_records_ = false;
};

}  // namespace shakedown
