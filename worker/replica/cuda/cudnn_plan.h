// cuDNN's graph API: descriptors, and a deterministic execution plan for one operation.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "worker/replica/cuda/gpu.h"

namespace shakedown {

class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                  const void* values, std::size_t count = 1);
  Descriptor& set(cudnnBackendAttributeName_t name, const std::vector<std::int64_t>& numbers);
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& other);
  void finalize() const;

  // Reads up to `most` values, and returns how many there were.
  std::int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values,
                   std::size_t most = 1) const;
  std::int64_t number(cudnnBackendAttributeName_t name) const;

  cudnnBackendDescriptor_t handle() const { return handle_.get(); }

 private:
  Owned<cudnnBackendDescriptor_t, cudnnBackendDestroyDescriptor> handle_;
};

class CudnnPlan {
 public:
  // Takes the first engine that the heuristics offer and that repeats bit for bit and keeps the
  // precision. Nothing is timed, so like devices choose alike.
  CudnnPlan(Gpu& gpu, const Descriptor& operation, bool allow_tensor_cores);

  // The operation's tensors have the unique ids 1, 2, ..., and `tensors` is in that order.
  void run(std::span<void* const> tensors);

  const std::string& name() const { return name_; }

 private:
  bool adopt(Descriptor& configuration, bool allow_tensor_cores);

  Gpu& gpu_;
  Descriptor graph_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  Descriptor configuration_{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR};
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  std::int64_t workspace_bytes_ = 0;
  std::string name_;
};

}  // namespace shakedown
