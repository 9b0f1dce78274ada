#pragma once

#include <chrono>
#include <filesystem>

#include "base/file_descriptor.h"

namespace shakedown {

// A lock among the processes of any hosts that share a directory. It is a file that only one can
// create, so it needs neither flock nor hard links. Failures throw std::system_error.
class LockFile {
 public:
  // Takes it from a holder that has not renewed it for that long, as one that was killed or is
  // frozen. It gives up after ten times as long.
  explicit LockFile(std::filesystem::path path,
                    std::chrono::milliseconds timeout = std::chrono::seconds(3));
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  // Before each step under the lock. Throws if another process has taken it.
  void renew();

 private:
  bool is_held() const;

  std::filesystem::path path_;
  FileDescriptor file_;
};

}  // namespace shakedown
