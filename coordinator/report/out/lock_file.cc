#include <fcntl.h>
#include <sys/stat.h>

#include <thread>
#include <tuple>

#include "base/clock.h"
#include "coordinator/report/out/files.h"

namespace shakedown {
namespace {

// Zeros if there is none. Opening it makes NFS ask its server.
struct stat status_of(const std::filesystem::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) status = {};
  return status;
}

// It changes with each holder and each renewal. No two hosts' clocks are compared.
auto stamp_of(const std::filesystem::path& path) {
  const struct stat status = status_of(path);
  return std::tuple(status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

}  // namespace

LockFile::LockFile(std::filesystem::path path, Milliseconds timeout) : path_(std::move(path)) {
  const auto deadline = Clock::now() + 10 * timeout;
  decltype(stamp_of(path_)) stamp;
  for (auto changed = Clock::now(); Clock::now() < deadline; std::this_thread::sleep_for(5ms)) {
    const int file = open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file >= 0 || errno != EEXIST) {
      file_ = FileDescriptor(check_system(file, path_.c_str()));
      return;
    }
    if (const auto latest = stamp_of(path_); std::exchange(stamp, latest) != latest) {
      changed = Clock::now();
    } else if (Clock::now() - changed >= timeout) {
      std::filesystem::remove(path_);
    }
  }
  throw std::system_error(EBUSY, std::generic_category(), path_);
}

LockFile::~LockFile() {
  const bool held = is_held();
  file_ = {};  // NFS would keep an open file under another name.
  if (held) unlink(path_.c_str());
}

void LockFile::renew() {
  if (!is_held()) throw std::system_error(ENOLCK, std::generic_category(), path_);
  futimens(file_.get(), nullptr);  // Where times cannot be set, the timeout is all that it has.
}

bool LockFile::is_held() const {
  struct stat own {};
  return fstat(file_.get(), &own) == 0 && status_of(path_).st_ino == own.st_ino;
}

}  // namespace shakedown
