#include "worker/replica/cuda/cudnn_ops.h"

namespace shakedown {

std::unique_ptr<Op> make_cudnn_op(Gpu& gpu, const OpSpec& spec) {
  const Node& node = spec.node;
  if (node.is("conv2d")) return make_cudnn_conv2d(gpu, spec);
  if (node.is("lstm")) return make_cudnn_lstm(gpu, spec);
  if (node.is("dot_product_attention")) return make_cudnn_attention(gpu, spec);
  if (node.is("max_pool") || node.is("avg_pool")) return make_cudnn_pool(gpu, spec);
  if (node.is_batch_norm() && spec.graph.cudnn_runs_batch_norm())
    return make_cudnn_batch_norm(gpu, spec);
  return nullptr;
}

cudnnDataType_t cudnn_type(DType type) {
  switch (type) {
    case DType::f64: return CUDNN_DATA_DOUBLE;
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    case DType::f32: return CUDNN_DATA_FLOAT;
    default: throw unsupported(type);
  }
}

TensorDescriptor make_tensor_descriptor() {
  return CREATED(TensorDescriptor, cudnnCreateTensorDescriptor);
}

TensorDescriptor describe_batch(const Graph& graph, const Node& node) {
  const Dims& shape = node.shape;
  const auto size = [&](std::size_t axis) {
    return axis < shape.size() ? static_cast<int>(shape[axis]) : 1;
  };
  TensorDescriptor descriptor = make_tensor_descriptor();
  CHECKED(cudnnSetTensor4dDescriptor(
      descriptor.get(), node.channels_last() ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW,
      cudnn_type(graph.activation_type), static_cast<int>(graph.batch), size(0), size(1), size(2)));
  return descriptor;
}

}  // namespace shakedown
