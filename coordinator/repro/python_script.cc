#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "coordinator/repro/mark.h"
#include "coordinator/repro/python_model.h"
#include "coordinator/repro/reproducer.h"
#include "workloads/plan/step_plan.h"

namespace shakedown {
namespace {

using Lines = std::vector<std::string>;

std::string indented(const Lines& lines, std::size_t levels) {
  std::string text;
  for (const std::string& line : lines)
    text += (line.empty() ? "" : std::string(4 * levels, ' ')) + line + "\n";
  return text;
}

std::string truth(bool value) { return value ? "True" : "False"; }

std::string type_of(const Graph& graph) {
  constexpr std::array kTypes = {"float64", "float32", "float16", "bfloat16"};
  return fmt::format("torch.{}", kTypes.at(static_cast<std::size_t>(graph.activation_type)));
}

const char* memory_format(const Graph& graph) {
  return graph.channels_last ? "torch.channels_last" : "torch.contiguous_format";
}

class Script {
 public:
  explicit Script(const ScriptRequest& request)
      : request_(request),
        graph_(build_graph(request.failing.train, {0, request.failing.replicas})),
        fixed_(build_graph(request.fixed.value_or(request.failing.train),
                           {0, request.failing.replicas})),
        model_(graph_, either(memory_format)),
        replicas_(graph_.data_parallel || graph_.global_batch > 0 ? request.failing.replicas : 1) {}

  // The first two lines are our own, since Python takes a file's encoding from them.
  std::string text() const {
    std::string text = fmt::format(
        "#!/usr/bin/env python3\n{} It trains a model on random tensors.\n#\n", kReproducerMark);
    text += as_comment(notes());
    if (request_.fixed) text += "import sys\n\n";
    text += "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n\n";
    if (request_.fixed) text += "FIX = \"--fix\" in sys.argv\n\n";
    text += model_.helpers();
    text += "\nclass Model(nn.Module):\n    def __init__(self):\n        super().__init__()\n";
    text += indented(model_.declarations(), 2);
    if (const Lines moves = model_.redeclare_as(fixed_); !moves.empty())
      text +=
          "        if FIX:  # A module that is put back is declared last.\n" + indented(moves, 3);
    text += "\n" + indented(decorators(), 1) +
            fmt::format("    def forward(self, {}):\n", fmt::join(model_.arguments(), ", ")) +
            indented(model_.forward(), 2);
    return text + "\n\ndef main():\n" + indented(set_up(), 1) + indented(train(), 1) +
           "\n\nif __name__ == \"__main__\":\n    main()\n";
  }

 private:
  Lines notes() const {
    Lines notes = request_.notes;
    if (graph_.guard_pages) {
      notes.emplace_back(
          "PyTorch has no guard pages. To see a stray access, run this under compute-sanitizer "
          "with PYTORCH_NO_CUDA_MEMORY_CACHING=1.");
    }
    if (replicas_ < request_.failing.replicas)
      notes.emplace_back("The workload has several replicas, of which this is one.");
    if (has_block_buckets(graph_))
      notes.emplace_back("It holds the whole model, and has none of the workload's collectives.");
    return notes;
  }

  // An expression for what `read` finds in the graph, and with --fix in the fixed one.
  template <class Read>
  std::string either(Read read) const {
    const std::string before = read(graph_);
    const std::string after = read(fixed_);
    return before == after ? before : fmt::format("{} if FIX else {}", after, before);
  }

  // On forward() itself, since DataParallel's threads do not inherit its type.
  Lines decorators() const {
    if (graph_.activation_type == graph_.master_type) return {};
    return {
        fmt::format("@torch.autocast(\"cuda\", {}{})", type_of(graph_),
                    fixed_.activation_type == graph_.activation_type ? "" : ", enabled=not FIX")};
  }

  bool has_images(Layout layout) const {
    return std::ranges::count(graph_.nodes, layout, &Node::layout) > 0;
  }

  Lines set_up() const {
    Lines lines = {
        R"(print(torch.__version__, "cuDNN", torch.backends.cudnn.version(), torch.cuda.get_device_name()))"};
    if (!graph_.use_cudnn || !fixed_.use_cudnn)
      lines.push_back("torch.backends.cudnn.enabled = " +
                      either([](const Graph& graph) { return truth(graph.use_cudnn); }));
    if (graph_.activation_type == DType::f32) {
      lines.push_back("torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = " +
                      either([](const Graph& graph) { return truth(graph.tf32); }));
    }
    if (has_images(Layout::nhwc)) lines.push_back("layout = " + either(memory_format));
    // A convolution with channels-last weights would make every image so.
    const bool only_nhwc = has_images(Layout::nhwc) && !has_images(Layout::nchw);
    lines.push_back("batch = " + either([&](const Graph& graph) {
                      return std::to_string(graph.global_batch > 0 ? graph.global_batch
                                                                   : graph.batch * replicas_);
                    }));
    lines.push_back(fmt::format("model = Model().to(\"cuda\"{}{})",
                                graph_.master_type == DType::f64 ? ", dtype=torch.float64" : "",
                                only_nhwc ? ", memory_format=layout" : ""));
    if (replicas_ > 1 && request_.one_gpu) {
      lines.push_back(fmt::format("model = nn.DataParallel(model, device_ids=[{}])",
                                  fmt::join(std::vector<int>(replicas_), ", ")));
    } else if (replicas_ > 1) {
      lines.push_back(
          fmt::format("gpus = [i % torch.cuda.device_count() for i in range({})]", replicas_));
      lines.emplace_back("model = nn.DataParallel(model, device_ids=gpus)");
    }
    lines.emplace_back(
        graph_.optimizer == Optimizer::adam
            ? "optimizer = torch.optim.Adam(model.parameters())"
            : "optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)");
    return lines;
  }

  Lines draw(const Node& input, const std::string& name) const {
    const std::string shape = fmt::format("(batch, {})", fmt::join(input.shape, ", "));
    Lines lines = {input.tokens > 0 ? fmt::format("{} = torch.randint({}, {}, device=\"cuda\")",
                                                  name, input.tokens, shape)
                                    : fmt::format("{} = torch.randn({}, device=\"cuda\", dtype={})",
                                                  name, shape, either(type_of))};
    if (input.channels_last())
      lines.push_back(fmt::format("{0} = {0}.to(memory_format=layout)", name));
    return lines;
  }

  Lines train() const {
    const Node& out = graph_.source(graph_.nodes.back());
    const Lines arguments = model_.arguments();
    Lines step;
    for (auto name = arguments.begin(); const Node& node : graph_.nodes) {
      if (node.is_input()) std::ranges::move(draw(node, *name++), std::back_inserter(step));
    }
    step.push_back(fmt::format("y = model({}){}", fmt::join(arguments, ", "),
                               graph_.activation_type == graph_.master_type ? "" : ".float()"));
    if (graph_.cross_entropy && out.shape.size() > 1)
      step.push_back(
          fmt::format("y = y{}.flatten(0, -2)", out.is_image() ? ".movedim(1, -1)" : ""));
    step.emplace_back(
        graph_.cross_entropy
            ? R"(loss = F.cross_entropy(y, torch.randint(y.shape[1], y.shape[:1], device="cuda")))"
            : "loss = F.mse_loss(y, torch.randn_like(y))");
    step.insert(step.end(), {"optimizer.zero_grad()", "loss.backward()", "optimizer.step()"});

    Lines lines = {"", "try:", fmt::format("    for _ in range({}):", request_.steps)};
    for (const std::string& line : step) lines.push_back("        " + line);
    lines.insert(
        lines.end(),
        {"finally:  # A fault on the GPU surfaces in some later call, often under another name.",
         "    torch.cuda.synchronize()", "print(\"passed\")"});
    return lines;
  }

  const ScriptRequest& request_;
  Graph graph_;
  Graph fixed_;
  PythonModel model_;
  std::uint32_t replicas_;
};

}  // namespace

std::string to_pytorch(const ScriptRequest& request) { return Script(request).text(); }

std::string as_comment(const std::vector<std::string>& paragraphs) {
  std::string text;
  for (const std::string& one : paragraphs) text += wrap(one, "# ", "#   ");
  return text;
}

}  // namespace shakedown
