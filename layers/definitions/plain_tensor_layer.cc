// The layers whose tensors the workload lists: a parameter that is its own output, a stand-in for a
// module that no layer expresses, and tensors that nothing reads.
#include "layers/definitions/images.h"
#include "layers/kernels/moves.h"
#include "layers/kernels/opaque.h"

namespace shakedown {
namespace {

using TensorMessages = google::protobuf::RepeatedPtrField<pb::Layer::Tensor>;

std::vector<Parameter> read_tensors(const std::string& list, const TensorMessages& tensors) {
  std::vector<Parameter> read;
  for (const pb::Layer::Tensor& tensor : tensors) {
    const std::string field = fmt::format("{}[{}]", list, read.size());
    check_tensor_name(field + ".name", tensor.name());
    read.push_back({tensor.name(), read_dims(field + ".shape", tensor.shape()), {0, 0.25}});
  }
  return read;
}

void build_parameter(NodeBuilder& b) {
  b.node.shape = read_dims("shape", b.layer.parameter().shape());
  b.node.layer_options = in_one_piece(b.node.shape);
  b.node.parameters = {{b.node.name, b.node.shape, {0, 1}, true}};
}

void build_opaque(NodeBuilder& b) {
  b.node.shape = read_dims("shape", b.layer.opaque().shape());
  b.node.parameters = read_tensors("parameters", b.layer.opaque().parameters());
  b.node.buffers = read_tensors("buffers", b.layer.opaque().buffers());
  b.node.backward_reads_output = true;
}

void build_unused(NodeBuilder& b) {
  b.node.shape = b.in();
  b.node.layer_options = in_one_piece(b.in());
  b.node.parameters = read_tensors("parameters", b.layer.unused().parameters());
  b.node.buffers = read_tensors("buffers", b.layer.unused().buffers());
  if (!b.node.declares_tensors()) throw SpecError("", "needs parameters or buffers");
}

Estimate parameter_output(const LayerView& l, Index element) {
  return Estimate().add(
      l.weight(change_order(l, l.node, element, false) % count_elements(l.node.shape)));
}

Estimate parameter_gradient(const LayerView& l, Index element) {
  return sum_of(l.graph.batch, [&](Index sample) {
    return l.dy(change_order(l, l.node, sample * count_elements(l.node.shape) + element, true));
  });
}

Estimate opaque_output(const LayerView& l, Index element) {
  Estimate sum;
  const std::size_t inputs = l.node.inputs.size();
  for (std::size_t k = 0; const Fold& fold : folds_of(l.graph, l.node)) {
    const TensorId values = k < inputs ? l.input(k) : l.ids.uses[k - inputs].working;
    const Index first = k++ < inputs ? element / fold.outputs * fold.values : 0;
    for (Index t = element % fold.outputs; t < fold.pairs; t += fold.outputs)
      sum.add(fold.weight * l.tensors.at(values, first + t % fold.values));
  }
  sum.value = kOpaqueBound * std::tanh(sum.value / kOpaqueBound);
  return sum;
}

Estimate fold_gradient(const LayerView& l, std::size_t which, Index element) {
  const Fold fold = folds_of(l.graph, l.node)[which];
  Estimate sum;
  for (Index k = 0; k < fold.sharers; ++k) {
    for (Index t = element % fold.values; t < fold.pairs; t += fold.values) {
      const Index i = (element / fold.values + k) * fold.outputs + t % fold.outputs;
      sum.add(fold.weight * l.dy(i))
          .add(-fold.weight * l.dy(i) * std::pow(l.y(i) / kOpaqueBound, 2));
    }
  }
  return sum;
}

Estimate opaque_input_gradient(const LayerView& l, Index element) {
  return fold_gradient(l, l.which, element);
}

Estimate opaque_parameter_gradient(const LayerView& l, Index element) {
  return fold_gradient(l, l.node.inputs.size() + l.which, element);
}

Estimate unused_output(const LayerView& l, Index i) { return Estimate().add(l.x(i)); }
Estimate unused_gradient(const LayerView& l, Index i) { return Estimate().add(l.dy(i)); }
Estimate no_gradient(const LayerView& /*layer*/, Index /*element*/) { return {}; }

constexpr const char* kTensorsClass = R"(
class Tensors(nn.Module):
    """Holds parameters and buffers. Called, it stands in for a module with an output of that shape."""

    def __init__(self, parameters, buffers):
        super().__init__()
        self.count = len(parameters)
        for i, shape in enumerate(parameters):
            self.register_parameter(f"p{i}", nn.Parameter(torch.randn(shape) / 4))
        for i, shape in enumerate(buffers):
            self.register_buffer(f"b{i}", torch.randn(shape))

    def forward(self, shape, *inputs):
        size = torch.Size(shape).numel()

        def fold(rows, others):
            rows = F.pad(rows, (0, -rows.shape[1] % size)).unflatten(1, (-1, size))
            return rows.sum(1) / (rows.shape[1] * others) ** 0.5

        total = 0
        for x in (x.flatten(1) for x in inputs):
            total = total + fold(x.repeat(1, -(-size // x.shape[1]))[:, : max(size, x.shape[1])], len(inputs))
        for i in range(self.count):
            total = total + fold(getattr(self, f"p{i}").reshape(1, -1), self.count)
        return 4 * torch.tanh(total / 4).view(-1, *shape)

)";

std::string python_tuple(const Dims& dims) {
  return fmt::format("({}{})", fmt::join(dims, ", "), dims.size() == 1 ? "," : "");
}

std::string python_shapes(const std::vector<Parameter>& tensors) {
  std::vector<std::string> each(tensors.size());
  std::ranges::transform(tensors, each.begin(), python_tuple, &Parameter::dims);
  return fmt::format("[{}]", fmt::join(each, ", "));
}

std::string tensors_module(const Graph& /*graph*/, const Node& node) {
  return fmt::format("Tensors({}, {})", python_shapes(node.parameters),
                     python_shapes(node.buffers));
}

std::string call_parameter(const PytorchCall& c) {
  return fmt::format("{}.p0.expand(len(x), {})", c.module, fmt::join(c.node.shape, ", "));
}

std::string call_opaque(const PytorchCall& c) {
  return fmt::format("{}({}, {})", c.module, python_tuple(c.node.shape), fmt::join(c.inputs, ", "));
}

std::string call_unused(const PytorchCall& c) { return c.x; }

}  // namespace

LayerDefinitions plain_tensor_layer() {
  return {{.name = "parameter",
           .build = build_parameter,
           .reference = {parameter_output, nullptr, {parameter_gradient}},
           .pytorch = {call_parameter, tensors_module, kTensorsClass, "p0"},
           .inputs = Inputs::none,
           .chooses_layout = true},
          {.name = "opaque",
           .build = build_opaque,
           .reference = {opaque_output, opaque_input_gradient, {opaque_parameter_gradient}},
           .pytorch = {call_opaque, tensors_module, kTensorsClass},
           .inputs = Inputs::one_or_more,
           .chooses_layout = true,
           .shares_all_tensors = true},
          {.name = "unused",
           .build = build_unused,
           .reference = {unused_output, unused_gradient, {no_gradient}},
           .pytorch = {call_unused, tensors_module, kTensorsClass},
           .shares_all_tensors = true}};
}

}  // namespace shakedown
