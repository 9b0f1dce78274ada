// cuDNN's RNN API, with the algorithm that PyTorch uses. As PyTorch does for DataParallel's
// replicas and under autocast, it copies the parameters into one buffer for every call.
#include <algorithm>
#include <vector>

#include "layers/kernels/lstm.h"
#include "worker/replica/cuda/cudnn_ops.h"

namespace shakedown {
namespace {

using RnnDescriptor = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
using DataDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;
using DropoutDescriptor = Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor>;

constexpr int kGates = 4;

class CudnnLstm : public Op {
 public:
  CudnnLstm(Gpu& gpu, const OpSpec& spec)
      : gpu_(gpu),
        type_(cudnn_type(spec.graph.activation_type)),
        lengths_(spec.graph.batch, static_cast<int>(spec.node.shape[0])),
        in_(describe_sequences(spec.input_shape())),
        out_(describe_sequences(spec.node.shape)) {
    describe_network(spec);
    CHECKED(cudnnGetRNNWeightSpaceSize(gpu.cudnn(), rnn_.get(), &weight_bytes_));
    CHECKED(cudnnGetRNNTempSpaceSizes(gpu.cudnn(), rnn_.get(), CUDNN_FWD_MODE_TRAINING, in_.get(),
                                      &workspace_bytes_, &reserve_bytes_));
    weights_ = allocate(weight_bytes_);
    gradients_ = allocate(weight_bytes_);
    reserve_ = allocate(reserve_bytes_);
    device_lengths_ = allocate(lengths_.size() * sizeof(int));
    copy(device_lengths_.get(), lengths_.data(), lengths_.size() * sizeof(int));
    find_gates(spec.node.options<Recurrence>());
  }

  void forward(const Operands& tensors) override {
    for_each_gate(tensors.parameters,
                  [&](std::byte* own, std::ptrdiff_t offset, std::size_t bytes) {
                    copy(weights_.get() + offset, own, bytes);
                  });
    CHECKED(cudnnRNNForward(gpu_.cudnn(), rnn_.get(), CUDNN_FWD_MODE_TRAINING, lengths(), in_.get(),
                            tensors.inputs[0].data, out_.get(), tensors.output.data, state_.get(),
                            nullptr, nullptr, state_.get(), nullptr, nullptr, weight_bytes_,
                            weights_.get(), workspace_bytes_, workspace(), reserve_bytes_,
                            reserve_.get()));
  }

  void backward(const Operands& tensors) override {
    const TensorView input = tensors.inputs[0];
    void* input_gradient = place_for_input_gradient(gpu_, tensors);
    CHECKED(cudnnRNNBackwardData_v8(
        gpu_.cudnn(), rnn_.get(), lengths(), out_.get(), tensors.output.data,
        tensors.output_gradient.data, in_.get(), input_gradient, state_.get(), nullptr, nullptr,
        nullptr, state_.get(), nullptr, nullptr, nullptr, weight_bytes_, weights_.get(),
        workspace_bytes_, workspace(), reserve_bytes_, reserve_.get()));
    CHECKED(cudaMemsetAsync(gradients_.get(), 0, weight_bytes_, gpu_.stream()));
    CHECKED(cudnnRNNBackwardWeights_v8(
        gpu_.cudnn(), rnn_.get(), CUDNN_WGRAD_MODE_ADD, lengths(), in_.get(), input.data,
        state_.get(), nullptr, out_.get(), tensors.output.data, weight_bytes_, gradients_.get(),
        workspace_bytes_, workspace(), reserve_bytes_, reserve_.get()));
    for_each_gate(tensors.parameter_gradients,
                  [&](std::byte* own, std::ptrdiff_t offset, std::size_t bytes) {
                    copy(own, gradients_.get() + offset, bytes);
                  });
  }

  bool backward_consumes_state() const override { return true; }
  std::string algorithm() const override { return "cudnn lstm"; }

 private:
  DataDescriptor describe_sequences(const Dims& shape) const {
    auto descriptor = CREATED(DataDescriptor, cudnnCreateRNNDataDescriptor);
    CHECKED(cudnnSetRNNDataDescriptor(
        descriptor.get(), type_, CUDNN_RNN_DATA_LAYOUT_BATCH_MAJOR_UNPACKED, lengths_[0],
        static_cast<int>(lengths_.size()), static_cast<int>(shape[1]), lengths_.data(), nullptr));
    return descriptor;
  }

  void describe_network(const OpSpec& spec) {
    const Graph& graph = spec.graph;
    const Recurrence& size = spec.node.options<Recurrence>();
    const auto hidden = static_cast<int>(size.hidden);
    // On fp32 data, tensor cores mean TF32.
    const cudnnMathType_t math = graph.activation_type != graph.master_type ? CUDNN_TENSOR_OP_MATH
                                 : graph.tf32 || graph.master_type == DType::f64
                                     ? CUDNN_DEFAULT_MATH
                                     : CUDNN_FMA_MATH;
    CHECKED(cudnnSetDropoutDescriptor(dropout_.get(), gpu_.cudnn(), 0, nullptr, 0, 0));
    CHECKED(cudnnSetRNNDescriptor_v8(
        rnn_.get(), CUDNN_RNN_ALGO_STANDARD, CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS,
        size.directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
        type_, cudnn_type(graph.master_type), math, static_cast<int>(spec.input_shape()[1]), hidden,
        hidden, static_cast<int>(size.layers), dropout_.get(), CUDNN_RNN_PADDED_IO_ENABLED));
    const auto batch = static_cast<int>(graph.batch);
    const std::array dims = {static_cast<int>(size.layers * size.directions), batch, hidden};
    const std::array strides = {static_cast<int>(std::min(graph.batch * hidden, kMaxDimension)),
                                hidden, 1};
    CHECKED(cudnnSetTensorNdDescriptor(state_.get(), type_, 3, dims.data(), strides.data()));
  }

  // cuDNN has the gates in PyTorch's order, but makes no promise about where.
  void find_gates(const Recurrence& size) {
    const TensorDescriptor matrix = make_tensor_descriptor();
    const TensorDescriptor bias = make_tensor_descriptor();
    offsets_.resize(size.layers * size.directions * kLstmParameters * kGates);
    for (int cell = 0; cell < size.layers * size.directions; ++cell) {
      std::ptrdiff_t* offsets = &offsets_[cell * kLstmParameters * kGates];
      for (int gate = 0; gate < 2 * kGates; ++gate) {
        void* weights = nullptr;
        void* biases = nullptr;
        CHECKED(cudnnGetRNNWeightParams(gpu_.cudnn(), rnn_.get(), cell, weight_bytes_,
                                        weights_.get(), gate, matrix.get(), &weights, bias.get(),
                                        &biases));
        offsets[kInputWeight * kGates + gate] = static_cast<std::byte*>(weights) - weights_.get();
        offsets[kInputBias * kGates + gate] = static_cast<std::byte*>(biases) - weights_.get();
      }
    }
  }

  template <class Move>
  void for_each_gate(const std::vector<TensorView>& parameters, Move move) const {
    for (std::size_t part = 0; part < offsets_.size(); ++part) {
      const TensorView& parameter = parameters[part / kGates];
      const std::size_t bytes = parameter.elements / kGates * size_of(parameter.type);
      move(parameter.as<std::byte>() + part % kGates * bytes, offsets_[part], bytes);
    }
  }

  void copy(void* to, const void* from, std::size_t bytes) const {
    CHECKED(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, gpu_.stream()));
  }
  Memory allocate(std::size_t bytes) { return gpu_.allocate(static_cast<std::int64_t>(bytes)); }
  void* workspace() { return gpu_.workspace(static_cast<std::int64_t>(workspace_bytes_)); }
  const std::int32_t* lengths() const {
    return reinterpret_cast<const std::int32_t*>(device_lengths_.get());
  }

  Gpu& gpu_;
  cudnnDataType_t type_;
  std::vector<int> lengths_;
  DataDescriptor in_;
  DataDescriptor out_;
  DropoutDescriptor dropout_ = CREATED(DropoutDescriptor, cudnnCreateDropoutDescriptor);
  RnnDescriptor rnn_ = CREATED(RnnDescriptor, cudnnCreateRNNDescriptor);
  TensorDescriptor state_ = make_tensor_descriptor();
  std::size_t weight_bytes_ = 0;
  std::size_t workspace_bytes_ = 0;
  std::size_t reserve_bytes_ = 0;
  Memory weights_;
  Memory gradients_;
  Memory reserve_;
  Memory device_lengths_;
  std::vector<std::ptrdiff_t> offsets_;  // In weights_, of each gate of each parameter.
};

}  // namespace

std::unique_ptr<Op> make_cudnn_lstm(Gpu& gpu, const OpSpec& spec) {
  return std::make_unique<CudnnLstm>(gpu, spec);
}

}  // namespace shakedown
