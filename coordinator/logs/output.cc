// An explanation, for a person and for a program.

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "coordinator/diagnosis/findings/findings.h"
#include "coordinator/logs/explanation.h"

namespace shakedown::logs {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kMostLinesShown = 8;
constexpr std::size_t kMostFindings = 10;

std::string block(const std::string& text, const std::string& lead = "  ") {
  return wrap(text, lead, std::string(lead.size(), ' '));
}

std::string place_of(const Excerpt& one) {
  return one.line == 0 ? one.file : fmt::format("{}:{}", one.file, one.line);
}

std::string times(const Excerpt& one) {
  const std::string ranks = number_ranges(one.ranks);
  std::vector<std::string> parts;
  if (!ranks.empty() && ranks.size() < 40)
    parts.push_back(fmt::format("rank{} {}", one.ranks.size() == 1 ? "" : "s", ranks));
  if (one.count > 1)
    parts.push_back(fmt::format("{} times, up to line {}", one.count, one.last_line));
  return parts.empty() ? "" : fmt::format(" ({})", fmt::join(parts, "; "));
}

std::string quote_in_full(const Excerpt& one) {
  return one.text.empty() ? "" : wrap(one.text, "    ", "    ");
}

std::string shorten(std::string_view line) {
  std::string text(without_prefix(line));
  constexpr std::size_t kLongest = 140;
  if (text.size() <= kLongest) return text;
  return text.substr(0, std::min(text.rfind(' ', kLongest), kLongest)) + " ...";
}

std::string and_more(std::size_t count, std::size_t most, std::string_view indent) {
  return count > most ? fmt::format("{}and {} more, in --json\n", indent, count - most) : "";
}

std::string describe(const LogFinding& one) {
  const F& finding = one.finding;
  std::string text =
      block(fmt::format("{}{} ({})", finding.severity() == F::WARNING ? "Warning: " : "",
                        finding.summary(), F::Kind_Name(finding.kind())));
  text += block(one.who) + "\n";
  text += fmt::format("  Root error: {}{}\n", place_of(one.root), times(one.root));
  text += quote_in_full(one.root);
  if (!one.frame.empty()) text += fmt::format("  Raised at: {}\n", one.frame);
  if (!one.echoes.empty()) text += "  These errors follow from it:\n";
  for (std::size_t i = 0; i < std::min(one.echoes.size(), kMostLinesShown); ++i) {
    const Excerpt& echo = one.echoes[i];
    text += wrap(fmt::format("{}{}: {}", place_of(echo), times(echo), shorten(echo.text)), "    ",
                 "      ");
  }
  text += and_more(one.echoes.size(), kMostLinesShown, "    ") + "\n";
  for (const std::string& caveat : one.caveats) text += block(caveat, "  Caution: ");
  text += one.caveats.empty() ? "  Likely causes:\n" : "\n  Likely causes:\n";
  for (std::size_t i = 0; i < one.causes.size(); ++i) {
    const LikelyCause& cause = one.causes[i];
    text +=
        block(cause.text + (cause.evidence.empty() ? "" : " Evidence: " + cause.evidence + ".") +
                  (i == 0 ? "" : " " + cause.action),
              fmt::format("    {}. ", i + 1));
  }
  text += "\n" + block(finding.action(), "  Do this: ");
  if (!one.in_the_job.empty()) text += block(one.in_the_job, "  In your job: ");
  text += fmt::format("  To confirm it: {}\n", one.next.command) + block(one.next.outcome, "    ");
  if (one.model_commands.empty()) return text;
  return text + fmt::format(
                    "  With your own model and input (add --autocast fp16 if it uses that):\n"
                    "    {}\n",
                    fmt::join(one.model_commands, "\n    "));
}

std::string headline(const Explanation& explanation) {
  const std::string read =
      fmt::format("{} of {}", counted(static_cast<std::int64_t>(explanation.lines), "line"),
                  counted(static_cast<std::int64_t>(explanation.files), "log"));
  switch (explanation.verdict()) {
    case pb::PASS: return fmt::format("PASS  no GPU failure in {}\n", read);
    case pb::FAIL:
      return fmt::format("FAIL  {} in {}\n", counted(std::ssize(explanation.findings), "finding"),
                         read);
    default: return fmt::format("INCONCLUSIVE  could not understand everything in {}\n", read);
  }
}

Json json_of(const std::vector<Excerpt>& excerpts) {
  Json list = Json::array();
  for (const Excerpt& one : excerpts) {
    list.push_back({{"file", one.file},
                    {"line", one.line},
                    {"error", one.text},
                    {"summary", one.meaning},
                    {"count", one.count},
                    {"last_line", one.last_line},
                    {"ranks", one.ranks}});
  }
  return list;
}

Json json_of(const LogFinding& one) {
  const F& finding = one.finding;
  const auto list = [](const auto& field) { return std::vector(field.begin(), field.end()); };
  Json causes = Json::array();
  for (const LikelyCause& cause : one.causes) {
    causes.push_back({{"cause", F::Cause_Name(cause.cause)},
                      {"explanation", cause.text},
                      {"evidence", cause.evidence},
                      {"action", cause.action}});
  }
  return {{"kind", F::Kind_Name(finding.kind())},
          {"severity", F::Severity_Name(finding.severity())},
          {"cause", F::Cause_Name(finding.cause())},
          {"disposition", F::Disposition_Name(finding.disposition())},
          {"replicas", list(finding.replicas())},
          {"suspects", list(finding.suspects())},
          {"bystanders", list(finding.bystanders())},
          {"reported_by", one.reported_by},
          {"hosts", list(finding.hosts())},
          {"devices", one.devices},
          {"who", one.who},
          {"file", one.root.file},
          {"line", one.root.line},
          {"count", one.root.count},
          {"last_line", one.root.last_line},
          {"frame", one.frame},
          {"error", finding.error()},
          {"summary", finding.summary()},
          {"explanation", finding.explanation()},
          {"likely_causes", causes},
          {"caveats", one.caveats},
          {"echoes", json_of(one.echoes)},
          {"action", finding.action()},
          {"next_command", one.next.command},
          {"next_outcome", one.next.outcome},
          {"in_the_job", one.in_the_job},
          {"model_commands", one.model_commands}};
}

}  // namespace

std::string to_text(const Explanation& explanation) {
  std::string text = headline(explanation);
  for (std::size_t i = 0; i < std::min(explanation.findings.size(), kMostFindings); ++i)
    text += (i == 0 ? "\n" : "\n  ---\n\n") + describe(explanation.findings[i]);
  text += and_more(explanation.findings.size(), kMostFindings, "\n  ");
  if (!explanation.unread.empty()) text += "\n";
  for (std::size_t i = 0; i < std::min(explanation.unread.size(), kMostLinesShown); ++i) {
    const Excerpt& one = explanation.unread[i];
    text += block(fmt::format("Cannot read {}: {}{}", place_of(one), one.meaning, times(one)));
    text += quote_in_full(one);
  }
  text += and_more(explanation.unread.size(), kMostLinesShown, "  ");
  for (const std::string& note : explanation.notes) text += "\n" + block(note);
  return text;
}

std::string to_json(const Explanation& explanation) {
  Json findings = Json::array();
  for (const LogFinding& one : explanation.findings) findings.push_back(json_of(one));
  const Json all = {{"findings", findings},
                    {"verdict", pb::Verdict_Name(explanation.verdict())},
                    {"unread", json_of(explanation.unread)},
                    {"notes", explanation.notes}};
  return all.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace shakedown::logs
