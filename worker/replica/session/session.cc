#include "worker/replica/session/session.h"

#include <thread>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "worker/replica/drills/drill.h"
#include "worker/replica/session/trainer.h"

namespace shakedown {
namespace {

constexpr int kPollMs = 1;

std::unique_ptr<TrialPart> make_part(Device& device, const pb::Prepare& request,
                                     std::optional<StageMarker>& attempt) {
  if (request.has_drill()) return make_drill_part(device, request, attempt);
  return std::make_unique<Trainer>(device, request, attempt);
}

void set_position(pb::Failure& failure, const std::optional<StageMarker>& place) {
  if (!place) return;
  failure.mutable_position()->set_step(place->step);
  failure.mutable_position()->set_stage(place->stage);
}

}  // namespace

pb::ReplicaError describe_error(const std::exception& error) {
  pb::ReplicaError described;
  described.set_message(to_utf8(error.what()));
  if (const auto* device = dynamic_cast<const DeviceError*>(&error)) {
    described.set_library(device->library);
    described.set_code(device->code);
    described.set_status(device->status);
    described.set_call(device->call);
  } else if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    described.set_library("system");
    described.set_code(ENOMEM);
    described.set_status("ENOMEM");
  } else {
    described.set_library("shakedown");
    described.set_status("INTERNAL");
  }
  return described;
}

Session::Session(const Channel& channel, const FlightRecorder& recorder, OpenDevice open_device)
    : channel_(channel), recorder_(recorder), open_device_(std::move(open_device)) {}

void Session::serve() {
  pb::ReplicaCommand command;
  try {
    while (true) {
      while (part_ && part_->rounds_in_flight() > 0) {
        if (!report_round() && channel_.readable(kPollMs)) break;
      }
      if (!channel_.receive(command)) return;
      obey(command);
    }
  } catch (const std::exception& error) {
    report_failure(error);
  }
  while (channel_.receive(command)) {
  }
}

void Session::obey(const pb::ReplicaCommand& command) {
  pb::ReplicaEvent reply;
  switch (command.command_case()) {
    case pb::ReplicaCommand::kPrepare:
      if (!device_) device_ = open_device_();
      part_ = make_part(*device_, command.prepare(), attempt_);
      *reply.mutable_prepared() = part_->warm_up(command.prepare());
      break;
    case pb::ReplicaCommand::kConnect:
      part().connect(command.connect(), *this);
      reply.mutable_connected()->set_network(part().network());
      break;
    case pb::ReplicaCommand::kRendezvous:
      published_[command.rendezvous().key()] = command.rendezvous().value();
      return;
    case pb::ReplicaCommand::kRound:
      drain_to(kMaxRoundsInFlight - 1);
      part().submit(command.round());
      return;
    case pb::ReplicaCommand::kInspect:
      *reply.mutable_inspection() = part().inspect(command.inspect());
      break;
    case pb::ReplicaCommand::kRepeat:
      drain_to(0);
      *reply.mutable_repeated() = part().repeat(command.repeat());
      break;
    case pb::ReplicaCommand::kFinish:
      drain_to(0);
      *reply.mutable_finished() = part().finish();
      part_.reset();
      published_.clear();
      store_marker(recorder_.markers().stage, 0);
      store_marker(recorder_.markers().collectives_begun, 0);
      store_marker(recorder_.markers().collectives_finished, 0);
      break;
    default: throw std::invalid_argument("an unknown command");
  }
  send(reply);
}

bool Session::report_round() {
  std::optional<TrialPart::Outcome> outcome = part_->poll();
  if (!outcome) return false;
  pb::ReplicaEvent event;
  *event.mutable_digests() = std::move(outcome->digests);
  send(event);
  *event.mutable_round() = std::move(outcome->facts);
  send(event);
  return true;
}

void Session::drain_to(std::size_t rounds) {
  while (part().rounds_in_flight() > rounds) {
    if (!report_round()) std::this_thread::sleep_for(Milliseconds(kPollMs));
  }
}

// A fault on a GPU surfaces in some later call, often under another name. Then the device's own
// error comes first, and its place is the flight recorder's, not that of the call.
void Session::report_failure(const std::exception& error) {
  pb::ReplicaEvent event;
  pb::Failure& failure = *event.mutable_failure();
  pb::ReplicaError surfaced = describe_error(error);
  if (const std::optional<MemoryUse> use = device_ ? device_->memory_use() : std::nullopt) {
    surfaced.mutable_memory()->set_total(use->total);
    surfaced.mutable_memory()->set_free(use->free);
    surfaced.mutable_memory()->set_own(use->own);
  }
  std::optional<StageMarker> place = attempt_;
  if (const std::optional<DeviceError> fault = device_ ? device_->fault() : std::nullopt) {
    place = StageMarker::decode(recorder_.read().stage);
    if (fault->status != surfaced.status()) *failure.add_errors() = describe_error(*fault);
  }
  *failure.add_errors() = std::move(surfaced);
  set_position(failure, place);
  send(event);
}

// It asks the device nothing, since that could block too.
void Session::break_off(const std::exception& error) {
  pb::ReplicaEvent event;
  pb::Failure& failure = *event.mutable_failure();
  *failure.add_errors() = describe_error(error);
  set_position(failure, StageMarker::decode(recorder_.read().stage));
  send(event);
}

// Nothing follows a failure.
void Session::send(const pb::ReplicaEvent& event) {
  const std::lock_guard lock(sending_);
  if (has_failed_) return;
  has_failed_ = event.has_failure();
  channel_.send(event);
}

TrialPart& Session::part() {
  if (!part_) throw std::invalid_argument("a command outside a trial");
  return *part_;
}

void Session::publish(const std::string& key, const std::string& value) {
  published_[key] = value;
  pb::ReplicaEvent event;
  event.mutable_rendezvous()->set_key(key);
  event.mutable_rendezvous()->set_value(value);
  send(event);
}

std::string Session::await(const std::string& key) {
  pb::ReplicaCommand command;
  while (!published_.contains(key)) {
    if (!channel_.receive(command) || !command.has_rendezvous()) {
      throw std::runtime_error("the trial ended while its replicas were connecting");
    }
    published_[command.rendezvous().key()] = command.rendezvous().value();
  }
  return published_.at(key);
}

}  // namespace shakedown
