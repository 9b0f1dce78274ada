#include "worker/ipc/flight_recorder.h"

#include <sys/mman.h>

#include <atomic>

namespace shakedown {
namespace {

FileDescriptor create_file() {
  FileDescriptor file(
      check_system(memfd_create("shakedown-recorder", MFD_CLOEXEC), "memfd_create"));
  check_system(ftruncate(file.get(), FlightRecorder::kBytes), "ftruncate");
  return file;
}

Markers* map_file(const FileDescriptor& file) {
  void* memory =
      mmap(nullptr, FlightRecorder::kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) check_system(-1, "mmap");
  return static_cast<Markers*>(memory);
}

}  // namespace

FlightRecorder::FlightRecorder() : FlightRecorder(create_file()) {}

FlightRecorder::FlightRecorder(FileDescriptor file)
    : file_(std::move(file)), markers_(map_file(file_)) {}

FlightRecorder::~FlightRecorder() { munmap(markers_, kBytes); }

Markers FlightRecorder::read() const {
  return {std::atomic_ref(markers_->stage).load(),
          std::atomic_ref(markers_->collectives_begun).load(),
          std::atomic_ref(markers_->collectives_finished).load(),
          std::atomic_ref(markers_->pulse).load()};
}

void store_marker(std::uint64_t& marker, std::uint64_t value) {
  std::atomic_ref(marker).store(value);
}

}  // namespace shakedown
