#include "coordinator/queries/telemetry.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.h"

namespace shakedown {
namespace {

using Points = google::protobuf::RepeatedField<float>;

constexpr std::size_t kLogBytesOfARun = 32 << 20;
constexpr std::size_t kLogBytesOfAReplica = 1 << 20;

constexpr std::size_t kMostKeptWhole = 64;
constexpr int kAbridgedPointsOfARun = 65'536;
constexpr std::size_t kAbridgedLogBytesOfARun = 8 << 20;

// Makes room for the point, and returns whether it is new.
bool reach(Points& points, int point) {
  if (points.size() > point) return false;
  points.Resize(point + 1, 0);
  return true;
}

// `count` is how many values the point has had, this one included.
void add_to_mean(Points& points, int point, int count, double value) {
  points[point] += (static_cast<float>(value) - points[point]) / static_cast<float>(count);
}

void halve(Points& points, bool keep_highest) {
  for (int i = 0; i < points.size(); i += 2) {
    const float one = points[i];
    const float other = i + 1 < points.size() ? points[i + 1] : 0;
    points[i / 2] =
        keep_highest || one == 0 || other == 0 ? std::max(one, other) : (one + other) / 2;
  }
  points.Truncate((points.size() + 1) / 2);
}

void halve(pb::Record& record) {
  record.set_seconds_per_point(2 * record.seconds_per_point());
  halve(*record.mutable_celsius(), true);
  for (Points* means :
       {record.mutable_watts(), record.mutable_step_ms(), record.mutable_forward_ms()})
    halve(*means, false);
}

void keep_the_end(std::string& log, std::size_t most) {
  if (log.size() <= most) return;
  log = "[the start of this log is left out]\n" + log.substr(log.size() - most);
}

}  // namespace

// The records of a large run are saved in parts, so some may be older than others.
Telemetry::Telemetry(const pb::Records& records) {
  for (const pb::Record& record : records.records())
    seconds_per_point_ = std::max(seconds_per_point_, record.seconds_per_point());
  for (const pb::Record& record : records.records()) {
    if (record.replica() >= tracks_.size()) tracks_.resize(record.replica() + 1);
    Track& track = tracks_[record.replica()];
    track.record = record;
    track.log = std::move(*track.record.mutable_log());
    track.record.clear_log();
    while (track.record.seconds_per_point() > 0 &&
           track.record.seconds_per_point() < seconds_per_point_)
      halve(track.record);
  }
  resize(tracks_.size());
}

void Telemetry::resize(std::size_t replicas) {
  tracks_.resize(replicas);
  for (std::uint32_t replica = 0; Track & track : tracks_) {
    track.record.set_replica(replica++);
    track.record.set_seconds_per_point(seconds_per_point_);
  }
}

int Telemetry::point_at(double seconds) {
  for (; seconds >= kMostPoints * seconds_per_point_; seconds_per_point_ *= 2) {
    for (Track& track : tracks_) halve(track.record);
  }
  return static_cast<int>(seconds / seconds_per_point_);
}

void Telemetry::add(double seconds, std::uint32_t replica, const pb::GpuSample& sample) {
  if (replica >= tracks_.size()) return;
  const int point = point_at(seconds);
  Track& track = tracks_[replica];
  track.sample = sample;
  if (sample.has_celsius()) {
    Points& celsius = *track.record.mutable_celsius();
    reach(celsius, point);
    celsius[point] = std::max(celsius[point], static_cast<float>(sample.celsius()));
  }
  if (!sample.has_watts()) return;
  if (reach(*track.record.mutable_watts(), point)) track.samples = 0;
  add_to_mean(*track.record.mutable_watts(), point, ++track.samples, sample.watts());
}

void Telemetry::add(double seconds, const StepTimes& lap) {
  const int point = point_at(seconds);
  for (const auto& [replica, forward_ms] : lap.replicas) {
    Track& track = tracks_.at(replica);
    track.step_ms = lap.step_ms;
    reach(*track.record.mutable_forward_ms(), point);
    if (reach(*track.record.mutable_step_ms(), point)) track.laps = 0;
    add_to_mean(*track.record.mutable_step_ms(), point, ++track.laps, lap.step_ms);
    add_to_mean(*track.record.mutable_forward_ms(), point, track.laps, forward_ms);
  }
}

void Telemetry::add_output(std::uint32_t replica, std::string_view bytes) {
  if (replica >= tracks_.size()) return;
  const std::size_t most = std::min(kLogBytesOfAReplica, kLogBytesOfARun / tracks_.size());
  std::string& log = tracks_[replica].log.append(bytes);
  // Cutting copies the whole log, so it must not happen for each line.
  if (log.size() > most + most / 32) keep_the_end(log, most);
}

void Telemetry::fill_in(pb::RunStatus& status) const {
  for (pb::ReplicaStatus& tile : *status.mutable_replicas()) {
    if (tile.replica() >= tracks_.size()) continue;
    const Track& track = tracks_[tile.replica()];
    if (track.sample.has_celsius()) tile.set_celsius(track.sample.celsius());
    if (track.sample.has_watts()) tile.set_watts(std::lround(track.sample.watts()));
    if (track.step_ms && tile.state() != pb::ReplicaStatus::FAILED)
      tile.set_step_ms(*track.step_ms);
  }
}

pb::Records Telemetry::records(const std::vector<std::uint32_t>& replicas) const {
  pb::Records records;
  const auto add = [&](const Track& track) {
    pb::Record& record = *records.add_records() = track.record;
    record.set_log(to_utf8(track.log));
  };
  if (replicas.empty()) std::ranges::for_each(tracks_, add);
  for (const std::uint32_t replica : replicas) {
    if (replica < tracks_.size()) add(tracks_[replica]);
  }
  return records;
}

void abridge(pb::Records& records, const std::vector<std::uint32_t>& keep) {
  const std::set<std::uint32_t> whole(
      keep.begin(), keep.begin() + std::min<std::ptrdiff_t>(std::ssize(keep), kMostKeptWhole));
  const int count = std::max(records.records_size(), 1);
  const int most = std::max(kAbridgedPointsOfARun / count, 8);
  for (pb::Record& record : *records.mutable_records()) {
    if (whole.contains(record.replica())) continue;
    while (std::max({record.celsius_size(), record.watts_size(), record.step_ms_size()}) > most)
      halve(record);
    keep_the_end(*record.mutable_log(), kAbridgedLogBytesOfARun / count);
    record.set_log(to_utf8(record.log()));
  }
}

}  // namespace shakedown
