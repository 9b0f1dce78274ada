#include "layers/definitions/definition.h"
#include "layers/kernels/rotary.h"

namespace shakedown {
namespace {

void build_rotary(NodeBuilder& b) {
  const auto& spec = b.layer.rotary();
  if (b.in().size() != 2) throw SpecError("", "needs [T, F] but reads " + b.described_input());
  b.node.shape = b.in();
  RotaryOptions options{dimension("depth", spec.depth(), 2, kMostRotaryDepth)};
  if (options.depth % 2 != 0 || b.in()[1] % options.depth != 0) {
    throw SpecError("depth", fmt::format("is {}, but must be even and divide the {} features",
                                         options.depth, b.in()[1]));
  }
  const Index heads = b.in()[1] / options.depth;
  options.turned = spec.has_heads() ? dimension("heads", spec.heads(), 1, heads) : heads;
  if (spec.frequencies().empty()) {
    options.base = spec.has_base() ? spec.base() : 10'000;
    if (positive("base", options.base) < 1) throw SpecError("base", "must be at least 1");
  } else if (spec.has_base() || spec.frequencies_size() != options.depth / 2) {
    throw SpecError("frequencies", fmt::format("needs {} numbers, and no base", options.depth / 2));
  }
  for (int i = 0; i < options.depth / 2; ++i) {
    const double frequency =
        options.base > 0 ? std::pow(options.base, -2.0 * i / static_cast<double>(options.depth))
                         : spec.frequencies(i);
    if (std::isnan(frequency) || std::abs(frequency) > 8)
      throw SpecError("frequencies", "needs numbers from -8 to 8");
    options.frequencies.at(i) = frequency;
  }
  b.node.layer_options = options;
}

Estimate turned(const LayerView& l, TensorId tensor, Index element, double direction) {
  const auto& options = l.node.options<RotaryOptions>();
  const Index width = l.node.shape[1];
  const Index half = options.depth / 2;
  const double own = l.tensors.at(tensor, element);
  if (element % width / options.depth >= options.turned) return Estimate().add(own);
  const double angle = direction * static_cast<double>(element / width % l.node.shape[0]) *
                       options.frequencies.at(element % half);
  const double other = element % options.depth < half ? -l.tensors.at(tensor, element + half)
                                                      : l.tensors.at(tensor, element - half);
  return Estimate().add(own * std::cos(angle)).add(other * std::sin(angle));
}

Estimate rotary_output(const LayerView& l, Index i) { return turned(l, l.input(), i, 1); }
Estimate rotary_gradient(const LayerView& l, Index i) {
  return turned(l, l.ids.output_gradient, i, -1);
}

constexpr const char* kRotateFunction = R"(
def rotate(x, heads, frequencies):
    """Rotary positions in the first so many heads."""
    frequencies = torch.tensor(frequencies, dtype=torch.float64, device=x.device)
    angles = torch.arange(x.shape[1], device=x.device)[:, None, None] * frequencies
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    x = x.unflatten(2, (-1, 2 * len(frequencies)))
    a, b = x[:, :, :heads].chunk(2, 3)
    turned = torch.cat((a * cos - b * sin, b * cos + a * sin), 3)
    return torch.cat((turned, x[:, :, heads:]), 2).flatten(2)

)";

std::string call_rotary(const PytorchCall& c) {
  const auto& [depth, heads, base, frequencies] = c.node.options<RotaryOptions>();
  return fmt::format(
      "rotate({}, {}, [{}])", c.x, heads,
      base > 0 ? fmt::format("{0} ** (-i / {1}) for i in range({1})", base, depth / 2)
               : fmt::format(
                     "{}", fmt::join(frequencies.begin(), frequencies.begin() + depth / 2, ", ")));
}

}  // namespace

LayerDefinitions rotary_layer() {
  return {{.name = "rotary",
           .build = build_rotary,
           .reference = {rotary_output, rotary_gradient},
           .pytorch = {.call = call_rotary, .helper = kRotateFunction},
           .reads_back_results = true}};
}

}  // namespace shakedown
