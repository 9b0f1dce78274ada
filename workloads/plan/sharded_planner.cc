// A step as FSDP runs it: one block of layers after another, with the next block's weights and the
// last block's gradients on their way meanwhile. The stages and the probes are the same for any
// number of replicas, and only the sizes differ. Each probe gives the same digest on every replica
// that has the same role.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "base/text.h"
#include "workloads/graph/expert_parallel.h"
#include "workloads/plan/planner.h"

namespace shakedown {
namespace {

using Content = Bucket::Content;
using Extent = Probe::Extent;
using Law = Bucket::Law;

// "net.layers.3" for "net.layers.3.mlp.gate". A layer without a number is a block by itself.
std::string block_name(const std::string& layer) {
  std::vector<std::string> parts = split_on('.', layer);
  const auto number = std::ranges::find_if(parts, [](const std::string& part) {
    return part.find_first_not_of("0123456789") == std::string::npos;
  });
  if (number != parts.end()) parts.erase(number + 1, parts.end());
  return fmt::format("{}", fmt::join(parts, "."));
}

class ShardedPlanner : public Planner {
 public:
  explicit ShardedPlanner(const Graph& graph) : Planner(graph) { find_blocks(); }

  StepPlan plan() && {
    const int nodes = static_cast<int>(graph_.nodes.size());
    const int blocks = static_cast<int>(blocks_.size());
    for (int block = 0; block < blocks; ++block) to_gather_.push_back(block);
    for (int block = blocks - 2; block >= 0; --block) {
      if (blocks_[block].is_gathered_twice) to_gather_.push_back(block);
    }

    // The first gather runs beside the drawing, and the last sums beside the other updates.
    for (int node = 0; node < nodes; ++node) {
      generate(node);
      if (node + 1 == blocks_[0].end_node) start_next_gather(Pass::forward);
    }
    for (const LayerBlock& block : blocks_) run_forward(block);
    const auto forward_uses = mapped(plan_.layers, &LayerTensors::uses);
    for (int block = blocks - 1; block >= 0; --block) run_backward(blocks_[block]);
    for (int node = 0; node < nodes; ++node) inspect_state(node);
    for (std::size_t done = 0; done < summed_nodes_.size() || !sums_.empty();)
      done < summed_nodes_.size() ? update_shards(summed_nodes_[done++]) : await_oldest_sum();

    plan_.forward_layers = plan_.layers;
    for (int node = 0; node < nodes; ++node) plan_.forward_layers[node].uses = forward_uses[node];
    return finish();
  }

 private:
  // A block's parameters that the same replicas share: those of its experts, or all others.
  struct ParameterSet {
    std::string name;
    Participants shards = Participants::shards;
    Participants copies = Participants::copies;
    std::vector<int> nodes;
    TensorId weights = kNoTensor;  // What this replica gives to an all-gather.
    TensorId gradients = kNoTensor;
    int gather = -1;  // The latest bucket.
  };

  struct LayerBlock {
    int first_node = 0;
    int end_node = 0;
    std::array<ParameterSet, 2> sets;
    bool is_gathered_twice = false;
  };

  struct PendingSum {
    const ParameterSet* set = nullptr;
    int bucket = 0;
  };

  // Norms join the block before them, unless their names say otherwise.
  void find_blocks() {
    std::string name;
    for (int node = 0; node < std::ssize(graph_.nodes); ++node) {
      const Node& layer = graph_.nodes[node];
      if (layer.parameter_elements() > 0) {
        const std::string own = block_name(layer.name);
        const bool is_small = layer.forward_flops == 0 && !layer.parameters[0].is_table;
        if (blocks_.empty() || (own != name && (own != layer.name || !is_small))) {
          name = own;
          blocks_.push_back(
              {blocks_.empty() ? 0 : node,
               node,
               {ParameterSet{name}, ParameterSet{name + " experts", Participants::expert_shards,
                                                 Participants::expert_copies}}});
        }
        blocks_.back().sets.at(layer.hosted ? 1 : 0).nodes.push_back(node);
        if (!layer.parameters[0].is_table) blocks_.back().is_gathered_twice = true;
      }
      block_of_node_.push_back(std::max<std::size_t>(blocks_.size(), 1) - 1);
      if (!blocks_.empty()) blocks_.back().end_node = node + 1;
    }
    blocks_.back().is_gathered_twice = false;  // Its backward pass follows at once.
  }

  std::int64_t size_of_group(Participants peers) const { return graph_.sharding.group(peers).size; }

  void hold_weights(int node, const Parameter& parameter, ParameterTensors& made) override {
    const bool hosted = graph_.nodes[node].hosted;
    ParameterSet& set = blocks_[block_of_node_[node]].sets.at(hosted ? 1 : 0);
    std::int64_t elements =
        whole_elements(node, parameter) / (hosted ? graph_.sharding.experts : 1);
    if (graph_.gathers_weights) {
      const std::int64_t shards = size_of_group(set.shards);
      elements = round_up(elements, shards * kBoundBlock) / shards;
      if (set.weights == kNoTensor)
        set.weights = lasting(tensor("weights of " + set.name, DType::i32, 0));
    }
    const auto held = [&](const std::string& name, DType type, bool is_read) {
      return is_read && graph_.gathers_weights ? append_slice(set.weights, name, type, elements)
                                               : lasting(tensor(name, type, elements));
    };
    const Users& users = users_of(parameter);
    made.working = made.value = held(parameter.name, graph_.master_type, users.read_value);
    if (users.read_copy)
      made.working = held(parameter.name + ".autocast", graph_.activation_type, true);
  }

  void run_forward(const LayerBlock& block) {
    gather(block, Pass::forward);
    for (int node = block.first_node; node < block.end_node; ++node) {
      use_wholes(node, Pass::forward);
      graph_.nodes[node].kind_name == kRowCounts ? share_row_counts(node) : forward(node);
    }
  }

  void run_backward(LayerBlock& block) {
    if (block.is_gathered_twice) gather(block, Pass::backward);
    for (ParameterSet& set : block.sets) lay_out_gradients(set);
    for (int node = block.end_node - 1; node >= block.first_node; --node) {
      use_wholes(node, Pass::backward);
      backward(node);
      Tensors used;
      for (const ParameterTensors& parameter : plan_.layers[node].parameters)
        append(used, Tensors{parameter.gradient, parameter.fixed});
      if (!used.empty()) stage({Action::quantize, Pass::backward, node}, used, {});
    }
    const std::size_t earlier = sums_.size();
    for (const ParameterSet& set : block.sets) start_sum(set);
    for (std::size_t i = 0; i < earlier; ++i) await_oldest_sum();
  }

  // This replica's shards that a layer reads, each with its parameter's place.
  std::vector<Gathered> shards_of(int node) const {
    std::vector<Gathered> shards;
    for (const Parameter& parameter : filtered(graph_.nodes[node].parameters, &Parameter::is_own)) {
      const Users& users = users_of(parameter);
      const ParameterTensors& held = plan_.layers[node].parameters[users.place];
      const auto place = static_cast<int>(users.place);
      if (users.read_value) shards.push_back({.shard = held.value, .parameter = place});
      if (users.read_copy) shards.push_back({.shard = held.working, .parameter = place});
    }
    return shards;
  }

  void start_next_gather(Pass pass) {
    if (to_gather_.empty() || !graph_.gathers_weights) return;
    for (ParameterSet& set : blocks_[to_gather_.front()].sets) {
      if (set.nodes.empty()) continue;
      // These name the layer of a shard that has changed at rest.
      for (const int node : set.nodes)
        stage({Action::inspect, pass, node, next_bucket()}, {},
              mapped(shards_of(node), &Gathered::shard));
      const std::int64_t words = plan_.tensors[set.weights].elements * size_of_group(set.shards);
      set.gather = send({Pass::all_gather, set.shards, Law::sum_of_inputs, Content::weights,
                         set.weights, tensor("all weights of " + set.name, DType::i32, words),
                         set.nodes.front(), set.nodes.back()},
                        pass);
    }
    to_gather_.pop_front();
  }

  void gather(const LayerBlock& block, Pass pass) {
    start_next_gather(pass);
    for (const ParameterSet& set : block.sets) {
      if (set.gather >= 0) receive(set.gather);
      for (const int node : set.nodes) {
        if (graph_.gathers_weights || graph_.nodes[node].hosted) unpack(node, pass, set.gather);
      }
    }
  }

  // A parameter that several layers use stays from the first to the last of them.
  void unpack(int node, Pass pass, int bucket) {
    const auto own = filtered(graph_.nodes[node].parameters, &Parameter::is_own);
    Stage made{Action::unpack, pass, node};
    for (Gathered one : shards_of(node)) {
      const Parameter& parameter = own[one.parameter];
      if (pass == Pass::backward && (users_of(parameter).count > 1 || parameter.is_table)) continue;
      const Tensor shard = plan_.tensors[one.shard];
      one.bucket = bucket;
      one.whole = wholes_[one.shard] =
          tensor(shard.name + " gathered", shard.type, whole_elements(node, parameter));
      made.gathered.push_back(one);
    }
    if (made.gathered.empty()) return;
    stage(made, {bucket < 0 ? kNoTensor : plan_.buckets[bucket].output},
          mapped(made.gathered, &Gathered::whole));
  }

  void use_wholes(int node, Pass pass) {
    for (std::size_t i = 0; const Parameter& parameter : graph_.nodes[node].parameters) {
      const ParameterTensors& held = plan_.layers[parameter.is_own() ? node : parameter.lender]
                                         .parameters[users_of(parameter).place];
      const auto whole = wholes_.find(reads_a_copy(parameter) ? held.working : held.value);
      TensorId& working = plan_.layers[node].uses[i++].working;
      if (whole != wholes_.end())
        working = pass == Pass::backward && parameter.is_table ? kNoTensor : whole->second;
    }
  }

  DType sent_type() const { return graph_.reduce_type.value_or(DType::i32); }

  void lay_out_gradients(ParameterSet& set) {
    if (set.nodes.empty()) return;
    set.gradients = tensor("gradients of " + set.name, sent_type(), 0);
    for (const int node : set.nodes) {
      for (ParameterTensors& parameter : plan_.layers[node].parameters) {
        const Tensor value = plan_.tensors[parameter.value];
        parameter.fixed = append_slice(set.gradients, value.name + ".sent", sent_type(),
                                       round_up(value.elements, kBoundBlock));
      }
    }
    Tensor& all = plan_.tensors[set.gradients];
    all.elements *= size_of_group(set.shards);
    plan_.blocks[all.block].bytes = all.bytes();
  }

  void start_sum(const ParameterSet& set) {
    if (set.nodes.empty()) return;
    Bucket sum{
        .input = set.gradients, .first_node = set.nodes.front(), .last_node = set.nodes.back()};
    if (graph_.reduce_type) {
      Bucket bounds = sum;
      bounds.content = Content::bounds;
      bounds.input = tensor("bounds of " + set.name, DType::f64,
                            2 * plan_.tensors[set.gradients].elements / kBoundBlock);
      stage({Action::sum_blocks, Pass::backward, -1, next_bucket() + 1},
            {set.gradients, bounds.input}, {});
      sum.bounds = send(reduction(bounds, set, graph_.gathers_weights), Pass::backward);
    }
    const int bucket = send(reduction(sum, set, graph_.gathers_weights), Pass::backward);
    sums_.push_back({&set, bucket});
    for (const int node : set.nodes) {
      for (ParameterTensors& parameter : plan_.layers[node].parameters) parameter.bucket = bucket;
    }
  }

  // Completes a bucket that has its input.
  Bucket reduction(Bucket bucket, const ParameterSet& set, bool scatters) {
    const Tensor input = plan_.tensors[bucket.input];
    bucket.operation = scatters ? Pass::reduce_scatter : Pass::all_reduce;
    bucket.peers = scatters ? set.shards : set.copies;
    bucket.law = graph_.reduce_type ? Law::within_bound
                 : scatters         ? Law::same_total
                                    : Law::sum_of_inputs;
    bucket.output = tensor(input.name + (scatters ? ", scattered" : ", summed"), input.type,
                           input.elements / (scatters ? size_of_group(set.shards) : 1));
    return bucket;
  }

  // Under HSDP, what a reduce-scatter has left goes on into an all-reduce.
  void await_oldest_sum() {
    const auto [set, index] = sums_.front();
    sums_.pop_front();
    const int bounds = plan_.buckets[index].bounds;
    if (bounds >= 0) receive(bounds);
    receive(index);
    const Bucket done = plan_.buckets[index];
    if (bounds >= 0)
      stage({Action::check_bounds, done.operation, -1, index},
            {done.output, plan_.buckets[bounds].output}, {});
    if (done.operation == Pass::all_reduce || !graph_.hybrid) return keep_sums(*set, done.output);
    const auto send_on = [&](Bucket bucket, int its_bounds) {
      bucket.input = bucket.output;
      bucket.bounds = its_bounds;
      return send(reduction(bucket, *set, false), Pass::backward,
                  graph_.reduce_type ? std::optional(bucket.output_digest) : std::nullopt);
    };
    group_ = ComparisonGroup::same_sums;
    const int next_bounds = bounds >= 0 ? send_on(plan_.buckets[bounds], -1) : -1;
    sums_.push_back({set, send_on(done, next_bounds)});
    group_ = ComparisonGroup::same_shard;
  }

  // A floating-point sum changes in its last bits as the roles rotate. So that the optimiser's
  // results can still be compared, it then gets a gradient that is drawn.
  void keep_sums(const ParameterSet& set, TensorId sums) {
    append(summed_nodes_, set.nodes);
    for (const int node : set.nodes) {
      for (ParameterTensors& parameter : plan_.layers[node].parameters) {
        const Tensor value = plan_.tensors[parameter.value];
        const Tensor summed{value.name + ".summed", DType::i32, value.elements,
                            plan_.tensors[parameter.fixed].offset};
        parameter.summed = graph_.reduce_type ? tensor(summed.name, summed.type, summed.elements)
                                              : view(summed, plan_.tensors[sums].block);
      }
    }
  }

  void update_shards(int node) {
    group_ = ComparisonGroup::same_sums;
    update(node);
    if (graph_.reduce_type) return;
    stage({Action::inspect, Pass::optimizer, node}, {}, {});
    for (ParameterTensors& parameter : plan_.layers[node].parameters)
      parameter.weights_probe = probe(parameter.value, Probe::Kind::digest, Extent::weights);
  }

  void share_row_counts(int node) {
    const Node& layer = graph_.nodes[node];
    LayerTensors& tensors = plan_.layers[node];
    const TensorId counts = tensor(layer.name, DType::i32, kCopiesOfACount * layer.tokens);
    tensors.output = tensor(layer.name + ".output", DType::i32, kCopiesOfACount * layer.tokens);
    tensors.saved = {kNoTensor, tensor(layer.name + ".starts", DType::i32, layer.tokens + 1)};
    stage({Action::count_rows, Pass::forward, node, next_bucket()},
          plan_.layers[layer.inputs[0]].saved, {counts});
    exchange({Action::unpack, Pass::forward, node}, Content::row_counts, counts, tensors.output,
             tensors.saved[1]);
  }

  void run_layer(const Stage& made, const Tensors& reads, const Tensors& writes) override {
    const std::string& kind = graph_.nodes[made.node].kind_name;
    if (kind != kToExperts && kind != kFromExperts) return stage(made, reads, writes);
    const bool outward = (kind == kToExperts) == (made.pass == Pass::forward);
    exchange({Action::unpack, made.pass, made.node},
             outward ? Content::rows_to_experts : Content::rows_from_experts, reads[0], writes[0],
             writes[0]);
  }

  void exchange(Stage arrival, Content content, TensorId input, TensorId output, TensorId result) {
    arrival.bucket = send({Pass::all_to_all, Participants::experts, Law::same_total, content, input,
                           output, arrival.node, arrival.node},
                          arrival.pass);
    receive(arrival.bucket);
    stage(arrival, {output}, {result});
  }

  int next_bucket() const { return static_cast<int>(plan_.buckets.size()); }

  static int node_of(const Bucket& bucket) {
    return bucket.operation == Pass::all_to_all ? bucket.first_node : -1;
  }

  static Extent extent(const Bucket& bucket, Extent side) {
    const bool is_whole = bucket.operation == Pass::all_reduce ||
                          (side == Extent::received && bucket.law == Law::within_bound);
    return is_whole ? Extent::whole : side;
  }

  int checksum(const Bucket& bucket, Extent side) {
    const bool is_linear = bucket.content == Content::gradients && bucket.law != Law::within_bound;
    return probe(side == Extent::sent ? bucket.input : bucket.output,
                 is_linear ? Probe::Kind::checksum : Probe::Kind::digest, extent(bucket, side));
  }

  // `known` is a probe of an input that differs from step to step, and so cannot be voted on.
  int send(Bucket bucket, Pass pass, std::optional<int> known = std::nullopt) {
    const int index = next_bucket();
    if (!known) stage({Action::inspect, pass, node_of(bucket), index}, {}, {});
    bucket.input_checksum = known ? *known : checksum(bucket, Extent::sent);
    stage({Action::send, bucket.operation, node_of(bucket), index}, {bucket.input, bucket.output},
          {});
    plan_.buckets.push_back(bucket);
    return index;
  }

  void receive(int index) {
    Bucket& bucket = plan_.buckets[index];
    stage({Action::receive, bucket.operation, node_of(bucket), index}, {}, {});
    group_ = std::nullopt;
    bucket.input_checksum_after = checksum(bucket, Extent::sent);
    const Probe::Kind kind = plan_.probes.back().kind;
    if (kind == Probe::Kind::checksum)
      bucket.output_digest =
          probe(bucket.output, Probe::Kind::digest, extent(bucket, Extent::received));
    bucket.output_checksum = checksum(bucket, Extent::received);
    if (kind == Probe::Kind::digest) bucket.output_digest = bucket.output_checksum;
    group_ = ComparisonGroup::same_shard;
  }

  std::vector<LayerBlock> blocks_;
  std::vector<std::size_t> block_of_node_;
  std::deque<int> to_gather_;  // Blocks, in the order of their use.
  std::deque<PendingSum> sums_;
  std::vector<int> summed_nodes_;
  std::map<TensorId, TensorId> wholes_;  // The latest of each shard.
};

}  // namespace

StepPlan plan_sharded_step(const Graph& graph) { return ShardedPlanner(graph).plan(); }

}  // namespace shakedown
