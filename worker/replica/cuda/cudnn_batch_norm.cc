// The calls and modes that PyTorch uses, with the parameters wherever they lie: realigning them
// would hide the fault that DataParallel's packing causes.
#include "layers/kernels/batch_norm.h"
#include "worker/replica/cuda/cudnn_ops.h"

namespace shakedown {
namespace {

constexpr cudnnBatchNormOps_t kPlain = CUDNN_BATCHNORM_OPS_BN;

cudnnBatchNormMode_t mode_for(const OpSpec& spec) {
  if (spec.node.shape.size() == 1) return CUDNN_BATCHNORM_PER_ACTIVATION;
  return spec.node.channels_last() ? CUDNN_BATCHNORM_SPATIAL_PERSISTENT : CUDNN_BATCHNORM_SPATIAL;
}

class CudnnBatchNorm : public Op {
 public:
  CudnnBatchNorm(Gpu& gpu, const OpSpec& spec)
      : gpu_(gpu),
        mode_(mode_for(spec)),
        factors_(spec.graph.activation_type),
        data_(describe_batch(spec.graph, spec.node)),
        statistics_(make_tensor_descriptor()) {
    cudnnTensorDescriptor_t data = data_.get();
    CHECKED(cudnnDeriveBNTensorDescriptor(statistics_.get(), data, mode_));
    CHECKED(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
        gpu.cudnn(), mode_, kPlain, data, data, data, statistics_.get(), nullptr, &forward_bytes_));
    CHECKED(cudnnGetBatchNormalizationBackwardExWorkspaceSize(
        gpu.cudnn(), mode_, kPlain, data, data, data, nullptr, data, statistics_.get(), nullptr,
        &backward_bytes_));
    CHECKED(cudnnGetBatchNormalizationTrainingExReserveSpaceSize(gpu.cudnn(), mode_, kPlain,
                                                                 nullptr, data, &reserve_bytes_));
    if (reserve_bytes_ > 0) reserve_ = gpu.allocate(static_cast<std::int64_t>(reserve_bytes_));
  }

  void forward(const Operands& tensors) override {
    CHECKED(cudnnBatchNormalizationForwardTrainingEx(
        gpu_.cudnn(), mode_, kPlain, factors_.one, factors_.zero, data_.get(),
        tensors.inputs[0].data, nullptr, nullptr, data_.get(), tensors.output.data,
        statistics_.get(), tensors.parameters[0].data, tensors.parameters[1].data,
        kBatchNormMomentum, tensors.buffers[0].data, tensors.buffers[1].data, kBatchNormEpsilon,
        tensors.saved[0].data, tensors.saved[1].data, nullptr, workspace(forward_bytes_),
        forward_bytes_, reserve_.get(), reserve_bytes_));
  }

  void backward(const Operands& tensors) override {
    const TensorView input = tensors.inputs[0];
    void* input_gradient = place_for_input_gradient(gpu_, tensors);
    CHECKED(cudnnBatchNormalizationBackwardEx(
        gpu_.cudnn(), mode_, kPlain, factors_.one, factors_.zero, factors_.one, factors_.zero,
        data_.get(), input.data, nullptr, nullptr, data_.get(), tensors.output_gradient.data,
        nullptr, nullptr, data_.get(), input_gradient, statistics_.get(),
        tensors.parameters[0].data, nullptr, tensors.parameter_gradients[0].data,
        tensors.parameter_gradients[1].data, kBatchNormEpsilon, tensors.saved[0].data,
        tensors.saved[1].data, nullptr, workspace(backward_bytes_), backward_bytes_, reserve_.get(),
        reserve_bytes_));
  }

  std::string algorithm() const override { return "cudnn batch norm " + std::to_string(mode_); }

 private:
  void* workspace(std::size_t bytes) { return gpu_.workspace(static_cast<std::int64_t>(bytes)); }

  Gpu& gpu_;
  cudnnBatchNormMode_t mode_;
  Factors factors_;
  TensorDescriptor data_;
  TensorDescriptor statistics_;
  std::size_t forward_bytes_ = 0;
  std::size_t backward_bytes_ = 0;
  std::size_t reserve_bytes_ = 0;
  Memory reserve_;
};

}  // namespace

std::unique_ptr<Op> make_cudnn_batch_norm(Gpu& gpu, const OpSpec& spec) {
  return std::make_unique<CudnnBatchNorm>(gpu, spec);
}

}  // namespace shakedown
