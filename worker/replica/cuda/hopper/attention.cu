// The backward pass of attention for heads of 128 features, without atomics. The first kernel
// prepares two numbers for each query. The second sums the gradients of 128 keys and values, and
// leaves the gradients of their scores in a workspace. The third multiplies those by the keys.
#include <numbers>

#include "layers/kernels/attention.h"
#include "worker/replica/cuda/hopper/boxes.cuh"
#include "worker/replica/cuda/kernels.h"

namespace shakedown {
namespace {

using namespace hopper;

constexpr int kDepth = 2 * kBox;
constexpr int kSpan = 2 * kBox;  // The keys or queries of a block. Four warps take each half.
constexpr int kWarps = kThreads / kWarp;

// Of the 64 queries of a box.
struct QueryNumbers {
  std::array<float, kBox> log_sums;  // To the base 2.
  std::array<float, kBox> means;     // Of the gradients of a query's probabilities.
};

struct Columns {
  CUtensorMap map;
  std::uint16_t* gradient;
  int first;
  int width;
};

struct AttentionProblem {
  std::array<Columns, kAttentionParts> parts;
  CUtensorMap out_gradient;
  QueryNumbers* numbers;
  std::byte* score_gradients;
  int samples;
  int heads;
  int sharers;
  int queries;
  int keys;
  unsigned pairs_of_head;  // Of boxes in the workspace.
  bool causal;
  float scale;

  // The workspace has a box for each 64 keys (down) and 64 queries (across) in the spans that meet.
  // Those of a span of queries follow each other. `head` counts those of all samples.
  __device__ std::byte* box_at(unsigned head, unsigned query_box, unsigned key_box) const {
    const unsigned span = query_box / 2;
    const unsigned pair = head * pairs_of_head + span * (causal ? span + 1 : keys / kBox) + key_box;
    return score_gradients + std::size_t{2 * pair + query_box % 2} * kBoxBytes;
  }
};

struct OutputAndGradient {
  const std::uint16_t* output;
  const std::uint16_t* gradient;
  const float* log_sums;
  QueryNumbers* numbers;
  Divisor heads;
  Divisor queries;
  Totals<2> totals;  // The digests of the first two.
};

// Sixteen threads take a head of a query, several times.
constexpr int kQueryTurns = 4;

template <class T>
__global__ void query_numbers_kernel(const SHAKEDOWN_IN_PLACE OutputAndGradient work) {
  await_earlier_kernels();
  const Index first = Index{blockIdx.x} * kQueryTurns * kThreads + threadIdx.x;
  std::array<std::array<Packed<T, 8>, 2>, kQueryTurns> stored{};
  for (int turn = 0; turn < kQueryTurns; ++turn) {
    const Index at = 8 * (first + turn * kThreads);
    stored[turn] = {fetch_packed<8>(reinterpret_cast<const T*>(work.output) + at),
                    fetch_packed<8>(reinterpret_cast<const T*>(work.gradient) + at)};
  }
  Counts<2> digests{};
#pragma unroll
  for (int turn = 0; turn < kQueryTurns; ++turn) {
    const Index piece = first + turn * kThreads;
    const std::array lanes = {widen(stored[turn][0]), widen(stored[turn][1])};
    float mean = 0;
    for (int k = 0; k < 8; ++k) mean += lanes[0][k] * lanes[1][k];
    for (int distance = 8; distance > 0; distance /= 2)
      mean += __shfl_xor_sync(~0U, mean, distance);
    for (int k = 0; k < 2; ++k) add_digest(digests[k], work.totals[k], stored[turn][k], 8 * piece);
    if (piece % 16 != 0) continue;
    const Index row = piece / 16 / work.heads;
    const Index head = row / work.queries * work.heads.value() + piece / 16 % work.heads;
    const Index query = head * work.queries.value() + row % work.queries;
    work.numbers[query / kBox].log_sums[query % kBox] =
        work.log_sums[query] * std::numbers::log2e_v<float>;
    work.numbers[query / kBox].means[query % kBox] = mean;
  }
  add_to_totals(work, digests);
}

// Writes the block's 128 x 128 sums, through the shared memory after the barriers. row_of(i) is the
// place of row i of a half. No copy or product may be under way.
template <class T, class RowOf>
__device__ void store_span(const Sums<kDepth>& sums, float factor, const Columns& part,
                           Index first_row, int head, RowOf row_of) {
  using Row = std::array<Packed<T, 8>, kDepth / 8 + 1>;  // One more spreads it over the banks.
  auto* rows = reinterpret_cast<Row*>(shared_memory() + kBarrierBytes);
  const int warp = static_cast<int>(threadIdx.x) / kWarp;
  const int lane = static_cast<int>(threadIdx.x) % kWarp;
  meet<kThreads>();
#pragma unroll
  for (int i = 0; i < kDepth / 4; ++i) {
    const int row = warp / 4 * kBox + row_of(warp % 4 * 16 + lane / 4 + i % 2 * 8);
    rows[row][i / 2].pairs[lane % 4] =
        narrow_two<T>(sums[2 * i] * factor, sums[2 * i + 1] * factor);
  }
  meet<kThreads>();
  T* corner =
      reinterpret_cast<T*>(part.gradient) + first_row * part.width + part.first + head * kDepth;
  for (int i = static_cast<int>(threadIdx.x); i < kSpan * 16; i += kThreads)
    store(corner + Index{i / 16} * part.width + i % 16 * 8, rows[i / 16][i % 16]);
}

// A stage has two boxes of queries, two of the output's gradient, and their numbers. The block's
// keys and values lie before the stages.
using KeyRing = StageRing<4, 4 * kBoxBytes + kBarrierBytes, kBarrierBytes + 8 * kBoxBytes>;

// One block's part of the second kernel.
template <class T>
class KeySpan {
 public:
  // The longest spans go first, but only a few heads are in the L2 cache at a time.
  __device__ explicit KeySpan(const AttentionProblem& p) : p_(p) {
    constexpr int kHeadsAtOnce = 8;
    const int kv_heads = p.heads / p.sharers;
    const int block = static_cast<int>(blockIdx.x);
    const int first = block / (kHeadsAtOnce * (p.keys / kSpan)) * kHeadsAtOnce;
    const int together = std::min(p.samples * kv_heads - first, int{kHeadsAtOnce});
    const int within = block - first * (p.keys / kSpan);
    sample_ = (first + within % together) / kv_heads;
    kv_head_ = (first + within % together) % kv_heads;
    span_ = within / together;
    first_box_ = p.causal ? 2 * span_ : 0;
  }

  __device__ void run() {
    const int warp = warp_number();
    const int turns = p_.sharers * (p_.queries / kBox - first_box_);
    // Every thread reads the numbers of a stage, and so every thread arrives.
    KeyRing ring = KeyRing::prepare(kThreads);
    KeyRing ahead = ring;
    Turn turn{kv_head_ * p_.sharers, p_.queries / kBox - 1};
    Turn next = turn;
    // The first thread stays two turns ahead, so that it hardly ever waits for a stage.
    const auto fetch = [&](int number) {
      if (threadIdx.x == 0 && number < turns) load(ahead, next, number == 0);
      ahead.advance();
      advance(next);
    };
    fetch(0);
    fetch(1);
    Sums<kDepth> of_keys{};
    Sums<kDepth> of_values{};
    Sums<kBox> scores{};
    Sums<kBox> pulls{};
    pin(of_keys);
    pin(of_values);
    Barrier earlier{};
    for (int number = 0; number < turns; ++number, ring.advance(), advance(turn)) {
      ring.filled().await(ring.parity);
      pin(scores);
      pin(pulls);
      compare(scores, ring.base + kBarrierBytes + warp / 4 * 2 * kBoxBytes, ring.box(0));
      compare(pulls, ring.base + kBarrierBytes + (4 + warp / 4 * 2) * kBoxBytes, ring.box(2));
      fetch(number + 2);
      __syncwarp();
      await_batches<1>();
      pin(scores);
      if (number > 0) earlier.arrive();
      earlier = ring.emptied();

      const auto& numbers =
          *reinterpret_cast<const QueryNumbers*>(shared_memory() + ring.offset(4));
      to_probabilities(scores, numbers, turn.box, warp);
      mix(of_values, fragments(scores), ring.box(2), number > 0);
      await_batches<1>();
      pin(pulls);
#pragma unroll
      for (int i = 0; i < kBox / 2; ++i)
        pulls[i] = scores[i] * (pulls[i] - numbers.means[column(i)]);
      const std::array<Fragment, 4> gradients = fragments(pulls);
      mix(of_keys, gradients, ring.box(0), number > 0);
      keep(gradients, turn, warp);
    }
    await_batches<0>();
    pin(of_keys);
    pin(of_values);
    const Index row = Index{sample_} * p_.keys + span_ * kSpan;
    const auto in_order = [](int i) { return i; };
    store_span<T>(of_keys, p_.scale, p_.parts[kKeys], row, kv_head_, in_order);
    store_span<T>(of_values, 1, p_.parts[kValues], row, kv_head_, in_order);
  }

 private:
  struct Turn {
    int head;
    int box;  // Of queries. All blocks begin with the last, and so share them in the L2 cache.
  };

  __device__ void advance(Turn& turn) const {
    turn = turn.box > first_box_ ? Turn{turn.head, turn.box - 1}
                                 : Turn{turn.head + 1, p_.queries / kBox - 1};
  }

  __device__ void load(const KeyRing& ring, Turn turn, bool with_keys) const {
    ring.begin_filling((with_keys ? 12 : 4) * kBoxBytes + int{sizeof(QueryNumbers)});
    for (int i = 0; i < 8 && with_keys; ++i) {
      const Columns& part = p_.parts[kKeys + i / 4];
      load_box({&part.map,
                {sample_ * p_.keys, p_.keys},
                span_ * kSpan + i / 2 % 2 * kBox,
                part.first + kv_head_ * kDepth + i % 2 * kBox},
               ring.base + kBarrierBytes + i * kBoxBytes, ring.filled());
    }
    for (int i = 0; i < 4; ++i) {
      load_box({i < 2 ? &p_.parts[kQueries].map : &p_.out_gradient,
                {sample_ * p_.queries, p_.queries},
                turn.box * kBox,
                turn.head * kDepth + i % 2 * kBox},
               ring.box(i), ring.filled());
    }
    load_bytes(p_.numbers + (sample_ * p_.heads + turn.head) * (p_.queries / kBox) + turn.box,
               sizeof(QueryNumbers), ring.box(4), ring.filled());
  }

  // The query of a thread's sum i. Its key is 8 rows further down if i / 2 is odd.
  static __device__ int column(int i) {
    return i / 4 * 8 + static_cast<int>(threadIdx.x) % 4 * 2 + i % 2;
  }
  static __device__ int row(int warp) {
    return warp * 16 + static_cast<int>(threadIdx.x) % kWarp / 4;
  }

  static __device__ void compare(Sums<kBox>& sums, Address keys, Address queries) {
    begin_batch();
#pragma unroll
    for (int part = 0; part < kDepth / 16; ++part) {
      multiply<T, false, false>(sums, describe_terms<false>(keys, part),
                                describe_terms<false>(queries, part), part > 0);
    }
    end_batch();
  }

  static __device__ void mix(Sums<kDepth>& sums, const std::array<Fragment, 4>& weights,
                             Address rows, bool add) {
    begin_batch();
#pragma unroll
    for (int part = 0; part < 4; ++part)
      multiply<T>(sums, weights[part], describe_terms<true>(rows, part), add || part > 0);
    end_batch();
  }

  __device__ void to_probabilities(Sums<kBox>& scores, const QueryNumbers& numbers, int box,
                                   int warp) const {
    const float factor = p_.scale * std::numbers::log2e_v<float>;
    const bool on_diagonal = p_.causal && box < first_box_ + 2;
    const int first_seeing = row(warp) + span_ * kSpan - box * kBox;
#pragma unroll
    for (int i = 0; i < kBox / 2; ++i)
      scores[i] = power_of_two(scores[i] * factor - numbers.log_sums[column(i)]);
    if (!on_diagonal) return;
#pragma unroll
    for (int i = 0; i < kBox / 2; ++i) {
      if (column(i) < first_seeing + i / 2 % 2 * 8) scores[i] = 0;
    }
  }

  static __device__ std::array<Fragment, 4> fragments(const Sums<kBox>& sums) {
    std::array<Fragment, 4> all{};
#pragma unroll
    for (int i = 0; i < 16; ++i) all[i / 4][i % 4] = narrow_two<T>(sums[2 * i], sums[2 * i + 1]);
    return all;
  }

  // As the copy engine would swizzle the box. The 8 queries that a thread has of 32 lie together,
  // which query_in_workspace undoes.
  __device__ void keep(const std::array<Fragment, 4>& gradients, Turn turn, int warp) const {
    std::byte* box = p_.box_at(sample_ * p_.heads + turn.head, turn.box, 2 * span_ + warp / 4);
    const int own = row(warp % 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Fragment& left = gradients[i / 2 * 2];
      const Fragment& right = gradients[i / 2 * 2 + 1];
      const int piece = (i / 2 * 4 + static_cast<int>(threadIdx.x) % 4) ^ own % 8;
      store(
          reinterpret_cast<std::uint32_t*>(box + (own + i % 2 * 8) * kRowBytes + 16 * piece),
          Packed<std::uint32_t, 4>{{left[i % 2], left[i % 2 + 2], right[i % 2], right[i % 2 + 2]}});
    }
  }

  const AttentionProblem& p_;
  int sample_ = 0;
  int kv_head_ = 0;
  int span_ = 0;
  int first_box_ = 0;
};

__device__ int query_in_workspace(int place) {
  return place / 32 * 32 + place % 8 / 2 * 8 + place / 8 % 4 * 2 + place % 2;
}

template <class T>
__global__ void __launch_bounds__(kThreads, 1)
    key_gradients_kernel(const SHAKEDOWN_IN_PLACE AttentionProblem p) {
  KeySpan<T>(p).run();
}

// A stage has the two boxes of the workspace for 64 keys, and those keys.
using QueryRing = StageRing<3, 4 * kBoxBytes, kBarrierBytes>;

template <class T>
__global__ void __launch_bounds__(kThreads + kWarp, 2)
    query_gradients_kernel(const SHAKEDOWN_IN_PLACE AttentionProblem p) {
  const int warp = warp_number();
  const int spans = p.queries / kSpan;
  const int head = p.samples * p.heads - 1 - static_cast<int>(blockIdx.x) / spans;
  const int span = spans - 1 - static_cast<int>(blockIdx.x) % spans;
  const int boxes = p.causal ? 2 * span + 2 : p.keys / kBox;
  const Columns& keys = p.parts[kKeys];
  QueryRing ring = QueryRing::prepare(kWarps);
  if (warp == kWarps) {
    for (int box = 0; box < boxes && threadIdx.x % kWarp == 0; ++box, ring.advance()) {
      ring.begin_filling(4 * kBoxBytes);
      load_bytes(p.box_at(head, 2 * span, box), 2 * kBoxBytes, ring.box(0), ring.filled());
      for (int i = 0; i < 2; ++i) {
        load_box({&keys.map,
                  {head / p.heads * p.keys, p.keys},
                  box * kBox,
                  keys.first + head % p.heads / p.sharers * kDepth + i * kBox},
                 ring.box(2 + i), ring.filled());
      }
    }
    return;
  }
  Sums<kDepth> sums{};
  for (int box = 0; box < boxes; ++box, ring.advance()) {
    ring.filled().await(ring.parity);
    begin_batch();
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      multiply<T, true, true>(sums, describe_terms<true>(ring.box(warp / 4), part),
                              describe_terms<true>(ring.box(2), part), box + part > 0);
    }
    end_batch();
    await_batches<0>();
    if (threadIdx.x % kWarp == 0) ring.emptied().arrive();
  }
  pin(sums);
  store_span<T>(sums, p.scale, p.parts[kQueries], Index{head / p.heads} * p.queries + span * kSpan,
                head % p.heads, query_in_workspace);
}

Index pairs_of_head(const AttentionOptions& options) {
  const Index spans = options.parts[kQueries].length / kSpan;
  return spans * (options.mask.causal ? spans + 1 : options.mask.keys / kBox);
}

template <class T>
class HopperAttentionBackward : public Op {
 public:
  HopperAttentionBackward(Gpu& gpu, const OpSpec& spec)
      : gpu_(gpu), options_(spec.node.options<AttentionOptions>()) {
    problem_.samples = static_cast<int>(spec.graph.batch);
    problem_.heads = static_cast<int>(options_.heads());
    problem_.sharers = static_cast<int>(options_.sharers());
    problem_.queries = static_cast<int>(spec.node.shape[0]);
    problem_.keys = static_cast<int>(options_.mask.keys);
    problem_.pairs_of_head = pairs_of_head(options_);
    problem_.causal = options_.mask.causal;
    problem_.scale = static_cast<float>(options_.scale);
  }

  void forward(const Operands& /*tensors*/) override {
    throw std::logic_error("cuDNN runs this pass");
  }

  void backward(const Operands& tensors) override {
    AttentionProblem& p = problem_;
    const TensorView output = tensors.output;
    const TensorView gradient = tensors.output_gradient;
    const Index heads = Index{p.samples} * p.heads;
    const Index workspace = heads * p.pairs_of_head * 2 * kBoxBytes;
    p.score_gradients = static_cast<std::byte*>(
        gpu_.workspace(workspace + heads * p.queries / kBox * Index{sizeof(QueryNumbers)}));
    p.numbers = reinterpret_cast<QueryNumbers*>(p.score_gradients + workspace);
    p.out_gradient = map_matrix(gradient.data, options_.output().width);
    for (std::size_t k = 0; const AttentionOptions::Part& part : options_.parts) {
      p.parts.at(k++) = {map_matrix(tensors.inputs[part.input].data, part.width),
                         static_cast<std::uint16_t*>(tensors.input_gradients[part.input].data),
                         static_cast<int>(part.first), static_cast<int>(part.width)};
    }
    launch<query_numbers_kernel<T>>(
        output.elements / (8 * kQueryTurns * kThreads), kThreads, gpu_.stream(),
        OutputAndGradient{output.as<std::uint16_t>(),
                          gradient.as<std::uint16_t>(),
                          static_cast<const float*>(tensors.saved[0].data),
                          p.numbers,
                          Divisor(p.heads),
                          Divisor(p.queries),
                          {output.claim<8>(), gradient.claim<8>()}});
    launch_with_ring<key_gradients_kernel<T>, KeyRing>(heads / p.sharers * (p.keys / kSpan),
                                                       kThreads, 1, gpu_.stream(), p);
    launch_with_ring<query_gradients_kernel<T>, QueryRing>(heads * (p.queries / kSpan),
                                                           kThreads + kWarp, 1, gpu_.stream(), p);
  }

  std::string algorithm() const override { return "own backward"; }

 private:
  Gpu& gpu_;
  AttentionOptions options_;
  AttentionProblem problem_{};
};

}  // namespace

std::unique_ptr<Op> make_hopper_attention_backward(Gpu& gpu, const OpSpec& spec) {
  const auto& options = spec.node.options<AttentionOptions>();
  const auto fits = [&](const AttentionOptions::Part& part) {
    return part.length % kSpan == 0 && spec.graph.batch * part.length < kFarRow / 2 &&
           spec.graph.nodes[spec.node.inputs[part.input]].needs_gradient;
  };
  if (spec.graph.batch * options.heads() > kFarRow / std::max<Index>(pairs_of_head(options), 1) ||
      options.depth != kDepth || options.mask.window < options.mask.keys ||
      !std::ranges::all_of(options.parts, fits) ||
      !is_built_for_hopper<key_gradients_kernel<__half>>())
    return nullptr;
  if (spec.graph.activation_type == DType::f16)
    return std::make_unique<HopperAttentionBackward<__half>>(gpu, spec);
  return std::make_unique<HopperAttentionBackward<__nv_bfloat16>>(gpu, spec);
}

}  // namespace shakedown
