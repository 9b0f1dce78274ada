// The layers that the `cudnn` engine takes over from the native one, and what they share.
#pragma once

#include <memory>

#include "worker/replica/cuda/gpu.h"
#include "worker/replica/cuda/status.h"

namespace shakedown {

// Null for a layer that the native engine keeps.
std::unique_ptr<Op> make_cudnn_op(Gpu& gpu, const OpSpec& spec);

std::unique_ptr<Op> make_cudnn_conv2d(Gpu& gpu, const OpSpec& spec);
std::unique_ptr<Op> make_cudnn_batch_norm(Gpu& gpu, const OpSpec& spec);
std::unique_ptr<Op> make_cudnn_pool(Gpu& gpu, const OpSpec& spec);
std::unique_ptr<Op> make_cudnn_lstm(Gpu& gpu, const OpSpec& spec);
// Null where cuDNN has no deterministic kernel for the precision and the shape.
std::unique_ptr<Op> make_cudnn_attention(Gpu& gpu, const OpSpec& spec);

using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

cudnnDataType_t cudnn_type(DType type);

TensorDescriptor make_tensor_descriptor();

// A batch of activations whose samples are [C, H, W], or [C].
TensorDescriptor describe_batch(const Graph& graph, const Node& node);

// Some of cuDNN's calls write it whether or not anything needs it.
inline void* place_for_input_gradient(Gpu& gpu, const Operands& tensors) {
  void* wanted = tensors.input_gradients[0].data;
  const TensorView input = tensors.inputs[0];
  return wanted != nullptr ? wanted : gpu.scratch(input.elements * size_of(input.type));
}

}  // namespace shakedown
