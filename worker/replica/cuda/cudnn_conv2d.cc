#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "worker/replica/cuda/cudnn_ops.h"
#include "worker/replica/cuda/cudnn_plan.h"
#include "worker/replica/ops/sliding.h"

namespace shakedown {
namespace {

constexpr std::int64_t kLargestAlignment = 32;

// The three operations take the same things under different names.
struct Direction {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t input;
  cudnnBackendAttributeName_t weight;
  cudnnBackendAttributeName_t output;
  cudnnBackendAttributeName_t convolution;
  cudnnBackendAttributeName_t alpha;
  cudnnBackendAttributeName_t beta;
};

constexpr Direction kForward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                             CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
constexpr Direction kWeightGradient{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                                    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};
constexpr Direction kInputGradient{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                   CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};

// `dims` is [N, C, H, W].
Descriptor describe_tensor(const OpSpec& spec, std::int64_t id, const Dims& dims,
                           std::int64_t alignment) {
  const std::int64_t sample = dims[1] * dims[2] * dims[3];
  const Dims strides = spec.node.channels_last() ? Dims{sample, 1, dims[3] * dims[1], dims[1]}
                                                 : Dims{sample, dims[2] * dims[3], dims[3], 1};
  const cudnnDataType_t type = cudnn_type(spec.graph.activation_type);
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, dims)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Dims{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Dims{std::min(alignment, kLargestAlignment)})
      .finalize();
  return tensor;
}

Descriptor describe_convolution(const OpSpec& spec) {
  const auto pair = [](const Extent& extent) { return Dims{extent.height, extent.width}; };
  const Window& window = spec.node.options<Window>();
  const cudnnDataType_t arithmetic = cudnn_type(spec.graph.master_type);
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  Descriptor convolution(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  convolution.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &arithmetic)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Dims{2})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, pair(window.padding))
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, pair(window.padding))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, pair(window.stride))
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, pair(window.dilation))
      .finalize();
  return convolution;
}

// The plan's tensors are the input, the weight and the output, or their gradients.
CudnnPlan plan(Gpu& gpu, const OpSpec& spec, const Direction& direction) {
  const Graph& graph = spec.graph;
  const auto batch_of = [&](const Dims& shape) {
    return Dims{graph.batch, shape[0], shape[1], shape[2]};
  };
  const Descriptor input =
      describe_tensor(spec, 1, batch_of(spec.input_shape()), graph.alignment());
  const Descriptor weight =
      describe_tensor(spec, 2, spec.node.parameters[0].dims, spec.alignments[0]);
  const Descriptor output = describe_tensor(spec, 3, batch_of(spec.node.shape), graph.alignment());
  const Descriptor convolution = describe_convolution(spec);
  const Factors factors(graph.activation_type);
  const auto factor_type =
      graph.activation_type == DType::f64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;

  Descriptor operation(direction.operation);
  operation.set(direction.input, input)
      .set(direction.weight, weight)
      .set(direction.output, output)
      .set(direction.convolution, convolution)
      .set(direction.alpha, factor_type, factors.one)
      .set(direction.beta, factor_type, factors.zero)
      .finalize();
  // On fp32 data, tensor cores mean TF32.
  return {gpu, operation, graph.activation_type != DType::f32 || graph.tf32};
}

struct Plans {
  Plans(Gpu& gpu, const OpSpec& spec)
      : forward(plan(gpu, spec, kForward)), weight_gradient(plan(gpu, spec, kWeightGradient)) {
    if (spec.needs_input_gradient()) input_gradient.emplace(plan(gpu, spec, kInputGradient));
  }

  CudnnPlan forward;
  CudnnPlan weight_gradient;
  std::optional<CudnnPlan> input_gradient;
};

// Layers of one graph that are alike share their plans.
std::string key_of(const OpSpec& spec) {
  const Window& window = spec.node.options<Window>();
  return fmt::format(
      "conv2d {} {} {} {} {} {}", fmt::ptr(&spec.graph), format_dims(spec.input_shape()),
      format_dims(spec.node.parameters[0].dims),
      format_dims({window.stride.height, window.stride.width, window.padding.height,
                   window.padding.width, window.dilation.height, window.dilation.width,
                   std::min(spec.alignments[0], kLargestAlignment)}),
      spec.needs_input_gradient(), spec.node.channels_last());
}

class CudnnConv2d : public Op {
 public:
  CudnnConv2d(Gpu& gpu, const OpSpec& spec) : plans_(gpu.shared<Plans>(key_of(spec), spec)) {}

  void forward(const Operands& tensors) override {
    plans_->forward.run(
        std::array{tensors.inputs[0].data, tensors.parameters[0].data, tensors.output.data});
  }

  void backward(const Operands& tensors) override {
    void* gradient = tensors.output_gradient.data;
    plans_->weight_gradient.run(
        std::array{tensors.inputs[0].data, tensors.parameter_gradients[0].data, gradient});
    if (!plans_->input_gradient) return;
    plans_->input_gradient->run(
        std::array{tensors.input_gradients[0].data, tensors.parameters[0].data, gradient});
  }

  std::string algorithm() const override {
    return "cudnn " + plans_->forward.name() + plans_->weight_gradient.name() +
           (plans_->input_gradient ? plans_->input_gradient->name() : "");
  }

 private:
  std::shared_ptr<Plans> plans_;
};

}  // namespace

std::unique_ptr<Op> make_cudnn_conv2d(Gpu& gpu, const OpSpec& spec) {
  return std::make_unique<CudnnConv2d>(gpu, spec);
}

}  // namespace shakedown
