#include "worker/replica/cpu/cpu_device.h"

#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <fstream>
#include <new>
#include <random>
#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "worker/replica/cpu/cpu_engine.h"
#include "worker/replica/cpu/device_parts.h"
#include "workloads/plan/arena.h"

namespace shakedown {
namespace {

constexpr std::align_val_t kAlignment{kArenaAlignment};

std::string processor_model() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return to_utf8(trim(line.substr(line.find(':') + 1)));
  }
  return "CPU";
}

// The machine's memory, or the container's if that is less.
std::int64_t memory_limit() {
  std::int64_t limit = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::int64_t bytes = 0; std::ifstream(path) >> bytes) limit = std::min(limit, bytes);
  }
  return limit;
}

class HostDownload : public Download {
 public:
  explicit HostDownload(std::size_t words) : words_(words) {}

  void start(const std::uint64_t* words) override {
    std::copy_n(words, words_.size(), words_.begin());
  }
  bool ready() override { return true; }
  std::span<const std::uint64_t> words() const override { return words_; }

 private:
  std::vector<std::uint64_t> words_;
};

// Unlike the wall clock, it does not count the time for which other processes had the core.
std::uint64_t thread_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * std::uint64_t{1'000'000'000} + now.tv_nsec;
}

std::uint64_t wall_time() { return Clock::now().time_since_epoch() / 1ns; }

class CpuDevice : public Device {
 public:
  CpuDevice(const DeviceRequest& request, Markers& markers)
      : request_(request),
        markers_(markers),
        engine_(make_cpu_engine(*this)),
        drill_engine_(make_cpu_drill_engine(*this)) {}

  DeviceIdentity identity() const override { return cpu_identity(); }
  Engine& engine() override { return *engine_; }
  DrillEngine& drill_engine() override { return *drill_engine_; }
  Multiprocessors& multiprocessors() override { return *cores_; }

  Memory allocate(std::int64_t bytes) override {
    take(bytes);
    return {static_cast<std::byte*>(::operator new(bytes, kAlignment)),
            [this, bytes](std::byte* memory) {
              ::operator delete(memory, kAlignment);
              own_ -= bytes;
            }};
  }

  Memory allocate_on_host(std::int64_t bytes) override { return allocate(bytes); }
  SharedMemory allocate_shared(std::int64_t bytes) override { return allocate_shared_pages(bytes); }
  Memory open_shared(const std::string& handle, std::int64_t bytes) override {
    return open_shared_pages(handle, bytes);
  }

  Memory map(std::int64_t bytes, std::span<const Range> backed) override {
    std::int64_t needed = 0;
    for (const Range& range : backed) needed += range.bytes;
    take(needed);
    void* base = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) throw std::bad_alloc();
    Memory memory(static_cast<std::byte*>(base), [this, bytes, needed](std::byte* owned) {
      munmap(owned, bytes);
      own_ -= needed;
    });
    for (const Range& range : backed) {
      if (mprotect(memory.get() + range.offset, range.bytes, PROT_READ | PROT_WRITE) != 0)
        throw std::bad_alloc();
    }
    return memory;
  }

  std::int64_t page_bytes() const override { return sysconf(_SC_PAGESIZE); }
  std::optional<MemoryUse> memory_use() const override {
    return MemoryUse{total_, share_ - own_, own_};
  }

  // Only this replica's share: the host's own memory belongs to other programs too.
  void exhaust_memory(std::int64_t leave) override { share_ = std::min(share_, own_ + leave); }

  void clear(void* memory, std::int64_t bytes) override { std::memset(memory, 0, bytes); }
  void copy(void* to, const void* from, std::int64_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  void enqueue_copy(void* to, const void* from, std::int64_t bytes) override {
    copy(to, from, bytes);
  }
  std::unique_ptr<Download> make_download(std::size_t words) override {
    return std::make_unique<HostDownload>(words);
  }

  void probe(std::span<const ProbeTask> tasks, StageMarker reached) override {
    for (const ProbeTask& task : tasks) {
      *task.result += task.sum_on_host();
      ProbeTask linear = task;
      linear.kind = Probe::Kind::checksum;
      if (task.checksum != nullptr) *task.checksum += linear.sum_on_host();
    }
    store_marker(markers_.stage, reached.encode());
  }

  void read_clock(std::uint64_t* time, Delay delay) override {
    // The fixed part goes by the wall, like the limits on it, however busy the cores are.
    std::this_thread::sleep_for(std::chrono::nanoseconds(std::exchange(delay.nanoseconds, 0)));
    change_core();
    const std::uint64_t now = thread_time();
    const std::uint64_t end = delay.end(*time, now);
    for (*time = now; *time < end;) *time = thread_time();
  }

  void read_wall_clock(std::uint64_t* time) override { *time = wall_time(); }

  void rest(std::uint64_t* woke, std::uint64_t nanoseconds) override {
    if (*woke != 0 && wall_time() - *woke < nanoseconds) return;
    if (*woke != 0) std::this_thread::sleep_for(std::chrono::nanoseconds(nanoseconds));
    *woke = wall_time();
  }

  std::unique_ptr<Collective> connect(int rank, int size, Rendezvous& rendezvous) override {
    return connect_gloo(rank, size, request_.address, rendezvous, markers_);
  }

 private:
  // A core is half as fast while its other hardware thread is busy, and Linux can leave a replica
  // on it for seconds. So each replica is timed on all of its cores, and none seems a straggler.
  void change_core() {
    if (Clock::now() < next_move_) return;
    next_move_ = Clock::now() + 50ms;
    const SmIds allowed = allowed_cores();
    if (allowed.size() > 1 && keep_to_cores({allowed[random_() % allowed.size()]}))
      keep_to_cores(allowed);
  }

  // Linux grants more than it has and later kills some process, so this refuses at once instead.
  void take(std::int64_t bytes) {
    if (own_ + bytes <= share_) {
      own_ += bytes;
      return;
    }
    throw DeviceError(
        "system", ENOMEM, "ENOMEM",
        fmt::format("needs {}, but this host has {} for each of {}", format_bytes(own_ + bytes),
                    format_bytes(share_), counted(request_.replicas_on_host, "replica")),
        "allocate");
  }

  DeviceRequest request_;
  std::int64_t total_ = memory_limit() / 10 * 8 / request_.replicas_on_host;
  std::int64_t share_ = total_;
  std::int64_t own_ = 0;
  Clock::time_point next_move_;
  std::random_device random_;
  Markers& markers_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<DrillEngine> drill_engine_;
  std::unique_ptr<Multiprocessors> cores_ = make_cores();
};

}  // namespace

DeviceIdentity cpu_identity() {
  return {.id = "cpu",
          .model = processor_model(),
          .libraries = {{"eigen", eigen_version()},
                        {"gloo", gloo_version()},
                        {"glibc", gnu_get_libc_version()}},
          .cores = allowed_cores()};
}

std::unique_ptr<Device> open_cpu(const DeviceRequest& request, Markers& markers) {
  return std::make_unique<CpuDevice>(request, markers);
}

}  // namespace shakedown
