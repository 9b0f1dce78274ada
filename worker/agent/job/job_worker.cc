#include "worker/agent/job/job_worker.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>

namespace shakedown {
namespace {

// The ranks' writes do not wake us, which would cost them time.
constexpr int kPollMs = 20;

}  // namespace

JobWorker::JobWorker(std::string host, std::filesystem::path host_root, Milliseconds timeout)
    : host_(std::move(host)), host_root_(std::move(host_root)), timeout_(timeout) {}

std::string JobWorker::listen(const std::string& id) {
  std::string name = "shakedown-watch-" + id;
  listener_ = FileDescriptor(
      check_system(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  check_system(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address),
                    offsetof(sockaddr_un, sun_path) + 1 + name.size()),
               "bind");
  check_system(::listen(listener_.get(), SOMAXCONN), "listen");
  return name;
}

void JobWorker::adopt(FileDescriptor socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
      (peer.uid == geteuid() || peer.uid == 0))
    processes_.try_emplace(next_process_++, std::move(socket), peer.pid, host_root_ / "dev/kmsg");
}

pb::JobNews JobWorker::poll(Milliseconds now) {
  std::vector<pollfd> awaited = {{listener_.get(), POLLIN, 0}};
  for (const auto& [number, process] : processes_)
    awaited.push_back({process.socket(), POLLRDHUP, 0});
  ::poll(awaited.data(), awaited.size(), kPollMs);
  while (FileDescriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)})
    adopt(std::move(socket));

  pb::JobNews news;
  news.set_host(host_);
  for (auto& [number, process] : processes_) {
    for (pb::RankFact& fact : process.take(now)) {
      if (fact.has_device()) watch_gpu(fact.device());
      pb::JobNews::Process& one = *news.add_facts();
      one.set_process(number);
      one.mutable_fact()->Swap(&fact);
    }
  }
  std::erase_if(processes_, [](const auto& one) { return one.second.has_ended(); });
  const std::lock_guard lock(mutex_);
  for (pb::JobNews::Sensors& sensors : std::exchange(readings_, {})) {
    if (const auto asked = unanswered_.find(sensors.device());
        asked != unanswered_.end() && sensors.readings().checkup() >= asked->second)
      unanswered_.erase(asked);
    news.add_sensors()->Swap(&sensors);
  }
  return news;
}

void JobWorker::watch_gpu(const pb::DeviceInfo& gpu) {
  if (monitors_.contains(gpu.device())) return;
  const Monitor::Task task{.gpus = {{gpu.device(), gpu.pci()}},
                           .root = host_root_,
                           .whole_host = monitors_.empty(),
                           .timeout = timeout_};
  monitors_.try_emplace(gpu.device(), task)
      .first->second.report_to([this, device = gpu.device()](pb::Readings readings) {
        const std::lock_guard lock(mutex_);
        readings_.emplace_back().set_device(device);
        readings_.back().mutable_readings()->Swap(&readings);
      });
}

void JobWorker::check_up() {
  ++checkups_;
  for (auto& [device, monitor] : monitors_) monitor.check_up(unanswered_[device] = checkups_);
}

void JobWorker::answer(std::uint32_t process, const std::string& line) const {
  if (const auto found = processes_.find(process); found != processes_.end())
    found->second.answer(line);
}

bool JobWorker::has_all_ranks() const {
  const auto joined =
      std::ranges::count_if(processes_, [](const auto& one) { return one.second.has_joined(); });
  return std::ranges::all_of(processes_,
                             [&](const auto& one) { return one.second.ranks() <= joined; });
}

}  // namespace shakedown
