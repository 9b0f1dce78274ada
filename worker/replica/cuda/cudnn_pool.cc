#include "worker/replica/cuda/cudnn_ops.h"
#include "worker/replica/ops/sliding.h"

namespace shakedown {
namespace {

using PoolingDescriptor = Owned<cudnnPoolingDescriptor_t, cudnnDestroyPoolingDescriptor>;

class CudnnPool : public Op {
 public:
  CudnnPool(Gpu& gpu, const OpSpec& spec)
      : gpu_(gpu),
        factors_(spec.graph.activation_type),
        pooling_(CREATED(PoolingDescriptor, cudnnCreatePoolingDescriptor)),
        in_(describe_batch(spec.graph, spec.graph.source(spec.node))),
        out_(describe_batch(spec.graph, spec.node)) {
    const cudnnPoolingMode_t mode = spec.node.is("max_pool")
                                        ? CUDNN_POOLING_MAX_DETERMINISTIC
                                        : CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING;
    const auto pair = [](const Extent& extent) {
      return std::array{static_cast<int>(extent.height), static_cast<int>(extent.width)};
    };
    const Window& window = spec.node.options<Window>();
    CHECKED(cudnnSetPoolingNdDescriptor(pooling_.get(), mode, CUDNN_PROPAGATE_NAN, 2,
                                        pair(window.kernel).data(), pair(window.padding).data(),
                                        pair(window.stride).data()));
  }

  void forward(const Operands& tensors) override {
    CHECKED(cudnnPoolingForward(gpu_.cudnn(), pooling_.get(), factors_.one, in_.get(),
                                tensors.inputs[0].data, factors_.zero, out_.get(),
                                tensors.output.data));
  }

  void backward(const Operands& tensors) override {
    CHECKED(cudnnPoolingBackward(gpu_.cudnn(), pooling_.get(), factors_.one, out_.get(),
                                 tensors.output.data, out_.get(), tensors.output_gradient.data,
                                 in_.get(), tensors.inputs[0].data, factors_.zero, in_.get(),
                                 tensors.input_gradients[0].data));
  }

  std::string algorithm() const override { return "cudnn pool"; }

 private:
  Gpu& gpu_;
  Factors factors_;
  PoolingDescriptor pooling_;
  TensorDescriptor in_;
  TensorDescriptor out_;
};

}  // namespace

std::unique_ptr<Op> make_cudnn_pool(Gpu& gpu, const OpSpec& spec) {
  return std::make_unique<CudnnPool>(gpu, spec);
}

}  // namespace shakedown
