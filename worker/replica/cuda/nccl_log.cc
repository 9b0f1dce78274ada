#include "worker/replica/cuda/nccl_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "workloads/text.h"

namespace shakedown {
namespace {

// "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM" has P2P, and "... via NET/IB/0/GDRDMA" has NET/IB.
std::string transport_in(std::string_view line) {
  const std::size_t via = line.find(" via ");
  if (via == std::string::npos || line.find(" Channel ") > via) return {};
  line.remove_prefix(via + 5);
  return printable(line.substr(0, line.find_first_of("/ \n", line.starts_with("NET/") ? 4 : 0)));
}

}  // namespace

NcclLog& NcclLog::instance() {
  static auto* const log = new NcclLog();  // Its thread runs until the process ends.
  return *log;
}

NcclLog::NcclLog() {
  std::array<int, 2> ends{};
  if (std::getenv("NCCL_DEBUG_FILE") != nullptr || pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const char* level = std::getenv("NCCL_DEBUG");
  const std::string asked = lower_case(level == nullptr ? "" : level);
  const bool verbose = asked == "info" || asked == "trace";
  if (!verbose) setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_FILE", ("/proc/self/fd/" + std::to_string(ends[1])).c_str(), 1);
  std::thread([this, end = ends[0], verbose] { follow(end, verbose); }).detach();
}

void NcclLog::follow(int descriptor, bool verbose) {
  std::string pending;
  std::array<char, 4096> chunk{};
  while (true) {
    const ssize_t count = read(descriptor, chunk.data(), chunk.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return;
    pending.append(chunk.data(), count);
    for (std::size_t end = 0; (end = pending.find('\n')) != std::string::npos;
         pending.erase(0, end + 1)) {
      const std::string_view line(pending.data(), end + 1);
      if (verbose || line.find(" NCCL INFO ") == std::string::npos)
        std::fwrite(line.data(), 1, line.size(), stderr);
      const std::lock_guard lock(mutex_);
      if (const std::string transport = transport_in(line); !transport.empty())
        transports_.insert(transport);
    }
  }
}

std::vector<std::string> NcclLog::transports() {
  const std::lock_guard lock(mutex_);
  return {transports_.begin(), transports_.end()};
}

void NcclLog::forget() {
  const std::lock_guard lock(mutex_);
  transports_.clear();
}

}  // namespace shakedown
