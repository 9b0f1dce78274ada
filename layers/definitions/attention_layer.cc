// Attention without its projections: from [T, 3F] to [T, F]. As with the norms, the other results
// are checked against the layer's own log-sums and output, and those against the data.
#include "layers/definitions/definition.h"
#include "layers/kernels/attention.h"

namespace shakedown {
namespace {

// The queries, the keys and the values lie side by side, each head after head.
void build_attention(NodeBuilder& b) {
  const auto& spec = b.layer.dot_product_attention();
  if (b.in().size() != 2 || b.in()[1] % 3 != 0)
    throw SpecError("", "needs [T, 3F] but reads " + b.described_input());
  b.node.shape = {b.in()[0], b.in()[1] / 3};
  const Index heads = dimension("heads", spec.heads());
  if (b.node.shape[1] % heads != 0)
    throw SpecError("heads", fmt::format("must divide the {} features", b.node.shape[1]));
  b.node.layer_options = AttentionOptions{heads, spec.causal()};
  count_elements({b.in()[0], b.in()[0]});
  b.node.saved = {{b.node.name + ".log_sum", count_elements({b.graph.batch, heads, b.in()[0]}),
                   b.graph.master_type}};
  b.node.forward_flops = (spec.causal() ? 2 : 4) * static_cast<double>(b.in()[0]) *
                         static_cast<double>(count_elements(b.node.shape));
  b.node.backward_reads_input = b.node.backward_reads_output = true;
}

enum Part { kQueries, kKeys, kValues, kParts };

// One head of one sample.
class Head {
 public:
  Head(const LayerView& layer, Index sample, Index head)
      : l_(layer),
        options_(layer.node.options<AttentionOptions>()),
        sample_(sample),
        head_(head),
        length_(layer.node.shape[0]),
        depth_(layer.node.shape[1] / options_.heads) {}

  // The element of a tensor whose rows have so many parts.
  struct Point {
    Index sample, position, part, head, feature;
  };
  static Point point(const LayerView& l, Index element, Index parts) {
    const Index width = l.node.shape[1];
    const Index depth = width / l.node.options<AttentionOptions>().heads;
    const Index row = element / (parts * width);
    return {row / l.node.shape[0], row % l.node.shape[0], element / width % parts,
            element % width / depth, element % depth};
  }

  Estimate log_sum(Index query) const {
    std::vector<double> scores(seen_by(query));
    for (Index key = 0; key < std::ssize(scores); ++key) scores[key] = score(query, key);
    const double largest = std::ranges::max(scores);
    double total = 0;
    for (const double one : scores) total += std::exp(one - largest);
    return {largest + std::log(total), 1 + largest * largest, std::ssize(scores)};
  }

  Estimate output(Index query, Index feature) const {
    const double* values = input(kValues);
    return sum_of(seen_by(query), [&](Index key) {
      return probability(query, key) * values[key * depth_ + feature];
    });
  }

  Estimate gradient(const Point& at) const {
    const double* dy = matrix(l_.ids.output_gradient, 1, 0);
    const double* y = matrix(l_.ids.output, 1, 0);
    const double* values = input(kValues);
    const double* others = input(at.part == kQueries ? kKeys : kQueries);
    Estimate sum;
    for (Index other = 0; other < length_; ++other) {
      const Index query = at.part == kQueries ? at.position : other;
      const Index key = at.part == kQueries ? other : at.position;
      if (key >= seen_by(query)) continue;
      if (at.part == kValues) {
        sum.add(probability(query, key) * dy[query * depth_ + at.feature]);
        continue;
      }
      const double factor = probability(query, key) * others[other * depth_ + at.feature] * scale();
      const Estimate own = dot(dy, query, values, key);
      const Estimate mean = dot(dy, query, y, query);
      sum.add(factor * (own.value - mean.value));
      sum.squares += factor * factor * (own.squares + mean.squares);
    }
    return sum;
  }

 private:
  const double* matrix(TensorId tensor, Index parts, Index part) const {
    const Channels heads{l_.graph.batch * length_, parts * options_.heads, depth_};
    const Index count = length_ * depth_;
    return l_.tensors.slice(tensor, heads, part * options_.heads + head_, sample_ * count, count)
        .data();
  }
  const double* input(Part part) const { return matrix(l_.input(), kParts, part); }

  Estimate dot(const double* left, Index row, const double* right, Index other) const {
    l_.tensors.charge(depth_);
    return sum_of(depth_,
                  [&](Index i) { return left[row * depth_ + i] * right[other * depth_ + i]; });
  }

  Index seen_by(Index query) const { return options_.causal ? query + 1 : length_; }
  double scale() const { return 1 / std::sqrt(static_cast<double>(depth_)); }
  double score(Index query, Index key) const {
    return dot(input(kQueries), query, input(kKeys), key).value * scale();
  }
  double probability(Index query, Index key) const {
    return std::exp(score(query, key) -
                    l_.saved(0, (sample_ * options_.heads + head_) * length_ + query));
  }

  const LayerView& l_;
  AttentionOptions options_;
  Index sample_;
  Index head_;
  Index length_;
  Index depth_;
};

Estimate attention_output(const LayerView& l, Index element) {
  const Head::Point at = Head::point(l, element, 1);
  return Head(l, at.sample, at.head).output(at.position, at.feature);
}

Estimate attention_gradient(const LayerView& l, Index element) {
  const Head::Point at = Head::point(l, element, kParts);
  return Head(l, at.sample, at.head).gradient(at);
}

Estimate attention_log_sum(const LayerView& l, Index element) {
  const Index heads = l.node.options<AttentionOptions>().heads;
  const Index head = element / l.node.shape[0];
  return Head(l, head / heads, head % heads).log_sum(element % l.node.shape[0]);
}

std::string call_attention(const PytorchCall& c) {
  const auto& options = c.node.options<AttentionOptions>();
  return fmt::format(
      "F.scaled_dot_product_attention(*{}.unflatten(2, (3, {}, -1)).permute(2, 0, 3, 1, 4){})"
      ".transpose(1, 2).flatten(2)",
      c.x, options.heads, options.causal ? ", is_causal=True" : "");
}

}  // namespace

LayerDefinitions attention_layer() {
  return {{"dot_product_attention",
           build_attention,
           {attention_output, attention_gradient, {}, {attention_log_sum}},
           {call_attention}}};
}

}  // namespace shakedown
