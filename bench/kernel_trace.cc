// Writes when each kernel of a process ran, as lines of "START END NAME" in nanoseconds, to a file
// of its own in $KERNEL_TRACE_DIR. The driver loads it from $CUDA_INJECTION64_PATH.
#include <cupti.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <string>
#include <thread>

namespace {

constexpr std::size_t kBufferBytes = 1 << 20;

void CUPTIAPI give_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  *buffer = new std::uint8_t[kBufferBytes];
  *bytes = kBufferBytes;
  *most_records = 0;
}

void CUPTIAPI take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                          std::size_t /*bytes*/, std::size_t used) {
  static std::mutex writing;
  const std::lock_guard lock(writing);
  const char* directory = std::getenv("KERNEL_TRACE_DIR");
  std::ofstream file(
      std::string(directory != nullptr ? directory : ".") + "/" + std::to_string(getpid()),
      std::ios::app);
  for (CUpti_Activity* record = nullptr;
       cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
    // Later versions of this record only add fields.
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel4*>(record);
    file << kernel.start << ' ' << kernel.end << ' ' << kernel.name << '\n';
  }
  delete[] buffer;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the driver looks for this name.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {
  if (cuptiActivityRegisterCallbacks(give_buffer, take_buffer) != CUPTI_SUCCESS ||
      cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) != CUPTI_SUCCESS)
    return 0;
  // A replica can be ended at any time.
  std::thread([] {
    while (cuptiActivityFlushAll(0) == CUPTI_SUCCESS)
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }).detach();
  return 1;
}
