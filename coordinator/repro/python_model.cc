#include "coordinator/repro/python_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <set>
#include <sstream>

namespace shakedown {
namespace {

// Python's keywords, and the attributes of nn.Module.
constexpr const char* kReserved =
    "False None True and as assert async await break class continue def del elif else except "
    "finally for from global if import in is lambda nonlocal not or pass raise return try while "
    "with yield T_destination add_module apply bfloat16 buffers call_super_init children compile "
    "cpu cuda double dump_patches eval extra_repr float forward half ipu load_state_dict modules "
    "mtia parameters requires_grad_ share_memory state_dict to to_empty train training type xpu "
    "zero_grad";

std::string identifier(std::string name) {
  for (char& letter : name) {
    if (static_cast<unsigned char>(letter) > 127 || std::isalnum(letter) == 0) letter = '_';
  }
  const bool method =
      std::ranges::any_of(std::array{"get_", "set_", "named_", "register_"},
                          [&](const char* start) { return name.starts_with(start); });
  return std::isalpha(name[0]) == 0 || method ? "layer_" + name : name;
}

std::string pair(const Extent& extent) {
  return extent.height == extent.width ? std::to_string(extent.height)
                                       : fmt::format("({}, {})", extent.height, extent.width);
}

std::string window_of(const Node& node, const Extent& usual_stride) {
  const Window& window = node.window;
  std::string text = "kernel_size=" + pair(window.kernel);
  if (pair(window.stride) != pair(usual_stride)) text += ", stride=" + pair(window.stride);
  if (pair(window.padding) != "0") text += ", padding=" + pair(window.padding);
  return text;
}

std::vector<int> with_parameters(const Graph& graph) {
  std::vector<int> nodes = graph.declaration_order;
  std::erase_if(nodes, [&](int node) { return graph.nodes[node].parameters.empty(); });
  return nodes;
}

}  // namespace

PythonModel::PythonModel(const Graph& graph) : graph_(graph) {
  std::set<std::string> taken;
  std::istringstream words(kReserved);
  for (std::string word; words >> word;) taken.insert(word);
  for (const Node& node : graph.nodes) {
    std::string name = identifier(node.name);
    while (!taken.insert(name).second) name += "_";
    names_.push_back(name);
  }
}

std::vector<std::string> PythonModel::declarations() const {
  std::vector<std::string> lines;
  for (const int node : with_parameters(graph_))
    lines.push_back(fmt::format("self.{} = nn.{}", names_[node], module_of(graph_.nodes[node])));
  return lines;
}

// A module that is taken out and put back comes last.
std::vector<std::string> PythonModel::redeclare_as(const Graph& other) const {
  const std::vector<int> wanted = with_parameters(other);
  auto first_moved = wanted.begin();
  for (const int node : with_parameters(graph_)) {
    if (first_moved != wanted.end() && node == *first_moved) ++first_moved;
  }
  std::vector<std::string> lines;
  for (; first_moved != wanted.end(); ++first_moved)
    lines.push_back(fmt::format("self.{0} = self._modules.pop(\"{0}\")", names_[*first_moved]));
  return lines;
}

std::string PythonModel::module_of(const Node& node) const {
  const Dims& in = graph_.input_shape(node);
  const Dims& weight = node.parameters[0].dims;
  const char* bias = node.has_bias() ? "" : ", bias=False";
  const Recurrence& size = node.recurrence;
  switch (node.kind) {
    case LayerKind::conv2d:
      return fmt::format("Conv2d({}, {}, {}{}{})", in[0], weight[0], window_of(node, {1, 1}),
                         node.groups > 1 ? fmt::format(", groups={}", node.groups) : "", bias);
    case LayerKind::linear: return fmt::format("Linear({}, {}{})", weight[1], weight[0], bias);
    case LayerKind::batch_norm:
      return fmt::format("BatchNorm{}d({})", in.size() == 3 ? 2 : 1, weight[0]);
    case LayerKind::layer_norm: return fmt::format("LayerNorm({})", weight[0]);
    case LayerKind::embedding: return fmt::format("Embedding({}, {})", weight[0], weight[1]);
    case LayerKind::lstm:
      return fmt::format("LSTM({}, {}{}, batch_first=True{})", in[1], size.hidden,
                         size.layers > 1 ? fmt::format(", num_layers={}", size.layers) : "",
                         size.directions == 2 ? ", bidirectional=True" : "");
    default: throw std::logic_error("no PyTorch module for " + node.kind_name);
  }
}

// A result that only the next layer reads is `x`; the others are named after their layers.
std::vector<std::string> PythonModel::forward() const {
  const int last = static_cast<int>(graph_.nodes.size()) - 2;
  std::vector<std::string> variables(last + 1, "x");
  for (int node = 1; node <= last; ++node) {
    for (const int input : graph_.nodes[node].inputs) {
      if (input + 1 < node) variables[input] = names_[input] + "_out";
    }
  }
  std::vector<std::string> lines;
  if (variables[0] != "x") lines.push_back(variables[0] + " = x");
  for (int node = 1; node <= last; ++node) {
    std::vector<std::string> inputs;
    for (const int input : graph_.nodes[node].inputs) inputs.push_back(variables[input]);
    lines.push_back((node == last ? "return " : variables[node] + " = ") + call(node, inputs));
  }
  return lines;
}

std::string PythonModel::call(int index, const std::vector<std::string>& inputs) const {
  const Node& node = graph_.nodes[index];
  const std::string& x = inputs[0];
  const std::string module = "self." + names_[index];
  const bool image = node.shape.size() == 3;
  switch (node.kind) {
    case LayerKind::conv2d:
    case LayerKind::linear:
    case LayerKind::batch_norm:
    case LayerKind::embedding: return fmt::format("{}({})", module, x);
    case LayerKind::layer_norm:
      return image ? fmt::format("{}({}.movedim(1, -1)).movedim(-1, 1)", module, x)
                   : fmt::format("{}({})", module, x);
    case LayerKind::lstm: return fmt::format("{}({})[0]", module, x);
    case LayerKind::attention:
      return fmt::format(
          "F.scaled_dot_product_attention(*{}.unflatten(2, (3, {}, -1)).permute(2, 0, 3, 1, 4){})"
          ".transpose(1, 2).flatten(2)",
          x, node.heads, node.causal ? ", is_causal=True" : "");
    case LayerKind::max_pool:
    case LayerKind::avg_pool:
      return fmt::format("F.{}2d({}, {})", node.kind_name, x, window_of(node, node.window.kernel));
    case LayerKind::global_avg_pool: return fmt::format("F.adaptive_avg_pool2d({}, 1)", x);
    case LayerKind::relu:
    case LayerKind::tanh:
    case LayerKind::sigmoid:
    case LayerKind::gelu:
    case LayerKind::mish: return fmt::format("F.{}({})", node.kind_name, x);
    case LayerKind::softmax: return fmt::format("F.softmax({}, dim={})", x, image ? 1 : -1);
    case LayerKind::dropout: return fmt::format("F.dropout({}, {})", x, node.probability);
    case LayerKind::flatten: return x + ".flatten(1)";
    case LayerKind::add: return fmt::format("{}", fmt::join(inputs, " + "));
    case LayerKind::mul: return fmt::format("{}", fmt::join(inputs, " * "));
    case LayerKind::concat:
      return fmt::format("torch.cat([{}], dim={})", fmt::join(inputs, ", "), image ? 1 : -1);
    case LayerKind::drill:
    case LayerKind::input:
    case LayerKind::loss: break;
  }
  throw std::logic_error("no PyTorch form for " + node.kind_name);
}

}  // namespace shakedown
