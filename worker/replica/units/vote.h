#pragma once

#include "worker/replica/device/drill_engine.h"
#include "worker/replica/ops/digest.h"

namespace shakedown {

// An item is one word of one copy. A wrong result spoils its thread's later words, so only a
// copy's first wrong word counts.
struct VoteOnCopies {
  UnitVote vote;
  Totals<3> totals{};  // The wrong copies, the digest, and the SMs.

  SHAKEDOWN_KERNEL Counts<3> operator()(Index i) const {
    const int copies = vote.shape.copies;
    const auto words = static_cast<int>(vote.shape.words());
    const int copy = static_cast<int>(i) / words;
    const int word = static_cast<int>(i) - copy * words;
    const std::uint64_t own = at(copy, word);
    Counts<3> counts{};
    counts[2] = word == 0 && is_a_new_sm(copy) ? 1 : 0;
    // Unless all copies are equal, some wrong copy differs from its next.
    int right = copy;
    if (own != at((copy + 1) % copies, word) || own != at((copy + copies / 2) % copies, word)) {
      const int majority = find_majority(word);
      right = std::max(majority, 0);
      if (first_difference(copy, right, word) == word) {
        counts[0] = 1;
        vote.verdict->note(vote.results, i, at(right, word), own,
                           majority < 0 ? kNoSm : vote.sms[copy]);
      }
    }
    if (copy == 0) counts[1] = digest_term(word, at(right, word));
    return counts;
  }

  SHAKEDOWN_KERNEL std::uint64_t at(int copy, int word) const {
    return vote.results[copy * vote.shape.words() + word];
  }

  SHAKEDOWN_KERNEL bool is_a_new_sm(int copy) const {
    bool is_new = vote.sms[copy] != kNoSm;
    for (int other = 0; other < copy; ++other) is_new &= vote.sms[other] != vote.sms[copy];
    return is_new;
  }

  // A copy that has what more than half have, or -1.
  SHAKEDOWN_KERNEL int find_majority(int word) const {
    int leader = 0;
    for (int copy = 0, lead = 0; copy < vote.shape.copies; ++copy) {
      if (lead == 0) leader = copy;
      lead += at(copy, word) == at(leader, word) ? 1 : -1;
    }
    int votes = 0;
    for (int copy = 0; copy < vote.shape.copies; ++copy)
      votes += at(copy, word) == at(leader, word) ? 1 : 0;
    return 2 * votes > vote.shape.copies ? leader : -1;
  }

  // -1 if they have the same word at `last`.
  SHAKEDOWN_KERNEL int first_difference(int copy, int other, int last) const {
    if (at(copy, last) == at(other, last)) return -1;
    int word = 0;
    while (at(copy, word) == at(other, word)) ++word;
    return word;
  }
};

}  // namespace shakedown
