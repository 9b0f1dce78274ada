// What a step needs computed, whatever the device. Nothing here blocks: on a GPU every call only
// enqueues, and once a warm-up step has sized the scratch memory none allocates on the device.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "worker/replica/ops/executor.h"
#include "worker/replica/ops/gemm.h"
#include "workloads/graph/dtype.h"
#include "workloads/graph/graph.h"

namespace shakedown {

// A digest that is still to be taken. A kernel that reads all of the tensor anyway can save a pass.
struct PendingDigest {
  std::uint64_t* result = nullptr;
  bool taken = false;
};

// Borrowed device memory. `data` is null for a tensor that the step does not have.
struct TensorView {
  void* data = nullptr;
  DType type = DType::f32;
  std::int64_t elements = 0;
  PendingDigest* digest = nullptr;

  // The word that a kernel of W lanes must now add the tensor's digest to, if any.
  template <int W>
  std::uint64_t* claim() const {
    if (W == 1 || digest == nullptr || std::exchange(digest->taken, true)) return nullptr;
    return digest->result;
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// The tensors of the other layers of a Fusion. Those that only the fusion reads are digested and
// never stored.
struct FusedOperands {
  TensorView residual;  // These two are the add's, if there is one.
  TensorView sum;
  TensorView activation;  // The ReLU's output; null if nothing is fused.
  TensorView activation_gradient;
  std::array<TensorView, 2> terms;  // Of that, if the fusion is to add them up.
};

// A layer's tensors in one step. Parameters and buffers may be aligned to one element only;
// everything else has the graph's alignment.
struct Operands {
  std::vector<TensorView> inputs;
  TensorView output;
  std::vector<TensorView> parameters;
  std::vector<TensorView> buffers;
  std::vector<TensorView> saved;
  std::vector<TensorView> routing;  // The saved tensors of the top_k that a routed layer reads.
  TensorView output_gradient;
  std::vector<TensorView> input_gradients;
  std::vector<TensorView> parameter_gradients;
  std::uint64_t data_key = 0;  // Differs by seed, round, shard and layer.
  FusedOperands fused;
};

// One layer. Equal operands give equal bytes, and every output is overwritten whole.
class Op {
 public:
  virtual ~Op() = default;
  virtual void forward(const Operands& tensors) = 0;
  virtual void backward(const Operands& tensors) = 0;
  // Names whatever a library chose for it. Replicas are compared only where these are equal.
  virtual std::string algorithm() const { return {}; }
  // Whether the next forward pass adds the bias itself.
  virtual bool take_bias(TensorView /*bias*/) { return false; }
  // Whether each backward pass needs a forward pass of its own.
  virtual bool backward_consumes_state() const { return false; }
  // What it does in another way than the workload asks.
  virtual std::string gap() const { return {}; }
};

// The graph outlives the op.
struct OpSpec {
  const Graph& graph;
  const Node& node;
  std::vector<std::int64_t> alignments;  // Of the parameters, in bytes.

  const Dims& input_shape() const { return graph.input_shape(node); }
  bool needs_input_gradient() const { return graph.source(node).needs_gradient; }
};

// Each file NAME.h of layers/kernels lists its kernels in NAME_kernels<Exec, T>().
template <class Exec>
struct Kernel {
  std::string_view layer;
  std::unique_ptr<Op> (*make)(Exec&, const OpSpec&);
};

template <class Exec>
using Kernels = std::vector<Kernel<Exec>>;

template <class Layer, class Exec>
std::unique_ptr<Op> make_kernel(Exec& exec, const OpSpec& spec) {
  return std::make_unique<Layer>(exec, spec);
}

struct FixedPoint {
  double scale = 1;        // A power of two.
  std::int32_t limit = 0;  // Larger magnitudes clamp to this.
};

// Where Engine::quantize counts.
enum GradientCounter { kNonzero, kClamped, kNonFinite, kGradientCounters };

// A lone replica's sum is its own gradient in fixed point, which then need not pass through memory.
struct LoneSum {
  TensorView gradient;  // Null if the sums are in memory.
  FixedPoint format;
  std::uint64_t* counters = nullptr;
  Totals<2> digests{};  // Of the gradient, and of its fixed-point form.
};

struct Update {
  TensorView value;
  TensorView momentum;
  TensorView variance;  // Adam has one, SGD does not.
  TensorView summed;
  double unscale = 1;  // From the fixed-point sum to the mean gradient.
  // All the rest needs lanes. It can add the sums' share of their bucket's digest and checksum to
  // these words.
  Totals<2> of_bucket{};
  Index in_bucket = 0;     // The place of the first sum.
  Totals<3> of_results{};  // The digests of the first three tensors, as it leaves them.
  // The next step draws its own state and writes it, as an optimiser in training would. So nothing
  // reads these results but their digests.
  bool stores = true;
  LoneSum lone;

  // Otherwise it claims no digest, and overwrites the tensors all the same.
  bool has_lanes() const {
    return value.elements * size_of(value.type) % 16 == 0 && are_aligned(value.data, summed.data);
  }
};

// A parameter at the start of a round.
struct Draw {
  TensorView value;
  TensorView autocast;  // A copy in 16 bits, if the layer reads one.
  TensorView momentum;
  TensorView variance;
  Uniform initial;
  std::uint64_t key = 0;
};

// One parameter's place in a bucket that has a chunk for each replica of a group. In elements.
struct ChunkLayout {
  Index chunks = 1;
  Index stride = 0;  // From one chunk to the next.
  Index length = 0;  // Of the parameter's shard in each, with its padding.
  Rotation chunk_of_shard;
};

// From the shards in a bucket to a whole parameter.
struct Unpack {
  const void* shards = nullptr;  // In the first chunk.
  ChunkLayout layout;
  TensorView whole;
  Index copies = 1;  // It is so many copies of what the shards hold.
};

// From a gradient to its shards in a bucket, whose type may be fixed or floating point.
struct Pack {
  TensorView gradient;
  Index terms = 1;    // It is so many tensors, to be added up.
  TensorView shards;  // In the first chunk.
  ChunkLayout layout;
  FixedPoint format;
  std::uint64_t* counters = nullptr;
};

class Engine {
 public:
  virtual ~Engine() = default;

  // Convolutions and linear layers come without their bias; with_bias adds it to anyone's op.
  virtual std::unique_ptr<Op> make_op(const OpSpec& spec) = 0;
  virtual std::unique_ptr<Op> with_bias(const OpSpec& spec, std::unique_ptr<Op> op) = 0;

  virtual void fill(TensorView tensor, Uniform values, std::uint64_t key) = 0;
  virtual void draw(const Draw& draw) = 0;
  virtual void sum(const std::vector<TensorView>& terms, TensorView total) = 0;
  // Into a total of the master type, which the first term overwrites.
  virtual void accumulate(TensorView term, TensorView total, bool first) = 0;
  virtual void quantize(TensorView gradient, TensorView fixed, FixedPoint format,
                        std::uint64_t* counters) = 0;
  virtual void update(const Update& update) = 0;
  virtual void unpack(const Unpack& unpack) = 0;
  virtual void pack(const Pack& pack) = 0;
  // For each kBoundBlock values, their sum and that of their magnitudes, in fp64.
  virtual void sum_blocks(TensorView values, TensorView bounds) = 0;
  // Counts the blocks of `sums` that no rounding of so many terms can have given. `bounds` are the
  // totals of the terms' sum_blocks.
  virtual void check_bounds(TensorView sums, TensorView bounds, Index terms,
                            std::uint64_t* count) = 0;
  // Raises `largest`, the bits of a double, to the tensor's largest finite magnitude.
  virtual void find_largest(TensorView tensor, std::uint64_t* largest) = 0;
  // Sets each words[i] to words[sources[i]], which stays as it is.
  virtual void repeat_words(std::uint64_t* words, TensorView sources) = 0;
  // Sets some bits of one element, and then flips some.
  virtual void alter(TensorView tensor, std::int64_t element, std::uint64_t set,
                     std::uint64_t flip) = 0;
  // Fills `values` from one channel of a tensor, beginning with that channel's value `first`.
  virtual void gather(TensorView tensor, const Channels& channels, std::int64_t channel,
                      std::int64_t first, TensorView values) = 0;
};

}  // namespace shakedown
