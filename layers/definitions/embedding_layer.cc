#include "layers/definitions/definition.h"
#include "layers/kernels/embedding.h"

namespace shakedown {
namespace {

void build_embedding(NodeBuilder& b) {
  const auto& spec = b.layer.embedding();
  if (!b.source().is_input() || b.in().size() != 1)
    throw SpecError("",
                    "needs the model's input, as [T] token ids, but reads " + b.described_input());
  b.node.shape = {b.in()[0], dimension("out", spec.out())};
  const Dims table = {dimension("count", spec.count()), b.node.shape[1]};
  count_elements(table);
  b.node.parameters = {{b.node.name + ".weight", table, {0, std::sqrt(3.0)}}};
  b.node.parameters[0].is_table = true;
  b.node.layer_options = EmbeddingOptions{
      spec.has_padding() ? dimension("padding", spec.padding(), 0, table[0] - 1) : -1};
  b.node.backward_reads_input = true;
}

Estimate embedding_output(const LayerView& l, Index element) {
  const Index width = l.out().count;
  const auto id = static_cast<Index>(l.x(element / width));
  if (id < 0 || id >= l.node.parameters[0].dims[0]) return {.ambiguous = true};
  return Estimate().add(l.weight(id * width + element % width));
}

Estimate embedding_gradient(const LayerView& l, Index element) {
  const std::vector<double>& dy = l.dy_channel(element % l.out().count);
  const Index id = element / l.out().count;
  if (id == l.node.options<EmbeddingOptions>().padding) return {};
  return sum_of(std::ssize(dy),
                [&](Index i) { return static_cast<Index>(l.x(i)) == id ? dy[i] : 0; });
}

std::string embedding_module(const Graph& /*graph*/, const Node& node) {
  const Index padding = node.options<EmbeddingOptions>().padding;
  return fmt::format("nn.Embedding({}{})", fmt::join(node.parameters[0].dims, ", "),
                     padding < 0 ? "" : fmt::format(", padding_idx={}", padding));
}

}  // namespace

LayerDefinitions embedding_layer() {
  return {{.name = "embedding",
           .build = build_embedding,
           .reference = {embedding_output, nullptr, {embedding_gradient}},
           .pytorch = {call_module, embedding_module},
           .width_field = pb::Layer::Embedding::kOutFieldNumber}};
}

}  // namespace shakedown
