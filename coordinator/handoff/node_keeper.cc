#include "coordinator/handoff/node_keeper.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace shakedown {
namespace {

using Hold = NodeView::Hold;

constexpr int kAttemptsOnAChangingNode = 4;
// A node that was out before we came is taken once it returns. One that somebody has taken from us
// is theirs until its host has been good again. The record's detail tells the two apart.
constexpr std::string_view kWasOutBefore = "it was out already";

bool is_overruled(const HandoffCase& one) {
  return one.is(pb::Handoff::LEFT_ALONE) && !one.record->detail().starts_with(kWasOutBefore);
}

std::string reason_to_give(const HandoffCase& one) {
  if (one.state != pb::Concern::IN_REPAIR) return one.reason.empty() ? "bad" : one.reason;
  return one.reason.empty() ? "in repair" : "in repair: " + one.reason;
}

}  // namespace

void NodeKeeper::greet(const std::stop_token& stop) {
  try {
    const auto count = static_cast<std::int64_t>(scheduler_->nodes(stop).size());
    ledger_.log(fmt::format("Hand-off: {} lists {}", target_, counted(count, "node")));
  } catch (const std::exception& error) {
    if (!stop.stop_requested())
      ledger_.log(fmt::format("Hand-off: {} cannot be asked: {}", target_, error.what()));
  }
}

void NodeKeeper::step(Clock::time_point now, const std::stop_token& stop) {
  const std::vector<std::string> hosts = ledger_.open_cases(target_);
  // Nodes that need nothing are read again to see what others did, but at most four a second.
  const Milliseconds rest = std::max<Milliseconds>(3s, 250ms * static_cast<int>(turns_.size()));
  const Clock::time_point began = Clock::now();
  const auto after = [&](Milliseconds wait) { return now + (Clock::now() - began) + wait; };
  if (now >= listed_at_ + 10 * listing_took_) matcher_.reset();
  bool list_is_old = matcher_.has_value();
  listing_error_ = nullptr;
  std::erase_if(turns_,
                [&](const auto& turn) { return !ledger_.case_of(turn.first, target_).record; });

  for (const std::string& host : hosts) {
    if (stop.stop_requested()) return;
    const HandoffCase one = ledger_.case_of(host, target_);
    const bool is_new = !one.record || one.is(pb::Handoff::WITHHELD);
    if (one.should_be_out() && is_new && !ledger_.admit(host, target_)) {
      turns_.erase(host);
      continue;
    }
    Turn& turn = turns_[host];
    if (turn.should_be_out != one.should_be_out()) turn = {.should_be_out = one.should_be_out()};
    if (now < turn.due) continue;
    if (is_new && std::exchange(list_is_old, false)) matcher_.reset();
    try {
      attend(host, stop);
      turn.failures = 0;
      turn.due = after(rest);
    } catch (const std::exception& error) {
      if (stop.stop_requested()) return;
      turn.due = after(handoff_back_off(++turn.failures));
      note_failure(host, error.what(), turn.failures == 1);
    }
  }
}

void NodeKeeper::attend(const std::string& host, const std::stop_token& stop) {
  for (int attempt = 1;; ++attempt) {
    try {
      const HandoffCase one = ledger_.case_of(host, target_);
      return one.should_be_out() ? keep_out(one, stop) : give_back(one, stop);
    } catch (const NodeChanged&) {
      if (attempt == kAttemptsOnAChangingNode) throw;
    }
  }
}

void NodeKeeper::keep_out(const HandoffCase& one, const std::stop_token& stop) {
  if (is_overruled(one)) return;
  const bool is_known = one.may_be_out() || one.is(pb::Handoff::LEFT_ALONE);
  const std::string node = is_known ? one.record->node() : node_of(one.host, stop);
  const NodeView view = scheduler_->look(node, stop);
  const auto leave_alone = [&](const std::string& why, bool is_news = true) {
    ledger_.write(one.host, make_handoff(target_, pb::Handoff::LEFT_ALONE, why, node),
                  is_news ? "left alone: " + why : "");
  };

  if (view.hold == Hold::kAbsent) {
    const std::string why = fmt::format("the node {} no longer exists", quote(node));
    ledger_.write(one.host, make_handoff(target_, pb::Handoff::FAILED, why), "failed: " + why);
  } else if (view.hold == Hold::kInService) {
    const bool was_ours = one.is(pb::Handoff::TAKEN_OUT) || (one.may_be_out() && view.marked);
    if (!was_ours) return take_out(one, view, stop);
    scheduler_->withdraw(view, stop);
    leave_alone("somebody has put it back in service");
  } else if (!one.may_be_out() ||
             (view.hold == Hold::kOthers && one.is(pb::Handoff::FAILED) && !view.marked)) {
    leave_alone(fmt::format("{} ({})", kWasOutBefore, view.said), !one.is(pb::Handoff::LEFT_ALONE));
  } else if (view.hold == Hold::kOthers) {
    scheduler_->withdraw(view, stop);
    leave_alone(fmt::format("somebody else keeps it out now ({})", view.said));
  } else if (one.is(pb::Handoff::TAKEN_OUT)) {
    ledger_.write(one.host, make_handoff(target_, pb::Handoff::TAKEN_OUT, "", node, true), "");
  } else {
    take_out(one, view, stop);
  }
}

void NodeKeeper::take_out(const HandoffCase& one, const NodeView& view,
                          const std::stop_token& stop) {
  const std::string detail = one.may_be_out() ? one.record->detail() : "it is being taken out";
  if (view.hold == Hold::kInService &&
      !ledger_.claim(one.host, make_handoff(target_, pb::Handoff::FAILED, detail, view.node, true)))
    return;
  scheduler_->take_out(view, reason_to_give(one), stop);
  ledger_.write(one.host, make_handoff(target_, pb::Handoff::TAKEN_OUT, "", view.node, true),
                view.node == one.host ? "taken out" : "taken out, as the node " + quote(view.node));
}

void NodeKeeper::give_back(const HandoffCase& one, const std::stop_token& stop) {
  if (!one.may_be_out()) return ledger_.erase(one.host, target_, "");
  // Nothing says that it was repaired.
  if (one.forgotten) return ledger_.erase(one.host, target_, "forgotten, and its node stays out");

  const NodeView view = scheduler_->look(one.record->node(), stop);
  if (view.hold == Hold::kOursButDown) {
    const std::string why = fmt::format("not given back while the node is down ({})", view.said);
    const bool is_news = !one.record->detail().starts_with("not given back");
    return ledger_.write(one.host,
                         make_handoff(target_, pb::Handoff::TAKEN_OUT, why, view.node, true),
                         is_news ? why : "");
  }
  if (ledger_.case_of(one.host, target_).should_be_out()) return;
  // Were it still TAKEN_OUT after a kill, our own work would look like that of an administrator.
  if (view.hold == Hold::kOurs && one.is(pb::Handoff::TAKEN_OUT)) {
    ledger_.write(
        one.host,
        make_handoff(target_, pb::Handoff::FAILED, "it is being given back", view.node, true), "");
  }
  scheduler_->withdraw(view, stop);
  ledger_.erase(one.host, target_,
                view.hold == Hold::kOurs        ? "given back"
                : view.hold == Hold::kInService ? "it is in service already"
                : view.hold == Hold::kAbsent
                    ? "its node no longer exists"
                    : fmt::format("not given back: somebody else keeps it out ({})", view.said));
}

void NodeKeeper::note_failure(const std::string& host, const std::string& error, bool is_new) {
  const HandoffCase one = ledger_.case_of(host, target_);
  const pb::Handoff record = one.record.value_or(pb::Handoff());
  // A node that could only not be read again is as it was.
  if (one.should_be_out() && one.is(pb::Handoff::LEFT_ALONE)) return;
  const bool stands = one.should_be_out() && one.is(pb::Handoff::TAKEN_OUT);
  const std::string detail = stands ? "it cannot be checked: " + error : error;
  ledger_.write(host,
                make_handoff(target_, stands ? pb::Handoff::TAKEN_OUT : pb::Handoff::FAILED, detail,
                             record.node(), record.may_be_out()),
                is_new && !stands ? "failed, and will be tried again: " + error : "");
}

std::string NodeKeeper::node_of(const std::string& host, const std::stop_token& stop) {
  if (listing_error_) std::rethrow_exception(listing_error_);
  if (matcher_) return matcher_->node_of(host);
  try {
    listed_at_ = Clock::now();
    matcher_.emplace(ledger_.host_names(), scheduler_->nodes(stop));
    listing_took_ = Clock::now() - listed_at_;
  } catch (const std::exception&) {
    listing_error_ = std::current_exception();
    throw;
  }
  return matcher_->node_of(host);
}

}  // namespace shakedown
