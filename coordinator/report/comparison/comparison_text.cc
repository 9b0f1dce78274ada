// A comparison as text for a terminal.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/report/comparison/run_pair.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

using TextLines = std::vector<std::string>;

constexpr std::size_t kMostLines = 8;  // Of each section.
constexpr std::size_t kMostGains = 3;

std::string count_of(std::size_t count, const char* noun) {
  return counted(static_cast<std::int64_t>(count), noun);
}

std::string section(const std::string& heading, const TextLines& lines,
                    std::size_t most = kMostLines) {
  if (lines.empty()) return "";
  std::string text = "\n" + heading + "\n";
  const std::size_t shown = lines.size() > most + 1 ? most : lines.size();
  for (const std::string& line : lines | std::views::take(shown))
    text += wrap(line, "  ", "      ");
  if (shown < lines.size()) {
    text += fmt::format("  and {} more; --json has all\n",
                        with_commas(static_cast<std::int64_t>(lines.size() - shown)));
  }
  return text;
}

// One line for each row of neighbours that have the same label.
template <class Item, class Label, class Name>
TextLines gather(const std::vector<Item>& items, Label label_of, Name name_of, const char* noun,
                 std::size_t most) {
  std::vector<std::pair<std::string, TextLines>> groups;
  for (const Item& item : items) {
    const std::string label = label_of(item);
    if (groups.empty() || groups.back().first != label) groups.push_back({label, {}});
    groups.back().second.push_back(std::invoke(name_of, item));
  }
  return mapped(groups, [&](const auto& group) {
    const auto& [label, names] = group;
    const std::string count = names.size() > most + 1 ? ", " + count_of(names.size(), noun) : "";
    return fmt::format("{}{}: {}", label, count, list_a_few(names, most));
  });
}

std::string first_lines(const Comparison& comparison) {
  const std::string reasons = fmt::format("{}", fmt::join(comparison.reasons, ", "));
  std::string line = "NOT WORSE: nothing got worse";
  if (comparison.outcome == Comparison::Outcome::worse) {
    line = "WORSE: " + reasons;
  } else if (comparison.outcome == Comparison::Outcome::not_compared) {
    line = "NOT COMPARED: " + reasons;
  } else {
    const auto slower = std::ranges::count(comparison.speeds, Comparison::Speed::Change::warning,
                                           &Comparison::Speed::change);
    const auto absent = std::ranges::count(comparison.hosts, "ABSENT", &Comparison::Host::after);
    if (slower > 0) line = "NOT WORSE: no new error, but a warning for " + counted(slower, "speed");
    if (comparison.after->verdict() == pb::FAIL) line += "; the second run still fails";
    if (absent > 0) line += "; the second run lacks " + counted(absent, "host");
    if (comparison.workloads.empty()) line += "; no speed was compared";
  }
  std::string text = wrap(line, "", "  ") + "\n";
  for (const auto& [lead, run] :
       {std::pair{"  First:   ", comparison.before}, {"  Second:  ", comparison.after}}) {
    text += wrap(fmt::format("{} {}, {}: {} on {}", pb::Verdict_Name(run->verdict()), run->run_id(),
                             run->title(), counted(run->replicas_size(), "replica"),
                             counted(run->hosts_size(), "host")),
                 lead, "           ");
  }
  for (const std::string& note : comparison.notes) text += paragraph(note);
  return text;
}

TextLines host_lines(const Comparison& comparison) {
  const auto label = [](const Comparison::Host& one) {
    const auto words = [](const std::string& state) {
      return state == "LEFT_OUT" ? "left out by the service" : state;
    };
    if (one.before == "ABSENT") return "Came, " + words(one.after);
    if (one.after == "ABSENT") return "Went, was " + words(one.before);
    return words(one.before) + " -> " + words(one.after);
  };
  TextLines lines = gather(comparison.hosts, label, &Comparison::Host::host, "host", 6);
  if (!lines.empty() && comparison.same_hosts > 0)
    lines.push_back("Unchanged: " + count_of(comparison.same_hosts, "host"));
  return lines;
}

std::string identify(const pb::DeviceInfo& device) {
  return device.serial().empty() ? device.device() : "serial " + device.serial();
}

TextLines device_lines(const Comparison& comparison) {
  using Change = Comparison::Device::Change;
  const auto label = [](const Comparison::Device& one) -> std::string {
    if (one.change == Change::verdict)
      return pb::Verdict_Name(one.verdict_before) + " -> " + pb::Verdict_Name(one.verdict_after);
    if (one.change == Change::went) return one.worse ? "Missing" : "Went";
    return one.change == Change::came ? "Came" : one.change == Change::moved ? "Moved" : "Replaced";
  };
  const auto name = [](const Comparison::Device& one) {
    const pb::DeviceInfo& last = one.after != nullptr ? *one.after : *one.before;
    if (one.change == Change::verdict && one.verdict_after != pb::FAIL) return name_part(last);
    if (one.change == Change::replaced)
      return fmt::format("{} ({} -> {})", name_part(last), identify(*one.before), identify(last));
    if (one.change != Change::moved) return fmt::format("{} ({})", name_part(last), identify(last));
    const bool by_address = name_part(*one.before) == name_part(last);
    const auto place = [&](const pb::DeviceInfo& device) {
      return name_part(device) + (by_address ? " at " + device.pci() : "");
    };
    return fmt::format("{} ({} -> {})", identify(last), place(*one.before), place(last));
  };
  auto own = filtered(comparison.devices, [](const auto& one) { return !one.with_its_host; });
  std::ranges::stable_sort(own, {}, [](const Comparison::Device& one) {
    const bool by_verdict = one.change == Change::verdict;
    return std::tuple(!one.worse, one.change, by_verdict ? -one.verdict_after : 0,
                      by_verdict ? one.verdict_before : 0);
  });
  return gather(own, label, name, "GPU", 3);
}

std::string finding_sections(const Comparison& comparison) {
  using Change = Comparison::Finding::Change;
  std::string text;
  for (const auto& [change, heading] : {std::pair{Change::fresh, "New findings"},
                                        {Change::same, "Findings of both runs"},
                                        {Change::gone, "Findings that are gone"}}) {
    TextLines lines;
    for (const Comparison::Finding& one : comparison.findings) {
      if (one.change != change) continue;
      const F& finding = *one.finding;
      lines.push_back(fmt::format(
          "{}{}{}{}: {}.{}", finding.severity() == F::WARNING ? "Warning: " : "",
          F::Kind_Name(finding.kind()), one.places.empty() ? "" : " on " + list_a_few(one.places),
          finding.workload().empty() ? "" : " in " + finding.workload(), finding.summary(),
          one.note.empty() ? "" : " " + one.note));
    }
    text += section(heading, lines, change == Change::fresh ? kMostLines : kMostLines / 2);
  }
  return text;
}

TextLines setting_lines(const Comparison& comparison) {
  return mapped(comparison.settings, [](const Comparison::Setting& one) {
    constexpr std::size_t kLongest = 200;  // A list of hosts can be far longer.
    const auto cut = [](const std::string& value) {
      return value.size() > kLongest ? to_utf8(value.substr(0, kLongest)) + "..." : value;
    };
    return fmt::format("{}: {} -> {}{}", one.name, cut(one.before), cut(one.after),
                       one.places.empty() ? "" : ", on " + list_a_few(one.places, 2));
  });
}

TextLines counter_lines(const Comparison& comparison) {
  const auto label = [](const Comparison::Counter& one) {
    return one.name + (one.after > one.before ? " rose" : " was reset");
  };
  const auto name = [](const Comparison::Counter& one) {
    return fmt::format("{} ({} -> {})", one.place, one.before, one.after);
  };
  return gather(comparison.counters, label, name, "place", 2);
}

std::string percent_change(double ratio) {
  const double percent = std::round(100 * (ratio - 1));
  return percent == 0 ? "0%" : fmt::format("{:+.0f}%", percent);
}

std::string speed_figure(double value) {
  return value >= 1000 ? fmt::format("{:.0f}", value) : fmt::format("{:.4g}", value);
}

// One line for each device, link or group, with its largest change.
TextLines speed_lines(const Comparison& comparison, bool gains) {
  using Change = Comparison::Speed::Change;
  std::vector<const Comparison::Speed*> largest;
  std::unordered_map<std::string_view, std::int64_t> counts;
  for (const Comparison::Speed& one : comparison.speeds) {
    if (gains == (one.change == Change::faster) && counts[one.place]++ == 0)
      largest.push_back(&one);
  }
  return mapped(largest, [&](const Comparison::Speed* one) {
    const std::int64_t more = counts[one->place] - 1;
    return fmt::format("{} {}{}: {}.{} {} -> {}{}", percent_change(one->ratio), one->place,
                       one->change == Change::warning ? " (a warning)" : "", one->workload,
                       one->metric, speed_figure(one->before), speed_figure(one->measured->value()),
                       more > 0 ? ", and " + counted(more, "more speed") : "");
  });
}

std::string workload_table(const Comparison& comparison) {
  const auto& all = comparison.workloads;
  if (all.empty()) return "";
  const std::size_t notable = std::ranges::count(all, true, &Comparison::Workload::notable);
  const std::size_t shown = all.size() <= kMostLines ? all.size() : std::min(notable, kMostLines);
  const auto name = [](const auto& one) { return printable(one.workload + "." + one.metric); };
  const std::string heading = "Median speeds";
  std::size_t width = heading.size();
  std::size_t speeds = 0;
  for (const auto& one : all) speeds += one.compared;
  for (const auto& one : all | std::views::take(shown))
    width = std::max(width, name(one).size() + 2);
  const auto row = [&](const auto&... cells) {
    return fmt::format("{1:<{0}}  {2:>9}  {3:>9}  {4:>6}  {5:>6}  {6:>8}\n", width, cells...);
  };
  std::string text = "\n";
  text += shown > 0 ? row(heading, "first", "second", "change", "worst", "compared") : "Speeds\n";
  for (const auto& one : all | std::views::take(shown)) {
    text += row("  " + name(one), speed_figure(one.before), speed_figure(one.after),
                percent_change(one.ratio), percent_change(one.lowest_ratio), one.compared);
  }
  if (notable > shown)
    text += fmt::format("  and {} more that changed; --json has all\n", notable - shown);
  if (notable == 0) {
    text += fmt::format("  {} compared, and none changed by more than noise.\n",
                        count_of(speeds, "speed"));
  } else if (const std::size_t rest = all.size() - std::max(notable, shown); rest > 0) {
    text += fmt::format("  {} changed by no more than noise.\n", count_of(rest, "other metric"));
  }
  return text;
}

}  // namespace

std::string describe_comparison(const Comparison& comparison) {
  return first_lines(comparison) + section("Hosts", host_lines(comparison)) +
         section("GPUs", device_lines(comparison)) + finding_sections(comparison) +
         section("Slower", speed_lines(comparison, false)) +
         section("Faster", speed_lines(comparison, true), kMostGains) + workload_table(comparison) +
         section("Versions and settings", setting_lines(comparison)) +
         section("Error counters", counter_lines(comparison)) +
         section("Not compared", comparison.not_compared);
}

}  // namespace shakedown
