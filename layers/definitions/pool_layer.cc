#include "layers/definitions/images.h"

namespace shakedown {
namespace {

void build_pool(NodeBuilder& b) {
  const auto& spec = b.layer.has_max_pool() ? b.layer.max_pool() : b.layer.avg_pool();
  b.need_image();
  const Extent kernel = read_extent("kernel", spec.kernel(), std::nullopt);
  const Extent padding = read_extent("padding", spec.padding(), Extent{}, 0);
  if (2 * padding.height > kernel.height || 2 * padding.width > kernel.width) {
    throw SpecError("padding", "must be at most half of the kernel");
  }
  slide(b, b.in()[0], {kernel, read_extent("stride", spec.stride(), kernel), padding});
  b.node.backward_reads_input = b.node.backward_reads_output = true;
}

void build_global_avg_pool(NodeBuilder& b) {
  b.need_image();
  slide(b, b.in()[0], {{b.in()[1], b.in()[2]}, {1, 1}, {}});
}

Estimate pool_output(const LayerView& l, Index element) {
  const Sliding s({l.graph, l.node});
  const Image::Point at = s.out.point(element);
  Estimate mean;
  double largest = -HUGE_VAL;
  for_each_pixel(s.covered_by(at.y, at.x), [&](Index y, Index x) {
    const double value = l.x(s.in.at(at.sample, at.channel, y, x));
    mean.add(value / static_cast<double>(s.taps()));
    largest = std::max(largest, value);
  });
  if (!l.node.is("max_pool")) return mean;
  return {largest, 0, mean.terms, !std::isfinite(mean.value)};
}

Estimate pool_input_gradient(const LayerView& l, Index element) {
  const Sliding s({l.graph, l.node});
  const Image::Point at = s.in.point(element);
  const bool averages = !l.node.is("max_pool");
  Estimate sum;
  for_each_pixel(s.covering(at.y, at.x), [&](Index out_y, Index out_x) {
    const double dy = l.dy(s.out.at(at.sample, at.channel, out_y, out_x));
    if (averages) {
      sum.add(dy / static_cast<double>(s.taps()));
      return;
    }
    int larger = 0;
    int unclear = 0;  // Which of equal maxima gets the gradient is a library's own choice.
    for_each_pixel(s.covered_by(out_y, out_x), [&](Index y, Index x) {
      const double other = l.x(s.in.at(at.sample, at.channel, y, x));
      larger += other > l.x(element) ? 1 : 0;
      unclear += other == l.x(element) ? 1 : 0;
      sum.ambiguous = sum.ambiguous || std::isnan(other);
    });
    sum.ambiguous = sum.ambiguous || (larger == 0 && unclear > 1);
    sum.add(larger == 0 ? dy : 0);
  });
  return sum;
}

std::string call_pool(const PytorchCall& c) {
  return fmt::format("F.{}2d({}, {})", c.node.kind_name, c.x,
                     window_arguments(c.node, c.node.options<Window>().kernel));
}

std::string call_global_avg_pool(const PytorchCall& c) {
  return fmt::format("F.adaptive_avg_pool2d({}, 1)", c.x);
}

}  // namespace

LayerDefinitions pool_layer() {
  const Formulas reference{pool_output, pool_input_gradient};
  const auto pool = [&](std::string_view name) {
    return LayerDefinition{.name = name,
                           .build = build_pool,
                           .reference = reference,
                           .pytorch = {call_pool},
                           .cudnn_counts_in_32_bits = true};
  };
  return {pool("max_pool"),
          pool("avg_pool"),
          {"global_avg_pool", build_global_avg_pool, reference, {call_global_avg_pool}}};
}

}  // namespace shakedown
