// shakedown-gpu-tests step-cost STEPS WORKLOAD [FIELD=VALUE]...
//
// Times a training step on the first GPU with its checks and without, in turn, and prints JSON: the
// median milliseconds of each, and the checked step's milliseconds by kind of stage.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "base/clock.h"
#include "tests/gpu/tools.h"
#include "worker/replica/cuda/cuda_device.h"
#include "worker/replica/step/step_runner.h"
#include "workloads/spec/load.h"

namespace shakedown {
namespace {

class NoPeers : public Rendezvous {
  void publish(const std::string& /*key*/, const std::string& /*value*/) override {}
  std::string await(const std::string& /*key*/) override { return {}; }
};

std::string kind_of(const StepRunner& runner, const Stage& stage) {
  if (!stage.runs_a_layer()) {
    constexpr std::array kNames = {"draw the weights", "",           "sum of gradients",
                                   "sum of gradients", "",           "fixed point",
                                   "inspect",          "all-reduce", "all-reduce",
                                   "optimiser",        "unpack",     "count rows",
                                   "bounds",           "bounds"};
    return kNames.at(static_cast<std::size_t>(stage.action));
  }
  return runner.graph().nodes[stage.node].kind_name +
         (stage.action == Action::forward ? "" : " backward");
}

// A fusion counts for its batch norm, and what lies between two stages is probes.
std::map<std::string, double> profile(StepRunner& runner, const Reduction& reduction) {
  Device& device = runner.device();
  const std::size_t words = 2 * runner.plan().stages.size();
  const Memory clocks = device.allocate(8 * static_cast<Index>(words));
  std::vector<std::string> ended;  // What each reading ends.
  const auto read = [&](const std::string& what) {
    device.read_wall_clock(reinterpret_cast<std::uint64_t*>(clocks.get()) + ended.size());
    ended.push_back(what);
  };
  const auto is_inside_fusion = [&](const Stage& stage) {
    const auto index = &stage - runner.plan().stages.data();
    return std::ranges::any_of(runner.plan().fusions, [&](const Fusion& fusion) {
      return index >= fusion.first_stage && index <= fusion.last_stage && stage.node != fusion.norm;
    });
  };
  // So that the host is ahead of the device throughout.
  for (std::uint32_t step = 0; step < 3; ++step)
    runner.run({1, step, 0, StepMode::fused}, reduction);
  runner.run(
      {1, 0, 0, StepMode::fused}, reduction,
      [&](const Stage& stage) {
        if (!is_inside_fusion(stage)) read(kind_of(runner, stage));
      },
      [&](const Stage& stage) {
        if (!is_inside_fusion(stage)) read("probes");
      });
  std::vector<std::uint64_t> times(ended.size());
  device.copy(times.data(), clocks.get(), 8 * std::ssize(times));
  std::map<std::string, double> totals;
  for (std::size_t i = 1; i < times.size(); ++i)
    totals[ended[i]] += 1e-6 * static_cast<double>(times[i] - times[i - 1]);
  return totals;
}

}  // namespace

void step_cost(const std::vector<std::string>& arguments) {
  constexpr int kTurns = 5;
  const std::uint32_t steps = std::stoul(arguments.at(0));
  const Loaded loaded = load(arguments.at(1), {arguments.begin() + 2, arguments.end()});
  const FlightRecorder recorder;
  const std::unique_ptr<Device> device = open_gpu({list_gpus().at(0).id}, recorder.markers());
  std::optional<StageMarker> attempt;
  StepRunner runner(*device, build_graph(loaded.workloads[0].spec.train()), 0, attempt);
  NoPeers nobody;
  const std::unique_ptr<Collective> collective = device->connect(0, 1, nobody);
  const Reduction reduction{collective.get(), 1,
                            std::vector<double>(runner.plan().parameter_count, 0x1p24)};

  for (const auto& [product, seconds] : runner.time_algorithms(1)) {
    const auto usable = [](double time) { return time > 0 ? time : HUGE_VAL; };
    device->algorithms.chosen[product] =
        std::ranges::min_element(seconds, {}, usable) - seconds.begin();
  }

  const auto time = [&](StepMode mode) {
    const auto began = Clock::now();
    for (std::uint32_t step = 0; step < steps; ++step) runner.run({1, step, 0, mode}, reduction);
    runner.wait();
    return std::chrono::duration<double, std::milli>(Clock::now() - began).count() / steps;
  };
  time(StepMode::fused);
  std::map<StepMode, std::vector<double>> times;
  for (int turn = 0; turn < kTurns; ++turn) {
    for (const StepMode mode : {StepMode::fused, StepMode::unchecked})
      times[mode].push_back(time(mode));
  }
  for (auto& [mode, all] : times) std::ranges::sort(all);
  std::vector<std::string> parts;
  for (const auto& [kind, total] : profile(runner, reduction))
    parts.push_back(fmt::format("\"{}\": {:.2f}", kind, total));
  fmt::print("{{\"checked_ms\": {:.3f}, \"unchecked_ms\": {:.3f}, \"stages\": {{{}}}}}\n",
             times[StepMode::fused][kTurns / 2], times[StepMode::unchecked][kTurns / 2],
             fmt::join(parts, ", "));
}

}  // namespace shakedown
