#include "coordinator/diagnosis/repeats/repeat_search.h"

#include <utility>

namespace shakedown {
namespace {

// With so many, a rate is within a factor of 3 in 998 of 1,000 cases.
constexpr std::uint64_t kEnoughWrongCalls = 10;

}  // namespace

std::optional<pb::Repeat> RepeatSearch::next(Milliseconds now) {
  const std::uint64_t wrong = whole_.wrong();
  // A device can become steadily wrong, and then its few right calls look like the wrong ones. So
  // the parts are compared again after every change.
  if (limits_.searches_sms && whole_.calls() > 0 && !is_searching() && !has_found_sms() &&
      std::exchange(wrong_at_last_search_, wrong) != wrong)
    sm_search_.emplace(splits_, whole_, wrong >= kEnoughWrongCalls);
  pb::Repeat request = operation_;
  if (is_searching()) {
    request.MergeFrom(sm_search_->next());
    return request;
  }
  const bool was_clean = whole_.calls() > 0 && wrong == 0 &&
                         (whole_.calls() >= limits_.clean_calls || now >= limits_.clean_until);
  if (was_clean || wrong >= kEnoughWrongCalls || has_found_sms()) return std::nullopt;
  const double wanted =
      wrong == 0 ? static_cast<double>(limits_.clean_calls - whole_.calls()) : 1 / whole_.rate();
  request.set_calls(whole_.batch_size(wanted));
  request.set_list_splits(limits_.searches_sms && whole_.calls() == 0);
  const std::optional<std::uint64_t> usual = whole_.usual();
  if (wrong > 0 && usual) request.set_right_digest(*usual);
  return request;
}

void RepeatSearch::record(const pb::Repeated& batch) {
  if (batch.has_mismatch()) example_ = batch;
  if (is_searching()) return sm_search_->record(batch);
  whole_.add(batch);
  if (!batch.splits().empty()) splits_.assign(batch.splits().begin(), batch.splits().end());
}

void RepeatSearch::stop() {
  if (sm_search_) sm_search_->stop();
}

}  // namespace shakedown
