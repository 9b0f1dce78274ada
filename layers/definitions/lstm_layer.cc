// An LSTM has no formula for one element, so its reference follows whole samples through it.
#include <map>
#include <numeric>

#include "layers/definitions/definition.h"
#include "layers/kernels/lstm.h"

namespace shakedown {
namespace {

// With PyTorch's names, order and initial values.
void build_lstm(NodeBuilder& b) {
  const auto& spec = b.layer.lstm();
  constexpr std::int64_t kMostLayers = 64;
  if (b.in().size() != 2) throw SpecError("", "needs [T, F] but reads " + b.described_input());
  const Recurrence size{dimension("hidden", spec.hidden(), 1, kMaxDimension / 4),
                        spec.has_layers() ? dimension("layers", spec.layers(), 1, kMostLayers) : 1,
                        spec.bidirectional() ? 2 : 1};
  b.node.layer_options = size;
  b.node.shape = {b.in()[0], size.directions * size.hidden};
  const Uniform initial{0, 1 / std::sqrt(static_cast<double>(size.hidden))};
  for (std::int64_t cell = 0; cell < size.layers * size.directions; ++cell) {
    const auto declare = [&](const char* what, const Dims& dims) {
      b.node.parameters.push_back(
          {fmt::format("{}.{}_l{}{}", b.node.name, what, cell / size.directions,
                       cell % size.directions == 0 ? "" : "_reverse"),
           dims, initial, true});
      const auto elements = static_cast<double>(count_elements(dims));
      if (dims.size() == 2) b.node.forward_flops += 2 * elements * static_cast<double>(b.in()[0]);
    };
    declare("weight_ih", {4 * size.hidden, cell < size.directions ? b.in()[1] : b.node.shape[1]});
    declare("weight_hh", {4 * size.hidden, size.hidden});
    declare("bias_ih", {4 * size.hidden});
    declare("bias_hh", {4 * size.hidden});
  }
  count_elements({b.graph.batch, b.in()[0], 4 * size.hidden});
  b.node.backward_reads_input = b.node.backward_reads_output = true;
}

Index lstm_steps(const Node& node) {
  const auto& size = node.options<Recurrence>();
  return node.shape[0] * size.layers * size.directions;
}

ReferenceScope lstm_scope(const Graph& graph, const Node& node) {
  if (node.forward_flops * static_cast<double>(graph.batch) <= 0x1p28)
    return ReferenceScope::everything;
  return node.forward_flops <= 0x1p30 ? ReferenceScope::one_sample : ReferenceScope::nothing;
}

using Vector = std::vector<double>;

// A result, and what rounding is measured against: its typical element, and how far it moves when
// it is worked out in the narrow type. A recurrence can amplify that without bound.
struct Result {
  static constexpr double kMargin = 8;

  Result(Vector exact, const Vector& rounded) : values(std::move(exact)) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      mean_square += values[i] * values[i] / static_cast<double>(values.size());
      slack = std::max(slack, kMargin * std::abs(values[i] - rounded[i]));
    }
  }
  Estimate at(Index i) const { return {values[i], mean_square, 1, false, slack}; }

  Vector values;
  double mean_square = 0;
  double slack = 0;
};

// Keeps so many bits of a number, or with 0 all.
double keep(int bits, double value) {
  if (bits == 0) return value;
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::rint(std::ldexp(fraction, bits)), exponent - bits);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double squash(double x) { return 2 * sigmoid(2 * x) - 1; }

void add_multiple(double* sum, double factor, const double* values, Index count) {
  for (Index i = 0; i < count; ++i) sum[i] += factor * values[i];
}

// One sample's way through the layers and back.
class SamplePass {
 public:
  SamplePass(const LayerView& l, const std::vector<Vector>& parameters, Index sample, int bits)
      : bits_(bits),
        size_(l.node.options<Recurrence>()),
        length_(l.node.shape[0]),
        parameters_(parameters) {
    const Index elements = count_elements(l.graph.input_shape(l.node));
    levels_.emplace_back(elements);
    for (Index i = 0; i < elements; ++i) levels_[0][i] = keep(bits, l.x(sample * elements + i));
    for (Index cell = 0; cell < size_.layers * size_.directions; ++cell) {
      if (cell % size_.directions == 0)
        levels_.emplace_back(length_ * size_.directions * size_.hidden);
      steps_.emplace_back();
      for (Index turn = 0; turn < length_; ++turn) step_forward(cell, turn);
    }
  }

  const Vector& output() const { return levels_.back(); }

  // From the output's gradient to the input's. It adds to the parameters' gradients, if given.
  Vector backward(Vector gradient, std::vector<Vector>* sums) const {
    for (Index layer = size_.layers - 1; layer >= 0; --layer) {
      Vector below(levels_[layer].size());
      for (Index cell = layer * size_.directions; cell < (layer + 1) * size_.directions; ++cell) {
        Vector memory(size_.hidden);
        for (Index turn = length_ - 1; turn >= 0; --turn)
          step_back(cell, turn, gradient, memory, below, sums);
      }
      gradient = std::move(below);
    }
    return gradient;
  }

 private:
  struct Step {
    Vector gates;
    Vector memory;
  };

  Index time(Index cell, Index turn) const {
    return cell % size_.directions == 0 ? turn : length_ - 1 - turn;
  }
  Index inputs(Index cell) const { return std::ssize(levels_[cell / size_.directions]) / length_; }
  Index state_at(Index cell, Index turn) const {
    return (time(cell, turn) * size_.directions + cell % size_.directions) * size_.hidden;
  }
  double memory_before(Index cell, Index turn, Index unit) const {
    return turn == 0 ? 0 : steps_[cell][turn - 1].memory[unit];
  }

  void step_forward(Index cell, Index turn) {
    const Index hidden = size_.hidden;
    const Index width = inputs(cell);
    const Vector* own = &parameters_[cell * kLstmParameters];
    const double* x = &levels_[cell / size_.directions][time(cell, turn) * width];
    Vector& out = levels_.back();
    Step step{Vector(4 * hidden), Vector(hidden)};
    for (Index g = 0; g < 4 * hidden; ++g) {
      double sum =
          keep(bits_, std::transform_reduce(x, x + width, &own[kInputWeight][g * width], 0.0)) +
          own[kInputBias][g] + own[kStateBias][g];
      if (turn > 0) {
        const double* state = &out[state_at(cell, turn - 1)];
        sum += keep(bits_, std::transform_reduce(state, state + hidden,
                                                 &own[kStateWeight][g * hidden], 0.0));
      }
      step.gates[g] = keep(bits_, g / hidden == 2 ? squash(sum) : sigmoid(sum));
    }
    for (Index j = 0; j < hidden; ++j) {
      step.memory[j] = keep(bits_, step.gates[hidden + j] * memory_before(cell, turn, j) +
                                       step.gates[j] * step.gates[2 * hidden + j]);
      out[state_at(cell, turn) + j] =
          keep(bits_, step.gates[3 * hidden + j] * squash(step.memory[j]));
    }
    steps_[cell].push_back(std::move(step));
  }

  void step_back(Index cell, Index turn, Vector& gradient, Vector& memory, Vector& below,
                 std::vector<Vector>* sums) const {
    const Index hidden = size_.hidden;
    const Index width = inputs(cell);
    const Index layer = cell / size_.directions;
    const Step& step = steps_[cell][turn];
    Vector gates(4 * hidden);
    for (Index j = 0; j < hidden; ++j) {
      const auto gate = [&](Index k) { return step.gates[k * hidden + j]; };
      const double state = keep(bits_, gradient[state_at(cell, turn) + j]);
      const double squashed = squash(step.memory[j]);
      memory[j] += state * gate(3) * (1 - squashed * squashed);
      gates[j] = memory[j] * gate(2) * gate(0) * (1 - gate(0));
      gates[hidden + j] = memory[j] * memory_before(cell, turn, j) * gate(1) * (1 - gate(1));
      gates[2 * hidden + j] = memory[j] * gate(0) * (1 - gate(2) * gate(2));
      gates[3 * hidden + j] = state * squashed * gate(3) * (1 - gate(3));
      memory[j] *= gate(1);
    }
    for (double& gate : gates) gate = keep(bits_, gate);
    const Vector* own = &parameters_[cell * kLstmParameters];
    const Index row = time(cell, turn) * width;
    for (Index g = 0; g < 4 * hidden; ++g) {
      add_multiple(&below[row], gates[g], &own[kInputWeight][g * width], width);
      if (turn > 0)
        add_multiple(&gradient[state_at(cell, turn - 1)], gates[g], &own[kStateWeight][g * hidden],
                     hidden);
      if (sums == nullptr) continue;
      Vector* sum = &(*sums)[cell * kLstmParameters];
      add_multiple(&sum[kInputWeight][g * width], gates[g], &levels_[layer][row], width);
      if (turn > 0)
        add_multiple(&sum[kStateWeight][g * hidden], gates[g],
                     &levels_[layer + 1][state_at(cell, turn - 1)], hidden);
      sum[kInputBias][g] += gates[g];
      sum[kStateBias][g] += gates[g];
    }
  }

  int bits_;
  Recurrence size_;
  Index length_;
  const std::vector<Vector>& parameters_;
  std::vector<Vector> levels_;            // The input, and each layer's output.
  std::vector<std::vector<Step>> steps_;  // For each cell, in its own order.
};

// Follows all samples of a small batch, and of a large one the first that is asked for.
class BatchPass {
 public:
  explicit BatchPass(bool whole_batch) : whole_batch_(whole_batch) {}

  // Of the output, or of the input's gradient.
  Estimate of_sample(const LayerView& l, Index element, bool backward) {
    const Index size = count_elements(backward ? l.graph.input_shape(l.node) : l.node.shape);
    if (samples_.empty()) follow(l, element / size, backward);
    const auto found = samples_.find(element / size);
    return found == samples_.end() ? Estimate{.ambiguous = true} : found->second.at(element % size);
  }

  Estimate of_parameter(const LayerView& l, Index element) {
    if (samples_.empty()) follow(l, 0, true);
    return gradients_[l.which].at(element);
  }

 private:
  struct Walk {
    std::map<Index, Vector> samples;
    std::vector<Vector> sums;
  };

  void follow(const LayerView& l, Index asked, bool backward) {
    const DType type = l.graph.activation_type;
    const int bits = type == DType::bf16 ? 8 : type == DType::f16 || l.graph.tf32 ? 11 : 0;
    const Walk exact = walk(l, asked, backward, 0);
    const Walk rounded = bits == 0 ? exact : walk(l, asked, backward, bits);
    for (const auto& [sample, values] : exact.samples)
      samples_.emplace(sample, Result(values, rounded.samples.at(sample)));
    for (std::size_t i = 0; i < exact.sums.size(); ++i)
      gradients_.emplace_back(exact.sums[i], rounded.sums[i]);
  }

  Walk walk(const LayerView& l, Index asked, bool backward, int bits) const {
    Walk found;
    std::vector<Vector> parameters;
    for (const ParameterUse& parameter : l.ids.uses) {
      Vector& values = parameters.emplace_back(l.plan.tensors[parameter.working].elements);
      for (Index i = 0; i < std::ssize(values); ++i)
        values[i] = keep(bits, l.tensors.at(parameter.working, i));
      found.sums.emplace_back(whole_batch_ ? values.size() : 0);
    }
    for (Index sample = 0; sample < l.graph.batch; ++sample) {
      if (!whole_batch_ && sample != asked) continue;
      const SamplePass passage(l, parameters, sample, bits);
      Vector values = passage.output();
      for (Index i = 0; backward && i < std::ssize(values); ++i)
        values[i] = l.dy(sample * std::ssize(values) + i);
      found.samples[sample] =
          backward ? passage.backward(values, whole_batch_ ? &found.sums : nullptr) : values;
    }
    return found;
  }

  bool whole_batch_;
  std::map<Index, Result> samples_;
  std::vector<Result> gradients_;
};

BatchPass& pass_of(const LayerView& l) {
  if (!l.tensors.memo.has_value())
    l.tensors.memo = BatchPass(lstm_scope(l.graph, l.node) == ReferenceScope::everything);
  return std::any_cast<BatchPass&>(l.tensors.memo);
}

Estimate lstm_output(const LayerView& l, Index i) { return pass_of(l).of_sample(l, i, false); }
Estimate lstm_gradient(const LayerView& l, Index i) { return pass_of(l).of_sample(l, i, true); }
Estimate lstm_weight_gradient(const LayerView& l, Index i) { return pass_of(l).of_parameter(l, i); }

std::string call_lstm(const PytorchCall& c) { return call_module(c) + "[0]"; }

std::string lstm_module(const Graph& graph, const Node& node) {
  const auto& size = node.options<Recurrence>();
  return fmt::format("nn.LSTM({}, {}{}, batch_first=True{})", graph.input_shape(node)[1],
                     size.hidden,
                     size.layers > 1 ? fmt::format(", num_layers={}", size.layers) : "",
                     size.directions == 2 ? ", bidirectional=True" : "");
}

}  // namespace

LayerDefinitions lstm_layer() {
  return {{.name = "lstm",
           .build = build_lstm,
           .reference = {lstm_output, lstm_gradient, {lstm_weight_gradient}},
           .pytorch = {call_lstm, lstm_module},
           .shares_all_tensors = true,
           .cudnn_counts_in_32_bits = true,
           .width_field = pb::Layer::Lstm::kHiddenFieldNumber,
           .serial_steps = lstm_steps,
           .scope = lstm_scope}};
}

}  // namespace shakedown
