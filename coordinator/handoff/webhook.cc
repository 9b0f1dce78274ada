#include "coordinator/handoff/webhook.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "coordinator/handoff/http.h"
#include "coordinator/handoff/program.h"

namespace shakedown {
namespace {

// A waiting record's detail begins with one of these.
constexpr std::string_view kTakenOutWaits = "the message taken_out waits";
constexpr std::string_view kGivenBackWaits = "the message given_back waits";

bool waits_to_take_out(const HandoffCase& one) {
  return one.record->detail().starts_with(kTakenOutWaits);
}

pb::Handoff waiting_record(bool takes_out, const std::string& error = "") {
  return make_handoff(kWebhookTarget, pb::Handoff::FAILED,
                      fmt::format("{}{}{}", takes_out ? kTakenOutWaits : kGivenBackWaits,
                                  error.empty() ? "" : ": ", error),
                      "", true);
}

}  // namespace

Webhook::Post Webhook::poster_to(const std::string& url) {
  return [url](const std::string& json, const std::stop_token& stop) {
    const HttpAnswer answer = call_http({.method = "POST",
                                         .url = url,
                                         .headers = {"Content-Type: application/json"},
                                         .body = json,
                                         .url_is_secret = true},
                                        stop);
    if (!answer.succeeded())
      throw std::runtime_error(fmt::format("the server answered with status {}", answer.status));
  };
}

void Webhook::queue() {
  for (const std::string& host : ledger_.open_cases(kWebhookTarget)) {
    const std::lock_guard lock(mutex_);
    const HandoffCase one = ledger_.case_of(host, kWebhookTarget);
    if (one.is(pb::Handoff::FAILED)) continue;
    if (one.should_be_out()) {
      if (!one.may_be_out() && ledger_.claim(host, waiting_record(true))) queued_as_[host] = one;
    } else if (one.may_be_out() && !one.forgotten) {
      ledger_.write(host, waiting_record(false), "");
      queued_as_[host] = one;
    } else {
      ledger_.erase(host, kWebhookTarget, "");
    }
  }
}

std::string Webhook::message_for(const HandoffCase& one) {
  const std::lock_guard lock(mutex_);
  const HandoffCase& then = queued_as_.try_emplace(one.host, one).first->second;
  const bool takes_out = waits_to_take_out(one);
  const char* event = takes_out ? "taken_out" : "given_back";
  const std::string time = google::protobuf::util::TimeUtil::ToString(one.record->since());
  const std::string reason = then.reason.substr(0, 2000);
  const std::string text =
      fmt::format("Shakedown has {} the host {}{}", takes_out ? "taken out" : "given back",
                  one_short_line(one.host, 253),
                  takes_out && !reason.empty() ? ": " + one_short_line(reason, 500) : "");
  const nlohmann::ordered_json message = {{"id", fmt::format("{}/{}/{}", one.host, event, time)},
                                          {"event", event},
                                          {"host", one.host},
                                          {"state", pb::Concern::State_Name(then.state)},
                                          {"reason", reason},
                                          {"time", time},
                                          {"text", text}};
  return message.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

void Webhook::deliver(Clock::time_point now, const std::stop_token& stop) {
  if (now < due_) return;
  const Clock::time_point began = Clock::now();
  std::vector<HandoffCase> waiting;
  for (const std::string& host : ledger_.open_cases(kWebhookTarget)) {
    HandoffCase one = ledger_.case_of(host, kWebhookTarget);
    if (one.is(pb::Handoff::FAILED)) waiting.push_back(std::move(one));
  }
  std::ranges::stable_sort(waiting, {}, [](const HandoffCase& one) {
    return std::pair(one.record->since().seconds(), one.record->since().nanos());
  });

  std::string error;
  for (const HandoffCase& one : waiting) {
    const bool takes_out = waits_to_take_out(one);
    try {
      if (error.empty()) {
        // If the ledger cannot be written afterwards, the message is repeated, but not at once.
        due_ = now + handoff_back_off(++failures_);
        post_(message_for(one), stop);
      }
    } catch (const std::exception& failure) {
      if (stop.stop_requested()) return;
      due_ += Clock::now() - began;
      error = failure.what();
    }
    if (!error.empty()) {
      const bool is_news = one.record->detail() == waiting_record(takes_out).detail();
      ledger_.write(one.host, waiting_record(takes_out, error),
                    is_news ? "failed, and will be tried again: " + error : "");
      continue;
    }
    const std::lock_guard lock(mutex_);
    if (takes_out) {
      ledger_.write(one.host, make_handoff(kWebhookTarget, pb::Handoff::TAKEN_OUT, "", "", true),
                    "taken out");
    } else {
      ledger_.erase(one.host, kWebhookTarget, "given back");
    }
    queued_as_.erase(one.host);
    failures_ = 0;
    due_ = {};
  }
}

}  // namespace shakedown
