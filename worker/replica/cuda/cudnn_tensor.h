#pragma once

#include "worker/replica/cuda/status.h"
#include "workloads/graph/graph.h"

namespace shakedown {

using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

cudnnDataType_t cudnn_type(DType type);

TensorDescriptor make_tensor_descriptor();

// A batch of activations whose samples are [C, H, W], or [C].
TensorDescriptor describe_batch(const Graph& graph, const Node& node);

}  // namespace shakedown
