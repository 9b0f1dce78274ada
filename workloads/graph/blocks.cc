#include "workloads/graph/blocks.h"

#include <fmt/format.h>

#include "base/errors.h"
#include "base/text.h"
#include "workloads/graph/layers.h"
#include "workloads/graph/resnet.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kMostEncoderLayers = kMaxLayers / 10;

// With the names of PyTorch's TransformerEncoder.
class Expansion {
 public:
  Expansion(const pb::Layer& block, const Node& source, std::uint32_t heads)
      : width_(static_cast<std::uint32_t>(source.shape.back())) {
    const std::string kind = kind_name(block);
    if (source.shape.size() != 2 || source.shape[1] > kMaxDimension / 4) {
      throw SpecError(kind, fmt::format("needs [T, F] but reads {} from {}",
                                        format_dims(source.shape), quote(source.name)));
    }
    if (heads == 0 || width_ % heads != 0)
      throw SpecError(kind + ".heads", fmt::format("must divide the {} features", width_));
    block.has_attention() ? attention(block.name(), block.attention())
                          : encoder(block.name(), block.transformer(), source.name);
    *layers_.front().mutable_from() = block.from();
  }

  const std::vector<pb::Layer>& layers() const { return layers_; }

 private:
  // The output projection has the layer's own name.
  void attention(const std::string& name, const pb::Layer::Attention& spec) {
    layer(name + ".in_proj").mutable_linear()->set_out(3 * width_);
    *layer(name + ".heads").mutable_dot_product_attention() = spec;
    layer(name).mutable_linear()->set_out(width_);
  }

  void encoder(const std::string& name, const pb::Layer::Transformer& spec, std::string stream) {
    if (spec.layers() < 1 || spec.layers() > kMostEncoderLayers) {
      throw SpecError("transformer.layers",
                      fmt::format("needs a value from 1 to {}", kMostEncoderLayers));
    }
    if (spec.has_feedforward() && spec.feedforward() == 0)
      throw SpecError("transformer.feedforward", "must be at least 1");
    pb::Layer::Attention heads;
    heads.set_heads(spec.heads());
    heads.set_causal(spec.causal());
    for (std::uint32_t i = 0; i < spec.layers(); ++i) {
      const std::string prefix = fmt::format("{}.layers.{}.", name, i);
      layer(prefix + "norm1").mutable_layer_norm();
      attention(prefix + "self_attn", heads);
      add_to(stream, prefix + "add1");
      layer(prefix + "norm2").mutable_layer_norm();
      layer(prefix + "linear1")
          .mutable_linear()
          ->set_out(spec.has_feedforward() ? spec.feedforward() : 4 * width_);
      layer(prefix + "gelu").mutable_gelu();
      layer(prefix + "linear2").mutable_linear()->set_out(width_);
      add_to(stream, prefix + "add2");
    }
  }

  void add_to(std::string& stream, const std::string& name) {
    const std::string branch = layers_.back().name();
    pb::Layer& sum = layer(name);
    sum.mutable_add();
    sum.add_from(stream);
    sum.add_from(branch);
    stream = name;
  }

  pb::Layer& layer(const std::string& name) {
    layers_.emplace_back().set_name(name);
    return layers_.back();
  }

  std::uint32_t width_;
  std::vector<pb::Layer> layers_;
};

}  // namespace

std::vector<pb::Layer> expand(const pb::Layer& layer, const Node& source) {
  if (!is_block(layer)) return {layer};
  if (layer.has_resnet()) return expand_resnet(layer);
  const std::uint32_t heads =
      layer.has_attention() ? layer.attention().heads() : layer.transformer().heads();
  return Expansion(layer, source, heads).layers();
}

}  // namespace shakedown
