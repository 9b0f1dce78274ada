#pragma once

#include <limits>
#include <optional>

#include "base/clock.h"
#include "coordinator/diagnosis/repeats/sm_search.h"

namespace shakedown {

// Decides how often one device repeats an operation, and on which SMs. It repeats it on the whole
// device until it has a rate, and then searches for the SM.
class RepeatSearch {
 public:
  // All times are by the caller's clock.
  struct Limits {
    std::uint64_t clean_calls = std::numeric_limits<std::uint64_t>::max();
    Milliseconds clean_until{};  // With no wrong call, it ends at either of these two.
    bool searches_sms = false;
  };

  // `operation` has the stage, the step and the shard.
  RepeatSearch(pb::Repeat operation, Limits limits)
      : operation_(std::move(operation)), limits_(limits) {}

  // None once it is over. Each must be followed by record(), or by stop().
  std::optional<pb::Repeat> next(Milliseconds now);
  void record(const pb::Repeated& batch);
  void stop();

  const CallTally& whole() const { return whole_; }
  const std::optional<SmSearch>& sm_search() const { return sm_search_; }
  bool has_found_sms() const {
    return sm_search_ && sm_search_->outcome() == SmSearch::Outcome::found;
  }
  // On the whole device.
  std::uint64_t wrong_calls() const {
    return has_found_sms() ? sm_search_->wrong_on_the_whole() : whole_.wrong();
  }
  bool has_recurred() const { return wrong_calls() > 0; }
  // The latest batch that had a wrong element to show.
  const std::optional<pb::Repeated>& example() const { return example_; }

 private:
  bool is_searching() const {
    return sm_search_ && sm_search_->outcome() == SmSearch::Outcome::searching;
  }

  pb::Repeat operation_;
  Limits limits_;
  CallTally whole_;
  std::vector<pb::SmSplit> splits_;
  std::optional<SmSearch> sm_search_;
  std::optional<std::uint64_t> wrong_at_last_search_;
  std::optional<pb::Repeated> example_;
};

}  // namespace shakedown
