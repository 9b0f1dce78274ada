// The speeds of healthy hardware, for a run and for `shakedown expect` alike. docs/speeds.md has
// the formulas. Each function gives nothing where the hardware has not said enough.
#pragma once

#include <optional>

#include "coordinator/diagnosis/hardware/paths.h"

namespace shakedown {

struct ExpectedSpeed {
  double limit = 0;
  double share = 0;  // Of the limit: what healthy machines reach.
  double floor = 0;  // Of that; 0 if it is an estimate, against which nothing is judged.
  std::string path;

  double value() const { return limit * share; }
  // Writes the expected value, the ratio and the floor beside the measured one.
  void enter_in(pb::Measurement& measurement) const;
};

// Means over a trial's steps.
struct Load {
  double watts = 0;
  std::optional<double> sm_mhz;  // If there were enough samples.
};

std::optional<ExpectedSpeed> expect_gemm(const Topology::Gpu& gpu, const pb::Gemm& gemm,
                                         const std::optional<Load>& load = std::nullopt);
std::optional<ExpectedSpeed> expect_training(const Topology::Gpu& gpu, const PlannedWorkload& model,
                                             const pb::Train& train);
std::optional<ExpectedSpeed> expect_memory(const Topology::Gpu& gpu, const pb::Memory& memory);
// With so many GPUs copying through its link to the CPU.
std::optional<ExpectedSpeed> expect_host_copy(const Topology::Gpu& gpu, double bytes,
                                              int sharers = 1);

enum class Transferrer { copy_engine, nccl };
std::optional<ExpectedSpeed> expect_link(const Path& path, Transferrer by, double bytes);

struct RingUse {
  double bytes = 0;
  pb::Collective::Operation operation = pb::Collective::ALL_REDUCE;
  bool switches_may_sum = true;
  bool beside_others = false;  // Which may share its ports.
};
std::optional<ExpectedSpeed> expect_bus_bandwidth(const Topology& topology, const Members& group,
                                                  const RingUse& use);

inline constexpr std::uint64_t kSmallestDefaultMessage = 128 << 20;

// The largest message of a `collective` that leaves it open: 4 GiB, or less on slower paths.
std::uint64_t choose_message_size(const Topology& topology, const std::vector<Members>& groups);

// In that precision, at its highest clock. 0 if it is not known.
double peak_tflops(const Topology::Gpu& gpu, pb::Train::Precision precision);

}  // namespace shakedown
