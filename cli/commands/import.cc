// `shakedown import`: has the user's Python trace a model, and prints the workload once it is
// valid.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/scalars.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "proto/protocol.h"
#include "workloads/graph/graph.h"
#include "workloads/spec/load.h"
#include "workloads/yaml/writer.h"

namespace shakedown {
namespace {

using Json = nlohmann::json;

constexpr std::chrono::minutes kDefaultTimeout{10};

// As PyTorch calls it.
std::string parse_dtype(std::string_view text) {
  static const std::map<std::string, std::string> kOtherNames = {
      {"fp64", "float64"},  {"double", "float64"}, {"fp32", "float32"},
      {"float", "float32"}, {"fp16", "float16"},   {"half", "float16"},
      {"bf16", "bfloat16"}, {"long", "int64"},     {"int", "int32"}};
  static const std::vector<std::string> kNames = {"float64", "float32", "float16", "bfloat16",
                                                  "int64",   "int32",   "uint8",   "bool"};
  std::string name = lower_case(text);
  if (name.starts_with("torch.")) name.erase(0, 6);
  if (kOtherNames.contains(name)) return kOtherNames.at(name);
  return kNames[parse_choice("type", name, kNames)];
}

Json parse_input(const std::string& text) {
  std::string_view rest = text;
  Json input = {{"name", ""}, {"dtype", ""}};
  if (const std::size_t equals = rest.find('='); equals != std::string_view::npos) {
    input["name"] = trim(rest.substr(0, equals));
    rest.remove_prefix(equals + 1);
  }
  if (const std::size_t colon = rest.find(':'); colon != std::string_view::npos) {
    input["dtype"] = parse_dtype(trim(rest.substr(colon + 1)));
    rest = rest.substr(0, colon);
  }
  Dims shape;
  try {
    for (std::size_t start = 0, end = 0; start <= rest.size(); start = end + 1) {
      end = std::min(rest.find_first_of("xX,", start), rest.size());
      shape.push_back(static_cast<std::int64_t>(
          parse_whole(trim(rest.substr(start, end - start)), 1, kMaxDimension)));
    }
    count_elements(shape);
  } catch (const std::runtime_error& error) {
    throw InputError(fmt::format("{} is not a shape such as 4x3x224x224 or 8x128:int64: {}",
                                 quote(text), error.what()));
  }
  input["shape"] = shape;
  return input;
}

std::string parse_autocast(const std::string& text) {
  const std::string type = parse_dtype(text);
  if (type != "float16" && type != "bfloat16") throw InputError("needs fp16 or bf16");
  return type == "float16" ? "fp16" : "bf16";
}

Json read_request(const Arguments& arguments) {
  const std::string& model = arguments.operands[0];
  const std::size_t suffix = model.find(".py:");
  const std::size_t colon = suffix == std::string::npos ? model.find(':') : suffix + 3;
  if (colon == std::string::npos || colon == 0 || trim(model.substr(colon + 1)).empty())
    throw InputError(quote(model) + " needs an expression for the module, as in model.py:'Net()'");
  const std::string source = model.substr(0, colon);
  std::error_code absent;
  if (source.ends_with(".py") && !std::filesystem::is_regular_file(source, absent))
    throw InputError(printable(source) + ": no such file");
  const std::vector<Json> inputs = arguments.all("input", parse_input);
  if (inputs.empty()) throw InputError("import needs --input, as in --input 4x3x224x224");
  const auto ddp = arguments.one("ddp", whole(1, kMaxReplicasOfAWorker));
  const auto data_parallel = arguments.one("data-parallel", whole(1, kMaxReplicasOfAWorker));
  if (ddp && data_parallel)
    throw InputError(
        "give --ddp for DistributedDataParallel or --data-parallel for nn.DataParallel, not both");
  return {{"source", source},
          {"expression", trim(std::string_view(model).substr(colon + 1))},
          {"inputs", inputs},
          {"ddp", ddp.value_or(0)},
          {"data_parallel", data_parallel.value_or(0)},
          {"autocast", arguments.one("autocast", parse_autocast).value_or("")}};
}

std::string describe_parallelism(const pb::Workload& workload) {
  const pb::Train& train = workload.train();
  if (train.replication() == pb::Train::DATA_PARALLEL) {
    return fmt::format(
        "Imported as under the old nn.DataParallel, in which one process splits the input among "
        "{0}. That is not DDP: if you train with DistributedDataParallel or torchrun, give "
        "--ddp {1} instead.",
        counted(workload.replicas(), "replica"), workload.replicas());
  }
  return fmt::format(
      "Imported as under DistributedDataParallel (DDP), with a batch of {} on {}. For the old "
      "nn.DataParallel, give --data-parallel N.",
      train.batch(),
      workload.replicas() > 0 ? "each of " + counted(workload.replicas(), "replica")
                              : "each replica; --ddp N sets their number");
}

std::string describe(const pb::Workload& workload, const Json& answer) {
  const Graph graph = build_graph(workload.train());
  const std::string caveats =
      describe_caveats(workload) +
      describe_list("Under DDP, but not under nn.DataParallel, the model would have these hazards:",
                    answer.at("hazards_under_ddp"));
  return fmt::format("{}: {}, {}, {}, {}.{}\n", printable(workload.name()),
                     counted(workload.train().layers_size(), "layer"),
                     counted(graph.parameter_elements(), "parameter"),
                     lower_case(pb::Train::Precision_Name(workload.train().precision())),
                     lower_case(pb::Train::Layout_Name(workload.train().layout())),
                     caveats.empty() ? " Nothing was approximated." : "") +
         wrap(describe_parallelism(workload), "", "") + caveats +
         describe_list("Note:", answer.at("remarks"));
}

int import_model(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  const Json request = read_request(arguments);
  const Json answer =
      Json::parse(ask_python(arguments.one("python", non_empty),
                             request.dump(-1, ' ', true, Json::error_handler_t::replace),
                             arguments.one("timeout", parse_duration).value_or(kDefaultTimeout)));
  if (answer.contains("refusal")) {
    std::string reason;
    for (const std::string line : answer["refusal"])
      reason += (reason.empty() ? "" : "\n  ") + printable(line);
    throw InputError(reason);
  }
  const pb::Workload workload =
      load_text(answer.at("workload").dump(), "the imported model").workloads[0].spec;
  fmt::print("{}", to_yaml(workload));
  if (std::fflush(stdout) != 0) throw std::runtime_error("the workload could not be written");
  fmt::print(stderr, "{}", describe(workload, answer));
  return kExitPass;
}

}  // namespace

Command import_command() {
  return {
      "import",
      "Print a PyTorch model as a workload, and name its hazards under DDP",
      "FILE.py:EXPRESSION",
      1,
      1,
      {{"input", "[NAME=]SHAPE[:DTYPE]",
        "One for each argument of forward(), with the batch, as in 4x3x224x224 or 8x128:int64",
        true},
       {"ddp", "N",
        "As under DistributedDataParallel (DDP, the default) on N GPUs, each with that input"},
       {"data-parallel", "N",
        "As under the old nn.DataParallel on N GPUs, which split the input. For DDP give --ddp"},
       {"autocast", "fp16|bf16", "Import the model as it runs under torch.autocast"},
       {"python", "PYTHON", "The Python that has PyTorch (python3, else python)"},
       {"timeout", "TIME", "Time limit for loading the model and running its forward pass (10m)"}},
      import_model};
}

}  // namespace shakedown
