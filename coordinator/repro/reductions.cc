#include "coordinator/repro/reductions.h"

#include <fmt/format.h>

#include <algorithm>

#include "coordinator/diagnosis/causes/remedies.h"
#include "workloads/graph/node_builder.h"
#include "workloads/graph/packing.h"

namespace shakedown {
namespace {

using Nodes = std::set<int>;

// Libraries treat tensors with a dimension of 1 specially, and widths by their remainder.
constexpr std::uint32_t kSmall = 4;
constexpr int kMostParts = 32;

std::uint32_t narrowest(std::uint32_t width) { return std::min(width, kSmall + width % kSmall); }
std::uint32_t half(std::uint32_t width) {
  return std::max(narrowest(width), width / (2 * kSmall) * kSmall + width % kSmall);
}

// The one number that sets a layer's width, if it has one.
void resize(pb::Layer& layer, std::uint32_t (*change)(std::uint32_t)) {
  const int number = definition_of(layer).width_field;
  if (number == 0) return;
  google::protobuf::Message& options = *pb::Layer::GetReflection()->MutableMessage(
      &layer, pb::Layer::descriptor()->FindFieldByNumber(layer.kind_case()));
  const auto* width = options.GetDescriptor()->FindFieldByNumber(number);
  const auto& fields = *options.GetReflection();
  fields.SetUInt32(&options, width, change(fields.GetUInt32(options, width)));
}

void keep_only_tensors(pb::Layer& layer, const Node& node) {
  layer.clear_layout();
  layer.clear_parameter_names();
  const auto copy = [](const std::vector<Parameter>& tensors, auto* list) {
    for (const Parameter& tensor : tensors) {
      if (!tensor.is_own()) continue;
      pb::Layer::Tensor& added = *list->Add();
      added.set_name(tensor.name);
      added.mutable_shape()->Assign(tensor.dims.begin(), tensor.dims.end());
    }
  };
  pb::Layer::Unused unused;
  copy(node.parameters, unused.mutable_parameters());
  copy(node.buffers, unused.mutable_buffers());
  *layer.mutable_unused() = std::move(unused);
}

class Reducer {
 public:
  Reducer(const FailingCase& failing, const std::string& layer,
          const std::set<std::string>& skipped, const std::function<bool(SmallerCase)>& visit)
      : from_(failing),
        graph_(build_graph(failing.train, {0, failing.replicas})),
        skipped_(skipped),
        visit_(visit) {
    for (int node = 1; node + 1 < std::ssize(graph_.nodes); ++node) {
      all_.push_back(node);
      if (graph_.nodes[node].name == layer) failing_layer_ = node;
    }
  }

  void run() {
    fewer_replicas();
    fewer_layers();
    smaller_batches();
    smaller_shapes();
  }

 private:
  // The first and the last replica keep their shares of a global batch.
  void fewer_replicas() {
    for (const std::uint32_t count : {1U, 2U, from_.replicas / 2}) {
      if (count == 0 || count >= from_.replicas) continue;
      FailingCase fewer{from_.train, count};
      if (graph_.global_batch > 0)
        fewer.train.set_global_batch(graph_.batch * (count - 1) + last_share());
      offer(fmt::format("{} replicas", count), fewer);
    }
  }

  void fewer_layers() {
    if (failing_layer_ > 0) {
      keep({failing_layer_});
      if (const auto hazard = find_misalignment(graph_, graph_.nodes[failing_layer_].name))
        put_behind(hazard->shifted_by);
      int trained = before(failing_layer_);
      while (trained > 0 && graph_.nodes[trained].parameters.empty()) trained = before(trained);
      if (trained > 0) keep({trained, failing_layer_});
      keep({all_.begin(), all_.begin() + failing_layer_});
      keep({all_.begin() + failing_layer_ - 1, all_.end()});
    }
    const int layers = static_cast<int>(all_.size());
    for (int part = (layers + 1) / 2; part * kMostParts >= layers && going_;
         part = part == 1 ? 0 : (part + 1) / 2) {
      for (int first = 0; first < layers && going_; first += part) {
        Nodes kept(all_.begin(), all_.end());
        std::erase_if(kept, [&](int node) {
          return node > first && node <= first + part && node != failing_layer_;
        });
        keep(kept);
      }
    }
  }

  // What a node reads first, or else the model's input.
  int before(int node) const {
    return graph_.nodes[node].inputs.empty() ? 0 : graph_.nodes[node].inputs[0];
  }

  // A layer that read one which is gone reads what that one read. The model's input takes the shape
  // that the first layer had, and layers that nothing reads go too.
  void keep(Nodes kept) {
    if (!going_ || kept.empty()) return;
    const auto source_of = [&](int node) {
      while (node > 0 && !kept.contains(node)) node = before(node);
      return node;
    };
    Nodes read = {*kept.rbegin()};
    for (int node = *kept.rbegin(); node > 0; --node) {
      if (!read.contains(node)) continue;
      for (const int input : graph_.nodes[node].inputs) read.insert(source_of(input));
    }
    read.erase(0);
    if (read.size() == all_.size() || (failing_layer_ > 0 && !read.contains(failing_layer_)))
      return;
    FailingCase smaller = with_only({read.begin(), read.end()});
    for (int index = 0; const int node : read) {
      pb::Layer& layer = *smaller.train.mutable_layers(index++);
      for (int k = 0; k < layer.from_size(); ++k)
        layer.set_from(k, graph_.nodes[source_of(graph_.nodes[node].inputs[k])].name);
    }
    offer(name_layers(smaller), smaller);
  }

  // A layer shifts the packing from wherever it runs, and behind the failing one it needs no third
  // to make their shapes fit. If it cannot read that one, its tensors alone do as well.
  void put_behind(const std::string& name) {
    const int node =
        static_cast<int>(std::ranges::find(graph_.nodes, name, &Node::name) - graph_.nodes.begin());
    if (node == failing_layer_ || all_.size() <= 2) return;
    FailingCase pair = with_only({failing_layer_, node});
    pair.train.mutable_layers(0)->set_from(0, "input");
    pb::Layer& behind = *pair.train.mutable_layers(1);
    behind.clear_from();
    behind.add_from(graph_.nodes[failing_layer_].name);
    if (!try_graph(pair.train)) keep_only_tensors(behind, graph_.nodes[node]);
    offer(name_layers(pair), pair);
  }

  FailingCase with_only(const std::vector<int>& nodes) const {
    FailingCase smaller = from_;
    pb::Train& train = smaller.train;
    const Dims& shape = graph_.nodes[before(nodes[0])].shape;
    train.mutable_input()->Assign(shape.begin(), shape.end());
    train.clear_layers();
    std::set<std::string> names;
    for (const int node : nodes)
      names.insert((*train.add_layers() = from_.train.layers(node - 1)).name());
    for (pb::Layer& layer : *train.mutable_layers()) {
      if (layer.weights().empty() || names.contains(layer.weights())) continue;
      layer.clear_weights();
      layer.clear_parameter_names();
    }
    train.clear_parameter_order();
    for (const std::string& name : from_.train.parameter_order()) {
      if (names.contains(name)) train.add_parameter_order(name);
    }
    return smaller;
  }

  static std::string name_layers(const FailingCase& failing) {
    std::string names = "only";
    for (const pb::Layer& layer : failing.train.layers()) names += " " + layer.name();
    return names;
  }

  void smaller_batches() {
    for (const std::int64_t batch : {std::int64_t{2}, graph_.batch / 2}) {
      if (batch < 2 || batch >= graph_.batch) continue;
      FailingCase smaller = from_;
      smaller.train.set_batch(batch);
      if (graph_.global_batch > 0) {
        const std::int64_t last =
            last_share() == graph_.batch ? batch : std::min(last_share(), batch - 1);
        smaller.train.set_global_batch(batch * (from_.replicas - 1) + last);
      }
      offer(fmt::format("batch {}", batch), smaller);
    }
  }

  void smaller_shapes() {
    FailingCase tiny = from_;
    for (std::uint32_t& size : *tiny.train.mutable_input()) size = narrowest(size);
    for (pb::Layer& layer : *tiny.train.mutable_layers()) resize(layer, narrowest);
    offer("all shapes small", tiny);
    for (const auto change : {narrowest, half}) {
      for (int axis = 0; axis < from_.train.input_size(); ++axis) {
        FailingCase smaller = from_;
        smaller.train.set_input(axis, change(from_.train.input(axis)));
        offer(fmt::format("input {} is {}", axis, smaller.train.input(axis)), smaller);
      }
      for (int index = 0; index < std::min(from_.train.layers_size(), kMostParts) && going_;
           ++index) {
        FailingCase smaller = from_;
        pb::Layer& layer = *smaller.train.mutable_layers(index);
        resize(layer, change);
        offer(layer.ShortDebugString(), smaller);
      }
    }
    FailingCase shallow = from_;
    for (pb::Layer& layer : *shallow.train.mutable_layers()) {
      if (layer.has_lstm()) layer.mutable_lstm()->clear_layers();
    }
    offer("one layer in each LSTM", shallow);
  }

  std::int64_t last_share() const { return graph_.batch_of({from_.replicas - 1, from_.replicas}); }

  void offer(const std::string& name, const FailingCase& failing) {
    if (!going_ || skipped_.contains(name)) return;
    const std::optional<Graph> graph = try_graph(failing.train);
    if (!graph || graph->replicas_used(failing.replicas) != failing.replicas) return;
    const std::string text =
        fmt::format("{} {}", failing.replicas, failing.train.SerializeAsString());
    if (offered_.insert(text).second) going_ = visit_({name, failing});
  }

  const FailingCase& from_;
  Graph graph_;
  const std::set<std::string>& skipped_;
  const std::function<bool(SmallerCase)>& visit_;
  std::vector<int> all_;   // The nodes of the spec's layers.
  int failing_layer_ = 0;  // That of the failing layer, if it is one of them.
  std::set<std::string> offered_ = {
      fmt::format("{} {}", from_.replicas, from_.train.SerializeAsString())};
  bool going_ = true;
};

}  // namespace

void for_each_reduction(const FailingCase& failing, const std::string& layer,
                        const std::set<std::string>& skipped,
                        const std::function<bool(SmallerCase)>& visit) {
  Reducer(failing, layer, skipped, visit).run();
}

}  // namespace shakedown
