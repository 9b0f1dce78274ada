#include "coordinator/report/fleet_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/progress.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

constexpr int kMostEventsShown = 20;
constexpr std::size_t kMostNames = 64;
constexpr int kPlotWidth = 24;

std::string moment_or_never(const google::protobuf::Timestamp& moment) {
  return moment.seconds() == 0 ? "never" : format_moment(moment);
}

std::string as_percent(bool known, float ratio) {
  return known ? fmt::format("{:+.1f}%", 100 * (ratio - 1)) : "-";
}

std::string slot_of(const pb::FleetDevice& device) {
  return is_gpu(device.device()) ? fmt::format("GPU {}", device.index()) : "CPU";
}

std::string reading_of(const pb::FleetDevice& device, const char* metric) {
  const auto found = device.readings().find(metric);
  return found == device.readings().end() ? "-" : with_commas(std::llround(found->second));
}

std::string describe_handoff(const pb::Handoff& handoff) {
  std::string state = lower_case(pb::Handoff::State_Name(handoff.state()));
  std::ranges::replace(state, '_', ' ');
  return fmt::format("{}: {}", handoff.target(), state);
}

std::string describe_trouble(const pb::FleetHost& host) {
  std::vector<std::string> parts;
  if (!host.reason().empty()) parts.push_back(host.reason());
  if (has_lost_its_worker(host))
    parts.push_back("no worker since " + format_moment(host.last_seen()));
  for (const pb::Handoff& handoff : host.handoffs()) parts.push_back(describe_handoff(handoff));
  return fmt::format("{}", fmt::join(parts, "; "));
}

std::string tabulate_devices(const std::vector<pb::FleetDevice>& devices) {
  Table table = {{"HOST", "DEVICE", "SERIAL OR UUID", "STATE", "VS FLEET", "VS PAST", "MAX TEMP",
                  "ECC CORR", "ECC UNCORR", "FAULTS", ""}};
  for (const pb::FleetDevice& one : devices) {
    table.push_back({one.host() + (one.removed() ? " (removed)" : ""), slot_of(one),
                     one.serial().empty() ? one.device() : one.serial(), name_state(one.state()),
                     as_percent(one.has_against_fleet(), one.against_fleet()),
                     as_percent(one.has_against_past(), one.against_past()),
                     reading_of(one, "max_celsius"), reading_of(one, "ecc_corrected"),
                     reading_of(one, "ecc_uncorrected"), std::to_string(one.fault_count()),
                     one.reason()});
  }
  return to_text(table);
}

// A speed's scale spans at least 10%, so that noise looks flat.
std::string plot_of(const pb::Trend& trend) {
  constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  const int count = std::min(trend.values_size(), trend.times_size());
  if (count < 2) return "";
  const double span = std::max(trend.times(count - 1) - trend.times(0), 1.0);
  const int width = std::min(kPlotWidth, count);
  std::vector<std::pair<double, int>> sums(width);
  for (int i = 0; i < count; ++i) {
    auto& [sum, values] = sums[std::clamp(
        static_cast<int>(width * (trend.times(i) - trend.times(0)) / span), 0, width - 1)];
    sum += trend.values(i);
    ++values;
  }
  std::erase_if(sums, [](const auto& one) { return one.second == 0; });
  const auto means = mapped(sums, [](const auto& one) { return one.first / one.second; });
  const auto [least, most] = std::ranges::minmax(means);
  const double floor =
      most == least && trend.workload().empty() ? least : std::min(least, 0.9 * most);
  std::string plot;
  for (const double mean : means)
    plot += kBars.at(
        most > floor ? std::lround((kBars.size() - 1) * (mean - floor) / (most - floor)) : 0);
  return plot;
}

std::string tabulate_trends(const pb::FleetDevice& device) {
  Table table = {{"FIGURE", "LATEST", "FLEET", "VS FLEET", "VS PAST", "LOSS A WEEK", "OVER TIME"}};
  for (const pb::Trend& one : device.trends()) {
    if (one.values().empty() || one.fleet().empty()) continue;
    const float fleet = *one.fleet().rbegin();
    table.push_back({(one.workload().empty() ? "" : one.workload() + ".") + one.metric(),
                     fmt::format("{:.4g}", *one.values().rbegin()),
                     fleet > 0 ? fmt::format("{:.4g}", fleet) : "-",
                     as_percent(one.has_against_fleet(), one.against_fleet()),
                     as_percent(one.has_against_past(), one.against_past()),
                     one.has_percent_a_week() ? fmt::format("{:.1f}%", one.percent_a_week()) : "-",
                     plot_of(one)});
  }
  return table.size() == 1 ? "" : "\n" + to_text(table);
}

template <class Subject>
std::string describe_standing(const std::string& name, const Subject& subject) {
  std::string text =
      printable(fmt::format("{} is {} since {}. Faults so far: {}{}.", name,
                            name_state(subject.state()), format_moment(subject.since()),
                            subject.fault_count(),
                            subject.repeat_offender() ? ", so it is a repeat offender" : "")) +
      "\n";
  for (const pb::Concern& one : subject.concerns()) {
    const std::string source = one.source() == pb::Concern::RUN      ? " (run " + one.run_id() + ")"
                               : one.source() == pb::Concern::HEALTH ? " (health check)"
                                                                     : "";
    text += paragraph(one.reason() + source, one.state() >= pb::Concern::BAD ? "X " : "! ");
    if (!one.finding().action().empty()) text += paragraph(one.finding().action(), "  Do this: ");
  }
  return text;
}

std::string describe_way_back(const pb::FleetHost& host) {
  if (!host.left_out()) return "";
  const auto has = [&](auto holds) { return std::ranges::any_of(host.concerns(), holds); };
  const bool is_rare = has([](const pb::Concern& one) {
    return one.finding().cause() == F::TRANSIENT || one.finding().seconds() > kSecondsOfALateFault;
  });
  const bool with_another = has([](const auto& one) { return one.retest().with_another_host(); });
  return "\nRuns leave it out unless they name it.\n" +
         printable("  Retest it: " +
                   shell_words({"shakedown", "submit", is_rare ? "burn-in" : "acceptance",
                                "--hosts", host.host() + (with_another ? ",A_GOOD_HOST" : "")})) +
         "\n" +
         printable("  Clear it:  " +
                   shell_words({"shakedown", "fleet", host.host(), "--mark", "good"})) +
         "\n";
}

std::string describe_events(const pb::FleetStatus& status) {
  std::string text = status.events().empty() ? "" : "\nHistory, the newest first:\n";
  for (const pb::FleetEvent& event : status.events() | std::views::take(kMostEventsShown))
    text += fmt::format("  {}  {}\n", format_moment(event.time()), describe_event(event));
  return text + (status.events_size() > kMostEventsShown ? "  There are more in --json.\n" : "");
}

std::string list_names(const std::vector<std::string>& names) {
  const std::string first =
      fmt::format("{}", fmt::join(names | std::views::take(kMostNames), ", "));
  return names.size() <= kMostNames
             ? first
             : fmt::format("{}, and {} more in --json", first, names.size() - kMostNames);
}

template <class Subjects>
std::string count_states(const Subjects& all, const char* noun) {
  std::vector<std::string> parts;
  for (const auto state :
       {pb::Concern::BAD, pb::Concern::IN_REPAIR, pb::Concern::SUSPECT, pb::Concern::GOOD}) {
    if (const auto count =
            std::ranges::count_if(all, [&](auto& one) { return one.state() == state; }))
      parts.push_back(fmt::format("{} {}", with_commas(count), name_state(state)));
  }
  return fmt::format("{}{}{}.", counted(std::ssize(all), noun), parts.empty() ? "" : ": ",
                     fmt::join(parts, ", "));
}

}  // namespace

std::string name_state(pb::Concern::State state) {
  return state == pb::Concern::IN_REPAIR ? "in repair" : lower_case(pb::Concern::State_Name(state));
}

std::string describe_event(const pb::FleetEvent& event) {
  return printable(
      fmt::format("{}{}{}: {}{}", event.host(), is_gpu(event.device()) ? " " + event.device() : "",
                  event.kind() == pb::FleetEvent::STATE ? " is " + name_state(event.state()) : "",
                  event.text(), event.run_id().empty() ? "" : " (run " + event.run_id() + ")"));
}

std::string describe_fleet(const pb::FleetStatus& fleet) {
  if (fleet.hosts().empty()) return "No worker has connected yet.\n";
  std::string text = fmt::format(
      "{} {}\n", count_states(fleet.hosts(), "host"),
      count_states(filtered(fleet.devices(), [](auto& one) { return !one.removed(); }), "device"));
  for (const std::string& warning : fleet.warnings()) text += paragraph(warning, "! ");
  Table table = {{"HOST", "STATE", "SINCE", "FAULTS", "REASON"}};
  std::vector<std::string> good;
  std::vector<std::string> untested;
  std::vector<std::string> offenders;
  for (const pb::FleetHost& host : fleet.hosts()) {
    if (host.repeat_offender())
      offenders.push_back(fmt::format("{} ({} faults)", host.host(), host.fault_count()));
    if (const std::string trouble = describe_trouble(host); trouble.empty()) {
      (host.has_last_passed() ? good : untested).push_back(host.host());
    } else {
      table.push_back({host.host(), name_state(host.state()), format_moment(host.since()),
                       std::to_string(host.fault_count()), trouble});
    }
  }
  if (table.size() > 1) text += "\n" + to_text(table);
  const auto devices = filtered(fleet.devices(), [](const pb::FleetDevice& one) {
    return is_gpu(one.device()) && (one.state() != pb::Concern::GOOD || one.repeat_offender());
  });
  if (!devices.empty()) text += "\n" + tabulate_devices(devices);
  for (const pb::FleetDevice& one : devices) {
    if (one.repeat_offender())
      offenders.push_back(
          fmt::format("{} {} ({} faults)", one.host(), slot_of(one), one.fault_count()));
  }
  text += "\n";
  for (const auto& [lead, names] : {std::pair{"Repeat offenders: ", &offenders},
                                    {"Good hosts: ", &good},
                                    {"No known fault, but no pass yet: ", &untested}}) {
    if (!names->empty()) text += paragraph(list_names(*names), lead);
  }
  return text + "For the history and the trends of one: shakedown fleet HOST|SERIAL|UUID\n";
}

std::string describe_fleet_host(const pb::FleetStatus& status) {
  const pb::FleetHost& host = status.hosts(0);
  std::string text = describe_standing(host.host(), host);
  text += fmt::format("Last pass: {}. Last health check: {}. {}\n",
                      moment_or_never(host.last_passed()), moment_or_never(host.last_checked()),
                      has_lost_its_worker(host)
                          ? "No worker since " + format_moment(host.last_seen()) + "."
                          : fmt::format("Workers: {}.", host.workers()));
  for (const pb::Handoff& handoff : host.handoffs())
    text += paragraph(
        describe_handoff(handoff) + (handoff.detail().empty() ? "" : ". " + handoff.detail()),
        "In ");
  if (!status.devices().empty())
    text += "\n" + tabulate_devices({status.devices().begin(), status.devices().end()});
  return text + describe_way_back(host) + describe_events(status);
}

std::string describe_fleet_device(const pb::FleetStatus& status) {
  const pb::FleetDevice& device = status.devices(0);
  return describe_standing(device.device(), device) +
         printable(fmt::format(
             "{}, serial {}, {} {} of {}. It has been in {}. Last pass: {}.", device.model(),
             device.serial().empty() ? "unknown" : device.serial(),
             device.removed() ? "removed from" : "in use as", slot_of(device), device.host(),
             counted(device.run_count(), "run"), moment_or_never(device.last_passed()))) +
         "\n" + tabulate_trends(device) + describe_events(status);
}

}  // namespace shakedown
