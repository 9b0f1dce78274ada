// Preloaded, it kills the process in the middle of SQLite's write number KILL_AT_WRITE.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <string>

extern "C" ssize_t pwrite64(int fd, const void* buf, size_t n, off64_t offset) {
  static std::atomic<int> left = std::stoi(std::getenv("KILL_AT_WRITE"));
  const bool is_last = --left == 0;
  const ssize_t written = syscall(SYS_pwrite64, fd, buf, is_last ? n / 2 : n, offset);
  if (is_last) std::raise(SIGKILL);
  return written;
}
