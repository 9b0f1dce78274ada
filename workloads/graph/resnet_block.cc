#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "workloads/graph/expansion.h"

namespace shakedown {
namespace {

struct Variant {
  std::uint32_t depth;
  bool bottleneck;
  std::array<int, 4> blocks;
};

constexpr std::array kVariants = {
    Variant{18, false, {2, 2, 2, 2}},  Variant{34, false, {3, 4, 6, 3}},
    Variant{50, true, {3, 4, 6, 3}},   Variant{101, true, {3, 4, 23, 3}},
    Variant{152, true, {3, 8, 36, 3}},
};

// With torchvision's names.
class ResnetExpansion : public Expansion {
 public:
  ResnetExpansion(const pb::Layer& block, const Variant& variant) : Expansion{block.name() + "."} {
    *conv("conv1", 64, 7, 2).mutable_from() = block.from();
    layer("bn1").mutable_batch_norm();
    layer("relu").mutable_relu();
    pb::Layer::Pool& pool = *layer("maxpool").mutable_max_pool();
    pool.add_kernel(3);
    pool.add_stride(2);
    pool.add_padding(1);
    for (int stage = 0; stage < 4; ++stage) {
      for (int i = 0; i < variant.blocks.at(stage); ++i) {
        residual(fmt::format("layer{}.{}.", stage + 1, i), variant.bottleneck, 64U << stage,
                 stage > 0 && i == 0 ? 2 : 1);
      }
    }
    layer("avgpool").mutable_global_avg_pool();
    layer("flatten").mutable_flatten();
    layer("fc").mutable_linear()->set_out(block.resnet().has_classes() ? block.resnet().classes()
                                                                       : 1000);
  }

 private:
  pb::Layer& conv(const std::string& name, std::uint32_t out, std::uint32_t kernel,
                  std::uint32_t stride) {
    pb::Layer::Conv2d& spec = *layer(name).mutable_conv2d();
    spec.set_out(out);
    spec.add_kernel(kernel);
    spec.add_stride(stride);
    spec.add_padding(kernel / 2);
    spec.set_bias(false);
    return layers.back();
  }

  // torchvision calls one ReLU module several times; its later calls get torch.fx's suffixes.
  void residual(const std::string& name, bool bottleneck, std::uint32_t width,
                std::uint32_t stride) {
    const std::uint32_t out = bottleneck ? 4 * width : width;
    std::string shortcut = last();
    conv(name + "conv1", width, bottleneck ? 1 : 3, bottleneck ? 1 : stride);
    layer(name + "bn1").mutable_batch_norm();
    layer(name + "relu").mutable_relu();
    conv(name + "conv2", width, 3, bottleneck ? stride : 1);
    layer(name + "bn2").mutable_batch_norm();
    if (bottleneck) {
      layer(name + "relu_1").mutable_relu();
      conv(name + "conv3", out, 1, 1);
      layer(name + "bn3").mutable_batch_norm();
    }
    const std::string branch = last();
    if (stride != 1 || channels_ != out) {
      conv(name + "downsample.0", out, 1, stride).add_from(shortcut);
      layer(name + "downsample.1").mutable_batch_norm();
      shortcut = last();
    }
    add(name + "add", branch, shortcut);
    layer(name + (bottleneck ? "relu_2" : "relu_1")).mutable_relu();
    channels_ = out;
  }

  std::uint32_t channels_ = 64;
};

}  // namespace

std::vector<pb::Layer> expand_resnet(const pb::Layer& block) {
  const auto* variant = std::ranges::find(kVariants, block.resnet().depth(), &Variant::depth);
  if (variant == kVariants.end()) throw SpecError("resnet.depth", "must be 18, 34, 50, 101 or 152");
  if (block.resnet().has_classes() && block.resnet().classes() == 0) {
    throw SpecError("resnet.classes", "must be at least 1");
  }
  return ResnetExpansion(block, *variant).layers;
}

}  // namespace shakedown
