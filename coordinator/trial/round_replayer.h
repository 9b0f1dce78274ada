#pragma once

#include "coordinator/trial/trial_channel.h"

namespace shakedown {

// Looks into a bad round while its replicas are still there. It replays the round, to break ties
// and to see whether the fault returns, and then finds each finding's wrong element.
class RoundReplayer {
 public:
  // It improves `findings`, which are those of that run, in place.
  RoundReplayer(TrialChannel& state, const TrialSpec& spec, std::uint32_t ticket,
                Findings& findings)
      : channel_(state), spec_(spec), ticket_(ticket), findings_(findings) {}

  void start(TrialChannel::Then then);

 private:
  void inspect_next_finding();
  void hold_both(std::optional<std::uint64_t> element, TrialChannel::Then then);
  void inspect(const pb::Inspect& request, TrialChannel::Then then);
  void compare_digests();
  void take_evidence(const std::optional<pb::Evidence>& evidence);

  const RoundRecord& record() const { return channel_.runs.at(ticket_).record; }
  pb::Finding& finding() const { return findings_[next_ - 1]; }
  const Tensor& tensor() const {
    return spec_.model->plan.tensors[spec_.model->plan.probes[pair_.probe].tensor];
  }
  const pb::Inspection& wrong() const { return channel_.inspections[pair_.wrong.replica]; }
  const pb::Inspection& right() const { return channel_.inspections[pair_.right.replica]; }

  TrialChannel& channel_;
  const TrialSpec& spec_;
  std::uint32_t ticket_;
  Findings& findings_;
  TrialChannel::Then then_;
  std::size_t next_ = 0;
  DigestPair pair_;
};

}  // namespace shakedown
