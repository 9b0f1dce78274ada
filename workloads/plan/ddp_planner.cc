// A step as PyTorch's DistributedDataParallel and DataParallel run it.
#include <fmt/format.h>

#include <utility>

#include "workloads/graph/packing.h"
#include "workloads/plan/planner.h"

namespace shakedown {
namespace {

// A small first bucket starts the all-reduce early.
constexpr std::int64_t kFirstBucketBytes = 1 << 20;
constexpr std::int64_t kBucketBytes = 25 << 20;

class DdpPlanner : public Planner {
 public:
  DdpPlanner(const Graph& graph, std::uint32_t replica) : Planner(graph) {
    if (!is_packed(graph, replica)) return;
    packing_ = pack(graph);
    for (const std::int64_t bytes : packing_.buffer_bytes) flat_blocks_.push_back(block(bytes));
  }

  StepPlan plan() && {
    const int nodes = static_cast<int>(graph_.nodes.size());
    for (int node = 0; node < nodes; ++node) generate(node);
    for (int node = 0; node < nodes; ++node) forward(node);
    for (int node = nodes - 1; node >= 0; --node) {
      backward(node);
      quantize(node);
    }
    send_bucket();
    for (int node = 0; node < nodes; ++node) inspect_state(node);
    group_ = std::nullopt;
    for (int bucket = 0; bucket < std::ssize(plan_.buckets); ++bucket) receive(bucket);
    group_ = ComparisonGroup::all_replicas;
    for (int node = 0; node < nodes; ++node) {
      int value_probe = probe_count();
      update(node);
      for (ParameterTensors& parameter : plan_.layers[node].parameters) {
        while (plan_.probes[value_probe].tensor != parameter.value) ++value_probe;
        parameter.weights_probe = value_probe;
      }
    }
    return finish();
  }

 private:
  void hold_weights(int /*node*/, const Parameter& parameter, ParameterTensors& made) override {
    made.working = made.value = declared(parameter);
    if (!users_of(parameter).read_copy) return;
    made.working = lasting(tensor(parameter.name + ".autocast", graph_.activation_type,
                                  count_elements(parameter.dims)));
  }

  TensorId declared(const Parameter& parameter) override {
    if (flat_blocks_.empty()) return Planner::declared(parameter);
    const std::int64_t elements = count_elements(parameter.dims);
    const Packing::Place place = packing_.places.at(parameter.name);
    return lasting(view({parameter.name, graph_.master_type, elements, place.offset},
                        flat_blocks_[place.buffer]));
  }

  void quantize(int node) {
    if (plan_.layers[node].parameters.empty()) return;
    if (!bucket_open_) {
      const std::string name = fmt::format("bucket {}", plan_.buckets.size());
      plan_.buckets.push_back({.input = lasting(tensor(name, DType::i32, 0)),
                               .output = lasting(tensor(name + " summed", DType::i32, 0)),
                               .last_node = node});
      bucket_open_ = true;
    }
    Bucket& bucket = plan_.buckets.back();
    bucket.first_node = node;
    Tensors writes;
    for (ParameterTensors& parameter : plan_.layers[node].parameters) {
      const Tensor value = plan_.tensors[parameter.value];
      parameter.fixed =
          append_slice(bucket.input, value.name + ".fixed", DType::i32, value.elements);
      parameter.summed =
          append_slice(bucket.output, value.name + ".summed", DType::i32, value.elements);
      lasting(parameter.gradient);
      writes.push_back(parameter.fixed);
    }
    stage({Action::quantize, Pass::backward, node}, {}, writes);
    const std::int64_t full = plan_.buckets.size() == 1 ? kFirstBucketBytes : kBucketBytes;
    if (plan_.tensors[bucket.input].bytes() >= full) send_bucket();
  }

  void send_bucket() {
    if (!std::exchange(bucket_open_, false)) return;
    const int index = static_cast<int>(plan_.buckets.size()) - 1;
    Bucket& bucket = plan_.buckets.back();
    stage({Action::inspect, Pass::backward, -1, index}, {}, {});
    bucket.input_checksum = probe(bucket.input, Probe::Kind::checksum);
    stage({Action::send, Pass::all_reduce, -1, index}, {bucket.input, bucket.output}, {});
  }

  void receive(int index) {
    Bucket& bucket = plan_.buckets[index];
    stage({Action::receive, Pass::all_reduce, -1, index}, {}, {});
    bucket.output_digest = probe(bucket.output, Probe::Kind::digest);
    // An input that decays while it waits would otherwise look like the network's fault.
    bucket.input_checksum_after = probe(bucket.input, Probe::Kind::checksum);
    bucket.output_checksum = probe(bucket.output, Probe::Kind::checksum);
  }

  Packing packing_;
  std::vector<int> flat_blocks_;  // For each of the packing's buffers.
  bool bucket_open_ = false;
};

}  // namespace

StepPlan plan_ddp_step(const Graph& graph, std::uint32_t replica) {
  return DdpPlanner(graph, replica).plan();
}

}  // namespace shakedown
