#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags/options.h"
#include "workloads/graph/packing.h"
#include "workloads/kinds/planned_workload.h"
#include "workloads/plan/step_plan.h"
#include "workloads/spec/load.h"
#include "workloads/yaml/writer.h"

namespace shakedown {
namespace {

std::string layer_table(const Graph& graph) {
  std::size_t width = 5;
  for (const Node& node : graph.nodes) width = std::max(width, printable(node.name).size());
  const auto row = [&](std::string_view name, std::string_view kind, std::string_view shape,
                       std::string_view count) {
    const std::string line =
        fmt::format("  {:<{}}  {:<23}{:<24}{:>12}", name, width, kind, shape, count);
    return line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  };
  std::string table = row("layer", "kind", "output", "parameters");
  for (const Node& node : graph.nodes) {
    Dims shape = node.shape;
    shape.insert(shape.begin(), graph.batch);
    const std::int64_t count = node.parameter_elements();
    table += row(printable(node.name), node.kind_name, format_dims(shape),
                 count > 0 ? with_commas(count) : "");
  }
  return table;
}

std::string warn_about(const Misalignment& hazard) {
  const std::string headline =
      hazard.faults
          ? fmt::format("cuDNN's NHWC batch norm can fault with a misaligned address in {}.",
                        hazard.layer)
          : fmt::format(
                "{} has unaligned tensors. cuDNN 9.14 tolerates them at this width and precision.",
                hazard.layer);
  return fmt::format("\nwarning: {}\n  {}\n  {}\n", printable(headline),
                     printable(describe(hazard)), printable(advise(hazard)));
}

// With its sizes for a GPU.
std::string describe_drill(const pb::Workload& workload) {
  const PlannedWorkload model(workload);
  pb::Workload sizes = model.spec;
  sizes.clear_name();
  sizes.clear_description();
  const std::vector<std::string> parts = mapped(model.graph.nodes, &Node::name);
  std::string text =
      fmt::format("{}: {}, on a GPU\n\n", printable(workload.name()), kind_of(workload));
  for (const std::string& line : split_on('\n', to_yaml(sizes))) text += "  " + line + "\n";
  text += fmt::format("\n  Layers, for --inject: {}\n", fmt::join(parts, ", "));
  if (model.plan.arena_bytes > 0)
    text += fmt::format("  Memory: {} a replica\n", format_bytes(model.plan.arena_bytes));
  if (model.step_flops(1) > 0)
    text += fmt::format("  A step: {:.4g} GFLOP\n", model.step_flops(1) / 1e9);
  return text;
}

std::string describe_shards(const pb::Train& train) {
  using Hosts = std::vector<std::uint32_t>;
  std::string text;
  for (const auto& [name, hosts] : {std::pair{"1 replica", Hosts{1}},
                                    {"2 replicas", Hosts{2}},
                                    {"4 replicas", Hosts{4}},
                                    {"8 replicas", Hosts{8}},
                                    {"8 hosts of 8", Hosts(8, 8)}}) {
    const StepPlan plan = plan_training(train, hosts).second;
    text += fmt::format("    on {}: {}, with {} of weights and optimiser state and {} gathered\n",
                        name, format_bytes(plan.arena_bytes), format_bytes(plan.state_bytes),
                        format_bytes(plan.gathered_bytes));
  }
  return text;
}

std::string describe_workload(const pb::Workload& workload) {
  if (!workload.has_train()) return describe_drill(workload);
  const pb::Train& train = workload.train();
  const Graph graph = build_graph(train);
  const StepPlan plan = plan_training(train, {1}).second;
  std::string text =
      printable(workload.name()) +
      lower_case(fmt::format(
          ": {}, {}, {}, {}, {}batch {}\n\n", pb::Train::Precision_Name(train.precision()),
          pb::Train::Layout_Name(train.layout()), pb::Train::Replication_Name(train.replication()),
          pb::Train::Optimizer_Name(train.optimizer()),
          train.has_global_batch() ? "one replica with all of a global " : "", graph.batch));
  text += layer_table(graph);
  text += fmt::format("\n  Parameters: {} in {} ({})\n", with_commas(graph.parameter_elements()),
                      counted(plan.parameter_count, "tensor"),
                      format_bytes(graph.parameter_elements() * size_of(graph.master_type)));
  std::int64_t unshared = 0;
  for (const Block& block : plan.blocks) unshared += block.bytes;
  text += fmt::format("  Memory: {} a replica, {}and the libraries' workspace\n",
                      format_bytes(graph.guard_pages ? unshared : plan.arena_bytes),
                      graph.guard_pages ? fmt::format("up to a page more for each of {} tensors, ",
                                                      plan.blocks.size())
                                        : "");
  text += graph.is_sharded() ? describe_shards(train)
                             : fmt::format("    with {} of weights and optimiser state\n",
                                           format_bytes(plan.state_bytes));
  text += fmt::format("  A step: {:.4g} GFLOP, {} checked, {}\n", graph.step_flops() / 1e9,
                      format_bytes(plan.probed_bytes),
                      has_block_buckets(graph)
                          ? counted(std::ssize(plan.buckets), "collective")
                          : counted(std::ssize(plan.buckets), "bucket") + " all-reduced");
  if (const std::optional<Misalignment> hazard = find_misalignment(graph))
    text += warn_about(*hazard);
  return text + describe_caveats(workload);
}

std::string describe_packing(const Graph& graph) {
  const Packing packing = pack(graph);
  std::map<std::pair<int, std::int64_t>, std::string> in_order;
  for (const auto& [name, place] : packing.places) in_order[{place.buffer, place.offset}] = name;
  std::string table = "\n  buffer      offset  tensor\n";
  for (const auto& [place, name] : in_order)
    table += fmt::format("  {:>6}{:>12}  {}\n", place.first, place.second, printable(name));
  return table;
}

int check(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  std::vector<std::string> texts;
  for (const std::string& operand : arguments.operands) {
    for (const LoadedWorkload& workload : load(operand, arguments.texts("set")).workloads) {
      texts.push_back(describe_workload(workload.spec));
      if (arguments.is_on("packing") && workload.spec.has_train())
        texts.back() += describe_packing(build_graph(workload.spec.train()));
    }
  }
  fmt::print("{}", fmt::join(texts, "\n"));
  return kExitPass;
}

}  // namespace

Command check_command() {
  return {"check",
          "Validate a workload; print its shapes, memory and hazards",
          "FILE",
          1,
          kAnyNumber,
          {set_flag(), {"packing", "", "Also print where DataParallel puts each parameter"}},
          check};
}

}  // namespace shakedown
