// What the files that nvcc compiles offer to those that it does not.
#pragma once

#include <map>
#include <memory>
#include <span>

#include "worker/replica/cuda/gpu.h"
#include "worker/replica/ops/fp8.h"

namespace shakedown {

// The native engine: our kernels, and cuBLASLt for matrix products.
std::unique_ptr<Engine> make_cuda_engine(Gpu& gpu);
std::unique_ptr<DrillEngine> make_cuda_drill_engine(Gpu& gpu);

// A word of the flight recorder, at its address on the device, and the value to give it.
struct MarkerWrite {
  std::uint64_t* marker = nullptr;
  std::uint64_t value = 0;
};

// Writes the marker as it starts, which is when the stream's earlier work has ended.
void launch_probes(std::span<const ProbeTask> tasks, MarkerWrite write, cudaStream_t stream);

// See Device::read_clock.
void launch_clock(std::uint64_t* time, Delay delay, cudaStream_t stream);
// See Device::rest.
void launch_rest(std::uint64_t* woke, std::uint64_t nanoseconds, cudaStream_t stream);

// Null unless it is attention of a shape that our kernels for Hopper take. It has no forward pass.
std::unique_ptr<Op> make_hopper_attention_backward(Gpu& gpu, const OpSpec& spec);

void launch_fp8_cast(Gpu& gpu, const Fp8Cast& cast);

inline constexpr int kUnitThreads = 512;
inline constexpr std::uint32_t kMostSms = 4096;

struct UnitKernel {
  const void* function = nullptr;
  int shared_bytes = 0;
  bool exists = true;  // Otherwise it computes nothing on this GPU.
};
using UnitKernels = std::map<std::string_view, UnitKernel>;  // By the unit's name.

UnitKernels prepare_unit_kernels(const cudaDeviceProp& gpu);
void launch_unit(const UnitKernel& kernel, UnitCall call, UnitShape shape, SmDefect defect,
                 cudaStream_t stream);
// Sets seen[i], of kMostSms, to 1 for each SM i that the stream can use, which are about `sms`.
void launch_sm_census(std::uint32_t* seen, int sms, cudaStream_t stream);

// With the first algorithm that cuBLASLt's heuristics offer, or else by AlgorithmChoices.
std::unique_ptr<Gemm> plan_cublas_gemm(Gpu& gpu, const GemmSpec& spec);
std::unique_ptr<Gemm> plan_grouped_gemm(Gpu& gpu, const GemmSpec& spec);

}  // namespace shakedown
