// cuDNN's fused attention. Only NVIDIA's frontend can ask for its deterministic backward pass.
#include <cudnn_frontend.h>
#include <fmt/format.h>

#include <cmath>
#include <future>

#include "layers/kernels/attention.h"
#include "worker/replica/cuda/cudnn_ops.h"
#include "worker/replica/cuda/kernels.h"

namespace shakedown {
namespace {

namespace fe = cudnn_frontend;
using FrontendTensor = std::shared_ptr<fe::graph::Tensor_attributes>;

// The queries, the keys and the values follow each other, as do their gradients.
enum Id : std::int64_t { kInput = 1, kInputGradient = 4, kOutput = 7, kOutputGradient, kLogSum };

struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

void require(fe::error_t outcome, const char* call) {
  if (outcome.is_good()) return;
  throw DeviceError("cudnn", CUDNN_STATUS_EXECUTION_FAILED,
                    cudnnGetErrorString(CUDNN_STATUS_EXECUTION_FAILED), outcome.get_message(),
                    call);
}

// One pass at one shape.
class Plan {
 public:
  Plan(const OpSpec& spec, Pass pass)
      : options_(spec.node.options<AttentionOptions>()), batch_(spec.graph.batch) {
    graph_
        .set_io_data_type(spec.graph.activation_type == DType::f16 ? fe::DataType_t::HALF
                                                                   : fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    pass == Pass::forward ? describe_forward() : describe_backward();
  }

  void choose(cudnnHandle_t handle) {
    const auto supported = [](fe::error_t outcome) {
      if (outcome.is_bad()) throw Unsupported(outcome.get_message());
    };
    supported(graph_.validate());
    supported(graph_.build_operation_graph(handle));
    supported(graph_.create_execution_plans({fe::HeurMode_t::A}));
    graph_.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
    supported(graph_.check_support());
  }

  // It compiles a kernel, which takes most of a second.
  void build(int device) {
    CHECKED(cudaSetDevice(device));
    require(graph_.build_plans(), "build_plans");
    require(graph_.get_workspace_size(workspace_bytes_), "get_workspace_size");
    require(graph_.get_plan_name(name_), "get_plan_name");
  }

  void run(Gpu& gpu, std::unordered_map<std::int64_t, void*>& pointers) const {
    require(graph_.execute(gpu.cudnn(), pointers, gpu.workspace(workspace_bytes_)),
            "cudnnBackendExecute");
  }

  const std::string& name() const { return name_; }

 private:
  void describe_forward() {
    const auto options = masked(fe::graph::SDPA_attributes().set_generate_stats(true));
    const auto [output, log_sum] =
        graph_.sdpa(given(kInput), given(kInput + 1), given(kInput + 2), options);
    shape(*output, kOutput).set_output(true);
    shape(*log_sum, kLogSum).set_output(true);
  }

  void describe_backward() {
    const auto options =
        masked(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(true));
    const auto gradients =
        graph_.sdpa_backward(given(kInput), given(kInput + 1), given(kInput + 2), given(kOutput),
                             given(kOutputGradient), given(kLogSum), options);
    for (int part = 0; part < 3; ++part)
      shape(*gradients.at(part), kInputGradient + part).set_output(true);
  }

  template <class Attributes>
  Attributes masked(Attributes attributes) const {
    const AttentionMask& mask = options_.mask;
    attributes.set_causal_mask(mask.causal).set_attn_scale(static_cast<float>(options_.scale));
    if (mask.window < mask.keys)
      attributes.set_sliding_window_length(static_cast<int>(mask.window));
    return attributes;
  }

  FrontendTensor given(std::int64_t id) {
    fe::graph::Tensor_attributes tensor;
    return graph_.tensor(shape(tensor, id));
  }

  fe::graph::Tensor_attributes& shape(fe::graph::Tensor_attributes& tensor, std::int64_t id) const {
    const auto [input, first, heads, length, width] =
        id < kOutput ? options_.parts.at((id - kInput) % kAttentionParts) : options_.output();
    tensor.set_uid(id);
    if (id != kLogSum) {
      return tensor.set_dim({batch_, heads, length, options_.depth})
          .set_stride({length * width, options_.depth, width, 1});
    }
    return tensor.set_dim({batch_, heads, length, 1})
        .set_stride({heads * length, length, 1, 1})
        .set_data_type(fe::DataType_t::FLOAT);
  }

  AttentionOptions options_;
  std::int64_t batch_;
  fe::graph::Graph graph_;
  std::int64_t workspace_bytes_ = 0;
  std::string name_;
};

struct Plans {
  Plans(Gpu& gpu, const OpSpec& spec, bool both) : forward(spec, Pass::forward) {
    forward.choose(gpu.cudnn());
    if (both) backward.emplace(spec, Pass::backward).choose(gpu.cudnn());
    int device = 0;
    CHECKED(cudaGetDevice(&device));
    std::future<void> other = std::async(std::launch::async, [&] { forward.build(device); });
    if (backward) backward->build(device);
    other.get();
  }

  Plan forward;
  std::optional<Plan> backward;
};

class CudnnAttention : public Op {
 public:
  CudnnAttention(Gpu& gpu, const OpSpec& spec)
      : gpu_(gpu),
        options_(spec.node.options<AttentionOptions>()),
        own_backward_(spec.graph.fastest ? make_hopper_attention_backward(gpu, spec) : nullptr),
        plans_(gpu.shared<Plans>(
            fmt::format("attention {} {} {} {} {} {} {} {} {} {} {}",
                        name_of(spec.graph.activation_type), spec.graph.batch,
                        format_dims(spec.input_shape()), spec.node.inputs.size(), options_.heads(),
                        options_.sharers(), options_.mask.keys, options_.mask.causal,
                        options_.mask.window, options_.scale, !own_backward_),
            spec, !own_backward_)) {}

  void forward(const Operands& tensors) override {
    point_at(tensors);
    plans_->forward.run(gpu_, pointers_);
  }

  void backward(const Operands& tensors) override {
    if (own_backward_) return own_backward_->backward(tensors);
    point_at(tensors);
    pointers_[kOutputGradient] = tensors.output_gradient.data;
    // cuDNN writes all three gradients, whether or not anything needs them.
    std::vector<TensorView> gradients = tensors.input_gradients;
    const auto bytes = [&](std::size_t k) {
      return gradients[k].data == nullptr ? round_up(2 * tensors.inputs[k].elements) : 0;
    };
    std::int64_t unwanted = 0;
    for (std::size_t k = 0; k < gradients.size(); ++k) unwanted += bytes(k);
    auto* spare = static_cast<std::byte*>(gpu_.scratch(unwanted));
    for (std::size_t k = 0; k < gradients.size(); ++k) {
      if (bytes(k) > 0) gradients[k].data = std::exchange(spare, spare + bytes(k));
    }
    point_at_parts(kInputGradient, gradients);
    plans_->backward->run(gpu_, pointers_);
  }

  std::string algorithm() const override {
    return fmt::format("cudnn attention {} {}", plans_->forward.name(),
                       own_backward_ ? own_backward_->algorithm() : plans_->backward->name());
  }

 private:
  void point_at(const Operands& tensors) {
    pointers_ = {{kOutput, tensors.output.data}, {kLogSum, tensors.saved[0].data}};
    point_at_parts(kInput, tensors.inputs);
  }

  void point_at_parts(std::int64_t id, const std::vector<TensorView>& tensors) {
    for (const AttentionOptions::Part& part : options_.parts)
      pointers_[id++] = tensors[part.input].as<std::uint16_t>() + part.first;
  }

  Gpu& gpu_;
  AttentionOptions options_;
  std::unique_ptr<Op> own_backward_;
  std::shared_ptr<Plans> plans_;
  std::unordered_map<std::int64_t, void*> pointers_;
};

}  // namespace

std::unique_ptr<Op> make_cudnn_attention(Gpu& gpu, const OpSpec& spec) {
  if (size_of(spec.graph.activation_type) != 2 || spec.node.options<AttentionOptions>().dropout > 0)
    return nullptr;
  try {
    return std::make_unique<CudnnAttention>(gpu, spec);
  } catch (const Unsupported&) {
    take_cudnn_words();  // Or they could be quoted for a later error.
    return nullptr;
  }
}

}  // namespace shakedown
