#include "cli/watch/job_hub.h"

#include <google/protobuf/util/json_util.h>

#include "base/hosts/ip_address.h"
#include "base/text.h"
#include "coordinator/report/formats.h"
#include "worker/agent/launch/addresses.h"

namespace shakedown {

std::string JobHub::invite(const std::string& meeting_address) {
  const bool stays_here = meeting_address == "localhost" || is_loopback_address(meeting_address);
  if (!server_) {
    // No client has the first token, so only workers get in.
    server_.emplace(Endpoint{stays_here ? own_loopback() : kEveryAddress},
                    Access{.token = make_token()}, token_, queries_);
  }
  pb::JobInvitation invitation;
  invitation.set_port(server_->port());
  invitation.set_token(token_);
  if (!stays_here) {
    if (!meeting_address.empty()) invitation.add_addresses(meeting_address);
    for (const pb::Greeting::Interface& one : local_interfaces())
      invitation.add_addresses(one.address());
  }
  if (invitation.addresses().empty()) invitation.add_addresses(own_loopback());
  return std::string(trim(to_json(invitation, false)));
}

std::string JobHub::invite_nobody() const {
  pb::JobInvitation invitation;
  invitation.set_token(token_);
  return std::string(trim(to_json(invitation, false)));
}

std::optional<pb::JobInvitation> JobHub::read_invitation(const std::string& text) const {
  pb::JobInvitation invitation;
  if (!google::protobuf::util::JsonStringToMessage(text, &invitation).ok() ||
      invitation.token() == token_)
    return std::nullopt;
  return invitation;
}

void JobHub::pass_news_to(JobJudge& judge) {
  if (!server_) return;
  for (const WorkerStreams::Event& event : server_->main_hub()->take(0ms)) {
    pb::JobNews news;
    if (event.message && news.ParseFromString(event.message->job())) {
      streams_.insert(event.stream);
      judge.add(event.stream, news);
    } else {
      streams_.erase(event.stream);
      judge.lose(event.stream);
    }
  }
}

void JobHub::close(const pb::JobOutcome& outcome) {
  if (!server_) return;
  pb::WorkerCommand command;
  command.set_job(outcome.SerializeAsString());
  for (const int stream : streams_) server_->main_hub()->send(stream, command);
  server_.reset();
}

}  // namespace shakedown
