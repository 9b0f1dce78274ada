#include "worker/replica/step/fault_injector.h"

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "base/mix.h"
#include "base/ranges.h"
#include "proto/protocol.h"
#include "worker/replica/step/probe_schedule.h"
#include "workloads/graph/packing.h"
#include "workloads/kinds/units.h"
#include "workloads/plan/arena.h"
#include "workloads/plan/operations.h"

namespace shakedown {
namespace {

using Fault = pb::Fault;

bool is_due(const Fault& fault, const FaultInjector::Moment& now) {
  return fault.lasting() ? now.step >= fault.step() : now.step == fault.step();
}

bool is_its_layer(const Fault& fault, const FaultInjector::Moment& now) {
  return (now.stage.runs_a_layer() || now.stage.action == Action::update) &&
         static_cast<Pass>(fault.pass()) == now.stage.pass &&
         fault.layer() == now.runner.graph().nodes[now.stage.node].name;
}

bool is_its_call(const Fault& fault, const FaultInjector::Moment& now) {
  return is_its_layer(fault, now) && static_cast<int>(fault.call()) == now.stage.call;
}

// There a bad SM spoils a result inside the kernel. Elsewhere it spoils the finished tensor.
bool is_inside_a_unit(const Fault& fault, const FaultInjector::Moment& now) {
  return fault.kind() == Fault::BAD_SM && now.stage.node >= 0 &&
         now.runner.graph().nodes[now.stage.node].kind_name == kUnitNode;
}

// Of the fault's layer, or else of the first that has one.
const ParameterTensors& weight_of(const Fault& fault, const Runner& runner) {
  const ParameterTensors* weight = nullptr;
  for (std::size_t node = 0; const LayerTensors& layer : runner.plan().layers) {
    const bool is_named = runner.graph().nodes[node++].name == fault.layer();
    if (!layer.parameters.empty() && (weight == nullptr || is_named))
      weight = layer.parameters.data();
  }
  if (weight == nullptr) throw std::logic_error("a model without weights");
  return *weight;
}

// What the fault strikes of this stage's bucket, if anything. A lasting fault also comes to later
// workloads, which may lack its layer or its collective.
TensorView in_transit(const Fault& fault, const FaultInjector::Moment& now, Action action) {
  if (now.stage.action != action) return {};
  const StepPlan& plan = now.runner.plan();
  const bool is_sent = fault.kind() == Fault::CORRUPT_SEND;
  if (!has_block_buckets(now.runner.graph())) {
    const ParameterTensors& weight = weight_of(fault, now.runner);
    if (plan.tensors[weight.fixed].block !=
        plan.tensors[plan.buckets[now.stage.bucket].input].block)
      return {};
    return now.runner.view(is_sent ? weight.fixed : weight.summed);
  }
  const std::vector<int> buckets =
      find_buckets(now.runner.graph(), plan, fault.layer(), static_cast<Pass>(fault.collective()));
  if (buckets[fault.call() % buckets.size()] != now.stage.bucket) return {};
  return now.runner.in_transit(now.stage.bucket,
                               is_sent ? Probe::Extent::sent : Probe::Extent::received);
}

// An update's is the optimiser's state.
TensorView result_of(const FaultInjector::Moment& now) {
  const StepPlan& plan = now.runner.plan();
  return now.runner.view(now.stage.action == Action::update
                             ? plan.layers[now.stage.node].parameters[0].momentum
                             : plan.result_of(now.stage));
}

// Whether it is a drill's transfer of the fault's layer, or any if the drill has no such layer.
bool is_its_transfer(const Fault& fault, const FaultInjector::Moment& now) {
  const std::vector<Node>& nodes = now.runner.graph().nodes;
  return now.stage.sent != kNoTensor && (nodes[now.stage.node].name == fault.layer() ||
                                         !contains(nodes, fault.layer(), &Node::name));
}

// As cuDNN would put it, or on the CPU its own library.
DeviceError library_failure(const Device& device, int code, const std::string& status,
                            const char* call) {
  const bool gpu = device.identity().libraries.contains("cudnn");
  return {gpu ? "cudnn" : "eigen", gpu ? code : 0, (gpu ? "CUDNN_STATUS_" : "") + status, "", call};
}

void insist_on_alignment(const FaultInjector::Moment& now) {
  if (now.stage.action != Action::forward ||
      !needs_alignment(now.runner.graph(), now.runner.graph().nodes[now.stage.node]))
    return;
  const LayerTensors& layer = now.runner.plan().layer_in(Pass::forward, now.stage.node);
  std::vector<TensorId> tensors = layer.buffers;
  for (const ParameterUse& use : layer.uses) tensors.push_back(use.working);
  for (const TensorId id : tensors) {
    if (reinterpret_cast<std::uintptr_t>(now.runner.view(id).data) % kBatchNormAlignment != 0)
      throw DeviceError("system", SIGBUS, kMisalignedStatus, "misaligned address", "batch norm");
  }
}

std::int64_t bytes_left_by(const Fault& fault) { return std::int64_t{fault.leave_mib()} << 20; }

void leave_no_core_file() {
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
}

}  // namespace

FaultInjector::FaultInjector(Device& device, const Faults& faults, bool is_lone)
    : device_(device),
      is_lone_(is_lone),
      on_cpu_(!device.identity().limits),
      clock_(device.allocate(8)),
      discarded_(device.allocate(8)) {
  device.clear(clock_.get(), 8);
  for (const Fault& fault : faults) {
    if (fault.kind() == Fault::OOM && fault.step() == 0)
      device.exhaust_memory(bytes_left_by(fault));
    if (fault.kind() == Fault::INIT_ONCE)
      throw library_failure(device, 1001, "NOT_INITIALIZED", "set-up");
  }
}

bool FaultInjector::is_its_stage(const Fault& fault, const Moment& now) const {
  if (fault.kind() == Fault::BAD_SM)
    return unit_used_by(now.runner.graph(), now.stage, on_cpu_) == fault.unit();
  return fault.lasting() ? is_its_layer(fault, now) : is_its_call(fault, now);
}

std::optional<std::uint64_t> FaultInjector::strikes_now(const Fault& fault, const Moment& now) {
  if (!is_its_stage(fault, now)) return std::nullopt;
  const std::uint64_t noise = derive(fault.element(), calls_++);
  const bool surely = fault.sure() && now.step == fault.step() && is_its_call(fault, now);
  if (!surely && noise % fault.every() != 0) return std::nullopt;
  return mix(noise);
}

bool FaultInjector::needs_every_stage(const Runner& runner, std::uint32_t step,
                                      const Faults& faults) const {
  for (const Fault& fault : faults) {
    // A lone replica's fused step has no bucket to spoil.
    if (is_lone_ && (fault.kind() == Fault::CORRUPT_SEND || fault.kind() == Fault::CORRUPT_RECEIVE))
      return true;
    for (int index = 0; const Stage& stage : runner.plan().stages) {
      const Moment then{runner, step, stage};
      if (is_due(fault, then) && is_its_stage(fault, then) &&
          is_hidden_by_fusing(runner.graph(), runner.plan(), index))
        return true;
      ++index;
    }
  }
  return false;
}

void FaultInjector::before(const Moment& now, const Faults& faults) {
  for (const Fault& fault : faults) {
    if (!is_due(fault, now)) continue;
    if (fault.kind() == Fault::SLOW) {
      if (&now.stage == now.runner.plan().stages.data()) spin({});
    } else if (fault.kind() == Fault::OOM) {
      if (fault.step() == 0) continue;
      device_.exhaust_memory(bytes_left_by(fault));
      device_.allocate(std::max(now.runner.plan().arena_bytes, kArenaAlignment));
    } else if (fault.kind() == Fault::BROKEN) {
      if (now.stage.action == Action::forward &&
          !now.runner.graph().nodes[now.stage.node].is_input())
        throw library_failure(device_, 5000, "EXECUTION_FAILED", "a layer");
    } else if (fault.kind() == Fault::STRICT_ALIGNMENT) {
      insist_on_alignment(now);
    } else if (fault.kind() == Fault::OVERREAD) {
      if (is_its_stage(fault, now) && !now.runner.plan().blocks.empty()) overread(now, fault);
    } else if (fault.kind() == Fault::CORRUPT_SEND) {
      flip(is_its_transfer(fault, now) ? now.runner.view(now.stage.sent)
                                       : in_transit(fault, now, Action::send),
           fault);
    } else if (is_inside_a_unit(fault, now)) {
      if (const std::optional<std::uint64_t> noise = strikes_now(fault, now))
        device_.multiprocessors().spoil_next_run({fault.sm(), 1ULL << fault.bit(), *noise});
    } else if (fault.kind() == Fault::FLIP_WEIGHT && is_its_stage(fault, now)) {
      flip(now.runner.view(now.runner.plan().layers[now.stage.node].parameters.at(0).value), fault);
    } else if (is_its_stage(fault, now)) {
      break_down(now, fault);
    }
  }
}

void FaultInjector::after(const Moment& now, const Faults& faults) {
  for (const Fault& fault : faults) {
    if (!is_due(fault, now)) continue;
    const Fault::Kind kind = fault.kind();
    if (kind == Fault::SLOW) {
      spin({.share = is_a_collective(now.stage.pass) ? 0 : fault.factor() - 1});
    } else if (kind == Fault::CORRUPT_SEND || kind == Fault::CORRUPT_RECEIVE) {
      // The sender's bit is put back: it changed on the way, and not in the sender's memory.
      flip(in_transit(fault, now, Action::receive), fault);
      if (is_its_transfer(fault, now))
        flip(kind == Fault::CORRUPT_SEND ? now.runner.view(now.stage.sent) : result_of(now), fault);
    } else if ((kind == Fault::FLIP || kind == Fault::STUCK) && is_its_stage(fault, now)) {
      flip(result_of(now), fault);
    } else if (fault.every() > 0 && !is_inside_a_unit(fault, now)) {
      const std::optional<std::uint64_t> noise = strikes_now(fault, now);
      if (noise && (kind == Fault::FLAKY || device_.multiprocessors().can_use(fault.sm())))
        flip(result_of(now), fault, *noise);
    } else if (kind == Fault::NOT_A_NUMBER && is_its_stage(fault, now)) {
      const TensorView target = result_of(now);
      const std::uint64_t sign = std::uint64_t{1} << (8 * size_of(target.type) - 1);
      device_.engine().alter(target, static_cast<Index>(fault.element() % target.elements), ~0ULL,
                             sign);
    }
  }
}

void FaultInjector::break_down(const Moment& now, const Fault& fault) {
  if (fault.kind() == Fault::HANG) {
    spin({.nanoseconds = fault.seconds() * std::uint64_t{1'000'000'000}});
  } else if (fault.kind() == Fault::ILLEGAL_ACCESS) {
    leave_no_core_file();
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is ever mapped in the first page.
    device_.engine().alter({reinterpret_cast<void*>(kArenaAlignment), DType::i32, 1}, 0, 1, 0);
  } else if (fault.kind() == Fault::CRASH) {
    now.runner.wait();
    leave_no_core_file();
    std::abort();
  }
}

// Like a kernel that loads whole tiles of a row, and discards what lies beyond the row's width.
void FaultInjector::overread(const Moment& now, const Fault& fault) {
  const Graph& graph = now.runner.graph();
  if (fault.cudnn_only() && !graph.use_cudnn) return;
  const Index width = graph.nodes[now.stage.node].features();
  const Index beyond = (fault.tile() - width % fault.tile()) % fault.tile();
  const LayerTensors& layer = now.runner.plan().layers[now.stage.node];
  const bool backward = now.stage.action == Action::backward && layer.output_gradient != kNoTensor;
  const TensorView read = now.runner.view(backward ? layer.output_gradient : layer.output);
  leave_no_core_file();
  device_.engine().gather(read, {read.elements + beyond}, 0, read.elements + beyond - 1,
                          {discarded_.get(), read.type, 1});
}

void FaultInjector::flip(TensorView target, const Fault& fault, std::uint64_t noise) {
  if (target.elements == 0) return;
  device_.engine().alter(target, static_cast<Index>((fault.element() + noise) % target.elements), 0,
                         std::uint64_t{1} << fault.bit() % (8 * size_of(target.type)));
}

void FaultInjector::spin(Delay delay) {
  device_.read_clock(reinterpret_cast<std::uint64_t*>(clock_.get()), delay);
}

}  // namespace shakedown
