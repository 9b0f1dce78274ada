// The collectives that the ranks of each process group have called, and where they disagree.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/diagnosis/job/watched_ranks.h"

namespace shakedown {

class CallLedger {
 public:
  // The ranks that made equal calls at one place in their group's order.
  struct Variant {
    pb::CollectiveCall call;
    ReplicaIds ranks;
    bool is_a_clean_up = false;  // A rank made it while it was handling an exception.
  };

  struct Disagreement {
    std::vector<Variant> variants;
    ReplicaIds silent;  // Ranks of the group that have not come that far.
    // PyTorch's own count confirms it. Otherwise a call that we do not see may explain it.
    bool is_certain = false;
  };

  // A call that some ranks of its group have made, and others have not.
  struct OpenCall {
    Variant made;
    ReplicaIds behind;
  };

  void add(const pb::RankGroup& group);
  void add(std::uint32_t rank, const pb::CollectiveCall& call, bool is_a_clean_up);

  // The earliest.
  std::optional<Disagreement> disagreement() const;
  // The first of each group.
  std::vector<OpenCall> open_calls() const;
  const pb::CollectiveCall* latest_call(std::uint32_t rank) const;

 private:
  struct Group {
    ReplicaIds ranks;
    std::map<std::uint64_t, std::vector<Variant>> open;  // By index.
    std::optional<std::uint64_t> disputed;               // Nothing after it is compared.
    std::uint64_t forgotten = 0;                         // The calls before this one.
  };

  std::map<std::string, Group> groups_;
  std::map<std::uint32_t, pb::CollectiveCall> latest_;
};

// "all_reduce of 1 float32", "DDP's broadcast before forward".
std::string name_call(const pb::CollectiveCall& call);

pb::Finding describe_disagreement(const CallLedger::Disagreement& disagreement,
                                  const WatchedRanks& ranks);

}  // namespace shakedown
