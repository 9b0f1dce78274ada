// shakedown-gpu-tests dump-step cuda|cpu DIRECTORY WORKLOAD [FIELD=VALUE]...
//
// Runs one step on the first GPU or the CPU, and writes what another framework needs to repeat it:
// the input, the targets, dropout's masks, the chosen experts, the weights, the output, the loss
// and the gradients, each as raw doubles in a file of its name.
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "tests/gpu/tools.h"
#include "worker/replica/cpu/cpu_device.h"
#include "worker/replica/cuda/cuda_device.h"
#include "worker/replica/step/step_runner.h"
#include "workloads/spec/load.h"

namespace shakedown {

void dump_step(const std::vector<std::string>& arguments) {
  const std::filesystem::path directory = arguments.at(1);
  const std::string& workload = arguments.at(2);
  const Loaded loaded = load(workload, {arguments.begin() + 3, arguments.end()});
  const FlightRecorder recorder;
  const std::unique_ptr<Device> device = arguments[0] == "cpu"
                                             ? open_cpu({}, recorder.markers())
                                             : open_gpu({list_gpus().at(0).id}, recorder.markers());
  std::optional<StageMarker> attempt;
  StepRunner runner(*device, build_graph(loaded.workloads[0].spec.train()), 0, attempt);

  const auto save = [&](TensorId id, double divisor = 1, const std::string& name = "") {
    std::vector<double> values = runner.read(id);
    for (double& value : values) value /= divisor;
    std::ofstream(directory / (name.empty() ? runner.plan().tensors[id].name : name),
                  std::ios::binary)
        .write(reinterpret_cast<const char*>(values.data()), 8 * std::ssize(values));
  };
  runner.run({.seed = 1}, {}, [&](const Stage& stage) {
    if (stage.action != Action::forward && stage.action != Action::quantize) return;
    const LayerTensors& layer = runner.plan().layers[stage.node];
    const Node& node = runner.graph().nodes[stage.node];
    if (stage.action == Action::forward &&
        (node.is_input() || node.is_loss() || node.is("dropout") || node.is("top_k"))) {
      save(layer.output);
      for (const TensorId target : layer.saved) save(target);
    }
    if (stage.action == Action::forward && node.is_loss())
      save(runner.plan().layers[node.inputs[0]].output, 1, "output");
    for (const ParameterTensors& parameter : layer.parameters) {
      if (stage.action == Action::forward) save(parameter.value);
      if (stage.action == Action::quantize) save(parameter.gradient, runner.graph().loss_scale());
    }
  });
}

}  // namespace shakedown
