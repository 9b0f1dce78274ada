#include "worker/agent/job/job_command.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <cstring>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"

namespace shakedown {
namespace {

constexpr std::array kPassedOn = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2};
constexpr int kKilledBySignal = 128;

std::atomic<pid_t> running_command = 0;
std::atomic<int> cancelling_signal = 0;

void pass_on(int number, siginfo_t* info, void* /*context*/) {
  if (number != SIGUSR1 && number != SIGUSR2) cancelling_signal = number;
  // A terminal signals the whole process group.
  const int saved = errno;
  if (const pid_t pid = running_command; pid > 0 && info->si_code != SI_KERNEL) kill(pid, number);
  errno = saved;
}

std::vector<char*> as_c_strings(std::vector<std::string>& texts) {
  std::vector<char*> pointers = mapped(texts, [](std::string& text) { return text.data(); });
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

sigset_t ignored_signals() {
  sigset_t ignored;
  sigemptyset(&ignored);
  for (const int number : kPassedOn) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) sigaddset(&ignored, number);
  }
  return ignored;
}

JobCommand::JobCommand(const Start& start) {
  for (const int number : kPassedOn) {
    struct sigaction action {};
    action.sa_sigaction = pass_on;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(number, &action, nullptr);
    if (sigismember(&start.ignored, number) == 1) std::signal(number, SIG_IGN);
  }
  std::vector<std::string> words = start.words;
  std::vector<std::string> variables =
      mapped(start.added, [](const auto& one) { return one.first + "=" + one.second; });
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!start.added.contains(std::string(*entry, std::strcspn(*entry, "="))))
      variables.emplace_back(*entry);
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (start.prints_to_standard_error)
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  const int error = posix_spawnp(&pid_, words[0].c_str(), &actions, nullptr,
                                 as_c_strings(words).data(), as_c_strings(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw InputError(fmt::format("cannot start {}: {}", quote(words[0]), error_text(error)));
  running_command = pid_;
  if (cancelling_signal != 0) send(cancelling_signal);
  std::signal(SIGPIPE, SIG_IGN);
}

std::optional<int> JobCommand::exit_code() {
  siginfo_t ended{};
  if (code_ || waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0)
    return code_;
  running_command = 0;  // Before its pid is free for another process.
  waitpid(pid_, nullptr, WNOHANG);
  return code_ = ended.si_status + (ended.si_code == CLD_EXITED ? 0 : kKilledBySignal);
}

std::optional<std::string> JobCommand::cancellation() {
  const int number = cancelling_signal;
  if (number == 0) return std::nullopt;
  return std::string("SIG") + sigabbrev_np(number);
}

void JobCommand::send(int signal) const {
  if (!code_) kill(pid_, signal);
}

}  // namespace shakedown
