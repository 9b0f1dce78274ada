#include "coordinator/diagnosis/repeats/sm_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/mix.h"

namespace shakedown {
namespace {

// For each subset with the candidate, so many run without it.
constexpr std::uint32_t kControls = 3;
constexpr std::uint32_t kDifferentTurns = 4;

// How likely a fault in no SM may be to give the same evidence. A rare fault gives evidence
// slowly, so once the controls have taken long, or time is up, less will do.
constexpr double kLargestChance = 1e-5;
constexpr double kLargestChanceAtTheEnd = 1e-3;
constexpr double kLongControlSeconds = 30;

// These three count calls in units of the mean distance between two wrong calls.
constexpr double kBatchLength = 0.25;
constexpr double kLeastWithout = 7;
constexpr double kLongestQuiet = 20;

std::optional<std::uint64_t> only_digest(const pb::Repeated& batch) {
  if (batch.digests_size() != 1) return std::nullopt;
  return batch.digests().begin()->first;
}

}  // namespace

SmSearch::SmSearch(std::vector<pb::SmSplit> splits, CallTally whole, bool has_a_rate)
    : splits_(std::move(splits)), whole_(std::move(whole)), has_a_rate_(has_a_rate) {
  begin_split();
}

// Without a third part, nothing says which of two steady results is the wrong one.
void SmSearch::begin_split() {
  while (split_ < splits_.size() && groups() < (has_a_rate_ ? 2U : 3U)) ++split_;
  if (split_ == splits_.size()) {
    if (outcome_ == Outcome::searching) outcome_ = Outcome::refused;
    return;
  }
  outcome_ = Outcome::searching;
  phase_ = groups() >= 3 ? Phase::thirds : Phase::halves;
  candidates_.resize(groups());
  std::iota(candidates_.begin(), candidates_.end(), 0);
  right_.reset();
  turn_.clear();
  with_ = without_ = {};
  quiet_calls_ = wrong_turns_ = 0;
}

void SmSearch::leave_split(Outcome why) {
  outcome_ = why;
  ++split_;
  begin_split();
}

std::vector<SmSearch::Groups> SmSearch::plan_turn() const {
  if (phase_ == Phase::thirds) {
    std::vector<Groups> lacking(3);
    for (std::uint32_t group = 0; group < groups(); ++group) {
      for (const std::uint32_t other : {1, 2}) lacking[(group + other) % 3].push_back(group);
    }
    return lacking;
  }
  if (phase_ == Phase::halves) {
    const auto half = std::ssize(candidates_) / 2;
    return {{candidates_.end() - half, candidates_.end()},
            {candidates_.begin(), candidates_.begin() + half}};
  }
  // Where there are groups to spare, each subset lacks a second one, so that they differ.
  const std::uint32_t suspect = candidates_[0];
  const auto other = [&](std::uint32_t number) {
    return (suspect + 1 + number % (groups() - 1)) % groups();
  };
  std::vector<Groups> lacking;
  const std::uint32_t first = turns_ % kDifferentTurns * (kControls + 1);
  for (std::uint32_t subset = 0; subset <= kControls; ++subset) {
    Groups& one = lacking.emplace_back(Groups{subset == 0 ? other(first + 1) : suspect});
    if (groups() > 3) one.push_back(other(first + subset));
  }
  return lacking;
}

// In a fixed order, a fault with a period of its own could always strike the same subset.
std::size_t SmSearch::first_of(std::size_t subsets) const { return derive(1, turns_) % subsets; }

pb::Repeat SmSearch::next() const {
  const std::vector<Groups> subsets = plan_turn();
  const Groups& lacking = subsets[(first_of(subsets.size()) + turn_.size()) % subsets.size()];
  pb::Repeat request;
  request.mutable_subset()->set_split(split_);
  request.mutable_subset()->mutable_without()->Add(lacking.begin(), lacking.end());
  request.set_calls(whole_.batch_size(is_steady() ? 0 : kBatchLength / whole_.rate()));
  if (const std::optional<std::uint64_t> right = without_.usual()) request.set_right_digest(*right);
  return request;
}

void SmSearch::record(const pb::Repeated& batch) {
  if (!batch.refusal().empty()) {
    refusal_ = batch.refusal();
    return leave_split(Outcome::refused);
  }
  turn_.push_back(batch);
  if (turn_.size() < plan_turn().size()) return;
  std::ranges::rotate(turn_, turn_.end() - static_cast<std::ptrdiff_t>(first_of(turn_.size())));
  switch (phase_) {
    case Phase::thirds: judge_thirds(); break;
    case Phase::halves: judge_halves(); break;
    case Phase::controls: judge_controls(); break;
  }
  turn_.clear();
  ++turns_;
}

// A library may round otherwise on fewer SMs, so a subset is not held to the whole device's result.
bool SmSearch::is_wrong(const pb::Repeated& batch) const {
  const std::optional<std::uint64_t> digest = only_digest(batch);
  return !digest || (right_ && digest != right_);
}

// An SM that is always wrong in the same way shows only against the right result. It is in one
// part, so the other two have that. The whole device must have given another, or both.
void SmSearch::judge_thirds() {
  for (std::size_t odd = 0; odd < 3; ++odd) {
    const std::optional<std::uint64_t> others = only_digest(turn_[(odd + 1) % 3]);
    const std::optional<std::uint64_t> own = only_digest(turn_[odd]);
    if (!others || others != only_digest(turn_[(odd + 2) % 3]) || others == own) continue;
    if (is_steady() ? !whole_.has_given(*others) : own && whole_.has_given(*others))
      right_ = others;
  }
  phase_ = Phase::halves;
  if (right_ || has_a_rate_) return;
  const bool agree = std::ranges::all_of(turn_, [&](const pb::Repeated& part) {
    return only_digest(part) && only_digest(part) == only_digest(turn_[0]);
  });
  outcome_ = agree ? Outcome::parts_agree : Outcome::no_single_sm;
}

// Of an odd number of candidates, both subsets have the middle one.
void SmSearch::judge_halves() {
  const auto half = std::ssize(candidates_) / 2;
  const bool first = is_wrong(turn_[0]);
  const bool second = is_wrong(turn_[1]);
  quiet_calls_ = first || second ? 0 : quiet_calls_ + turn_[0].calls();
  if (first) candidates_.erase(candidates_.end() - half, candidates_.end());
  if (second) candidates_.erase(candidates_.begin(), candidates_.begin() + half);
  if (candidates_.empty()) return leave_split(Outcome::no_single_sm);
  if (has_waited_in_vain(quiet_calls_)) return leave_split(Outcome::hidden);
  if (candidates_.size() == 1) phase_ = Phase::controls;
}

void SmSearch::judge_controls() {
  const bool wrong = is_wrong(turn_[0]);
  with_.add(turn_[0]);
  wrong_turns_ += wrong ? 1 : 0;
  quiet_calls_ = wrong ? 0 : quiet_calls_ + turn_[0].calls();
  for (std::size_t control = 1; control < turn_.size(); ++control) without_.add(turn_[control]);
  if (without_.wrong() > 0 || (right_ && without_.usual() != right_)) {
    outcome_ = Outcome::no_single_sm;
  } else if (is_proven(without_.seconds() < kLongControlSeconds ? kLargestChance
                                                                : kLargestChanceAtTheEnd)) {
    outcome_ = Outcome::found;
  } else if (has_waited_in_vain(quiet_calls_)) {
    leave_split(Outcome::hidden);
  }
}

bool SmSearch::has_waited_in_vain(std::uint64_t calls) const {
  return static_cast<double>(calls) * (is_steady() ? 1 : whole_.rate()) > kLongestQuiet;
}

// A fault in no SM would spread its wrong batches over all calls. Batches count, and not calls,
// since a fault can come in bursts. The halves chose the candidate, so they are no evidence for it.
bool SmSearch::is_proven(double largest_chance) const {
  constexpr std::uint64_t kFewestWrongTurns = 3;
  if (phase_ != Phase::controls || wrong_turns_ < kFewestWrongTurns) return false;
  const double by_turns = std::pow(1.0 / (kControls + 1), wrong_turns_);
  if (is_steady()) return by_turns <= largest_chance;
  // Controls that all give some result of their own might only hide the fault.
  const std::uint64_t result = without_.usual().value();
  const bool is_known = whole_.has_given(result) || with_.has_given(result) || !whole_.usual();
  const auto with = static_cast<double>(whole_.calls() + with_.calls());
  const auto without = static_cast<double>(without_.calls());
  const double by_calls = std::pow(with / (with + without), whole_.wrong_batches() + wrong_turns_);
  return is_known && without * whole_.rate() >= kLeastWithout &&
         std::min(by_turns, by_calls) <= largest_chance;
}

void SmSearch::stop() {
  if (outcome_ != Outcome::searching) return;
  outcome_ = is_proven(kLargestChanceAtTheEnd) ? Outcome::found : Outcome::out_of_time;
}

std::vector<std::uint32_t> SmSearch::sms() const {
  const auto& sms = splits_[split_].groups(static_cast<int>(candidates_[0])).sms();
  return {sms.begin(), sms.end()};
}

}  // namespace shakedown
