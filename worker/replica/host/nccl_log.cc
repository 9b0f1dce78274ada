#include "worker/replica/host/nccl_log.h"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>

#include "base/clock.h"
#include "base/environment.h"
#include "base/text.h"

namespace shakedown {
namespace {

// As in NCCL, %h is the host's short name and %p the process.
std::string expand(std::string_view pattern) {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  const std::string_view host = name.data();
  const std::array<std::pair<std::string_view, std::string>, 3> marks = {
      {{"%h", std::string(host.substr(0, host.find('.')))},
       {"%p", std::to_string(getpid())},
       {"%%", "%"}}};
  std::string path;
  while (!pattern.empty()) {
    const auto* mark =
        std::ranges::find(marks, pattern.substr(0, 2), [](const auto& one) { return one.first; });
    path += mark == marks.end() ? pattern.substr(0, 1) : mark->second;
    pattern.remove_prefix(mark == marks.end() ? 1 : 2);
  }
  return path;
}

}  // namespace

std::string with_needed_subsystems(const std::string& asked) {
  if (!asked.starts_with('^')) return (asked.empty() ? "BOOTSTRAP,ENV" : asked) + ",INIT,NET";
  std::string unwanted;
  for (const std::string& name : split_on(',', asked.substr(1))) {
    if (lower_case(name) == "all") return "INIT,NET";
    if (lower_case(name) != "init" && lower_case(name) != "net")
      unwanted += (unwanted.empty() ? "^" : ",") + name;
  }
  return unwanted.empty() ? "ALL" : unwanted;
}

NcclLog& NcclLog::instance() {
  static auto* const log = new NcclLog();  // Its thread runs until the process ends.
  return *log;
}

NcclLog::NcclLog() {
  std::array<int, 2> ends{};
  check_system(pipe2(ends.data(), O_CLOEXEC), "pipe");
  reading_ = FileDescriptor(ends[0]);
  writing_ = FileDescriptor(ends[1]);
  check_system(fcntl(reading_.get(), F_SETFL, O_NONBLOCK), "fcntl");

  if (std::FILE* file = std::fopen(expand(variable("NCCL_DEBUG_FILE")).c_str(), "we"))
    onward_ = file;
  const std::string level = lower_case(variable("NCCL_DEBUG"));
  verbose_ = level == "info" || level == "trace";
  if (!verbose_) setenv("NCCL_DEBUG", "INFO", 1);
  const std::string asked = verbose_ ? variable("NCCL_DEBUG_SUBSYS") : "";
  setenv("NCCL_DEBUG_SUBSYS", with_needed_subsystems(asked).c_str(), 1);
  setenv("NCCL_DEBUG_FILE", ("/proc/self/fd/" + std::to_string(writing_.get())).c_str(), 1);
  std::thread([this] { follow(); }).detach();
}

void NcclLog::follow() {
  pollfd pipe{reading_.get(), POLLIN, 0};
  while (poll(&pipe, 1, -1) < 0 || pipe.revents == POLLIN) {
    const std::lock_guard lock(mutex_);
    catch_up();
  }
}

void NcclLog::catch_up() {
  // No more than a pipe holds, or a log without a pause would never let a question through.
  std::array<char, 4096> chunk{};
  for (ssize_t left = fcntl(reading_.get(), F_GETPIPE_SZ), count = 0;
       left > 0 && (count = read(reading_.get(), chunk.data(), chunk.size())) > 0; left -= count)
    pending_.append(chunk.data(), count);
  std::size_t begin = 0;
  for (std::size_t end = 0; (end = pending_.find('\n', begin)) != std::string::npos;
       begin = end + 1) {
    const std::string_view line = std::string_view(pending_).substr(begin, end + 1 - begin);
    if (verbose_ || line.find(" NCCL INFO ") == std::string::npos)
      std::fwrite(line.data(), 1, line.size(), onward_);
    lines_.read(line, Clock::now());
  }
  pending_.erase(0, begin);
  std::fflush(onward_);
}

void NcclLog::begin_communicator() {
  const std::lock_guard lock(mutex_);
  catch_up();
  lines_.begin_communicator();
}

Routes NcclLog::routes() {
  const std::lock_guard lock(mutex_);
  catch_up();
  return lines_.routes();
}

std::vector<std::string> NcclLog::warnings() {
  const std::lock_guard lock(mutex_);
  catch_up();
  return lines_.warnings();
}

}  // namespace shakedown
