#include "worker/agent/job/process_state.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <re2/re2.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>
#include <fstream>

#include "base/text.h"

namespace shakedown {
namespace {

// The first version of struct pidfd_info, which older headers lack.
struct PidfdInfo {
  std::uint64_t mask = 0;
  std::uint64_t cgroup = 0;
  std::array<std::uint32_t, 11> ids{};
  std::int32_t exit_code = 0;
};
constexpr std::uint64_t kAskForExit = 1U << 3;
constexpr auto kGetPidfdInfo = _IOWR(0xFF, 11, PidfdInfo);

constexpr std::size_t kExitCodeField = 49;  // From the state on.
constexpr int kMostRecords = 1 << 18;

// The fields of /proc/PID/stat that follow the program's name.
std::vector<std::string> read_stat(const FileDescriptor& file) {
  std::array<char, 2048> buffer{};
  const ssize_t size = pread(file.get(), buffer.data(), buffer.size(), 0);
  const std::string_view text(buffer.data(), std::max<ssize_t>(size, 0));
  const std::size_t end = text.rfind(") ");
  return split_on(' ', end == std::string::npos ? "" : text.substr(end + 2));
}

}  // namespace

ProcessState::ProcessState(pid_t pid)
    : pid_(pid),
      handle_(static_cast<int>(syscall(SYS_pidfd_open, pid, 0))),
      stat_(open(fmt::format("/proc/{}/stat", pid).c_str(), O_RDONLY | O_CLOEXEC)) {}

char ProcessState::state() const {
  const std::vector<std::string> fields = read_stat(stat_);
  return fields.empty() ? '\0' : fields[0][0];
}

std::optional<int> ProcessState::wait_status() const {
  const std::vector<std::string> fields = read_stat(stat_);
  // The field is 0 too where it is not known.
  if (fields.size() > kExitCodeField && fields[0] != "T" && fields[0] != "t") {
    if (const auto status = std::strtol(fields[kExitCodeField].c_str(), nullptr, 10); status != 0)
      return static_cast<int>(status);
  }
  PidfdInfo info{.mask = kAskForExit};
  if (ioctl(handle_.get(), kGetPidfdInfo, &info) != 0 || (info.mask & kAskForExit) == 0)
    return std::nullopt;
  return info.exit_code;
}

std::uint64_t count_oom_kills() {
  std::ifstream file("/proc/vmstat");
  std::string name;
  for (std::uint64_t count = 0; file >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return 0;
}

std::string find_oom_kill(const std::filesystem::path& log, pid_t pid) {
  const RE2 pattern(fmt::format(R"(;([^\n]*[Oo]ut of memory: Killed process {} [^\n]*))", pid));
  const FileDescriptor file(open(log.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  std::array<char, 8192> record{};
  std::string line;
  for (int count = 0; file && count < kMostRecords; ++count) {
    const ssize_t size = read(file.get(), record.data(), record.size());
    if (size == 0 || (size < 0 && errno != EPIPE)) break;
    if (size > 0) RE2::PartialMatch(std::string(record.data(), size), pattern, &line);
  }
  return to_utf8(line);
}

}  // namespace shakedown
