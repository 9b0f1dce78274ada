#include "worker/agent/session/host_reading.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <memory>
#include <mutex>

#include "base/environment.h"
#include "base/waiting.h"
#include "proto/version.h"
#include "worker/agent/replicas/child.h"
#include "worker/agent/sensors/survey.h"
#include "worker/agent/sensors/sysfs.h"
#include "worker/ipc/handover.h"

namespace shakedown {
namespace {

constexpr const char* kReaderRoot = "SHAKEDOWN_READER_ROOT";
constexpr const char* kReaderMilliseconds = "SHAKEDOWN_READER_MS";  // 0 leaves NVML alone.
constexpr Milliseconds kReaderGrace = 1s;

// Readers that have outlasted SIGKILL. While there is one, the next stays out of NVML, and while
// there are two, none is started.
struct StuckReaders {
  std::mutex mutex;
  std::vector<std::unique_ptr<Child>> children;

  std::size_t count() {
    const std::lock_guard lock(mutex);
    std::erase_if(children,
                  [](const auto& child) { return child->wait_for_exit(0ms).has_value(); });
    return children.size();
  }

  void end(std::unique_ptr<Child> child) {
    child->kill();
    if (child->wait_for_exit(200ms)) return;
    const std::lock_guard lock(mutex);
    children.push_back(std::move(child));
  }
};

// It is never destroyed, since that would wait for them.
StuckReaders& stuck_readers() {
  static auto* const readers = new StuckReaders;
  return *readers;
}

// An upgrade may have replaced the file.
std::string this_program() {
  constexpr const char* kSelf = "/proc/self/exe";
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink(kSelf, error);
  return !error && exists(path, error) ? path.string() : kSelf;
}

// The reader sends two messages: without the GPUs, and then with them.
pb::Hello await_reader(Child& child, Milliseconds timeout, const std::stop_token& stop) {
  const auto deadline = Clock::now() + timeout + kReaderGrace;
  pb::Hello hello;
  int received = 0;
  for (bool is_over = false; !is_over;) {
    child.wait_for_activity(20ms);
    child.read_output();
    is_over = stop.stop_requested() || Clock::now() > deadline;
    for (pb::Hello next; child.channel().receive(next); ++received) hello = next;
    if (received == 2) return hello;
    is_over = is_over || child.channel().ended();
  }
  const auto ending = child.wait_for_exit(child.channel().ended() ? 200ms : 0ms);
  hello.mutable_readings()->set_nvml_failure(
      ending          ? "the process that reads them ended with " + ending->status()
      : received == 0 ? "sysfs or the kernel's log does not answer"
                      : kNvmlHangs);
  return hello;
}

pb::Hello run_reader(const WorkerConfig& config, Milliseconds timeout,
                     const std::stop_token& stop) {
  pb::Hello failed;
  failed.mutable_readings()->set_nvml_failure(kNvmlHangs);
  // Without persistence mode, the driver takes seconds to let go of its last user.
  poll_until([&] { return stop.stop_requested() || stuck_readers().count() == 0; }, timeout, 20ms);
  const std::size_t stuck = stuck_readers().count();
  if (stuck > 1 || stop.stop_requested()) return failed;
  Environment environment = replica_environment();
  environment[kReaderRoot] = config.host_root;
  environment[kReaderMilliseconds] = std::to_string(stuck > 0 ? 0 : timeout.count());
  try {
    auto child =
        std::make_unique<Child>(std::vector<std::string>{this_program(), "health"}, environment);
    pb::Hello hello = await_reader(*child, timeout, stop);
    stuck_readers().end(std::move(child));
    return hello;
  } catch (const std::system_error& error) {
    failed.mutable_readings()->set_nvml_failure(to_utf8(error.what()));
    return failed;
  }
}

}  // namespace

pb::Hello read_host_apart(const WorkerConfig& config, Milliseconds timeout,
                          const std::stop_token& stop) {
  pb::Hello hello = run_reader(config, timeout, stop);
  hello.set_host(config.host);
  hello.set_version(kVersion);
  hello.set_backend("cuda");
  hello.set_boot_id(first_line("/proc/sys/kernel/random/boot_id"));
  for (pb::DeviceInfo& gpu : *hello.mutable_slots()) gpu.set_host(config.host);
  return hello;
}

void become_host_reader_if_asked() {
  const std::filesystem::path root = variable(kReaderRoot);
  if (root.empty()) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const Milliseconds timeout(std::strtoll(variable(kReaderMilliseconds).c_str(), nullptr, 10));
  const auto deadline = Clock::now() + timeout;
  const Channel parent{FileDescriptor(kChannelDescriptor)};
  pb::Hello hello = survey_kernel(root);
  if (!parent.send(hello)) _exit(1);
  if (timeout > 0ms) {
    survey_gpus(root, deadline, hello);
  } else {
    hello.mutable_readings()->set_nvml_failure(kNvmlHangs);
  }
  _exit(parent.send(hello) ? 0 : 1);
}

}  // namespace shakedown
