#include "coordinator/repro/python_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>
#include <sstream>

#include "workloads/graph/layer_definition.h"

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

// The node whose module it calls, if that is not its own.
std::optional<int> module_lender(const Node& node) {
  if (!node.definition->shares_all_tensors || node.parameters.empty() ||
      node.parameters[0].is_own())
    return std::nullopt;
  return node.parameters[0].lender;
}

// Those that only borrow come last, where they move no parameter from its place.
std::vector<int> with_modules(const Graph& graph) {
  std::vector<int> nodes = graph.declaration_order;
  std::erase_if(nodes, [&](int index) {
    const Node& node = graph.nodes[index];
    return node.definition->pytorch.module == nullptr || module_lender(node);
  });
  std::ranges::stable_partition(nodes,
                                [&](int node) { return graph.nodes[node].declares_tensors(); });
  return nodes;
}

std::string_view attribute(const Node& node, std::size_t parameter) {
  return parameter == 0 ? node.definition->pytorch.weight : "bias";
}

}  // namespace

PythonModel::PythonModel(const Graph& graph, std::string layout)
    : graph_(graph), layout_(std::move(layout)) {
  std::set<std::string> taken;
  std::istringstream words(kReserved);
  for (std::string word; words >> word;) taken.insert(word);
  for (const Node& node : graph.nodes) {
    std::string name = identifier(node.name);
    while (!taken.insert(name).second) name += "_";
    names_.push_back(name);
  }
}

std::string PythonModel::helpers() const {
  std::set<std::string_view> classes;
  for (const Node& node : graph_.nodes) {
    const PytorchForm& form = node.definition->pytorch;
    classes.insert(node.fp8 ? form.fp8_helper : form.helper);
  }
  return fmt::format("{}", fmt::join(classes, ""));
}

std::vector<std::string> PythonModel::arguments() const {
  std::vector<std::string> names = {"x"};
  for (std::size_t node = 1; node < names_.size(); ++node) {
    if (graph_.nodes[node].is_input()) names.push_back(names_[node] + "_out");
  }
  return names;
}

std::vector<std::string> PythonModel::declarations() const {
  std::vector<std::string> lines;
  std::vector<std::string> ties;
  for (const int index : with_modules(graph_)) {
    const Node& node = graph_.nodes[index];
    lines.push_back(
        fmt::format("self.{} = {}", names_[index], node.definition->pytorch.module(graph_, node)));
    for (std::size_t i = 0; i < node.parameters.size() && !node.parameters[i].is_own(); ++i) {
      const int lender = node.parameters[i].lender;
      ties.push_back(fmt::format("self.{}.{} = self.{}.{}", names_[index], attribute(node, i),
                                 names_[lender], attribute(graph_.nodes[lender], i)));
    }
  }
  lines.insert(lines.end(), ties.begin(), ties.end());
  return lines;
}

// A module that is taken out and put back comes last.
std::vector<std::string> PythonModel::redeclare_as(const Graph& other) const {
  const std::vector<int> wanted = with_modules(other);
  auto first_moved = wanted.begin();
  for (const int node : with_modules(graph_)) {
    if (first_moved != wanted.end() && node == *first_moved) ++first_moved;
  }
  std::vector<std::string> lines;
  for (; first_moved != wanted.end(); ++first_moved)
    lines.push_back(fmt::format("self.{0} = self._modules.pop(\"{0}\")", names_[*first_moved]));
  return lines;
}

// A result that only the next layer reads is `x`; the others are named after their layers.
std::vector<std::string> PythonModel::forward() const {
  const int last = static_cast<int>(graph_.nodes.size()) - 2;
  std::vector<std::string> variables(last + 1, "x");
  for (int node = 1; node <= last; ++node) {
    for (const int input : graph_.nodes[node].inputs) {
      if (input + 1 < node || (input > 0 && graph_.nodes[input].is_input()))
        variables[input] = names_[input] + "_out";
    }
  }
  std::vector<std::string> lines;
  if (variables[0] != "x") lines.push_back(variables[0] + " = x");
  for (int node = 1; node <= last; ++node) {
    if (graph_.nodes[node].is_input()) continue;
    std::vector<std::string> inputs;
    for (const int input : graph_.nodes[node].inputs) inputs.push_back(variables[input]);
    lines.push_back((node == last ? "return " : variables[node] + " = ") + call(node, inputs));
  }
  return lines;
}

std::string PythonModel::call(int index, const std::vector<std::string>& inputs) const {
  const Node& node = graph_.nodes[index];
  const std::string module = "self." + names_[module_lender(node).value_or(index)];
  std::string text =
      node.definition->pytorch.call({node, module, inputs, inputs.empty() ? "x" : inputs[0]});
  if (node.definition->chooses_layout && node.is_image())
    text += node.channels_last() ? ".to(memory_format=" + layout_ + ")" : ".contiguous()";
  return text;
}

}  // namespace shakedown
