// Finds the SMs behind the wrong results of a kernel that does not say where it ran.
//
// It runs the operation on two subsets of the same size, each without one half of the candidates.
// The subset that goes wrong has the bad SM. The subsets stay large, so the operation stays fast.
// That always ends with one group, even if no SM is at fault, and a library can be wrong on a
// subset of a healthy GPU. So the group is blamed only if like subsets without it are right.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/diagnosis/repeats/tally.h"

namespace shakedown {

class SmSearch {
 public:
  enum class Outcome {
    searching,
    found,
    parts_agree,
    no_single_sm,  // Subsets are wrong, but not just those with one group.
    refused,
    hidden,  // No subset showed the fault.
    out_of_time,
  };

  // `whole` is what the whole device gave. Unless that has a good rate, the search goes on only if
  // three parts of the device show at once that one of them is wrong.
  SmSearch(std::vector<pb::SmSplit> splits, CallTally whole, bool has_a_rate);

  // With its subset, its calls and its right digest only. Not after an outcome.
  pb::Repeat next() const;
  void record(const pb::Repeated& batch);
  // The evidence so far must do.
  void stop();

  Outcome outcome() const { return outcome_; }
  const std::string& refusal() const { return refusal_; }
  // These are for the outcome `found`.
  std::vector<std::uint32_t> sms() const;
  std::uint64_t calls_with() const { return with_.calls(); }
  std::uint64_t wrong_with() const { return right_ ? with_.other_than(*right_) : with_.wrong(); }
  std::uint64_t wrong_on_the_whole() const {
    return right_ ? whole_.other_than(*right_) : whole_.wrong();
  }
  std::uint64_t calls_without() const { return without_.calls(); }

 private:
  enum class Phase { thirds, halves, controls };
  using Groups = std::vector<std::uint32_t>;

  std::uint32_t groups() const { return splits_[split_].groups_size(); }
  bool is_steady() const { return whole_.wrong() == 0; }
  bool is_wrong(const pb::Repeated& batch) const;
  // The groups that each subset of the next turn lacks.
  std::vector<Groups> plan_turn() const;
  std::size_t first_of(std::size_t subsets) const;
  void begin_split();
  void leave_split(Outcome why);
  void judge_thirds();
  void judge_halves();
  void judge_controls();
  bool is_proven(double largest_chance) const;
  bool has_waited_in_vain(std::uint64_t calls) const;

  std::vector<pb::SmSplit> splits_;
  CallTally whole_;
  bool has_a_rate_;
  Outcome outcome_ = Outcome::searching;
  std::string refusal_;
  std::size_t split_ = 0;
  Phase phase_ = Phase::thirds;
  Groups candidates_;
  std::optional<std::uint64_t> right_;  // If the thirds have shown it.
  std::vector<pb::Repeated> turn_;      // A batch for each of its subsets so far.
  std::uint32_t turns_ = 0;
  std::uint64_t quiet_calls_ = 0;  // On each subset, since one was last wrong.
  CallTally with_;
  CallTally without_;
  std::uint64_t wrong_turns_ = 0;
};

}  // namespace shakedown
