#include "worker/agent/session/event_batcher.h"

#include <algorithm>
#include <utility>

namespace shakedown {
namespace {

constexpr int kMostHeld = 128;

bool has_only_samples(const pb::Readings& readings) {
  return readings.checkup() == 0 && std::ranges::all_of(readings.gpus(), [](const auto& gpu) {
           return gpu.xids().empty() && gpu.lost().empty();
         });
}

void pack(pb::ReplicaEvent& event) {
  pb::PackedRound packed;
  packed.set_ticket(event.round().ticket());
  event.round().SerializeToString(packed.mutable_facts());
  event.mutable_packed_round()->Swap(&packed);
}

}  // namespace

void EventBatcher::note(const pb::WorkerCommand& command) {
  if (command.has_start()) {
    hold_for_samples_ = Milliseconds(command.start().hold_ms());
    slots_[command.slot()] = {hold_for_samples_};
  } else if (command.has_ping()) {
    Slot& slot = slots_[command.slot()];
    slot.called = true;
    if (command.ping().urgent()) slot.hold = {};
  } else if (command.replica().round().more_follow()) {
    slots_[command.slot()].may_wait.insert(command.replica().round().ticket());
  }
}

Milliseconds EventBatcher::longest_delay_of(const pb::WorkerEvent& event) {
  if (event.has_readings())
    return has_only_samples(event.readings()) ? hold_for_samples_ : Milliseconds();
  Slot& slot = slots_[event.slot()];
  const bool routine =
      event.event_case() == pb::WorkerEvent::kLog ||
      (event.has_recorder() && !std::exchange(slot.called, false)) ||
      (event.replica().has_round() && slot.may_wait.erase(event.replica().round().ticket()) > 0);
  return routine ? slot.hold : Milliseconds();
}

void EventBatcher::post(pb::WorkerEvent event, Time now) {
  due_ = std::min(due_, now + longest_delay_of(event));
  if (event.replica().has_round()) pack(*event.mutable_replica());
  auto& events = *held_.mutable_events();
  const auto is_outdated = [&](const pb::WorkerEvent& old) {
    return old.has_recorder() && old.slot() == event.slot() && old.life() == event.life();
  };
  const auto old = event.has_recorder() ? std::ranges::find_if(events, is_outdated) : events.end();
  (old == events.end() ? *events.Add() : *old) = std::move(event);
  if (events.size() >= kMostHeld) due_ = now;
}

pb::WorkerEvent EventBatcher::take() {
  pb::WorkerEvent message;
  if (held_.events_size() == 1) {
    message.Swap(held_.mutable_events(0));
  } else {
    held_.SerializeToString(message.mutable_batch());
  }
  held_.Clear();
  due_ = Time::max();
  return message;
}

}  // namespace shakedown
