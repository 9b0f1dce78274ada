// One training step as data: its tensors, their places in memory, its stages in execution order,
// and the digests taken after each stage. A replica runs the plan; the coordinator builds the same
// plan to turn the number of a digest or a stage back into a layer and a pass.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "workloads/graph/dtype.h"
#include "workloads/graph/graph.h"
#include "workloads/plan/arena.h"

namespace shakedown {

using TensorId = int;  // An index into StepPlan::tensors.
inline constexpr TensorId kNoTensor = -1;

struct Tensor {
  std::string name;
  DType type = DType::f32;
  std::int64_t elements = 0;
  std::int64_t offset = 0;  // In bytes, from the start of its block.
  int block = 0;

  std::int64_t bytes() const { return elements * size_of(type); }
};

struct ParameterTensors {
  int index = 0;  // Counts the parameters of all layers, in execution order.
  TensorId value = kNoTensor;
  TensorId working = kNoTensor;  // Autocast's copy if a layer reads one, and else the value.
  TensorId gradient = kNoTensor;
  std::vector<TensorId> gradient_terms;  // If several layers use it, one from each.
  TensorId fixed = kNoTensor;   // The gradient in fixed point: a slice of a bucket's input.
  TensorId summed = kNoTensor;  // The same slice of the bucket's output.
  TensorId momentum = kNoTensor;
  TensorId variance = kNoTensor;  // Adam only.
  // Where parameters are sharded, the value, its copy, the sum and the optimiser's state are shards
  // with padding at their end, and `fixed` is the first shard's place in the bucket.
  int bucket = -1;
  int weights_probe = -1;  // Of the value after the update. Those of all shards add up.
};

// A parameter that is put together for one pass, from its shards in a bucket.
struct Gathered {
  TensorId whole = kNoTensor;
  TensorId shard = kNoTensor;  // This replica's, which lies in the bucket's input.
  int bucket = -1;             // None if that is the only one.
  int parameter = 0;           // Among the layer's own.
};

// What a layer reads of a parameter, and the gradient that it writes.
struct ParameterUse {
  TensorId working = kNoTensor;
  TensorId gradient = kNoTensor;
};

struct LayerTensors {
  TensorId output = kNoTensor;
  std::vector<TensorId> saved;
  std::vector<TensorId> gradient_terms;      // One from each reader of the output.
  TensorId output_gradient = kNoTensor;      // Their sum.
  std::vector<TensorId> input_gradients;     // One for each input; kNoTensor where none is needed.
  std::vector<ParameterTensors> parameters;  // Its own.
  std::vector<ParameterUse> uses;  // Of those and the borrowed ones, as its node has them.
  std::vector<TensorId> buffers;
};

// Numbered as the report's Finding.Pass.
enum class Pass {
  setup,
  forward,
  backward,
  all_reduce,
  optimizer,
  all_gather,
  reduce_scatter,
  all_to_all
};

constexpr bool is_a_collective(Pass pass) {
  return pass == Pass::all_reduce || pass > Pass::optimizer;
}

// The elements whose floating-point sums are checked together.
inline constexpr std::int64_t kBoundBlock = 64;

// One collective of a step: a `send` stage starts it, and a `receive` stage waits for it.
struct Bucket {
  // What shows that the outputs are right.
  enum class Law {
    sum_of_inputs,  // Each has the sum of the inputs' checksums, and all in a round are equal.
    same_total,     // Their checksums add up to the inputs', and each is the same in every step.
    within_bound,   // Each is near the sums in `bounds`, and an all-reduce's are equal in a step.
  };
  enum class Content {
    weights,
    gradients,
    bounds,      // See Engine::sum_blocks.
    row_counts,  // How many rows each expert is about to get.
    rows_to_experts,
    rows_from_experts,
  };

  Pass operation = Pass::all_reduce;
  Participants peers = Participants::everyone;
  Law law = Law::sum_of_inputs;
  Content content = Content::gradients;
  TensorId input = kNoTensor;
  TensorId output = kNoTensor;
  int first_node = 0;  // The layers that it serves.
  int last_node = 0;
  int bounds = -1;  // Another bucket.
  // Indices into StepPlan::probes. Where nothing is summed exactly, a digest serves as checksum.
  int input_checksum = 0;
  int input_checksum_after = 0;
  int output_checksum = 0;
  int output_digest = 0;
};

enum class Action {
  generate,       // Draws a layer's parameters, statistics and optimiser state.
  forward,        // The first tensor written is the layer's output.
  sum_gradients,  // Adds the gradients of an output that several layers read.
  sum_uses,       // Adds those of the layer's parameters that several layers use.
  backward,       // The first tensor written is the input's gradient, or else the weight's.
  quantize,       // Moves a layer's gradients into their bucket.
  inspect,        // Only probes.
  send,           // Starts a bucket's collective.
  receive,        // Waits for it.
  update,         // The optimiser, on one layer.
  unpack,         // Puts a layer's parameters together, or takes what an all-to-all has brought.
  count_rows,     // Fills a bucket of row counts.
  sum_blocks,     // Fills a bucket of bounds.
  check_bounds,   // Compares a bucket's sums with its bounds.
};

struct Stage {
  Action action = Action::inspect;
  Pass pass = Pass::setup;
  int node = -1;
  int bucket = -1;
  int first_probe = 0;  // The probes to take once the action is done.
  int end_probe = 0;
  int call = 0;                    // Only a drill runs a node more than once in a step.
  TensorId sent = kNoTensor;       // In a drill: what the stage sends to other replicas.
  std::vector<Gathered> gathered;  // What it unpacks.

  bool runs_a_layer() const { return action == Action::forward || action == Action::backward; }
};

// The steps of a round in which a probe must give the same digest, on devices of one class.
enum class ComparisonGroup {
  same_shard,    // Those that had the same shard of the data, and with it of all else.
  all_replicas,  // All, since every step of a round sums the same shards.
  same_sums,     // As the first, for a shard of the sums: one wrong gradient spoils all of those.
};

struct Probe {
  enum class Kind { digest, checksum };
  // All but the first count each part of the tensor at its place in a larger whole, so that the
  // sums of several replicas add up, whichever of them has which shard.
  enum class Extent { whole, sent, received, weights };

  TensorId tensor = kNoTensor;
  int stage = 0;
  Kind kind = Kind::digest;
  std::optional<ComparisonGroup> group = ComparisonGroup::same_shard;  // None if a law checks it.
  Extent extent = Extent::whole;
};

// Neighbouring stages that one batch norm's kernels can do together: its ReLU, an add before that,
// and the sum of the ReLU's gradients. No two of their tensors share memory.
struct Fusion {
  int first_stage = 0;
  int last_stage = 0;
  int norm = 0;  // These three are nodes.
  int add = -1;
  int relu = 0;
};

struct StepPlan {
  std::vector<Tensor> tensors;
  std::vector<Block> blocks;         // Pieces of the arena. Most hold one tensor.
  std::vector<LayerTensors> layers;  // One for each node.
  // Where weights are gathered for each pass, `layers` has the backward pass's, and this the other.
  std::vector<LayerTensors> forward_layers;
  std::vector<Bucket> buckets;  // In the order in which they are sent.
  std::vector<Stage> stages;
  std::vector<Probe> probes;
  std::vector<Fusion> fusions;
  int swap_stage = -1;  // In a drill: the stage that times the link to the round's partner.
  int parameter_count = 0;
  std::int64_t arena_bytes = 0;
  std::int64_t probed_bytes = 0;
  std::int64_t state_bytes = 0;     // Of the weights and the optimiser's state that it keeps.
  std::int64_t gathered_bytes = 0;  // The most that gathered weights take at a time.

  const LayerTensors& layer_in(Pass pass, int node) const {
    return pass == Pass::forward && !forward_layers.empty() ? forward_layers[node] : layers[node];
  }
  // The first tensor that a stage writes.
  TensorId result_of(const Stage& stage) const { return probes[stage.first_probe].tensor; }
};

// Only the blocks, the offsets and the arena's size depend on `replica`.
StepPlan plan_step(const Graph& graph, std::uint32_t replica);

// Whether its gradients go into one bucket for each block of layers, in shards. Otherwise they go
// as in DistributedDataParallel.
inline bool has_block_buckets(const Graph& graph) {
  return graph.is_sharded() || graph.reduce_type.has_value();
}

// Whether that replica holds its parameters as DataParallel packs them.
inline bool is_packed(const Graph& graph, std::uint32_t replica) {
  return graph.data_parallel && replica > 0;
}

// One digest of all the probes of a group. `digests` has one for each probe of the plan.
std::uint64_t combine_digests(const StepPlan& plan, ComparisonGroup group,
                              std::span<const std::uint64_t> digests);

// A part of a step that is judged at once: probes of one group, or collectives that end together.
struct Segment {
  std::optional<ComparisonGroup> group;  // None for collectives.
  std::vector<int> probes;
  std::vector<int> buckets;
  bool ends_its_group = false;  // No later segment has that group.
};

// In the order of the stages.
std::vector<Segment> find_segments(const StepPlan& plan);

// In the order of the stages. It leaves alone every batch norm that cuDNN would run.
std::vector<Fusion> find_fusions(const Graph& graph, const StepPlan& plan);

}  // namespace shakedown
