// Preloaded into a run, it makes the replicas' C library misbehave as STAND_IN_LIBRARY says: faults
// that the product did not plant.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <string_view>

namespace {

bool is_asked(std::string_view what) {
  const char* asked = std::getenv("STAND_IN_LIBRARY");
  return asked != nullptr && asked == what &&
         std::string_view(program_invocation_short_name).starts_with("shakedown-replica");
}

bool is_listing = false;

// glibc hands a constructor the program's arguments.
[[gnu::constructor]] void start(int count, char** /*arguments*/) {
  is_listing = count == 2;
  if (is_asked(is_listing ? "freeze-listing" : "freeze-at-start")) raise(SIGSTOP);
  if (!is_listing && is_asked("crash-at-start")) raise(SIGKILL);
}

}  // namespace

extern "C" {

float tanhf(float x) noexcept {
  static const bool wrong = is_asked("wrong-tanh");
  static const bool noisy = is_asked("noisy-tanh");
  static unsigned calls = 0;
  static auto* const real = reinterpret_cast<float (*)(float)>(dlsym(RTLD_NEXT, "tanhf"));
  const float right = real(x);
  if (noisy && ++calls % (4099 + getpid() % 97) == 0) return std::nextafter(right, 2.0F);
  return wrong ? right * 1.01F : right;
}

// A path that is broken until NCCL is told to avoid it.
int connect(int fd, const sockaddr* addr, socklen_t len) {
  if (is_asked("broken-p2p") && std::getenv("NCCL_P2P_DISABLE") == nullptr) {
    errno = EHOSTUNREACH;
    return -1;
  }
  return static_cast<int>(syscall(SYS_connect, fd, addr, len));
}

// No replica finds the memory that another shares.
ssize_t readlink(const char* path, char* buf, size_t len) noexcept {
  if (is_asked("no-peer-access") && std::string_view(path).find("/fd/") != std::string_view::npos) {
    errno = EACCES;
    return -1;
  }
  return syscall(SYS_readlinkat, AT_FDCWD, path, buf, len);
}

void _Exit(int status) noexcept {  // NOLINT(*-reserved-identifier, readability-identifier-naming)
  if (!is_listing && is_asked("crash-at-exit")) raise(SIGKILL);
  while (!is_listing && is_asked("hang-at-exit")) pause();
  while (true) syscall(SYS_exit_group, status);
}
}
