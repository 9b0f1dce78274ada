// A graph as the lines of a PyTorch module.
#pragma once

#include <string>
#include <vector>

#include "workloads/graph/graph.h"

namespace shakedown {

// Layers' names become identifiers that mean nothing else to Python or to nn.Module.
class PythonModel {
 public:
  // The graph outlives it. `layout` is an expression for the memory format of its NHWC images.
  PythonModel(const Graph& graph, std::string layout);

  // The classes that it needs beside torch.nn's.
  std::string helpers() const;
  // What forward() calls its inputs, in the order of their nodes.
  std::vector<std::string> arguments() const;
  // The bodies of __init__ and of forward, without indentation.
  std::vector<std::string> declarations() const;
  std::vector<std::string> forward() const;

  // What it takes, after the declarations, to put them in the order that `other` has.
  std::vector<std::string> redeclare_as(const Graph& other) const;

 private:
  std::string call(int index, const std::vector<std::string>& inputs) const;

  const Graph& graph_;
  std::string layout_;
  std::vector<std::string> names_;  // For each node.
};

}  // namespace shakedown
