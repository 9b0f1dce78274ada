// The blocks that language models are made of. A block's last projection has the block's own name.
#include <fmt/format.h>

#include "base/errors.h"
#include "base/text.h"
#include "workloads/graph/expansion.h"
#include "workloads/graph/node_builder.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kMostEncoderLayers = kMaxLayers / 10;
constexpr std::uint32_t kMostLlamaLayers = kMaxLayers / 16;
constexpr double kLlamaRotaryBase = 500'000;  // That of Llama 3.

class TransformerExpansion : public Expansion {
 public:
  TransformerExpansion(const pb::Layer& block, const Node& source)
      : kind_(kind_name(block)),
        width_(static_cast<std::uint32_t>(source.shape.back())),
        stream_(source.name) {
    const bool attends = !block.has_swiglu() && !block.has_experts();
    if (source.is_image() || (attends && source.shape.size() != 2) || width_ > kMaxDimension / 4) {
      throw SpecError(kind_,
                      fmt::format("needs {}[T, F] but reads {} from {}", attends ? "" : "[F] or ",
                                  format_dims(source.shape), quote(source.name)));
    }
    if (block.from_size() > (block.has_attention() ? 2 : 1)) {
      throw SpecError("from", kind_ + (block.has_attention() ? " reads one layer, or two"
                                                             : " reads exactly one layer"));
    }
    const std::string& name = block.name();
    if (block.has_attention()) {
      block.from_size() == 2 ? cross_attention(name, block.attention(), block.from(1))
                             : attention(name, block.attention(), {});
    }
    if (block.has_transformer()) encoder(name, block.transformer());
    if (block.has_swiglu()) swiglu(name, half_size("hidden", block.swiglu().hidden()));
    if (block.has_experts()) experts(name, block.experts(), source.name);
    if (block.has_llama()) llama(name, block.llama());
    if (!block.from().empty()) layers.front().add_from(block.from(0));
  }

 private:
  std::uint32_t half_size(const std::string& field, std::uint32_t value) const {
    return dimension(kind_ + "." + field, value, 1, kMaxDimension / 2);
  }

  pb::Layer& linear(const std::string& name, std::uint32_t out, bool bias) {
    pb::Layer::Linear& spec = *layer(name).mutable_linear();
    spec.set_out(out);
    if (!bias) spec.set_bias(false);
    return layers.back();
  }

  pb::Layer& reading(pb::Layer& added, const std::vector<std::string>& inputs) {
    added.mutable_from()->Assign(inputs.begin(), inputs.end());
    return added;
  }

  // Returns the features of a head.
  std::uint32_t check_heads(const pb::Layer::Attention& spec) const {
    if (spec.heads() == 0 || width_ % spec.heads() != 0)
      throw SpecError(kind_ + ".heads", fmt::format("must divide the {} features", width_));
    if (kv_heads(spec) == 0 || spec.heads() % kv_heads(spec) != 0)
      throw SpecError(kind_ + ".kv_heads", fmt::format("must divide the {} heads", spec.heads()));
    return width_ / spec.heads();
  }

  static std::uint32_t kv_heads(const pb::Layer::Attention& spec) {
    return spec.has_kv_heads() ? spec.kv_heads() : spec.heads();
  }
  static bool has_bias(const pb::Layer::Attention& spec) { return !spec.has_bias() || spec.bias(); }

  // A projection to so many heads, of which `rotary` turns the first few.
  std::string project(const std::string& name, const std::string& rotary_name,
                      const pb::Layer::Attention& spec, std::uint32_t heads, std::uint32_t turned) {
    const std::uint32_t depth = check_heads(spec);
    linear(name, heads * depth, has_bias(spec));
    if (!spec.rotary()) return last();
    pb::Layer::Rotary& rotary = *layer(rotary_name).mutable_rotary();
    rotary.set_depth(depth);
    rotary.set_heads(turned);
    return last();
  }

  void attend(const std::string& name, pb::Layer::Attention spec,
              const std::vector<std::string>& inputs) {
    const bool bias = has_bias(spec);
    spec.clear_rotary();
    spec.clear_bias();
    *reading(layer(name + ".heads"), inputs).mutable_dot_product_attention() = spec;
    linear(name, width_, bias);
  }

  void attention(const std::string& name, const pb::Layer::Attention& spec,
                 std::optional<double> base) {
    const std::uint32_t turned = spec.heads() + kv_heads(spec);
    project(name + ".in_proj", name + ".rotary", spec, turned + kv_heads(spec), turned);
    if (base) layers.back().mutable_rotary()->set_base(*base);
    attend(name, spec, {});
  }

  void cross_attention(const std::string& name, const pb::Layer::Attention& spec,
                       const std::string& memory) {
    const std::string queries =
        project(name + ".q_proj", name + ".q_rotary", spec, spec.heads(), spec.heads());
    const std::size_t next = layers.size();
    const std::string others =
        project(name + ".kv_proj", name + ".k_rotary", spec, 2 * kv_heads(spec), kv_heads(spec));
    layers[next].add_from(memory);
    attend(name, spec, {queries, others});
  }

  void swiglu(const std::string& name, std::uint32_t hidden) {
    linear(name + ".gate_up_proj", 2 * hidden, false);
    layer(name + ".gate").mutable_gated_silu();
    linear(name, width_, false);
  }

  // The router stays in bf16, as it does in training.
  void experts(const std::string& name, const pb::Layer::Experts& spec, const std::string& input) {
    const std::string router = name + ".router";
    const std::string choice = name + ".choice";
    const std::int64_t count = dimension(kind_ + (kind_ == "llama" ? ".experts" : ".count"),
                                         spec.count(), 1, kMostExperts);
    linear(router, count, false).mutable_linear()->set_fp8(false);
    layer(choice).mutable_top_k()->set_top(dimension(kind_ + ".top", spec.top(), 1, count));
    reading(layer(name + ".dispatch"), {input, choice}).mutable_dispatch();
    const auto product = [&](const std::string& part, std::uint32_t out) {
      const std::string rows = last();
      reading(layer(name + part), {rows, choice}).mutable_grouped_linear()->set_out(out);
    };
    product(".gate_up_proj", 2 * half_size("hidden", spec.hidden()));
    layer(name + ".gate").mutable_gated_silu();
    product(".down_proj", width_);
    const std::string rows = last();
    pb::Layer::Combine& combine = *reading(layer(name), {rows, router, choice}).mutable_combine();
    if (spec.has_normalize()) combine.set_normalize(spec.normalize());
  }

  // With the names of PyTorch's TransformerEncoder.
  void encoder(const std::string& name, const pb::Layer::Transformer& spec) {
    pb::Layer::Attention heads;
    heads.set_heads(spec.heads());
    heads.set_causal(spec.causal());
    check_heads(heads);
    dimension("transformer.layers", spec.layers(), 1, kMostEncoderLayers);
    if (spec.has_feedforward() && spec.feedforward() == 0)
      throw SpecError("transformer.feedforward", "must be at least 1");
    for (std::uint32_t i = 0; i < spec.layers(); ++i) {
      const std::string path = fmt::format("{}.layers.{}.", name, i);
      layer(path + "norm1").mutable_layer_norm();
      attention(path + "self_attn", heads, {});
      add_to_stream(path + "add1");
      layer(path + "norm2").mutable_layer_norm();
      linear(path + "linear1", spec.has_feedforward() ? spec.feedforward() : 4 * width_, true);
      layer(path + "gelu").mutable_gelu();
      linear(path + "linear2", width_, true);
      add_to_stream(path + "add2");
    }
  }

  // With the names of Hugging Face's modules.
  void llama(const std::string& name, const pb::Layer::Llama& spec) {
    dimension("llama.layers", spec.layers(), 1, kMostLlamaLayers);
    if (spec.has_top() && !spec.has_experts()) throw SpecError("llama.top", "needs experts");
    pb::Layer::Attention heads;
    heads.set_heads(spec.heads());
    if (spec.has_kv_heads()) heads.set_kv_heads(spec.kv_heads());
    heads.set_causal(true);
    heads.set_rotary(true);
    heads.set_bias(false);
    pb::Layer::Experts mlp;
    mlp.set_count(spec.experts());
    mlp.set_top(spec.has_top() ? spec.top() : std::min(spec.experts(), 2U));
    mlp.set_hidden(
        half_size("feedforward", spec.has_feedforward() ? spec.feedforward() : width_ * 7 / 2));
    for (std::uint32_t i = 0; i < spec.layers(); ++i) {
      const std::string path = fmt::format("{}.layers.{}.", name, i);
      layer(path + "input_layernorm").mutable_rms_norm();
      attention(path + "self_attn", heads, kLlamaRotaryBase);
      add_to_stream(path + "add1");
      layer(path + "post_attention_layernorm").mutable_rms_norm();
      spec.has_experts() ? experts(path + "mlp", mlp, last()) : swiglu(path + "mlp", mlp.hidden());
      add_to_stream(path + "add2");
    }
  }

  void add_to_stream(const std::string& name) {
    add(name, stream_, last());
    stream_ = name;
  }

  std::string kind_;
  std::uint32_t width_;
  std::string stream_;  // The latest sum of the residual connections.
};

}  // namespace

std::vector<pb::Layer> expand_transformer_block(const pb::Layer& block, const Node& source) {
  return TransformerExpansion(block, source).layers;
}

}  // namespace shakedown
