#include "cli/launch/own_coordinator.h"

#include <fmt/format.h>

#include "base/hosts/ip_address.h"
#include "base/waiting.h"
#include "cli/flags/network_options.h"
#include "coordinator/report/status.h"
#include "worker/agent/launch/addresses.h"

namespace shakedown {
namespace {

// Whoever has asked this lately gets that long to see the end. The page asks every second.
constexpr auto kWatched = 3s;
constexpr auto kLingering = 1500ms;

}  // namespace

OwnCoordinator::OwnCoordinator(const Arguments& arguments, std::string host, RunRequest request,
                               const pb::Report& first)
    : host_(std::move(host)),
      request_(std::move(request)),
      listen_(read_endpoint(arguments, "listen", 0)),
      web_(read_endpoint(arguments, "web", 0)),
      access_(read_access(arguments)),
      live_(
          std::make_shared<LiveRun>(summarise_run(first, pb::RunSummary::RUNNING), first, false)) {
  if (access_.tls)
    trusted_ = access_.tls->certificate + "\n" + read_coordinator(arguments).tls_ca();
  if (access_.tls && !is_trusted(access_.tls->certificate, trusted_))
    throw InputError(
        "--tls-cert: the workers could not verify it; if it has not expired, give its issuer as "
        "--tls-ca");
  queries_.add(live_);
  if (!web_) return;
  try {
    web_->port = web_server_.emplace(*web_, access_, queries_).port();
  } catch (const std::runtime_error& error) {
    throw InputError(std::string("--web: ") + error.what());
  }
}

pb::Invitation OwnCoordinator::listen(const std::vector<pb::Greeting>& greetings,
                                      RunConsole& console) {
  const bool chosen = !listen_ || is_every_address(listen_->address);
  pb::Invitation invitation;
  invitation.set_address(chosen ? choose_coordinator_address(greetings) : listen_->address);
  invitation.set_token(make_token());
  invitation.set_tls_ca(trusted_);
  if (access_.tls) invitation.set_tls_name(check_tls(*access_.tls));
  for (const pb::Greeting& greeting : greetings)
    request_.workers.push_back(
        {greeting.node_name(), address_near(greeting, invitation.address()), greeting.absent()});

  // No client gets in without a token, unless --listen asks for loopback.
  Endpoint endpoint = listen_.value_or(Endpoint{invitation.address()});
  Access access = access_;
  const bool closed = access.token.empty() && !(listen_ && is_loopback_address(endpoint.address));
  if (closed) access.token = make_token();
  try {
    endpoint.port = rpc_server_.emplace(endpoint, access, invitation.token(), queries_).port();
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    if (!listen_) throw;
    throw InputError(std::string("--listen: ") + error.what());
  }
  invitation.set_port(endpoint.port);
  rpc_server_->main_hub()->introduce_as(host_);

  if (web_)
    console.on_note(fmt::format("Watch it at {}#/run/{}", url_of(*web_, access_), live_->id()));
  if (listen_ && closed) {
    console.on_note(fmt::format("The coordinator is at {}. To watch it there, set SHAKEDOWN_TOKEN.",
                                target_of(endpoint)));
  } else if (listen_) {
    console.on_note(fmt::format("Watch it with: shakedown status {} --watch --coordinator {}",
                                live_->id(), target_of(endpoint)));
  }
  return invitation;
}

int OwnCoordinator::run_to_the_end(RunConsole& console) {
  console.saver().take_records_from([this] {
    pb::RecordQuery query;
    query.set_run_id(live_->id());
    return queries_.records(query);
  });
  BothObservers observers(console, *live_);
  pb::Report report = run(*rpc_server_->main_hub(), request_, *live_->draft().report, observers);
  const int code = console.close(report);
  live_->finish(std::move(report));
  rpc_server_->main_hub()->close();
  if (Clock::now() - queries_.last_asked() < kWatched)
    poll_until([&] { return console.interruption().has_value(); }, kLingering, 20ms);
  return code;
}

}  // namespace shakedown
