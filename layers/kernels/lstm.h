// A stacked, bidirectional LSTM from a zero state, as PyTorch's with batch_first. Each layer and
// direction is a cell, which takes one matrix product and one sweep for each time step.
#pragma once

#include <algorithm>
#include <vector>

#include "layers/kernels/linear.h"
#include "worker/replica/ops/bias.h"
#include "worker/replica/ops/elementwise.h"

namespace shakedown {

// An LSTM's parameters are, for each layer and direction in turn, these four.
enum LstmParameter { kInputWeight, kStateWeight, kInputBias, kStateBias, kLstmParameters };

struct Recurrence {
  std::int64_t hidden = 0;
  std::int64_t layers = 0;
  std::int64_t directions = 0;
};

// One cell at one time. Its tensors are [batch, time, hidden], or four times as wide for the input,
// forget, candidate and output gates. A work item is one unit of one sample.
template <class T, class A = Wide<T>>
struct CellStep {
  A* gates;
  A* memory;
  Index hidden;
  Index length;
  Index direction;  // 1, or -1 for a cell that reads from the end.
  Index out_width;  // Of the layer's output, which both directions share.
  Index time;

  SHAKEDOWN_KERNEL bool has(Index other_time) const {
    return other_time >= 0 && other_time < length;
  }
  SHAKEDOWN_KERNEL Index row(Index i) const { return i / hidden * length + time; }
  SHAKEDOWN_KERNEL Index unit(Index i) const { return row(i) * hidden + i % hidden; }
  SHAKEDOWN_KERNEL Index gate(Index i, int which) const {
    return (4 * row(i) + which) * hidden + i % hidden;
  }
  SHAKEDOWN_KERNEL Index output(Index i) const { return row(i) * out_width + i % hidden; }
  SHAKEDOWN_KERNEL A memory_before(Index i) const {
    return has(time - direction) ? memory[unit(i) - direction * hidden] : 0;
  }
};

template <class T, class A = Wide<T>>
struct CellForward {
  CellStep<T> at;
  const T* from_input;
  const T* from_state;  // Not read in the first step.
  const T* input_bias;
  const T* state_bias;
  T* states;  // What each step starts from.
  T* out;

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const bool first = !at.has(at.time - at.direction);
    std::array<A, 4> gates{};
    for (int k = 0; k < 4; ++k) {
      const Index bias = k * at.hidden + i % at.hidden;
      const A sum = static_cast<A>(from_input[at.gate(i, k)]) + static_cast<A>(input_bias[bias]) +
                    (first ? 0 : static_cast<A>(from_state[at.gate(i, k)])) +
                    static_cast<A>(state_bias[bias]);
      at.gates[at.gate(i, k)] = gates[k] = k == 2 ? Tanh{}(sum) : Sigmoid{}(sum);
    }
    const A memory = gates[1] * at.memory_before(i) + gates[0] * gates[2];
    const auto state = static_cast<T>(gates[3] * Tanh{}(memory));
    at.memory[at.unit(i)] = memory;
    out[at.output(i)] = state;
    if (first) states[at.unit(i)] = static_cast<T>(0.0F);
    if (at.has(at.time + at.direction)) states[at.unit(i) + at.direction * at.hidden] = state;
  }
};

template <class T, class A = Wide<T>>
struct CellBackward {
  CellStep<T> at;
  const T* out_gradient;
  const T* state_gradients;  // Of what each step started from.
  A* memory_gradient;        // [batch, hidden], handed from step to step.
  T* gate_gradients;         // Before the activations.

  SHAKEDOWN_KERNEL void operator()(Index i) const {
    const bool last = !at.has(at.time + at.direction);
    const auto gate = [&](int k) { return at.gates[at.gate(i, k)]; };
    const A squashed = Tanh{}(at.memory[at.unit(i)]);
    const A state =
        static_cast<A>(out_gradient[at.output(i)]) +
        (last ? 0 : static_cast<A>(state_gradients[at.unit(i) + at.direction * at.hidden]));
    const A memory = Tanh{}(squashed, state * gate(3)) + (last ? 0 : memory_gradient[i]);
    const std::array<A, 4> gradients = {
        Sigmoid{}(gate(0), memory * gate(2)), Sigmoid{}(gate(1), memory * at.memory_before(i)),
        Tanh{}(gate(2), memory * gate(0)), Sigmoid{}(gate(3), state * squashed)};
    for (int k = 0; k < 4; ++k) gate_gradients[at.gate(i, k)] = static_cast<T>(gradients[k]);
    memory_gradient[i] = memory * gate(1);
  }
};

template <class Exec, class T>
class Lstm : public Op {
 public:
  Lstm(Exec& exec, const OpSpec& spec)
      : exec_(exec),
        size_(spec.node.options<Recurrence>()),
        batch_(spec.graph.batch),
        length_(spec.node.shape[0]),
        units_(batch_ * length_ * size_.hidden),
        from_input_(own<T>(4 * units_)),
        from_state_(own<T>(4 * units_)),
        memory_gradient_(own<A>(batch_ * size_.hidden)),
        other_gradient_(own<T>(
            std::max(size_.directions * units_, batch_ * count_elements(spec.input_shape())))) {
    for (Index index = 0; index < size_.layers * size_.directions; ++index) {
      const auto products = [&](LstmParameter weight, Index rows, Index slices) {
        const Index parameter = index * kLstmParameters + weight;
        return Products<T>(exec, spec.graph,
                           {rows, spec.node.parameters[parameter].dims[1], 4 * size_.hidden,
                            spec.alignments[parameter], 1, slices});
      };
      cells_.push_back({products(kInputWeight, batch_ * length_, 1),
                        products(kStateWeight, batch_, length_),
                        products(kStateWeight, batch_ * length_, 1), own<A>(4 * units_),
                        own<A>(units_), own<T>(units_)});
    }
    for (Index layer = 1; layer < size_.layers; ++layer) {
      inner_.push_back({own<T>(size_.directions * units_), spec.graph.activation_type,
                        size_.directions * units_});
      inner_gradients_.push_back(inner_.back());
      inner_gradients_.back().data = own<T>(size_.directions * units_);
    }
  }

  void forward(const Operands& tensors) override {
    for (Index index = 0; index < std::ssize(cells_); ++index) {
      const Cell& cell = cells_[index];
      const Index layer = index / size_.directions;
      const TensorView* parameters = &tensors.parameters[index * kLstmParameters];
      const TensorView out = layer + 1 < size_.layers ? inner_[layer] : tensors.output;
      cell.input.forward(input_of(layer, tensors), parameters[kInputWeight].as<T>(), from_input_);
      for (Index turn = 0; turn < length_; ++turn) {
        const CellStep<T> at = step(index, turn);
        if (turn > 0) {
          cell.step.forward(cell.states + at.time * size_.hidden, parameters[kStateWeight].as<T>(),
                            from_state_ + at.time * 4 * size_.hidden);
        }
        exec_.for_each(
            batch_ * size_.hidden,
            CellForward<T>{at, from_input_, from_state_, parameters[kInputBias].as<T>(),
                           parameters[kStateBias].as<T>(), cell.states, half_of(out, index)});
      }
    }
  }

  void backward(const Operands& tensors) override {
    for (Index index = std::ssize(cells_) - 1; index >= 0; --index) {
      const Index layer = index / size_.directions;
      const TensorView* parameters = &tensors.parameters[index * kLstmParameters];
      const TensorView out =
          layer + 1 < size_.layers ? inner_gradients_[layer] : tensors.output_gradient;
      const T* gates =
          find_gate_gradients(index, half_of(out, index), parameters[kStateWeight].as<T>());
      const TensorView* gradients = &tensors.parameter_gradients[index * kLstmParameters];
      const Cell& cell = cells_[index];
      cell.input.weight_gradient(gates, input_of(layer, tensors), gradients[kInputWeight].as<T>());
      cell.all_steps.weight_gradient(gates, cell.states, gradients[kStateWeight].as<T>());
      for (const LstmParameter bias : {kInputBias, kStateBias}) {
        exec_.template sweep<1>({batch_ * length_, 4 * size_.hidden, 1}, SumValues<T, 1>{gates},
                                StoreSum<T>{gradients[bias].as<T>(), 1});
      }

      const TensorView in = layer > 0 ? inner_gradients_[layer - 1] : tensors.input_gradients[0];
      if (in.data == nullptr) continue;
      const bool first = (index + 1) % size_.directions == 0;
      cell.input.input_gradient(gates, parameters[kInputWeight].as<T>(),
                                first ? in.as<T>() : other_gradient_);
      if (!first) map<T, Plus>(exec_, in, {other_gradient_}, in);
    }
  }

  std::string algorithm() const override {
    std::string all;
    for (const Cell& cell : cells_)
      all += cell.input.algorithm() + cell.step.algorithm() + cell.all_steps.algorithm();
    return all;
  }

 private:
  using A = Wide<T>;

  struct Cell {
    Products<T> input;
    Products<T> step;
    Products<T> all_steps;
    A* gates;
    A* memory;
    T* states;
  };

  // It reuses the forward pass's two temporaries.
  const T* find_gate_gradients(Index index, const T* out_gradient, const T* state_weight) {
    T* gates = from_input_;
    T* states = from_state_;
    for (Index turn = length_ - 1; turn >= 0; --turn) {
      const CellStep<T> at = step(index, turn);
      exec_.for_each(batch_ * size_.hidden,
                     CellBackward<T>{at, out_gradient, states, memory_gradient_, gates});
      if (turn == 0) break;
      cells_[index].step.input_gradient(gates + at.time * 4 * size_.hidden, state_weight,
                                        states + at.time * size_.hidden);
    }
    return gates;
  }

  CellStep<T> step(Index index, Index turn) const {
    const bool reverse = index % size_.directions == 1;
    return {cells_[index].gates,
            cells_[index].memory,
            size_.hidden,
            length_,
            reverse ? -1 : 1,
            size_.directions * size_.hidden,
            reverse ? length_ - 1 - turn : turn};
  }

  const T* input_of(Index layer, const Operands& tensors) const {
    const TensorView in = layer > 0 ? inner_[layer - 1] : tensors.inputs[0];
    return in.as<T>();
  }

  T* half_of(TensorView both, Index index) const {
    return both.as<T>() + index % size_.directions * size_.hidden;
  }

  template <class Element>
  Element* own(Index elements) {
    return reinterpret_cast<Element*>(
        owned_.emplace_back(exec_.allocate(elements * Index{sizeof(Element)})).get());
  }

  Exec& exec_;
  Recurrence size_;
  Index batch_;
  Index length_;
  Index units_;
  std::vector<Memory> owned_;
  T* from_input_;
  T* from_state_;
  A* memory_gradient_;
  T* other_gradient_;  // Of a layer's input, by way of its second direction.
  std::vector<Cell> cells_;
  std::vector<TensorView> inner_;  // The outputs of all layers but the last.
  std::vector<TensorView> inner_gradients_;
};

template <class Exec, class T>
Kernels<Exec> lstm_kernels() {
  return {{"lstm", make_kernel<Lstm<Exec, T>>}};
}

}  // namespace shakedown
