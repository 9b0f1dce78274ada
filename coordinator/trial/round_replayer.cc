#include "coordinator/trial/round_replayer.h"

#include <algorithm>

#include "coordinator/diagnosis/results/replays.h"

namespace shakedown {
namespace {

// Copying and searching a large tensor shows no progress.
constexpr Milliseconds kInspectionTimeout = 30s;
constexpr std::size_t kMostLeads = 4;

}  // namespace

// Of two replicas, one computes a shard only once. One turn on, it can contradict itself.
void RoundReplayer::start(TrialChannel::Then then) {
  then_ = std::move(then);
  std::vector<std::uint32_t> tickets = {ticket_};
  for (const std::uint32_t turn : {0, 1, 0, 0, 0})
    tickets.push_back(channel_.submit({record().round, turn, channel_.faults(false)}));
  const auto judge = [this, tickets] {
    findings_ =
        judge_replays(*spec_.model, channel_.schedule, channel_.records(tickets), findings_);
    inspect_next_finding();
  };
  channel_.await(
      spec_.timeout,
      [this, tickets] {
        return std::ranges::all_of(
            tickets, [&](std::uint32_t ticket) { return channel_.is_complete(ticket); });
      },
      [this, tickets, judge] {
        channel_.recall({tickets.begin() + 1, tickets.end()},
                        [this, tickets, judge] { channel_.recall(tickets, judge); });
      });
}

void RoundReplayer::inspect_next_finding() {
  while (next_ < std::min(findings_.size(), kMostLeads)) {
    ++next_;
    if (const std::optional<DigestPair> pair =
            find_digest_pair(*spec_.model, channel_.schedule, record(), finding())) {
      pair_ = *pair;
      return hold_both(std::nullopt, [this] { compare_digests(); });
    }
  }
  then_();
}

// A replica holds one tensor. If both sides are its own, that is the right one.
void RoundReplayer::hold_both(std::optional<std::uint64_t> element, TrialChannel::Then then) {
  TrialChannel::RoundRequest request{record().round, record().first_turn, channel_.faults(false)};
  for (const DigestPair::Side& side : {pair_.wrong, pair_.right}) {
    pb::Hold& hold = request.holds[side.replica];
    hold.set_phase(side.phase);
    hold.set_probe(pair_.probe);
    if (element) hold.set_element(*element);
  }
  channel_.submit(request);
  pb::Inspect search;
  search.set_other_digest(pair_.wrong.digest);
  inspect(search, std::move(then));
}

void RoundReplayer::inspect(const pb::Inspect& request, TrialChannel::Then then) {
  pb::ReplicaCommand command;
  *command.mutable_inspect() = request;
  channel_.send(pair_.right.replica, command);
  if (pair_.wrong.replica != pair_.right.replica) channel_.send(pair_.wrong.replica, command);
  channel_.await(
      std::max(spec_.timeout, kInspectionTimeout), [this] { return channel_.all_answered(); },
      std::move(then));
}

// A wrong tensor that is gone can be worked out from its digest if it differs in one element. One
// that has come again can be compared.
void RoundReplayer::compare_digests() {
  const DType type = tensor().type;
  if (right().digest() != pair_.right.digest) return take_evidence(std::nullopt);
  if (right().has_change()) {
    const pb::Inspection::Change& change = right().change();
    return take_evidence(
        make_evidence(type, change.element(), change.own_bits(), change.other_bits()));
  }
  const std::optional<std::uint32_t> block = find_block(wrong(), right());
  if (!block) return take_evidence(std::nullopt);
  pb::Inspect request;
  request.set_block(*block);
  inspect(request, [this, type, block = *block] {
    take_evidence(find_element(type, block, wrong(), right()));
  });
}

void RoundReplayer::take_evidence(const std::optional<pb::Evidence>& evidence) {
  if (evidence) {
    *finding().mutable_evidence() = *evidence;
    finding().set_tensor(tensor().name);
  }
  if (!evidence || finding().suspects_size() != 2)
    return channel_.go_on([this] { inspect_next_finding(); });
  hold_both(evidence->element(), [this] {
    settle_by_reference(finding(), record().round, pair_, wrong().reference(), right().reference());
    inspect_next_finding();
  });
}

}  // namespace shakedown
