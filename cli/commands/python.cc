#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <vector>

#include "base/errors.h"
#include "base/file_descriptor.h"
#include "base/scalars.h"
#include "base/text.h"
#include "base/waiting.h"
#include "cli/commands/commands.h"
#include "worker/agent/launch/private_files.h"

namespace shakedown {
namespace {

constexpr int kNotStarted = 127;  // As a shell has it.
constexpr const char* kProgram =
    "import sys\n"
    "if sys.version_info < (3, 9): sys.exit('shakedown import takes Python 3.9 or later')\n"
    "sys.path.append(sys.argv.pop())\n"
    "from shakedown_import.command import main\n"
    "main()";

// Unlike a replica it stays in our process group, so that Ctrl-C reaches it and all that it starts.
pid_t start(const std::vector<std::string>& pythons, const std::string& request, int answer) {
  const std::string package = installation() / "share" / "shakedown" / "python";
  const std::string descriptor = std::to_string(answer);
  const pid_t pid = check_system(fork(), "fork");
  if (pid > 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  for (const std::string& python : pythons) {
    execlp(python.c_str(), python.c_str(), "-B", "-c", kProgram, request.c_str(),
           descriptor.c_str(), package.c_str(), nullptr);
  }
  _exit(kNotStarted);
}

std::optional<int> wait_for(pid_t pid, std::chrono::milliseconds most) {
  int status = 0;
  const auto has_ended = [&] { return waitpid(pid, &status, WNOHANG) != 0; };
  return poll_until(has_ended, most, 10ms) ? std::optional(status) : std::nullopt;
}

std::string read_all(int descriptor) {
  std::string text(check_system(lseek(descriptor, 0, SEEK_END), "lseek"), '\0');
  text.resize(check_system(pread(descriptor, text.data(), text.size(), 0), "pread"));
  return text;
}

}  // namespace

std::string ask_python(const std::optional<std::string>& python, const std::string& request,
                       std::chrono::milliseconds timeout) {
  std::error_code absent;
  std::vector<std::string> pythons = {"python3", "python"};
  if (python)
    pythons = {std::filesystem::is_directory(*python, absent) ? *python + "/bin/python" : *python};
  const std::string name = printable(pythons[0]);
  const FileDescriptor answer(check_system(memfd_create("answer", 0), "memfd_create"));
  const pid_t pid = start(pythons, request, answer.get());
  const std::optional<int> status = wait_for(pid, timeout);
  if (!status) {
    kill(pid, SIGKILL);
    wait_for(pid, 1s);
    throw InputError(fmt::format(
        "{} had not finished after {}. If the file trains when it is loaded, put that under `if "
        "__name__ == \"__main__\":`; otherwise give a longer --timeout",
        name, format_duration(timeout)));
  }
  if (WIFSIGNALED(*status)) {
    throw InputError(fmt::format("{} died of SIG{}{}", name, sigabbrev_np(WTERMSIG(*status)),
                                 WTERMSIG(*status) == SIGKILL ? "; is the input too large?" : ""));
  }
  if (WEXITSTATUS(*status) == kNotStarted)
    throw InputError(
        fmt::format("cannot start {}; name a Python that has PyTorch with --python", name));
  std::string text = read_all(answer.get());
  if (WEXITSTATUS(*status) != 0 || text.empty())
    throw InputError(
        fmt::format("{} ended with code {} and gave no workload", name, WEXITSTATUS(*status)));
  return text;
}

}  // namespace shakedown
