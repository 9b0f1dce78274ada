#include <fcntl.h>
#include <re2/re2.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "base/ranges.h"
#include "worker/agent/sensors/host_sensors.h"
#include "worker/agent/sensors/unread.h"

namespace shakedown {
namespace {

using Event = pb::KernelEvent;

constexpr std::size_t kMostBytesAtOnce = 64 << 20;
constexpr std::size_t kLongestRecord = 8192;
constexpr std::size_t kLongestQuote = 240;
constexpr int kMostEvents = 256;
constexpr const char* kEvents = "Xid, SXid and PCIe errors in the kernel's log";

Event::Severity severity_of(const std::string& message) {
  static const RE2 kCorrected("severity=Correct");
  static const RE2 kNonFatal(R"(\bNon-?[Ff]atal\b)");
  static const RE2 kFatal(R"(\bFatal\b)");
  return RE2::PartialMatch(message, kCorrected)  ? Event::CORRECTED
         : RE2::PartialMatch(message, kNonFatal) ? Event::NON_FATAL
         : RE2::PartialMatch(message, kFatal)    ? Event::FATAL
                                                 : Event::UNSTATED;
}

std::optional<Event> parse_message(const std::string& message) {
  static const std::string kSlot = "([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}";
  static const std::string kAddress = kSlot + R"(\.[0-7]))";
  static const RE2 kXid(R"(NVRM: Xid \((?:PCI:)?)" + kSlot + R"()[^)]*\): (\d+),)");
  static const RE2 kFallen("NVRM: .*GPU (?:at )?" + kAddress + ".*fallen off the bus");
  static const RE2 kNotStarted("NVRM: GPU " + kAddress + ": RmInitAdapter failed");
  static const RE2 kSxid(R"(SXid \(PCI:)" + kAddress + R"(\): (\d+), (?:Fatal|Non-fatal))");
  static const RE2 kAer(kAddress + ": (?:AER: +)?PCIe Bus Error: severity=");
  constexpr std::uint32_t kFallenOffTheBus = 79;
  Event event;
  std::string pci;
  std::uint32_t code = 0;
  if (RE2::PartialMatch(message, kXid, &pci, &code)) {
    pci += ".0";
  } else if (RE2::PartialMatch(message, kFallen, &pci)) {
    code = kFallenOffTheBus;
  } else if (RE2::PartialMatch(message, kNotStarted, &pci)) {
    event.set_kind(Event::INIT_FAILED);
  } else if (RE2::PartialMatch(message, kSxid, &pci, &code)) {
    event.set_kind(Event::SXID);
  } else if (RE2::PartialMatch(message, kAer, &pci)) {
    event.set_kind(Event::AER);
  } else {
    return std::nullopt;
  }
  event.set_pci(pci);
  event.set_code(code);
  event.set_severity(severity_of(message));
  event.set_line(to_utf8(message.substr(0, kLongestQuote)));
  return event;
}

void note(pb::Readings& readings, const std::string& why) {
  if (!contains(readings.unread(), why, &pb::Unread::why))
    *readings.add_unread() = make_unread(kEvents, why);
}

}  // namespace

KernelLog::KernelLog(const std::filesystem::path& file)
    : file_(open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)), refusal_(file_ ? 0 : errno) {}

void KernelLog::read(pb::Readings& readings) {
  const auto refuse = [&](int error) { note(readings, "/dev/kmsg: " + error_text(error)); };
  if (refusal_ != 0) return refuse(refusal_);
  std::array<char, kLongestRecord> buffer{};
  std::size_t taken = 0;
  while (taken < kMostBytesAtOnce) {
    const ssize_t size = ::read(file_.get(), buffer.data(), buffer.size());
    if (size < 0 && (errno == EPIPE || errno == EINTR)) {
      if (errno == EPIPE) note(readings, "some of its lines have been overwritten");
      taken += kLongestRecord;
      continue;
    }
    if (size < 0 && errno != EAGAIN) refuse(errno);
    if (size <= 0) break;
    taken += size;
    unfinished_.append(buffer.data(), size);
    std::size_t start = 0;
    for (std::size_t end = 0; (end = unfinished_.find('\n', start)) != std::string::npos;
         start = end + 1)
      take(unfinished_.substr(start, end - start), readings);
    unfinished_.erase(0, unfinished_.size() - start > kLongestRecord ? std::string::npos : start);
  }
  if (taken >= kMostBytesAtOnce) note(readings, "it is too long to read");
  // Some containers have /dev/null in its place.
  if (!has_records_) note(readings, "it is empty");
  is_first_ = false;
}

// "priority,number,microseconds,flags;message".
void KernelLog::take(const std::string& record, pb::Readings& readings) {
  static const RE2 kHead(R"(^(\d+),(\d+),(\d+),)");
  constexpr unsigned kFirstPriorityOfPrograms = 8;
  const std::size_t end_of_head = record.find(';');
  unsigned priority = 0;
  std::uint64_t number = 0;
  std::uint64_t microseconds = 0;
  if (end_of_head == std::string::npos ||
      !RE2::PartialMatch(record, kHead, &priority, &number, &microseconds))
    return;
  if (!std::exchange(has_records_, true) && number > 0)
    note(readings, "some of its lines have been overwritten");
  if (priority >= kFirstPriorityOfPrograms) return;
  std::optional<Event> event = parse_message(record.substr(end_of_head + 1));
  if (!event) return;
  event->set_before_the_run(is_first_);
  event->set_seconds_after_boot(static_cast<double>(microseconds) / 1e6);
  auto& events = *readings.mutable_kernel_events();
  const auto like = std::ranges::find_if(events, [&](const Event& other) {
    return other.kind() == event->kind() && other.pci() == event->pci() &&
           other.code() == event->code() && other.severity() == event->severity();
  });
  if (like == events.end() && events.size() >= kMostEvents)
    return note(readings, "it has too many different events");
  Event& kept = like == events.end() ? *events.Add() : *like;
  event->set_count(kept.count() + 1);
  kept = *event;
}

}  // namespace shakedown
