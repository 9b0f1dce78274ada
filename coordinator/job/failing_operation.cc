#include "coordinator/job/failing_operation.h"

#include <fmt/ranges.h>

#include <set>

#include "base/text.h"
#include "coordinator/diagnosis/job/rank_failure.h"
#include "coordinator/report/text.h"
#include "coordinator/repro/mark.h"
#include "coordinator/repro/reproducer.h"
#include "workloads/graph/packing.h"
#include "workloads/yaml/writer.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kOperationSteps = 12;

pb::Train::Precision precision_of(const pb::JobOperation& operation) {
  std::string type = operation.input().type();
  if (!operation.autocast().empty()) type = operation.autocast();
  if (type == "float16") return pb::Train::FP16;
  if (type == "bfloat16") return pb::Train::BF16;
  if (type == "float64") return pb::Train::FP64;
  return operation.tf32() ? pb::Train::TF32 : pb::Train::FP32;
}

// The batch, and then the shape of one sample as a workload has it.
std::vector<std::int64_t> shape_of(const pb::JobOperation& operation) {
  std::vector<std::int64_t> shape(operation.input().shape().begin(),
                                  operation.input().shape().end());
  const pb::Layer& layer = operation.layer();
  if (shape.size() < 2) shape.insert(shape.begin(), 1);
  if (layer.has_linear() || layer.has_layer_norm()) {
    for (; shape.size() > 3; shape.erase(shape.begin() + 1)) shape[0] *= shape[1];
  } else if (shape.size() == 3 && !layer.has_lstm()) {
    shape.insert(shape.begin() + 2, 1);
  }
  for (; shape.size() > 4; shape.erase(shape.begin() + 3)) shape[2] *= shape[3];
  return shape;
}

// Under DataParallel, a small layer that is declared first shifts the weights as the job's were.
void shift_weights(pb::Train& train, std::int64_t remainder) {
  const std::string name = train.layers(0).name();
  for (std::uint32_t width = 1; width <= 4; ++width) {
    pb::Train shifted = train;
    shifted.set_replication(pb::Train::DATA_PARALLEL);
    pb::Layer& shift = *shifted.add_layers();
    shift.set_name("shift");
    if (train.input_size() == 3) {
      shift.mutable_conv2d()->set_out(width);
      shift.mutable_conv2d()->add_kernel(1);
    } else {
      shift.mutable_linear()->set_out(width);
    }
    for (const std::string& declared : {shift.name(), name}) shifted.add_parameter_order(declared);
    const std::optional<Graph> graph = try_graph(shifted);
    if (!graph) return;
    const Packing packing = pack(*graph);
    const auto place = packing.places.find(name + ".weight");
    if (place == packing.places.end() || place->second.offset % kBatchNormAlignment != remainder)
      continue;
    train = shifted;
    return;
  }
}

std::optional<pb::Train> as_train(const pb::JobOperation& operation) {
  if (!operation.has_layer()) return std::nullopt;
  const std::vector<std::int64_t> shape = shape_of(operation);
  if (std::ranges::any_of(shape,
                          [](std::int64_t size) { return size < 1 || size > kMaxDimension; }))
    return std::nullopt;
  pb::Train train;
  train.set_batch(shape[0]);
  train.mutable_input()->Add(shape.begin() + 1, shape.end());
  train.set_precision(precision_of(operation));
  if (operation.channels_last()) train.set_layout(pb::Train::NHWC);
  if (!operation.cudnn()) train.set_engine(pb::Train::NATIVE);
  *train.add_layers() = operation.layer();
  for (const std::string& name : {operation.name(), std::string("layer")}) {
    train.mutable_layers(0)->set_name(name);
    if (!try_graph(train)) continue;
    for (const pb::JobTensor& tensor : operation.parameters()) {
      if (tensor.offset() % kBatchNormAlignment == 0 || !tensor.type().starts_with("float"))
        continue;
      shift_weights(train, tensor.offset() % kBatchNormAlignment);
      break;
    }
    return train;
  }
  return std::nullopt;
}

pb::Collective as_collective(const pb::CollectiveCall* call) {
  using Collective = pb::Collective;
  Collective collective;
  if (call == nullptr) return collective;
  const auto has = [&](const char* word) {
    return call->operation().find(word) != std::string::npos;
  };
  collective.add_operations(call->group().empty()   ? Collective::SEND_RECEIVE
                            : has("all_gather")     ? Collective::ALL_GATHER
                            : has("reduce_scatter") ? Collective::REDUCE_SCATTER
                            : has("broadcast")      ? Collective::BROADCAST
                            : has("all_to_all")     ? Collective::ALL_TO_ALL
                                                    : Collective::ALL_REDUCE);
  collective.set_precision(call->type() == "float16"    ? Collective::FP16
                           : call->type() == "bfloat16" ? Collective::BF16
                           : call->type() == "float64"  ? Collective::FP64
                                                        : Collective::FP32);
  constexpr std::uint64_t kLeastBytes = 1024;
  if (call->bytes() >= kLeastBytes) {
    collective.set_smallest(call->bytes());
    collective.set_largest(call->bytes());
  }
  return collective;
}

void attach(F& finding, pb::Workload workload, const std::vector<std::string>& notes) {
  workload.set_name("repro");
  workload.set_steps(kOperationSteps);
  pb::Reproducer& reproducer = *finding.mutable_reproducer();
  reproducer.set_name(workload.name());
  reproducer.set_layers(workload.train().layers_size());
  reproducer.set_workload(kReproducerMark + ("\n" + as_comment(notes)) + to_yaml(workload));
}

void add_layer(F& finding, const pb::JobOperation& operation, const std::string& python,
               std::vector<std::string> notes) {
  std::vector<std::string> tensors = mapped(operation.parameters(), describe_job_tensor);
  if (operation.has_input())
    tensors.insert(tensors.begin(), describe_job_tensor(operation.input()));
  const std::string call = fmt::format("{} ({})", operation.name(), operation.type());
  if (!tensors.empty())
    finding.add_conditions(fmt::format("{} had {}.", call, fmt::join(tensors, "; ")));
  const std::optional<pb::Train> train = as_train(operation);
  if (!train) {
    finding.set_action(finding.action() +
                       " `shakedown import` turns the whole model into a workload.");
    return;
  }
  notes.push_back(fmt::format("The call of {} had these tensors:", call));
  append(notes, tensors);
  notes.emplace_back("Shakedown has not run this. Its tensors are dense, and hold generated data.");
  pb::Workload workload;
  *workload.mutable_train() = *train;
  attach(finding, workload, notes);
  const std::uint32_t replicas = train->replication() == pb::Train::DATA_PARALLEL ? 2 : 1;
  finding.mutable_reproducer()->set_replicas(replicas);
  finding.mutable_reproducer()->set_script(to_pytorch(
      {.failing = {*train, replicas}, .one_gpu = true, .steps = kOperationSteps, .notes = notes}));
  finding.set_next_command(fmt::format("shakedown run {}{} --libs-from {}", kOperationFile,
                                       replicas > 1 ? " --replicas 2" : "", shell_words({python})));
}

}  // namespace

void add_failing_operation(F& finding, const WatchedRanks& ranks, const CallLedger& calls,
                           const std::string& run_id) {
  if (ranks.empty() || finding.cause() == F::ENVIRONMENT) return;
  const auto raised = std::ranges::find_if(ranks, [&](const auto& one) {
    return one.second.failure && one.second.failure->message() == finding.error();
  });
  const std::vector<std::string> notes = {
      fmt::format("The operation at which the job of run {} failed.", run_id),
      finding.summary() + "."};
  const bool is_nccls = finding.kind() == F::COLLECTIVE_TIMEOUT ||
                        lower_case(finding.error()).find("nccl") != std::string::npos;
  const auto& [number, rank] = raised == ranks.end() ? *ranks.begin() : *raised;
  if (finding.kind() != F::NOT_FINITE && rank.failure && raised != ranks.end() &&
      is_gpu_error(*rank.failure) && rank.failure->phase() != pb::RankPulse::WAIT) {
    add_layer(finding,
              finding.cause() == F::DATA_PARALLEL ? rank.packed.unaligned().operation()
                                                  : rank.failure->operation(),
              rank.identity.python(), notes);
  } else if (is_nccls && finding.kind() != F::COLLECTIVE_MISMATCH) {
    pb::Workload workload;
    *workload.mutable_collective() = as_collective(calls.latest_call(number));
    attach(finding, workload, notes);
    finding.mutable_reproducer()->set_replicas(ranks.size());
    std::set<std::string> hosts;
    for (const auto& one : ranks) hosts.insert(one.second.host);
    finding.set_next_command(fmt::format(
        "{}shakedown run {}{}",
        hosts.size() == 1 ? ""
                          : fmt::format("mpirun --host {} ",
                                        shell_words({fmt::format("{}", fmt::join(hosts, ","))})),
        kOperationFile,
        rank.device.empty() ? "" : " --libs-from " + shell_words({rank.identity.python()})));
  }
}

}  // namespace shakedown
