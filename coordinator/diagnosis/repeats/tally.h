#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "proto/pb.h"
#include "proto/replica.pb.h"

namespace shakedown {

// The sum of some batches of calls of one operation, which should all have given the same.
class CallTally {
 public:
  void add(const pb::Repeated& batch);

  std::uint64_t calls() const { return calls_; }
  double seconds() const { return seconds_; }
  // Those that failed their own check, or that differ from the usual result.
  std::uint64_t wrong() const;
  double rate() const { return static_cast<double>(wrong()) / static_cast<double>(calls_); }
  std::uint64_t wrong_batches() const { return wrong_batches_; }
  // The most frequent digest, if any came twice.
  std::optional<std::uint64_t> usual() const;
  std::uint64_t other_than(std::uint64_t digest) const {
    return calls_ - (has_given(digest) ? digests_.at(digest) : 0);
  }
  bool has_given(std::uint64_t digest) const { return digests_.contains(digest); }
  const std::map<std::uint32_t, std::uint64_t>& outvoted() const { return outvoted_; }

  // How many calls to ask for at once, if at most so many are wanted. A batch is long enough to
  // disagree with itself, and short enough not to look like a hang.
  std::uint64_t batch_size(double wanted) const;

 private:
  std::uint64_t calls_ = 0;
  double seconds_ = 0;
  std::uint64_t failed_ = 0;
  std::uint64_t wrong_batches_ = 0;
  std::map<std::uint64_t, std::uint64_t> digests_;
  std::map<std::uint32_t, std::uint64_t> outvoted_;
};

}  // namespace shakedown
