#include "coordinator/logs/explanation.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/ranges.h"
#include "base/text.h"
#include "coordinator/logs/roots.h"

namespace shakedown::logs {
namespace {

constexpr std::size_t kMostQuoted = 50;

Excerpt quote_line(const LogMatch& one) {
  return {printable(one.file), one.line, printable(one.text), one.rule->meaning};
}

// One for each rule and file.
std::vector<Excerpt> quote_lines(const std::vector<const LogMatch*>& log_matches) {
  std::vector<Excerpt> excerpts;
  std::map<std::pair<const Rule*, std::string_view>, std::size_t> places;
  for (const LogMatch* one : log_matches) {
    const auto [place, fresh] = places.try_emplace({one->rule, one->file}, excerpts.size());
    if (fresh && excerpts.size() < kMostQuoted) excerpts.push_back(quote_line(*one));
    if (place->second >= excerpts.size()) continue;
    Excerpt& quotation = excerpts[place->second];
    quotation.count += one->count;
    quotation.last_line = std::max(quotation.last_line, one->last_line);
    if (one->origin.rank) quotation.ranks.push_back(*one->origin.rank);
  }
  for (Excerpt& one : excerpts) {
    std::ranges::sort(one.ranks);
    one.ranks.erase(std::unique(one.ranks.begin(), one.ranks.end()), one.ranks.end());
  }
  return excerpts;
}

// The root's own come first, and so give the evidence.
Clues gather_clues(const ErrorChain& chain, const Scan& scan, Clues clues) {
  const auto add = [&](const Clues& more) { clues.insert(more.begin(), more.end()); };
  add(chain.root->clues);
  for (const LogMatch* one : chain.others) add(one->clues);
  add(scan.clues);
  return clues;
}

std::vector<std::string> model_commands(const Traceback& traceback) {
  const std::uint32_t replicas = std::clamp(traceback.replica.value_or(0), 1U, 15U) + 1;
  const bool split = traceback.data_parallel;
  return {fmt::format("shakedown import model.py:'Net()' --input 4x3x224x224{} > model.yaml",
                      split ? fmt::format(" --data-parallel {}", replicas) : ""),
          fmt::format("shakedown run model.yaml{}",
                      split ? fmt::format(" --replicas {}", replicas) : "")};
}

LogFinding explain(const ErrorChain& chain, const Scan& scan) {
  const LogMatch& root = *chain.root;
  const Rule& rule = *root.rule;
  const auto echoes =
      filtered(chain.others, [](const LogMatch* one) { return !one->rule->is(kHeading); });
  LogFinding result{.root = quote_lines({&root}).front(), .echoes = quote_lines(echoes)};
  std::ranges::stable_sort(result.echoes, {},
                           [](const Excerpt& one) { return std::tie(one.file, one.line); });
  const Advice advice = advise(rule, gather_clues(chain, scan, assign_blame(chain, scan, result)));
  const Traceback traceback = traceback_of(chain);
  result.frame = printable(traceback.frame);
  result.causes = advice.causes;
  result.next = advice.next;
  result.in_the_job = advice.in_the_job;
  if (advice.needs_model) result.model_commands = model_commands(traceback);

  F& finding = result.finding;
  finding.set_kind(advice.kind);
  finding.set_severity(root.minor ? F::WARNING : F::ERROR);
  finding.set_cause(advice.cause);
  finding.set_disposition(advice.disposition);
  finding.set_error(result.root.text);
  finding.set_summary(rule.is(kException)
                          ? "A rank raised an exception, and the others were left waiting"
                          : rule.meaning);
  finding.set_explanation(advice.causes.front().text);
  finding.set_action(advice.causes.front().action);
  const auto is_for_good = [](const LogMatch* one) { return one->rule->is(kForGood); };
  const auto lasting = std::ranges::find_if(chain.others, is_for_good);
  if (is_for_good(&root) || lasting != chain.others.end()) {
    finding.set_disposition(F::REPLACE);
    finding.set_action(std::string((is_for_good(&root) ? root : **lasting).rule->remedy));
  }
  return result;
}

// Takes them out of the scan. An unknown message does not pass just because the job went on.
void set_aside_what_passed(Scan& scan, Explanation& explanation) {
  std::vector<const LogMatch*> known;
  std::vector<const LogMatch*> unknown;
  for (const LogMatch& one : scan.log_matches) {
    if (one.got_over) (one.rule->tier == Tier::guess ? unknown : known).push_back(&one);
  }
  for (const Excerpt& one : quote_lines(known))
    explanation.notes.push_back(fmt::format("The program recovered from this ({}:{}): {}.",
                                            one.file, one.line, one.meaning));
  explanation.unread = quote_lines(unknown);
  for (Excerpt& one : explanation.unread) one.meaning = "an error after which the job went on";
  std::erase_if(scan.log_matches, [](const LogMatch& one) { return one.got_over; });
}

}  // namespace

pb::Verdict Explanation::verdict() const {
  const auto is_error = [](const LogFinding& one) { return one.finding.severity() == F::ERROR; };
  if (std::ranges::any_of(findings, is_error)) return pb::FAIL;
  return unread.empty() ? pb::PASS : pb::INCONCLUSIVE;
}

Explanation explain_logs(std::span<const std::string> paths) {
  Scan scan = scan_logs(paths);
  Explanation explanation{.files = std::set(paths.begin(), paths.end()).size(),
                          .lines = scan.lines};
  set_aside_what_passed(scan, explanation);
  const ErrorChains chains = find_roots(scan.log_matches, scan.placement);
  for (const ErrorChain& chain : chains.found) explanation.findings.push_back(explain(chain, scan));
  if (explanation.verdict() == pb::FAIL) explanation.unread.clear();
  for (const Gap& gap : scan.gaps)
    explanation.unread.push_back({.file = printable(gap.file), .meaning = gap.reason});
  for (Excerpt& one : quote_lines(chains.unread)) explanation.unread.push_back(std::move(one));
  if (scan.clues.contains(kBandwidthTable)) {
    explanation.notes.emplace_back(
        "Of the speeds of nccl-tests, only a very slow one among the GPUs of one board is "
        "reported. `shakedown expect` judges any bus bandwidth.");
  }
  if (scan.flooded) {
    explanation.notes.emplace_back(
        "Some errors came too often to follow them all: there are more lines, and perhaps more "
        "ranks and devices, than are listed.");
  }
  if (chains.left_out > 0)
    explanation.notes.push_back(fmt::format("{} further errors are left out.", chains.left_out));
  return explanation;
}

}  // namespace shakedown::logs
