// How far a replica's device has come, in memory that its worker can read when it is frozen or
// dead.
#pragma once

#include <cstdint>
#include <optional>

#include "base/file_descriptor.h"

namespace shakedown {

// The device itself writes these, in stream order, each with a single store.
struct Markers {
  std::uint64_t stage = 0;  // A StageMarker, encoded; 0 outside a step.
  std::uint64_t collectives_begun = 0;
  std::uint64_t collectives_finished = 0;
  std::uint64_t pulse = 0;  // But this one a thread of the process, which counts while it can run.
};

// All earlier stages of that step have finished.
struct StageMarker {
  static constexpr int kStageBits = 24;

  std::uint32_t step = 0;
  std::uint32_t stage = 0;

  constexpr std::uint64_t encode() const { return (std::uint64_t{step} + 1) << kStageBits | stage; }

  static constexpr std::optional<StageMarker> decode(std::uint64_t word) {
    if (word == 0) return std::nullopt;
    return StageMarker{static_cast<std::uint32_t>((word >> kStageBits) - 1),
                       static_cast<std::uint32_t>(word & ((1U << kStageBits) - 1))};
  }
};

// The memory has no name, so nothing is left behind when both processes are gone.
class FlightRecorder {
 public:
  static constexpr std::size_t kBytes = 4096;

  FlightRecorder();                              // A new one.
  explicit FlightRecorder(FileDescriptor file);  // The one that the worker handed down.
  FlightRecorder(const FlightRecorder&) = delete;
  FlightRecorder& operator=(const FlightRecorder&) = delete;
  ~FlightRecorder();

  Markers& markers() const { return *markers_; }
  Markers read() const;
  int descriptor() const { return file_.get(); }

 private:
  FileDescriptor file_;
  Markers* markers_;
};

// For whatever runs on the CPU.
void store_marker(std::uint64_t& marker, std::uint64_t value);

}  // namespace shakedown
