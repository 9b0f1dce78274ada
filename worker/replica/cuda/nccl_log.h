#pragma once

#include <mutex>
#include <set>
#include <string>
#include <vector>

namespace shakedown {

// NCCL tells only its log which transports it takes. This reads that log as it is written, and
// passes on the lines that NCCL_DEBUG asked for. With NCCL_DEBUG_FILE it stays out of the way, and
// learns nothing.
class NcclLog {
 public:
  // The first call must come before NCCL's.
  static NcclLog& instance();

  std::vector<std::string> transports();
  void forget();

 private:
  NcclLog();
  void follow(int descriptor, bool verbose);

  std::mutex mutex_;
  std::set<std::string> transports_;  // Guarded by mutex_.
};

}  // namespace shakedown
