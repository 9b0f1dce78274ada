#include <fmt/format.h>
#include <re2/re2.h>

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/ranges.h"
#include "base/scalars.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "coordinator/diagnosis/speed/described_cluster.h"
#include "coordinator/diagnosis/speed/expected.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "coordinator/diagnosis/speed/shortfalls.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

constexpr std::uint64_t kMostGpusOfANode = 72;
constexpr std::uint64_t kMostGpus = 1 << 17;
constexpr std::uint64_t kMostPorts = 64;
constexpr double kFarAboveTheLimit = 1.5;

const pb::GpuModel* parse_gpu(const std::string& name) {
  if (const pb::GpuModel* model = find_gpu_model(name)) return model;
  throw InputError(unknown_name("model", name, mapped(gpu_models().models(), &pb::GpuModel::name)));
}

std::pair<std::uint32_t, double> parse_nics(const std::string& text) {
  static const RE2 kForm(
      R"((?i)\s*(?:(\d+)\s*(?:x|×|\*)\s*)?([\d.]+)\s*(?:g|gbps|gb/s|gbit/s)?\s*)");
  std::string count;
  std::string rate;
  if (!RE2::FullMatch(text, kForm, &count, &rate) || parse_real(rate) < 1 || parse_real(rate) > 1e4)
    throw InputError("needs the ports of a node and the Gb/s of each, as in 8x400, not " +
                     quote(text));
  return {count.empty() ? 1 : parse_whole(count, 1, kMostPorts), parse_real(rate)};
}

template <class Enum>
auto parse_enum(const google::protobuf::EnumDescriptor* values, int first = 0) {
  return [=](const std::string& text) {
    std::vector<std::string> names;
    for (int i = first; i < values->value_count(); ++i)
      names.push_back(lower_case(values->value(i)->name()));
    return static_cast<Enum>(first + parse_choice("value", text, names));
  };
}

ClusterDescription read_cluster(const Arguments& arguments) {
  ClusterDescription cluster{arguments.one("gpu", parse_gpu).value_or(nullptr)};
  if (cluster.model == nullptr) throw InputError("--gpu: needs a model, as in --gpu \"H100 SXM\"");
  cluster.gpus_per_node = arguments.one("gpus-per-node", whole(1, kMostGpusOfANode))
                              .value_or(std::max(cluster.model->board_gpus(), 1U));
  cluster.nodes = arguments.one("nodes", whole(1, kMostGpus / cluster.gpus_per_node)).value_or(1);
  cluster.bridged = arguments.is_on("bridged");
  if (cluster.bridged && cluster.model->wiring() != pb::GpuModel::BRIDGE)
    throw InputError(
        fmt::format("--bridged: the {} takes no NVLink bridge", cluster.model->name()));
  std::tie(cluster.ports_per_node, cluster.gigabits) =
      arguments.one("nics", parse_nics).value_or(std::pair{0U, 0.0});
  cluster.network =
      arguments.one("network", parse_enum<Port::Network>(Port::Network_descriptor(), 1))
          .value_or(Port::INFINIBAND);
  return cluster;
}

struct Speed {
  std::string metric;
  std::optional<ExpectedSpeed> expected;
  std::string why_not;
  double also_possible = 0;  // Beyond the limit.
  std::optional<double> given;
};

Speed expect_products(const Topology::Gpu& gpu, const Arguments& arguments) {
  using Precision = pb::Gemm::Precision;
  pb::Workload drill;
  drill.mutable_gemm();
  pb::Gemm gemm = settle(drill, false).gemm();
  const Precision usual = expect_gemm(gpu, gemm) ? pb::Gemm::BF16 : pb::Gemm::FP16;
  gemm.set_precision(
      arguments.one("precision", parse_enum<Precision>(pb::Gemm::Precision_descriptor()))
          .value_or(usual));
  Speed speed{kTflops, expect_gemm(gpu, gemm),
              "this model has no such precision, or its rate is not known"};
  if (speed.expected) speed.expected->path = lower_case(pb::Gemm::Precision_Name(gemm.precision()));
  return speed;
}

// Of the library's drills with their default sizes.
std::vector<Speed> expect_speeds(const ClusterDescription& description,
                                 const Arguments& arguments) {
  const auto [topology, members] = make_cluster(description);
  const std::vector<Members> nodes = by_host(members);
  const Topology::Gpu& gpu = topology.gpu(members[0]);
  const auto bytes = static_cast<double>(
      arguments.one("size", parse_bytes).value_or(choose_message_size(topology, {members})));
  const char* too_small = "transfers of that --size measure latency";
  const char* why = members.size() == 1 ? "there is one GPU; give --gpus-per-node or --nodes"
                    : nodes.size() > 1 && description.ports_per_node == 0
                        ? "the network between the nodes is not known; give --nics"
                        : too_small;
  const Path near = nodes[0].size() > 1 ? topology.between(members[0], members[1]) : Path();
  Path far = nodes.size() > 1 ? topology.between(members[0], nodes.back()[0]) : near;
  far.sharers = 1;
  // Two nodes can pass their ports' limit, and a pair of a mesh may have several links.
  const double all_links = description.model->nvlinks() * gpu.nvlink_gbps;
  const double of_a_pair = description.model->wiring() == pb::GpuModel::MESH ? all_links : 0;
  return {
      expect_products(gpu, arguments),
      {kMemoryGbps, expect_memory(gpu, {})},
      {kToDeviceGbps, expect_host_copy(gpu, bytes), too_small},
      {kToHostGbps, expect_host_copy(gpu, bytes), too_small},
      {kToPeerGbps, expect_link(near, Transferrer::copy_engine, bytes),
       nodes[0].size() == 1 ? "a node has one GPU; give --gpus-per-node" : too_small, of_a_pair},
      {kLinkGbps, expect_link(far, Transferrer::nccl, bytes), why, of_a_pair},
      {kBusGbps, expect_bus_bandwidth(topology, members, {bytes}), why,
       near.kind == Path::Kind::nvlink ? all_links : near.gbps}};
}

void read_figure(const std::string& operand, std::vector<Speed>& speeds) {
  const std::size_t equals = operand.find('=');
  if (equals == std::string::npos) throw InputError("needs METRIC=NUMBER, as in busbw_gbps=310");
  const std::vector<std::string> metrics = mapped(speeds, &Speed::metric);
  Speed& speed = speeds[parse_choice("metric", trim(operand.substr(0, equals)), metrics)];
  if (!speed.expected) throw InputError("it cannot be judged: " + speed.why_not);
  if (speed.given) throw InputError("that metric is given twice");
  speed.given = parse_real(trim(operand.substr(equals + 1)));
  if (speed.given < 0) throw InputError("needs a number that is not negative");
  if (speed.given > kFarAboveTheLimit * std::max(speed.expected->limit, speed.also_possible))
    throw InputError(
        fmt::format("the hardware's limit is {:.4g}, so check the unit and the flags; "
                    "bandwidths are in GB/s, one way",
                    speed.expected->limit));
}

pb::Measurement measurement_of(const Speed& speed) {
  pb::Measurement measured;
  measured.set_metric(speed.metric);
  measured.set_value(speed.given.value_or(0));
  speed.expected->enter_in(measured);
  if (!speed.given) measured.clear_ratio();
  return measured;
}

std::string as_text(const ClusterDescription& cluster, const std::vector<Speed>& speeds) {
  SpeedRows rows;
  std::string answers;
  for (const Speed& speed : speeds) {
    if (!speed.expected) continue;
    pb::Measurement measured = rows.emplace_back(speed.metric, measurement_of(speed)).second;
    measured.clear_path();
    if (speed.given)
      answers +=
          paragraph(describe_ratio(measured) + ".", is_below_floor(measured) ? "FAIL  " : "PASS  ");
  }
  std::string text = fmt::format("{} of {} {}\n\n", counted(cluster.nodes, "node"),
                                 cluster.gpus_per_node, cluster.model->name()) +
                     format_speed_table("", rows);
  for (const Speed& speed : speeds) {
    if (!speed.expected) text += paragraph(fmt::format("No {}: {}.", speed.metric, speed.why_not));
  }
  return answers.empty() ? text : text + "\n" + answers;
}

std::string as_json(const ClusterDescription& cluster, const std::vector<Speed>& speeds,
                    bool fails) {
  using Json = nlohmann::ordered_json;
  Json json = {{"verdict", fails ? "FAIL" : "PASS"},
               {"gpu", cluster.model->name()},
               {"gpus_per_node", cluster.gpus_per_node},
               {"nodes", cluster.nodes},
               {"measurements", Json::array()},
               {"findings", Json::array()},
               {"not_covered", Json::array()}};
  for (const Speed& speed : speeds) {
    if (!speed.expected) {
      json["not_covered"].push_back(speed.metric + ": " + speed.why_not);
      continue;
    }
    const pb::Measurement measured = measurement_of(speed);
    Json& entry = json["measurements"].emplace_back(Json::parse(to_json(measured, false)));
    for (const char* field : {"replicas", "devices", speed.given ? "" : "value"})
      entry.erase(field);
    if (speed.given && is_below_floor(measured))
      json["findings"].push_back({{"kind", pb::Finding::Kind_Name(pb::Finding::BELOW_EXPECTED)},
                                  {"severity", "ERROR"},
                                  {"summary", describe_ratio(measured)}});
  }
  if (std::ranges::none_of(speeds, [](const Speed& one) { return one.given.has_value(); }))
    json.erase("verdict");
  return json.dump(1) + "\n";
}

int expect(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const ClusterDescription cluster = read_cluster(arguments);
  std::vector<Speed> speeds = expect_speeds(cluster, arguments);
  for (const std::string& operand : arguments.operands)
    with_place(quote(operand), [&] { read_figure(operand, speeds); });
  const bool fails = std::ranges::any_of(
      speeds, [](const Speed& one) { return one.given && is_below_floor(measurement_of(one)); });
  fmt::print("{}",
             arguments.is_on("json") ? as_json(cluster, speeds, fails) : as_text(cluster, speeds));
  return fails ? kExitFail : kExitPass;
}

}  // namespace

Command expect_command() {
  return {"expect",
          "Print the speeds of healthy hardware, and judge yours, as in busbw_gbps=310",
          "METRIC=N",
          0,
          kAnyNumber,
          {{"gpu", "MODEL", "The GPU model, as in \"H100 SXM\" or as nvidia-smi names it"},
           {"gpus-per-node", "N",
            "GPUs in each node; by default a whole board's, or 1 for a PCIe card"},
           {"nodes", "N", "The number of nodes (1)"},
           {"nics", "COUNTxGBITS", "The fabric ports of a node, as in 8x400"},
           {"network", "infiniband|roce|efa", "The network between the nodes (infiniband)"},
           {"bridged", "", "NVLink bridges join the PCIe cards in pairs"},
           {"precision", "NAME",
            "The precision for tflops; by default bf16, or fp16 on a GPU without bf16"},
           {"size", "BYTES", "The size of a message or a copy; by default what a run would use"},
           {"json", "", "Print the speeds as JSON"}},
          expect};
}

}  // namespace shakedown
