#include "worker/agent/replicas/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/ranges.h"
#include "base/text.h"
#include "base/waiting.h"
#include "worker/ipc/handover.h"

namespace shakedown {
namespace {

constexpr std::size_t kLastWordsBytes = 600;

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1, nullptr);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

// `descriptors` become the child's 0, 1, 2, ..., and it gets no others.
pid_t spawn(std::vector<std::string> command, const Environment& environment,
            const std::vector<int>& descriptors) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment)
    variables.push_back(fmt::format("{}={}", name, value));

  // Copies above the target range first, so that no move overwrites the source of another.
  const int count = static_cast<int>(descriptors.size());
  const std::vector<FileDescriptor> copies = mapped(descriptors, [&](int source) {
    return FileDescriptor(check_system(fcntl(source, F_DUPFD_CLOEXEC, count), "fcntl"));
  });
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (int target = 0; target < count; ++target)
    posix_spawn_file_actions_adddup2(&files, copies[target].get(), target);
  posix_spawn_file_actions_addclosefrom_np(&files, count);

  // In a process group of its own, Ctrl-C does not reach it and look like a crash.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
  sigset_t deferred;
  sigemptyset(&deferred);
  for (const int number : kDeferredSignals) sigaddset(&deferred, number);
  posix_spawnattr_setsigmask(&attributes, &deferred);

  pid_t pid = 0;
  const int error = posix_spawn(&pid, command[0].c_str(), &files, &attributes,
                                pointers_to(command).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
  return pid;
}

bool is_stopped(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  std::string word;
  while (status >> word && word != "State:") {
  }
  return status >> word && (word == "T" || word == "t");
}

}  // namespace

Environment replica_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos || text.starts_with("OMPI_") ||
        text.starts_with("PMIX_") || text.starts_with("SHAKEDOWN_")) {
      continue;
    }
    environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

Child::Child(const std::vector<std::string>& command, const Environment& environment) {
  const FileDescriptor channel = channel_.take_replica_end();
  std::array<int, 2> ends{};
  check_system(pipe2(ends.data(), O_CLOEXEC), "pipe");
  output_ = FileDescriptor(ends[0]);
  const FileDescriptor output(ends[1]);
  check_system(fcntl(output_.get(), F_SETFL, O_NONBLOCK), "fcntl");
  const FileDescriptor input(check_system(open("/dev/null", O_RDONLY | O_CLOEXEC), "/dev/null"));
  static_assert(kChannelDescriptor == 3 && kRecorderDescriptor == 4);
  pid_ = spawn(command, environment,
               {input.get(), output.get(), output.get(), channel.get(), recorder_.descriptor()});
}

// A process that is stuck in the driver outlasts SIGKILL, and must not hold the worker too.
Child::~Child() {
  kill();
  while (!reap() && Clock::now() - killed_ < 1s) std::this_thread::sleep_for(2ms);
}

void Child::wait_for_activity(Milliseconds most) {
  const short events = channel_.flush() ? POLLIN : POLLIN | POLLOUT;
  std::array<pollfd, 2> sources = {
      {{channel_.descriptor(), events, 0}, {output_.get(), POLLIN, 0}}};
  poll(sources.data(), sources.size(), static_cast<int>(most.count()));
}

std::string Child::read_output() {
  std::array<char, 65536> buffer;  // NOLINT(*-member-init): read fills it.
  const ssize_t count = output_ ? read(output_.get(), buffer.data(), buffer.size()) : -1;
  if (count == 0) output_ = {};
  if (count <= 0) return {};
  std::string text(buffer.data(), count);
  output_tail_ += text;
  output_tail_.erase(0, output_tail_.size() - std::min(output_tail_.size(), kLastWordsBytes));
  return text;
}

Milliseconds Child::watch_pulse() {
  const auto now = Clock::now();
  // A longer gap means that this process did not run either, as when the whole job is suspended.
  frozen_ += std::min<Clock::duration>(now - std::exchange(pulse_watched_, now), 200ms);
  const Markers markers = recorder_.read();
  const Markers before = std::exchange(markers_, markers);
  // There is no pulse before main(), and loading the libraries can take long. A debugger can stop
  // the main thread alone.
  const bool beats = markers.pulse == 0 || markers.pulse != before.pulse;
  if (beats && (markers.stage != before.stage || !is_stopped(pid_))) frozen_ = {};
  return std::chrono::duration_cast<Milliseconds>(frozen_);
}

bool Child::reap() {
  const std::lock_guard lock(mutex_);
  if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) != 0) status_ = status;
  return status_.has_value();
}

std::optional<pb::ReplicaError> Child::wait_for_exit(Milliseconds most) {
  if (!poll_until([this] { return reap(); }, most, 2ms)) return std::nullopt;
  const int status = *status_;
  pb::ReplicaError ending;
  ending.set_library("process");
  if (WIFSIGNALED(status)) {
    const char* name = sigabbrev_np(WTERMSIG(status));
    ending.set_code(WTERMSIG(status));
    ending.set_status(name == nullptr ? fmt::format("signal {}", ending.code())
                                      : fmt::format("SIG{}", name));
  } else {
    ending.set_code(WEXITSTATUS(status));
    ending.set_status(fmt::format("exit {}", ending.code()));
  }
  ending.set_message(to_utf8(output_tail_.substr(0, output_tail_.find_last_not_of('\n') + 1)));
  return ending;
}

void Child::kill() {
  const std::lock_guard lock(mutex_);
  if (!status_) ::kill(pid_, SIGKILL);
  killed_ = std::min(killed_, Clock::now());
}

pb::ReplicaError describe_spawn_error(const std::system_error& error) {
  pb::ReplicaError described;
  described.set_library("system");
  described.set_code(error.code().value());
  const char* name = strerrorname_np(error.code().value());
  described.set_status(name == nullptr ? "errno" : name);
  described.set_message(to_utf8(error.what()));
  described.set_call("posix_spawn");
  return described;
}

}  // namespace shakedown
