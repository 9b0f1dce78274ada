// Attention without its projections. As with the norms, the other results are checked against the
// layer's own log-sums and output, and those against the data.
#include "layers/definitions/definition.h"
#include "layers/kernels/attention.h"

namespace shakedown {
namespace {

// The last input holds all the parts that have no input of their own, side by side.
void find_attention_parts(const NodeBuilder& b, Index heads, Index kv_heads,
                          AttentionOptions& options) {
  const std::size_t last = b.node.inputs.size() - 1;
  const Index in_first = last == 0 ? heads + 2 * kv_heads : heads;
  if (b.in().size() != 2 || (last == 0 && heads == kv_heads && b.in()[1] % 3 != 0))
    throw SpecError(
        "", fmt::format("needs [T, {}F] but reads {}", last == 0 ? "3" : "", b.described_input()));
  if (b.in()[1] % in_first != 0) {
    throw SpecError(
        "heads", heads == kv_heads || last > 0
                     ? fmt::format("must divide the {} features", b.in()[1] * heads / in_first)
                     : fmt::format("and twice kv_heads are {}, which must divide the {} features",
                                   in_first, b.in()[1]));
  }
  options.depth = b.in()[1] / in_first;
  const Index keys = b.input(std::min<std::size_t>(last, 1)).shape[0];
  for (std::size_t which = 0; which < kAttentionParts; ++which) {
    const std::size_t input = std::min(which, last);
    const Dims wanted =
        input == 0 ? b.in() : Dims{keys, (last == 1 ? 2 : 1) * kv_heads * options.depth};
    if (b.input(input).shape != wanted) {
      throw SpecError("",
                      fmt::format("needs {} but reads {} from {}", format_dims(wanted),
                                  format_dims(b.input(input).shape), quote(b.input(input).name)));
    }
    const AttentionOptions::Part& before = options.parts.at(which > 0 ? which - 1 : 0);
    options.parts.at(which) = {input,
                               which > last ? before.first + before.heads * options.depth : 0,
                               which == kQueries ? heads : kv_heads, wanted[0], wanted[1]};
  }
  options.mask = {.keys = keys, .window = keys};
}

void build_attention(NodeBuilder& b) {
  const auto& spec = b.layer.dot_product_attention();
  b.need_inputs(1, 3, "[queries, keys, values], or fewer layers that hold those side by side");
  if (spec.rotary())
    throw SpecError("rotary", "is for the block attention; put a rotary before this");
  if (spec.has_bias()) throw SpecError("bias", "is for the block attention");
  const Index heads = dimension("heads", spec.heads());
  const Index kv_heads = spec.has_kv_heads() ? dimension("kv_heads", spec.kv_heads()) : heads;
  if (heads % kv_heads != 0)
    throw SpecError("kv_heads", fmt::format("must divide the {} heads", heads));
  AttentionOptions options;
  find_attention_parts(b, heads, kv_heads, options);
  const Index queries = b.in()[0];
  AttentionMask& mask = options.mask;
  mask.causal = spec.causal();
  if (mask.causal && mask.keys != queries)
    throw SpecError("causal", fmt::format("needs as many keys as queries, but has {} and {}",
                                          mask.keys, queries));
  if (spec.has_window() && !mask.causal) throw SpecError("window", "needs causal: true");
  if (spec.has_window()) mask.window = std::min(dimension("window", spec.window()), mask.keys);
  options.scale = spec.has_scale() ? positive("scale", spec.scale())
                                   : 1 / std::sqrt(static_cast<double>(options.depth));
  options.dropout = probability("dropout", spec.dropout());

  b.node.shape = {queries, heads * options.depth};
  b.node.layer_options = options;
  count_elements({queries, mask.keys});
  b.node.saved = {{b.node.name + ".log_sum", count_elements({b.graph.batch, heads, queries}),
                   b.graph.master_type}};
  if (options.dropout > 0) b.node.saved.push_back({b.node.name + ".dropout_key", 1, DType::i32});
  // A fused backward pass that repeats bit for bit keeps the gradients of all scores.
  if (b.graph.use_cudnn && size_of(b.graph.activation_type) == 2)
    b.node.workspace_bytes =
        2 * static_cast<double>(b.node.saved[0].elements) * static_cast<double>(mask.keys);
  const auto window = static_cast<double>(mask.window);
  const double seen =
      mask.causal ? window * (1 - window / static_cast<double>(2 * queries)) : window;
  b.node.forward_flops = 4 * seen * static_cast<double>(count_elements(b.node.shape));
  b.node.backward_reads_input = b.node.backward_reads_output = true;
}

// One head of the queries of one sample.
class Head {
 public:
  Head(const LayerView& layer, Index sample, Index head)
      : l_(layer), options_(layer.node.options<AttentionOptions>()), sample_(sample), head_(head) {}

  Estimate log_sum(Index query) const {
    std::vector<double> scores;
    for (Index key = options_.mask.first(query); key < options_.mask.end(query); ++key)
      scores.push_back(score(query, key));
    const double largest = std::ranges::max(scores);
    double total = 0;
    for (const double one : scores) total += std::exp(one - largest);
    return {largest + std::log(total), 1 + largest * largest, std::ssize(scores)};
  }

  Estimate output(Index query, Index feature) const {
    const double* values = input(kValues);
    const Index first = options_.mask.first(query);
    return sum_of(options_.mask.end(query) - first, [&](Index i) {
      return probability(query, first + i) * kept(query, first + i) *
             values[(first + i) * options_.depth + feature];
    });
  }

  void add_gradient(AttentionPart part, Index position, Index feature, Estimate& sum) const {
    const double* dy = matrix(l_.ids.output_gradient, options_.output());
    const double* y = matrix(l_.ids.output, options_.output());
    const double* values = input(kValues);
    const AttentionPart other_part = part == kQueries ? kKeys : kQueries;
    const double* others = input(other_part);
    for (Index other = 0; other < options_.parts[other_part].length; ++other) {
      const Index query = part == kQueries ? position : other;
      const Index key = part == kQueries ? other : position;
      if (key < options_.mask.first(query) || key >= options_.mask.end(query)) continue;
      const double share = kept(query, key);
      if (part == kValues) {
        sum.add(probability(query, key) * share * dy[query * options_.depth + feature]);
        continue;
      }
      const double factor =
          probability(query, key) * others[other * options_.depth + feature] * options_.scale;
      const Estimate own = dot(dy, query, values, key);
      const Estimate mean = dot(dy, query, y, query);
      sum.add(factor * (share * own.value - mean.value));
      sum.squares += factor * factor * (share * share * own.squares + mean.squares);
    }
  }

 private:
  const double* matrix(TensorId tensor, const AttentionOptions::Part& part) const {
    const Channels heads{l_.graph.batch * part.length, part.width / options_.depth, options_.depth};
    const Index own = part.first / options_.depth + head_ / (options_.heads() / part.heads);
    const Index count = part.length * options_.depth;
    return l_.tensors.slice(tensor, heads, own, sample_ * count, count).data();
  }
  const double* input(AttentionPart which) const {
    const double*& found = inputs_[which];
    if (found == nullptr)
      found = matrix(l_.input(options_.parts[which].input), options_.parts[which]);
    return found;
  }

  Estimate dot(const double* left, Index row, const double* right, Index other) const {
    const Index depth = options_.depth;
    l_.tensors.charge(depth);
    return sum_of(depth, [&](Index i) { return left[row * depth + i] * right[other * depth + i]; });
  }

  Index among_all(Index query) const {
    return (sample_ * options_.heads() + head_) * l_.node.shape[0] + query;
  }
  double score(Index query, Index key) const {
    return dot(input(kQueries), query, input(kKeys), key).value * options_.scale;
  }
  double probability(Index query, Index key) const {
    return std::exp(score(query, key) - l_.saved(0, among_all(query)));
  }
  double kept(Index query, Index key) const {
    if (options_.dropout == 0) return 1;
    return dropout_factor(options_.dropout, static_cast<std::int32_t>(l_.saved(1, 0)),
                          among_all(query) * options_.mask.keys + key);
  }

  const LayerView& l_;
  const AttentionOptions& options_;
  Index sample_;
  Index head_;
  mutable std::array<const double*, kAttentionParts> inputs_{};
};

Estimate attention_output(const LayerView& l, Index element) {
  const Index depth = l.node.options<AttentionOptions>().depth;
  const Index row = element / l.node.shape[1];
  return Head(l, row / l.node.shape[0], element % l.node.shape[1] / depth)
      .output(row % l.node.shape[0], element % depth);
}

Estimate attention_gradient(const LayerView& l, Index element) {
  const auto& options = l.node.options<AttentionOptions>();
  Estimate sum;
  for (const AttentionPart which : {kQueries, kKeys, kValues}) {
    const AttentionOptions::Part& part = options.parts[which];
    const Index row = element / part.width;
    const Index column = element % part.width - part.first;
    if (part.input != l.which || column < 0 || column >= part.heads * options.depth) continue;
    const Index sharers = options.heads() / part.heads;
    for (Index sharer = 0; sharer < sharers; ++sharer) {
      Head(l, row / part.length, column / options.depth * sharers + sharer)
          .add_gradient(which, row % part.length, column % options.depth, sum);
    }
  }
  return sum;
}

Estimate attention_log_sum(const LayerView& l, Index element) {
  const Index heads = l.node.options<AttentionOptions>().heads();
  const Index head = element / l.node.shape[0];
  return Head(l, head / heads, head % heads).log_sum(element % l.node.shape[0]);
}

constexpr const char* kAttendFunction = R"(
def attend(inputs, heads, kv_heads, depth, gain=1, window=None, **options):
    """The inputs hold the heads of the queries, the keys and the values, in this order."""
    parts = [x.unflatten(2, (-1, depth)).transpose(1, 2) for x in inputs]
    rest = parts.pop()
    q, k, v = *parts, *rest.split([heads, kv_heads, kv_heads][len(parts) :], 1)
    if kv_heads < heads:
        k, v = (x.repeat_interleave(heads // kv_heads, 1) for x in (k, v))
    if window:
        options["attn_mask"] = q.new_ones(q.shape[2], q.shape[2], dtype=torch.bool).tril().triu(1 - window)
    return F.scaled_dot_product_attention(q if gain == 1 else q * gain, k, v, **options).transpose(1, 2).flatten(2)

)";

std::string call_attention(const PytorchCall& c) {
  const auto& options = c.node.options<AttentionOptions>();
  std::string text = fmt::format("attend([{}], {}, {}, {}", fmt::join(c.inputs, ", "),
                                 options.heads(), options.parts[kKeys].heads, options.depth);
  const double root = std::sqrt(static_cast<double>(options.depth));
  if (options.scale != 1 / root) text += fmt::format(", gain={}", options.scale * root);
  if (options.dropout > 0) text += fmt::format(", dropout_p={}", options.dropout);
  if (options.mask.window < options.mask.keys)
    return text + fmt::format(", window={})", options.mask.window);
  return text + (options.mask.causal ? ", is_causal=True)" : ")");
}

}  // namespace

LayerDefinitions attention_layer() {
  return {{.name = "dot_product_attention",
           .build = build_attention,
           .reference = {attention_output, attention_gradient, {}, {attention_log_sum}},
           .pytorch = {.call = call_attention, .helper = kAttendFunction},
           .inputs = Inputs::one_or_more}};
}

}  // namespace shakedown
