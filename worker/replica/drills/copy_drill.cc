// A kernel writes each source and reads each destination, and only the copy between them is timed.
// A replica copies straight into its partner's memory where both can, and else through the
// collective.
#include <fmt/format.h>

#include "base/mix.h"
#include "proto/protocol.h"
#include "worker/replica/drills/drill.h"

namespace shakedown {
namespace {

class CopyDrill : public Drill {
 public:
  explicit CopyDrill(const Setting& setting)
      : Drill(setting),
        bytes_(plan().tensors[0].bytes()),
        host_(device().allocate_on_host(bytes_)),
        own_(device().allocate(bytes_)),
        inbox_(device().allocate_shared(bytes_)),
        inboxes_(role().replicas) {}

  void connect(const pb::Connect& /*request*/, Rendezvous& rendezvous, const Join& peers) override {
    join(peers);
    const std::uint32_t own = role().rank;
    rendezvous.publish(fmt::format("inbox {}", own), inbox_.handle);
    std::string opened(role().replicas, '0');
    for (std::uint32_t rank = 0; rank < role().replicas; ++rank) {
      const std::string handle = rendezvous.await(fmt::format("inbox {}", rank));
      if (rank != own && !handle.empty()) inboxes_[rank] = device().open_shared(handle, bytes_);
      if (inboxes_[rank]) opened[rank] = '1';
    }
    rendezvous.publish(fmt::format("opened {}", own), opened);
    for (std::uint32_t rank = 0; rank < role().replicas; ++rank) {
      if (rendezvous.await(fmt::format("opened {}", rank)).at(own) == '0') inboxes_[rank].reset();
    }
  }

  // No inbox may be freed while it is open elsewhere.
  void leave() override {
    inboxes_.clear();
    meet();
    wait();
  }

  TensorView view(TensorId id) const override {
    return words(static_cast<Direction>(id) == Direction::to_host ? host_ : inbox_.memory);
  }

  void summarise(std::uint32_t step, std::span<const std::uint64_t> results,
                 pb::StepFacts& facts) const override {
    Drill::summarise(step, results, facts);
    facts.set_relayed(partner(step) != role().rank && !inboxes_[partner(step)]);
  }

 private:
  TensorView words(const Memory& memory) const { return {memory.get(), DType::word, bytes_ / 8}; }
  TensorView source(int stage) const {
    return words(static_cast<Direction>(stage) == Direction::to_device ? host_ : own_);
  }
  std::uint32_t partner(std::uint32_t step) const {
    return collective() == nullptr ? role().rank : partner_of(role(), step / kStepsPerRound);
  }
  std::uint32_t other_end(int stage) const {
    return static_cast<Direction>(stage) == Direction::to_peer ? partner(step()) : role().rank;
  }

  static WordPattern pattern(int stage, const StepInput& input, std::uint32_t sender) {
    return {WordPattern::Kind::random, derive(input.seed, input.step, stage, sender)};
  }

  void prepare(int stage, const StepInput& input) override {
    engine().pass({.words = source(stage), .next = pattern(stage, input, role().rank)});
    meet();
    static_cast<Direction>(stage) == Direction::to_peer ? start_transfer(stage)
                                                        : start_own_copy(stage);
  }

  void work(int stage, const StepInput& /*input*/) override {
    const std::uint32_t other = other_end(stage);
    const auto as_floats = [](TensorView tensor) {
      return TensorView{tensor.data, DType::f64, tensor.elements};
    };
    if (static_cast<Direction>(stage) != Direction::to_peer)
      return device().enqueue_copy(view(stage).data, source(stage).data, bytes_);
    if (collective() == nullptr || inboxes_[other]) {
      device().enqueue_copy(inboxes_[other] ? inboxes_[other].get() : view(stage).data, own_.get(),
                            bytes_);
      // So that all count the same collectives, whichever way they take.
      if (collective() != nullptr)
        collective()->exchange(
            {Exchange::Kind::send_receive, {}, {}, static_cast<int>(role().rank)});
    } else {
      collective()->exchange({Exchange::Kind::send_receive, as_floats(source(stage)),
                              as_floats(view(stage)), static_cast<int>(other)});
    }
    end_transfer(stage);
    meet();
  }

  void check(int stage, const StepInput& input) override {
    if (static_cast<Direction>(stage) != Direction::to_peer) end_own_copy(stage);
    engine().pass({.words = view(stage),
                   .expected = pattern(stage, input, other_end(stage)),
                   .verdict = verdict(stage)});
  }

  Index bytes_;
  Memory host_;
  Memory own_;
  SharedMemory inbox_;
  std::vector<Memory> inboxes_;  // The others', by rank; null where the way is not direct.
};

}  // namespace

std::unique_ptr<Drill> copy_drill(const Drill::Setting& setting) {
  return std::make_unique<CopyDrill>(setting);
}

}  // namespace shakedown
