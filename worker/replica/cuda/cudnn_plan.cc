#include "worker/replica/cuda/cudnn_plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace shakedown {
namespace {

constexpr std::int64_t kWorkspaceLimit = std::int64_t{2} << 30;

cudnnBackendDescriptor_t create_descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle{};
  CHECKED(cudnnBackendCreateDescriptor(type, &handle));
  return handle;
}

// Best first.
std::vector<Descriptor> candidates(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode)
      .finalize();
  std::int64_t count =
      heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, nullptr, 0);
  std::vector<Descriptor> found;
  std::vector<cudnnBackendDescriptor_t> handles(count);
  for (auto& handle : handles)
    handle = found.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle();
  if (count > 0) {
    count = heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                           handles.data(), handles.size());
  }
  while (std::ssize(found) > count) found.pop_back();
  return found;
}

bool is_exact(const Descriptor& engine, bool allow_tensor_cores) {
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.data(),
                          notes.size()));
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
           note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && !allow_tensor_cores);
  });
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : handle_(create_descriptor(type)) {}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                            const void* values, std::size_t count) {
  CHECKED(cudnnBackendSetAttribute(handle(), name, type, static_cast<std::int64_t>(count), values));
  return *this;
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name,
                            const std::vector<std::int64_t>& numbers) {
  return set(name, CUDNN_TYPE_INT64, numbers.data(), numbers.size());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& other) {
  cudnnBackendDescriptor_t value = other.handle();
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &value);
}

void Descriptor::finalize() const { CHECKED(cudnnBackendFinalize(handle())); }

std::int64_t Descriptor::get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                             void* values, std::size_t most) const {
  std::int64_t count = 0;
  CHECKED(cudnnBackendGetAttribute(handle(), name, type, static_cast<std::int64_t>(most), &count,
                                   values));
  return count;
}

std::int64_t Descriptor::number(cudnnBackendAttributeName_t name) const {
  std::int64_t value = 0;
  get(name, CUDNN_TYPE_INT64, &value);
  return value;
}

CudnnPlan::CudnnPlan(Gpu& gpu, const Descriptor& operation, bool allow_tensor_cores) : gpu_(gpu) {
  cudnnHandle_t handle = gpu.cudnn();
  graph_.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &handle)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)
      .finalize();
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (Descriptor& configuration : candidates(graph_, mode)) {
      if (adopt(configuration, allow_tensor_cores)) return;
      name_ += "-";  // So that the name also tells which of an engine's configurations it is.
    }
  }
  throw DeviceError(
      "cudnn", CUDNN_STATUS_NOT_SUPPORTED, cudnnGetErrorString(CUDNN_STATUS_NOT_SUPPORTED),
      "cuDNN offers no deterministic engine for these shapes", "cudnnBackendFinalize");
}

bool CudnnPlan::adopt(Descriptor& configuration, bool allow_tensor_cores) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t engine_handle = engine.handle();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &engine_handle);
  if (!is_exact(engine, allow_tensor_cores)) return false;

  cudnnHandle_t handle = gpu_.cudnn();
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &handle)
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  // The heuristics also offer engines that then turn the shapes down. Other errors are real.
  const cudnnStatus_t status = cudnnBackendFinalize(plan.handle());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED ||
      CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_BAD_PARAM) {
    take_cudnn_words();  // Or they could be quoted for a later error.
    return false;
  }
  check(status, "cudnnBackendFinalize");
  workspace_bytes_ = plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  if (workspace_bytes_ > kWorkspaceLimit) return false;

  name_ += fmt::format("engine {} with {} bytes", engine.number(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
                       workspace_bytes_);
  configuration_ = std::move(configuration);
  plan_ = std::move(plan);
  return true;
}

void CudnnPlan::run(std::span<void* const> tensors) {
  std::vector<std::int64_t> ids(tensors.size());
  std::iota(ids.begin(), ids.end(), 1);
  void* workspace = gpu_.workspace(workspace_bytes_);
  Descriptor pointers(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pointers
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, tensors.data(),
           tensors.size())
      .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace)
      .finalize();
  CHECKED(cudnnBackendExecute(gpu_.cudnn(), plan_.handle(), pointers.handle()));
}

}  // namespace shakedown
