// A validated model: its layers with their shapes and parameters, as plain data.
#pragma once

#include <any>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "proto/pb.h"
#include "workloads/graph/dtype.h"
#include "workloads/graph/sharding.h"

namespace shakedown {
namespace v1 {
class Train;
}

inline constexpr std::int64_t kMaxLayers = 4096;  // After blocks are expanded.
inline constexpr std::int64_t kMaxTensorElements = std::int64_t{1} << 40;
inline constexpr std::int64_t kMaxDimension = (std::int64_t{1} << 31) - 1;
inline constexpr std::int64_t kMostExperts = 4096;
inline constexpr std::size_t kMaxAxes = 6;  // Of one sample.
inline constexpr std::size_t kLongestName = 200;

// Sizes in PyTorch's logical order, whatever the layout in memory.
using Dims = std::vector<std::int64_t>;

// The product of `dims`. Throws SpecError past kMaxTensorElements.
std::int64_t count_elements(const Dims& dims);

// "[64, 8, 8]".
std::string format_dims(const Dims& dims);

// Only a tensor of three dimensions a sample can be an image.
enum class Layout { plain, nchw, nhwc };

// Values drawn evenly from centre - spread to centre + spread.
struct Uniform {
  double centre = 0;
  double spread = 0;
};

struct Parameter {
  std::string name;
  Dims dims;
  Uniform initial;
  bool autocast = false;  // In fp16 and bf16 the layer reads a fresh copy in that precision.
  int lender = -1;        // The earlier node that has it, at the same place in its list.
  bool is_table = false;  // Only the forward pass reads it, and rounds each value that it reads.

  bool is_own() const { return lender < 0; }
};

// A tensor that a layer writes beside its output and its gradients.
struct Saved {
  enum class Use { both_passes, forward_only, backward_only };

  std::string name;
  std::int64_t elements = 0;
  DType type = DType::f32;
  Use use = Use::both_passes;
};

struct LayerDefinition;

struct Node {
  std::string name;
  const LayerDefinition* definition = nullptr;  // Null in a workload that is no model.
  std::string kind_name;                        // As workload files spell it.
  std::string owner;        // The spec's own layer: this one, or the block that it is part of.
  std::vector<int> inputs;  // Earlier nodes.
  Dims shape;               // Of one sample of the output.
  Layout layout = Layout::plain;
  std::any layer_options;   // Of a type that the definition and the kernel agree on.
  std::int64_t tokens = 0;  // If not 0, the output holds ids below this, as 32-bit integers.
  std::vector<Parameter> parameters;
  std::vector<Parameter> buffers;  // State that no gradient trains.
  std::vector<Saved> saved;
  bool adds_bias = false;  // Its second parameter is a bias, which the engine adds for the kernel.
  bool fp8 = false;        // Its products have 8-bit operands.
  bool backward_reads_input = false;
  bool backward_reads_output = false;
  bool needs_gradient = false;  // It has a parameter, or a layer before it has one.
  bool hosted = false;  // It works on the rows that all replicas have sent to this one's experts.
  double workspace_bytes = 0;  // At most, if it is far more than any other layer's.
  double forward_flops = 0;    // Of one sample, in matrix products.

  template <class Options>
  const Options& options() const {
    return std::any_cast<const Options&>(layer_options);
  }
  // For code that concerns one kind of layer. Throws if there is no such kind.
  bool is(std::string_view kind) const;
  bool is_drill() const { return definition == nullptr; }
  bool is_input() const { return is("input"); }
  bool is_loss() const { return name == "loss"; }  // No other layer may have that name.
  bool is_batch_norm() const { return is("batch_norm"); }
  bool is_opaque() const { return is("opaque"); }
  // See LayerDefinition for these two.
  bool passes_gradient_on() const;
  std::int64_t serial_steps() const;
  std::int64_t parameter_elements() const;  // Without those that it borrows.
  bool has_bias() const { return adds_bias; }
  // Whether it has a parameter or a buffer of its own.
  bool declares_tensors() const;
  bool is_image() const { return layout != Layout::plain; }
  bool channels_last() const { return layout == Layout::nhwc; }
  // An image's channels, or else the last dimension.
  std::size_t feature_axis() const { return is_image() ? 0 : shape.size() - 1; }
  std::int64_t features() const { return shape[feature_axis()]; }
};

enum class Optimizer { adam, sgd };

// A replica's place in its trial.
struct Role {
  std::uint32_t rank = 0;
  std::uint32_t replicas = 1;
};

struct Graph {
  std::vector<Node> nodes;             // In execution order, from the input to the loss.
  std::vector<int> declaration_order;  // The nodes, as a PyTorch module would list them.
  std::int64_t batch = 0;              // Of one replica.
  std::int64_t global_batch = 0;       // If not 0, `batch` is a share of this.
  DType activation_type = DType::f32;
  DType master_type = DType::f32;  // Of parameters, statistics and optimiser state.
  bool tf32 = false;
  bool fp8 = false;            // In the layers that can. The activations are then in bf16.
  bool channels_last = false;  // Of the images whose layers ask for nothing else.
  bool use_cudnn = false;      // Where there is a GPU.
  bool fastest = false;        // Our own kernel replaces one of cuDNN's that is slower.
  bool data_parallel = false;
  bool gathers_weights = false;       // FSDP and HSDP.
  bool hybrid = false;                // HSDP.
  std::uint32_t expert_parallel = 1;  // As the workload asks for it.
  std::optional<DType> reduce_type;   // Of the gradients on their way, unless that is fixed point.
  Sharding sharding;
  bool guard_pages = false;
  bool cross_entropy = false;
  Optimizer optimizer = Optimizer::adam;

  const Node& source(const Node& node) const { return nodes[node.inputs.front()]; }
  const Dims& input_shape(const Node& node) const { return source(node).shape; }
  // The products of a grouped_linear.
  std::int64_t groups(const Node& node) const { return nodes[node.inputs.back()].tokens; }
  std::int64_t elements(const Node& node) const { return batch * count_elements(node.shape); }
  bool is_sharded() const { return gathers_weights || expert_parallel > 1; }
  std::int64_t parameter_elements() const;
  double step_flops(const Node& node) const;
  double step_flops() const;
  // As DataParallel splits a global batch: equal shares, rounded up, for as long as they last.
  std::int64_t batch_of(Role role) const;
  std::uint32_t replicas_used(std::uint32_t replicas) const;
  // In bytes, of every tensor but a packed one. One that ends at a guard page can have no more.
  std::int64_t alignment() const { return guard_pages ? 16 : 256; }

  // Keeps fp16 gradients clear of underflow, as PyTorch's GradScaler does.
  double loss_scale() const { return activation_type == DType::f16 ? 256 : 1; }

  // PyTorch gives batch norm to cuDNN in every precision but bf16.
  bool cudnn_runs_batch_norm() const { return use_cudnn && activation_type != DType::bf16; }
  // Whether cuDNN would refuse the layer because one of its tensors has 2^31 elements or more.
  bool too_large_for_cudnn(const Node& node) const;
};

// How much of a layer the fp64 reference can afford to check.
enum class ReferenceScope { nothing, one_sample, everything };
ReferenceScope reference_scope(const Graph& graph, const Node& node);

// See Graph::is_sharded.
bool is_sharded(const pb::Train& train);

// Validates a spec and infers its shapes. Throws SpecError.
Graph build_graph(const pb::Train& train, Role role = {});

}  // namespace shakedown
