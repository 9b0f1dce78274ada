#include "coordinator/handoff/ledger.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "coordinator/handoff/program.h"

namespace shakedown {
namespace {

const pb::Handoff* record_of(const pb::FleetHost& host, const std::string& target) {
  const auto found = std::ranges::find(host.handoffs(), target, &pb::Handoff::target);
  return found == host.handoffs().end() ? nullptr : &*found;
}

bool is_bad(const pb::FleetHost& host) {
  return !host.forgotten() && host.state() >= pb::Concern::BAD;
}

// A webhook that cannot be told of a host's return must not keep that host's room from a scheduler.
bool takes_room(const pb::FleetHost& host, bool for_webhook) {
  return !host.forgotten() && std::ranges::any_of(host.handoffs(), [&](const pb::Handoff& one) {
    return one.may_be_out() && (for_webhook || is_bad(host) || one.target() != kWebhookTarget);
  });
}

}  // namespace

std::size_t most_hosts_out(std::size_t fleet, std::optional<std::uint32_t> most_out) {
  if (most_out) return fleet * *most_out / 1'000'000;
  return std::max<std::size_t>(fleet / 10, fleet > 1 ? 1 : 0);
}

Milliseconds handoff_back_off(int failures) {
  return std::min<Milliseconds>(1s * (1 << std::clamp(failures - 1, 0, 5)), 30s);
}

pb::Handoff make_handoff(const std::string& target, pb::Handoff::State state,
                         const std::string& detail, const std::string& node, bool may_be_out) {
  pb::Handoff record;
  record.set_target(target);
  record.set_state(state);
  record.set_detail(to_utf8(detail));
  record.set_node(to_utf8(node));
  record.set_may_be_out(may_be_out);
  return record;
}

void HandoffLedger::refresh() {
  // Under the lock, so that no answer from before a write replaces what was written.
  const std::lock_guard lock(mutex_);
  std::vector<pb::FleetHost> hosts = links_.hosts();
  hosts_.clear();
  for (pb::FleetHost& host : hosts) hosts_[host.host()].Swap(&host);
  recount();
}

void HandoffLedger::recount() {
  fleet_ = out_for_webhook_ = out_for_schedulers_ = 0;
  for (const auto& [name, host] : hosts_) {
    fleet_ += host.forgotten() ? 0 : 1;
    out_for_webhook_ += takes_room(host, true) ? 1 : 0;
    out_for_schedulers_ += takes_room(host, false) ? 1 : 0;
  }
}

std::vector<std::string> HandoffLedger::open_cases(const std::string& target) const {
  const std::lock_guard lock(mutex_);
  std::vector<const pb::FleetHost*> open;
  for (const auto& [name, host] : hosts_) {
    if (is_bad(host) || record_of(host, target) != nullptr) open.push_back(&host);
  }
  std::ranges::stable_sort(open, {}, [](const pb::FleetHost* host) {
    return std::tuple(is_bad(*host), host->since().seconds(), host->since().nanos());
  });
  std::vector<std::string> names(open.size());
  std::ranges::transform(open, names.begin(), &pb::FleetHost::host);
  return names;
}

HandoffCase HandoffLedger::case_of(const std::string& host, const std::string& target) const {
  const std::lock_guard lock(mutex_);
  const auto found = hosts_.find(host);
  if (found == hosts_.end()) return {.host = host, .forgotten = true};
  const pb::FleetHost& known = found->second;
  const pb::Handoff* record = record_of(known, target);
  return {host, known.state(), known.reason(), known.forgotten(),
          record == nullptr ? std::nullopt : std::optional(*record)};
}

std::vector<NodeNames> HandoffLedger::host_names() const {
  const std::lock_guard lock(mutex_);
  std::vector<NodeNames> names;
  for (const auto& [name, host] : hosts_) {
    if (!host.forgotten()) names.push_back({name, {host.aliases().begin(), host.aliases().end()}});
  }
  return names;
}

bool HandoffLedger::has_room(const std::string& host, const std::string& target) {
  const auto found = hosts_.find(host);
  if (found == hosts_.end() || !is_bad(found->second)) return false;
  const bool for_webhook = target == kWebhookTarget;
  const std::size_t others = (for_webhook ? out_for_webhook_ : out_for_schedulers_) -
                             (takes_room(found->second, for_webhook) ? 1 : 0);
  const std::size_t most = most_hosts_out(fleet_, most_out_);
  if (others < most) return true;
  const pb::Handoff* before = record_of(found->second, target);
  if (before == nullptr || before->state() != pb::Handoff::WITHHELD) {
    const std::string why = fmt::format("--max-out allows {} of {} to be out, and {} out", most,
                                        counted(static_cast<std::int64_t>(fleet_), "host"),
                                        others == 1 ? "1 is" : fmt::format("{} are", others));
    store(host, target, make_handoff(target, pb::Handoff::WITHHELD, why), "withheld: " + why);
  }
  return false;
}

bool HandoffLedger::admit(const std::string& host, const std::string& target) {
  const std::lock_guard lock(mutex_);
  return has_room(host, target);
}

bool HandoffLedger::claim(const std::string& host, const pb::Handoff& intent) {
  const std::lock_guard lock(mutex_);
  if (!has_room(host, intent.target())) return false;
  store(host, intent.target(), intent, "");
  return true;
}

void HandoffLedger::write(const std::string& host, const pb::Handoff& record,
                          const std::string& event) {
  const std::lock_guard lock(mutex_);
  store(host, record.target(), record, event);
}

void HandoffLedger::erase(const std::string& host, const std::string& target,
                          const std::string& event) {
  const std::lock_guard lock(mutex_);
  store(host, target, std::nullopt, event);
}

void HandoffLedger::store(const std::string& host, const std::string& target,
                          std::optional<pb::Handoff> record, const std::string& event) {
  const auto found = hosts_.find(host);
  if (found == hosts_.end()) return;
  const pb::Handoff* before = record_of(found->second, target);
  if (record && !record->has_since()) {
    const bool lasts = before != nullptr && before->state() == record->state();
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    *record->mutable_since() =
        lasts ? before->since()
              : google::protobuf::util::TimeUtil::NanosecondsToTimestamp(now / 1ns);
  }
  if (!record && before == nullptr) return;
  if (record && before != nullptr && record->SerializeAsString() == before->SerializeAsString())
    return;

  std::vector<pb::Handoff> all;
  for (const pb::Handoff& other : found->second.handoffs()) {
    if (other.target() != target) all.push_back(other);
  }
  if (record) all.push_back(std::move(*record));
  std::ranges::sort(all, {}, &pb::Handoff::target);
  const std::string text = event.empty() ? "" : to_utf8(target + ": " + event);
  links_.record(host, all, text);
  found->second.mutable_handoffs()->Assign(all.begin(), all.end());
  recount();
  if (!text.empty()) links_.log(fmt::format("{}: {}", one_short_line(host, 253), text));
}

}  // namespace shakedown
