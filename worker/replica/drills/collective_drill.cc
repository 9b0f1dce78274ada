// Every call has new data, and both its input and its output are compared with what they must be.
#include "base/mix.h"
#include "proto/protocol.h"
#include "worker/replica/drills/drill.h"

namespace shakedown {
namespace {

using ExchangeKind = Exchange::Kind;
static_assert(static_cast<int>(ExchangeKind::send_receive) == pb::Collective::SEND_RECEIVE);

class CollectiveDrill : public Drill {
 public:
  explicit CollectiveDrill(const Setting& setting) : Drill(setting) {
    Index bytes = 0;
    for (const Stage& stage : plan().stages) {
      const Transfer& transfer = transfers_.emplace_back(graph(), plan(), stage, role().replicas);
      bytes = std::max(bytes, transfer.bytes());
    }
    input_ = device().allocate(bytes);
    output_ = device().allocate(bytes);
  }

  void connect(const pb::Connect& /*request*/, Rendezvous& /*rendezvous*/,
               const Join& peers) override {
    join(peers);
  }

  // A stage has two tensors: its result, and then what it sends.
  TensorView view(TensorId id) const override {
    const Transfer& transfer = transfers_[id / 2];
    if (id % 2 == 0) return {output_.get(), transfer.type, transfer.output};
    return {input_.get(), transfer.type, transfer.input};
  }

  void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                 pb::StepFacts& facts) const override {
    Drill::summarise(step, results, facts);
    Index bytes = 0;
    for (const Transfer& transfer : transfers_)
      bytes += (transfer.input + transfer.output) * size_of(transfer.type);
    facts.set_checked_bytes(bytes);
  }

 private:
  Exchange call(int stage) const {
    const auto kind = static_cast<ExchangeKind>(transfers_[stage].operation);
    const std::uint32_t other = kind == ExchangeKind::broadcast
                                    ? step() % role().replicas
                                    : partner_of(role(), step() / kStepsPerRound);
    return {kind, view(2 * stage + 1), view(2 * stage), static_cast<int>(other)};
  }

  Payload sent(int stage, const StepInput& input) const {
    const Exchange own = call(stage);
    const bool sums =
        own.kind == ExchangeKind::all_reduce || own.kind == ExchangeKind::reduce_scatter;
    return {own.input,
            sums ? Payload::Kind::term : Payload::Kind::noise,
            role().replicas,
            role().rank,
            own.input.elements,
            0,
            derive(input.seed, input.step, stage)};
  }

  Payload received(int stage, const StepInput& input) const {
    const Exchange own = call(stage);
    Payload payload = sent(stage, input);
    payload.tensor = own.output;
    if (payload.kind == Payload::Kind::term) payload.kind = Payload::Kind::sum;
    const bool from_all =
        own.kind == ExchangeKind::all_gather || own.kind == ExchangeKind::all_to_all;
    payload.source = from_all ? 0 : own.other;
    payload.part = own.output.elements / (from_all ? role().replicas : 1);
    if (own.kind == ExchangeKind::reduce_scatter || own.kind == ExchangeKind::all_to_all)
      payload.first = role().rank * payload.part;
    return payload;
  }

  void prepare(int stage, const StepInput& input) override {
    engine().fill(sent(stage, input));
    meet();
    start_transfer(stage);
  }

  // Alone, it writes what the others would have sent.
  void work(int stage, const StepInput& input) override {
    collective() == nullptr ? engine().fill(received(stage, input))
                            : collective()->exchange(call(stage));
  }

  void check(int stage, const StepInput& input) override {
    end_transfer(stage);
    // On a shared GPU the checks would otherwise take time from those that are still busy.
    meet();
    engine().verify(sent(stage, input), verdict(stage, kOther));
    engine().verify(received(stage, input), verdict(stage));
  }

  std::vector<Transfer> transfers_;
  Memory input_;
  Memory output_;
};

}  // namespace

std::unique_ptr<Drill> collective_drill(const Drill::Setting& setting) {
  return std::make_unique<CollectiveDrill>(setting);
}

}  // namespace shakedown
