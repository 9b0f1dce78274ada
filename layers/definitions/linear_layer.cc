#include "layers/definitions/definition.h"
#include "layers/kernels/linear.h"

namespace shakedown {
namespace {

// See Fp8Operand for their order.
void add_fp8_copies(NodeBuilder& b) {
  using enum Saved::Use;
  const Index inputs = b.in().back();
  const Index outputs = b.node.shape.back();
  const Index rows = b.graph.elements(b.source()) / inputs;
  const auto add = [&](const std::string& name, Index height, Index width, bool forward) {
    const DType type = forward ? DType::f8 : DType::f8_e5m2;
    const Saved::Use kept = forward ? both_passes : backward_only;
    const std::string start = b.node.name + "." + name;
    b.node.saved.insert(
        b.node.saved.end(),
        {{start + ".fp8", count_elements({height, width}), type, forward ? forward_only : kept},
         {start + ".fp8_transposed", count_elements({width, padded_for_fp8(height)}), type, kept},
         {start + ".scale", 1, DType::f32, kept}});
  };
  add("input", rows, inputs, true);
  add("weight", outputs, inputs, true);
  add("output_grad", rows, outputs, false);
  b.node.fp8 = true;
  b.node.backward_reads_input = false;
}

void build_linear(NodeBuilder& b) {
  const auto& spec = b.layer.linear();
  if (b.source().is_image()) {
    throw SpecError("", fmt::format("needs [F] or [T, F] but reads {}; put a flatten before it, or "
                                    "use a conv2d of kernel 1 to act on each pixel",
                                    b.described_input()));
  }
  b.node.shape = b.in();
  b.node.shape.back() = dimension("out", spec.out());
  b.add_weights({b.node.shape.back(), b.in().back()}, !spec.has_bias() || spec.bias());
  const bool asks = b.graph.fp8 && (!spec.has_fp8() || spec.fp8());
  b.node.layer_options = LinearOptions{asks};
  if (asks && b.in().back() % kFp8Multiple == 0 && b.node.shape.back() % kFp8Multiple == 0)
    add_fp8_copies(b);
}

// In fp8 the products are checked against the 8-bit copies, and those against their sources.
struct Fp8Source {
  Fp8Source(const LayerView& l, std::size_t operand)
      : tensor(std::array{l.input(), l.ids.uses[0].working, l.ids.output_gradient}.at(operand)),
        width(operand == kFp8Gradient ? l.out().count : l.in().count),
        height(l.plan.tensors[tensor].elements / width),
        largest(operand == kFp8Gradient ? 57'344 : 448),
        step(operand == kFp8Gradient ? 0x1p-2 : 0x1p-3),
        smallest(operand == kFp8Gradient ? 0x1p-16 : 0x1p-9) {}

  TensorId tensor;
  Index width;
  Index height;
  double largest;  // These three describe the 8-bit type.
  double step;
  double smallest;
};

double fp8_scale(const LayerView& l, std::size_t operand) {
  return l.saved(static_cast<int>(operand) * kFp8Parts + kFp8Scale, 0);
}

Estimate fp8_copy(const LayerView& l, Index element) {
  const Fp8Source source(l, l.which / kFp8Parts);
  if (l.which % kFp8Parts == kFp8Transposed) {
    const Index row = element % padded_for_fp8(source.height);
    if (row >= source.height) return {};
    element = row * source.width + element / padded_for_fp8(source.height);
  }
  const double value = l.tensors.at(source.tensor, element) / fp8_scale(l, l.which / kFp8Parts);
  return {.value = value, .terms = 1, .slack = std::abs(value) * source.step + source.smallest};
}

// For a larger tensor, the copies still show a scale that is too small.
Estimate fp8_scale_of_source(const LayerView& l, Index /*element*/) {
  constexpr Index kMostElements = 1 << 20;
  const Fp8Source source(l, l.which / kFp8Parts);
  if (source.height * source.width > kMostElements) return {.ambiguous = true};
  double largest = kLeastFp8Range;
  for (Index i = 0; i < source.height * source.width; ++i)
    largest = std::max(largest, std::abs(l.tensors.at(source.tensor, i)));
  return {.value = largest / source.largest, .terms = 1};
}

// Of row i of one copy with row j of another.
Estimate fp8_product(const LayerView& l, int left, Index i, int right, Index j, Index length) {
  const double scale = fp8_scale(l, left / kFp8Parts) * fp8_scale(l, right / kFp8Parts);
  return sum_of(length, [&](Index k) {
    return scale * l.saved(left, i * length + k) * l.saved(right, j * length + k);
  });
}

Estimate linear_output(const LayerView& l, Index element) {
  const Index inputs = l.in().count;
  const Index row = element / l.out().count;
  const Index output = element % l.out().count;
  if (l.node.fp8) {
    return fp8_product(l, kFp8Input * kFp8Parts, row, kFp8Weight * kFp8Parts, output, inputs)
        .add(l.bias(output));
  }
  return sum_of(inputs,
                [&](Index i) { return l.x(row * inputs + i) * l.weight(output * inputs + i); })
      .add(l.bias(output));
}

Estimate linear_input_gradient(const LayerView& l, Index element) {
  const Index inputs = l.in().count;
  const Index outputs = l.out().count;
  if (l.node.fp8) {
    return fp8_product(l, kFp8Gradient * kFp8Parts, element / inputs,
                       kFp8Weight * kFp8Parts + kFp8Transposed, element % inputs, outputs);
  }
  const std::vector<double>& column =
      l.tensors.channel(l.ids.uses[0].working, {outputs, inputs, 1}, element % inputs);
  return sum_of(outputs, [&](Index k) { return l.dy(element / inputs * outputs + k) * column[k]; });
}

Estimate linear_weight_gradient(const LayerView& l, Index element) {
  if (l.node.fp8) {
    return fp8_product(l, kFp8Gradient * kFp8Parts + kFp8Transposed, element / l.in().count,
                       kFp8Input * kFp8Parts + kFp8Transposed, element % l.in().count,
                       padded_for_fp8(l.in().outer));
  }
  const std::vector<double>& dy = l.dy_channel(element / l.in().count);
  const std::vector<double>& in = l.x_channel(element % l.in().count);
  return sum_of(std::ssize(dy), [&](Index row) { return dy[row] * in[row]; });
}

constexpr const char* kFp8LinearClass = R"(
def to_fp8(x, kind):
    scale = x.abs().max().float().clamp(min=1e-30) / torch.finfo(kind).max
    return (x.float() / scale).to(kind), scale


def fp8_product(a, a_scale, b, b_scale, fast=False):
    rows, columns = a.contiguous(), b.contiguous().t()
    return torch._scaled_mm(rows, columns, a_scale, b_scale, out_dtype=torch.bfloat16, use_fast_accum=fast)


class Fp8Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        operands = (*to_fp8(x, torch.float8_e4m3fn), *to_fp8(weight, torch.float8_e4m3fn))
        context.save_for_backward(*operands)
        return fp8_product(*operands, fast=True)

    @staticmethod
    def backward(context, gradient):
        x, x_scale, weight, weight_scale = context.saved_tensors
        dy, scale = to_fp8(gradient, torch.float8_e5m2)
        return fp8_product(dy, scale, weight.t(), weight_scale), fp8_product(dy.t(), scale, x.t(), x_scale)


class Fp8Linear(nn.Linear):
    """Needs PyTorch 2.5 or later."""

    def forward(self, x):
        rows = x.flatten(0, -2).bfloat16()
        y = Fp8Product.apply(F.pad(rows, (0, 0, 0, -len(rows) % 16)), self.weight.bfloat16())
        y = y[: len(rows)].unflatten(0, x.shape[:-1])
        return y if self.bias is None else y + self.bias.bfloat16()

)";

std::string linear_module(const Graph& /*graph*/, const Node& node) {
  const Dims& weight = node.parameters[0].dims;
  return fmt::format("{}Linear({}, {}{})", node.fp8 ? "Fp8" : "nn.", weight[1], weight[0],
                     node.has_bias() ? "" : ", bias=False");
}

}  // namespace

LayerDefinitions linear_layer() {
  std::vector<Formula> copies;
  for (int operand = 0; operand < kFp8Operands; ++operand)
    copies.insert(copies.end(), {fp8_copy, fp8_copy, fp8_scale_of_source});
  return {{.name = "linear",
           .build = build_linear,
           .reference = {linear_output,
                         linear_input_gradient,
                         {linear_weight_gradient, bias_gradient},
                         copies},
           .pytorch = {.call = call_module, .module = linear_module, .fp8_helper = kFp8LinearClass},
           .width_field = pb::Layer::Linear::kOutFieldNumber}};
}

}  // namespace shakedown
