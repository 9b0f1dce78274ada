#include "coordinator/handoff/program.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

#include "base/environment.h"
#include "base/file_descriptor.h"
#include "base/scalars.h"
#include "base/text.h"
#include "base/waiting.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostOutput = std::size_t{256} << 20;

// Files in memory never fill up as pipes do, so nothing has to be read while the program runs.
using Streams = std::array<FileDescriptor, 3>;

std::size_t size_of(const FileDescriptor& file) {
  struct stat status {};
  check_system(fstat(file.get(), &status), "fstat");
  return status.st_size;
}

std::string contents_of(const FileDescriptor& file) {
  std::string text(size_of(file), '\0');
  text.resize(check_system(pread(file.get(), text.data(), text.size(), 0), "pread"));
  return text;
}

pid_t start_program(std::vector<std::string>& command, const Streams& streams) {
  std::vector<char*> words(command.size() + 1, nullptr);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  std::vector<char*> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!std::string_view(*entry).starts_with("SHAKEDOWN_")) variables.push_back(*entry);
  }
  variables.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  for (int target = 0; target < 3; ++target)
    posix_spawn_file_actions_adddup2(&files, streams[target].get(), target);
  posix_spawn_file_actions_addclosefrom_np(&files, 3);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, words[0], &files, &attributes, words.data(), variables.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot start " + command[0]);
  return pid;
}

}  // namespace

std::string one_short_line(const std::string& text, std::size_t most) {
  std::string line = text.substr(0, 4 * most);
  std::ranges::replace_if(
      line, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
  line = printable(to_utf8(trim(line)));
  return line.size() <= most ? line : to_utf8(line.substr(0, most - 3)) + "...";
}

std::string ProgramResult::complaint() const {
  const std::string said = one_short_line(trim(err).empty() ? out : err, 300);
  return said.empty() ? fmt::format("exit code {}", code) : said;
}

bool is_on_the_path(const std::string& program) {
  const std::string path = variable("PATH");
  return std::ranges::any_of(
      split_on(':', path.empty() ? "/bin:/usr/bin" : path), [&](const std::string& folder) {
        return access((std::filesystem::path(folder) / program).c_str(), X_OK) == 0;
      });
}

ProgramResult run_program(std::vector<std::string> command, const std::string& input,
                          const std::stop_token& stop, Milliseconds timeout) {
  Streams streams;
  for (FileDescriptor& stream : streams)
    stream = FileDescriptor(check_system(memfd_create("handoff", MFD_CLOEXEC), "memfd_create"));
  check_system(pwrite(streams[0].get(), input.data(), input.size(), 0), "pwrite");
  const pid_t pid = start_program(command, streams);

  int status = 0;
  pid_t reaped = 0;
  const auto ended = [&] { return (reaped = waitpid(pid, &status, WNOHANG)) != 0; };
  const auto floods = [&] { return size_of(streams[1]) + size_of(streams[2]) > kMostOutput; };
  poll_until([&] { return ended() || floods() || stop.stop_requested(); }, timeout, 5ms);
  if (reaped == 0) {
    kill(-pid, SIGKILL);
    poll_until(ended, 500ms, 2ms);
    throw std::runtime_error(
        floods()
            ? fmt::format("{} printed more than {}", command[0], format_bytes(kMostOutput))
            : fmt::format("{} gave no answer within {}", command[0], format_duration(timeout)));
  }
  if (reaped < 0 || !WIFEXITED(status))
    throw std::runtime_error(command[0] + " ended without an exit code");
  return {WEXITSTATUS(status), contents_of(streams[1]), contents_of(streams[2])};
}

}  // namespace shakedown
