// A graph as the lines of a PyTorch module.
#pragma once

#include <string>
#include <vector>

#include "workloads/graph.h"

namespace shakedown {

// Layers' names become identifiers that mean nothing else to Python or to nn.Module.
class PythonModel {
 public:
  // The graph outlives it.
  explicit PythonModel(const Graph& graph);

  // The bodies of __init__ and of forward(self, x), without indentation.
  std::vector<std::string> declarations() const;
  std::vector<std::string> forward() const;

  // What it takes, after the declarations, to put them in the order that `other` has.
  std::vector<std::string> redeclare_as(const Graph& other) const;

 private:
  std::string module_of(const Node& node) const;
  std::string call(int index, const std::vector<std::string>& inputs) const;

  const Graph& graph_;
  std::vector<std::string> names_;  // For each node.
};

}  // namespace shakedown
