#include "worker/replica/cuda/kernels.h"
#include "worker/replica/cuda/launch.cuh"

namespace shakedown {
namespace {

constexpr int kTasksPerLaunch = 32;
constexpr int kLoadsInFlight = 4;
constexpr int kBlocksPerMultiprocessor = 8;

// Each task has a range of the grid's blocks.
struct Batch {
  std::array<ProbeTask, kTasksPerLaunch> tasks;
  std::array<unsigned, kTasksPerLaunch + 1> first_block;
};

// Reads from the end, since that is the part of a fresh tensor that the L2 cache still holds.
template <class Add>
__device__ void read_pairs(const ProbeTask& task, Index pairs, Index thread, Index threads,
                           Add add) {
  const auto* data = static_cast<const ulonglong2*>(task.data);
  for (Index last = pairs - 1 - thread; last >= 0; last -= kLoadsInFlight * threads) {
    std::array<ulonglong2, kLoadsInFlight> loaded{};
    for (int k = 0; k < kLoadsInFlight; ++k) {
      if (last >= k * threads) loaded[k] = data[last - k * threads];
    }
    for (int k = 0; k < kLoadsInFlight; ++k) {
      const Index pair = last - k * threads;
      if (pair < 0) continue;
      add(2 * pair, loaded[k].x);
      add(2 * pair + 1, loaded[k].y);
    }
  }
}

__global__ void probe_kernel(const __grid_constant__ Batch batch, MarkerWrite write) {
  if (thread_index() == 0) *write.marker = write.value;
  int index = 0;
  while (blockIdx.x >= batch.first_block[index + 1]) ++index;
  const ProbeTask task = batch.tasks[index];
  const Index thread = Index{blockIdx.x - batch.first_block[index]} * kThreads + threadIdx.x;
  const Index threads = Index{batch.first_block[index + 1] - batch.first_block[index]} * kThreads;

  const Index pairs = reinterpret_cast<std::uintptr_t>(task.data) % 16 == 0 ? task.bytes / 16 : 0;
  std::uint64_t sum = 0;
  std::uint64_t checksum = 0;
  const auto add = [&](Index word, std::uint64_t value) {
    sum += task.term(word, value);
    checksum += ProbeTask::checksum_term(word, value);
  };
  read_pairs(task, pairs, thread, threads, add);
  for (Index word = 2 * pairs + thread; word < task.words(); word += threads)
    add(word, task.word(word));
  add_from_block(task.result, sum);
  if (task.checksum != nullptr) add_from_block(task.checksum, checksum);
}

__global__ void marker_kernel(MarkerWrite write) { *write.marker = write.value; }

// Nanoseconds, on a clock that all multiprocessors share and that throttling does not slow.
__device__ std::uint64_t global_time() {
  std::uint64_t time = 0;
#ifdef __CUDA_ARCH__
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
#endif
  return time;
}

__global__ void clock_kernel(std::uint64_t* time, Delay delay) {
  std::uint64_t now = global_time();
  for (const std::uint64_t end = delay.end(*time, now); now < end;) now = global_time();
  *time = now;
}

__global__ void rest_kernel(std::uint64_t* woke, std::uint64_t nanoseconds) {
  const std::uint64_t began = global_time();
  if (*woke != 0 && began - *woke < nanoseconds) return;
  while (*woke != 0 && global_time() - began < nanoseconds) {
  }
  *woke = global_time();
}

}  // namespace

void launch_rest(std::uint64_t* woke, std::uint64_t nanoseconds, cudaStream_t stream) {
  launch(rest_kernel, 1, 1, stream, woke, nanoseconds);
}

void launch_clock(std::uint64_t* time, Delay delay, cudaStream_t stream) {
  launch(clock_kernel, 1, 1, stream, time, delay);
}

void launch_probes(std::span<const ProbeTask> tasks, MarkerWrite write, int multiprocessors,
                   cudaStream_t stream) {
  if (tasks.empty()) launch(marker_kernel, 1, 1, stream, write);
  while (!tasks.empty()) {
    const std::size_t count = std::min<std::size_t>(tasks.size(), kTasksPerLaunch);
    Batch batch{};
    for (std::size_t i = 0; i < count; ++i) {
      batch.tasks[i] = tasks[i];
      batch.first_block[i + 1] =
          batch.first_block[i] + blocks_for(tasks[i].bytes / 16 / kLoadsInFlight,
                                            Index{multiprocessors} * kBlocksPerMultiprocessor);
    }
    launch(probe_kernel, batch.first_block[count], kThreads, stream, batch, write);
    tasks = tasks.subspan(count);
  }
}

}  // namespace shakedown
