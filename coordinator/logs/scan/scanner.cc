#include "coordinator/logs/scan/scanner.h"

#include <fmt/format.h>

#include <array>
#include <map>
#include <tuple>
#include <utility>

#include "coordinator/logs/scan/bandwidth_table.h"
#include "coordinator/logs/scan/context.h"
#include "coordinator/logs/scan/final_message.h"
#include "coordinator/logs/scan/log_text.h"
#include "coordinator/logs/scan/marks.h"
#include "coordinator/logs/scan/tables.h"

namespace shakedown::logs {
namespace {

// The text is matched a block at a time, and line by line only where a block holds an error.
constexpr std::size_t kBlock = 8 << 10;
// A line that is longer than a block is cut into pieces that share this much.
constexpr std::size_t kOverlap = 256;
// A longer line may hold several messages, and is matched in windows that overlap likewise.
constexpr std::size_t kWindow = 1200;
// After a block with an error, so many are matched line by line at once.
constexpr int kBlocksReadByLine = 8;
constexpr int kMostLinesOfAMessage = 3;
constexpr std::size_t kShortest = 5;  // Of the lines that a rule can match.
// What a traceback or a heading can be looked up in.
constexpr std::size_t kHistory = 48 << 10;

// A rule is followed for this many lines. Once all the rules together have had their share, each
// has a few more in every file, so that a flood of one error hides no other.
constexpr std::uint64_t kMostOfARule = 20'000;
constexpr std::uint64_t kMostOfAll = 60'000;
constexpr std::uint64_t kFewInAFile = 4;
constexpr std::size_t kMostMatches = 24'000;
// The lines around an error are read for so many matches.
constexpr int kMostNearbyReads = 200;

bool is_recoverable(pb::Finding::Kind kind) {
  return kind == pb::Finding::OUT_OF_MEMORY || kind == pb::Finding::NETWORK ||
         kind == pb::Finding::UNSUPPORTED_SHAPE;
}

// Not within a number, which would read as another.
std::string_view cut(std::string_view text, std::size_t most) {
  if (text.size() < most) return text;
  std::size_t length = most;
  while (length > most - 32 && text[length - 1] != ' ') --length;
  return text.substr(0, length);
}

class Scanner {
 public:
  void read(const std::string& path) {
    LogText log(path);
    file_ = path == "-" ? std::string_view("standard input") : path;
    rank_of_file_ = rank_in_path(path);
    ++files_;
    line_ = 1;
    csv_ = {};
    bandwidths_ = {};
    known_.clear();
    context_.begin_file();
    for (Tally& tally : tallies_) tally.in_file = 0;
    text_.clear();
    const std::ptrdiff_t earlier = std::ssize(scan_.log_matches);
    std::size_t at = 0;
    for (bool more = true; more;) {
      more = log.read(text_);
      while (at < text_.size() && (!more || text_.size() - at >= kBlock)) at += take_block(at);
      const std::size_t old = at - std::min(at, kHistory);
      text_.erase(0, old);
      at -= old;
    }
    line_ -= text_.empty() || text_.ends_with('\n') ? 1 : 0;
    scan_.lines += line_;
    const auto has_failed = [](const LogMatch& one) { return !one.minor && !one.got_over; };
    if (std::none_of(scan_.log_matches.begin() + earlier, scan_.log_matches.end(), has_failed))
      read_final_message();
    if (!log.problem().empty()) scan_.gaps.push_back({file_, log.problem()});
  }

  Scan result() && {
    scan_.placement.finish(scan_.log_matches);
    return std::move(scan_);
  }

 private:
  struct Tally {
    std::uint64_t in_all = 0;
    std::uint64_t in_file = 0;
  };

  // Returns how far to go on.
  std::size_t take_block(std::size_t at) {
    std::string_view block = std::string_view(text_).substr(at, kBlock);
    std::size_t step = block.size();
    if (const std::size_t end = block.rfind('\n'); end != std::string_view::npos) {
      step = end + 1;
      block = block.substr(0, step);
    } else if (block.size() == kBlock) {
      block = cut(block, kBlock);
      step = block.size() - kOverlap;
    }
    if (blocks_by_line_ == 0) {
      matches_.find_in_block(block);
      if (has_wanted_match() || context_.wants(matches_)) blocks_by_line_ = kBlocksReadByLine;
    }
    if (blocks_by_line_ == 0 && !in_table()) {
      line_ += count_bytes(block, [](std::uint8_t byte) { return byte == '\n'; }) -
               count_bytes(block, [](std::uint8_t byte) { return byte == '\r'; });
      return step;
    }
    std::size_t repeated = 0;
    for (std::string_view rest = block; !rest.empty();) {
      const std::size_t end = rest.find('\n');
      std::string_view line = rest.substr(0, end);
      const bool counts = end != std::string_view::npos && !line.ends_with('\r');
      if (line.ends_with('\r')) line.remove_suffix(1);
      if (line.size() >= kShortest || in_table()) repeated += take_unless_repeated(line);
      line_ += counts ? 1 : 0;
      rest.remove_prefix(end == std::string_view::npos ? rest.size() : end + 1);
    }
    // Knowing a line again is faster than matching it.
    blocks_by_line_ = std::max(blocks_by_line_ - 1, 2 * repeated > block.size() ? 1 : 0);
    return step;
  }

  void read_final_message() {
    const std::optional<FinalMessage> last = find_final_message(text_);
    if (!last) return;
    line_ -= last->lines_after;
    record(last->message, text_before(last->line), {.rule = last->rule}, true);
  }

  bool in_table() const { return csv_.is_open() || bandwidths_.is_open(); }

  std::string_view text_before(std::string_view line) const {
    return std::string_view(text_).substr(0, line.data() - text_.data());
  }

  // Whether a pattern matches that is still followed.
  bool has_wanted_match() {
    return std::ranges::any_of(matches_.all(), [&](int i) { return is_wanted(i); });
  }

  bool matches_wanted(std::string_view text) {
    matches_.find_in(text);
    return has_wanted_match();
  }

  // The same for a part of a log's own line, of which the context is read first.
  bool take_context(std::string_view part, std::string_view line) {
    const bool news = matches_wanted(part);
    mattered_ = mattered_ || !matches_.of_the_context().empty();
    context_.read(matches_, line, text_before(line));
    return news;
  }

  // Returns its length if the same line was of no use before, and else 0.
  std::size_t take_unless_repeated(std::string_view line) {
    const std::size_t hash = std::hash<std::string_view>()(line) + files_;
    std::size_t& known = useless_lines_[hash % useless_lines_.size()];
    if (known == hash && !in_table()) return line.size();
    mattered_ = false;
    take_line(line);
    if (!mattered_) known = hash;
    return 0;
  }

  void take_line(std::string_view line) {
    const std::string_view before = text_before(line);
    for (const std::string& field : csv_.read_row(line)) {
      if (matches_wanted(field)) judge(field, {});
    }
    if (bandwidths_.is_open()) {
      const std::optional<std::string> verdict = bandwidths_.read(line.substr(0, kWindow));
      if (verdict && matches_wanted(*verdict)) judge(*verdict, {});
    }
    std::string_view rest = line;
    while (rest.size() > kWindow) {
      const std::string_view window = cut(rest, kWindow);
      if (take_context(window, line)) judge(line, before);
      rest.remove_prefix(window.size() - kOverlap);
    }
    if (!take_context(rest, line)) return;
    if (!is_read() && rest.size() == line.size() && take_wrapped(line, before)) return;
    judge(line, before);
    mattered_ = mattered_ || has(kCsvHeader) || has(kWrappedCell) || has(kFirstRank);
    if (has(kFirstRank)) bandwidths_ = BandwidthTable(line);
    if (has(kCsvHeader)) csv_ = CsvTable(line);
    if (!has(kWrappedCell) || is_spent(tally(kWrappedCell))) return;
    count(tally(kWrappedCell));
    for (const std::string& whole : unwrap_cell(line, before)) {
      if (matches_wanted(whole) && is_read()) judge(whole, before);
    }
  }

  // A terminal or a mail program may have broken an error's line, or its message may go on in the
  // next lines. Returns whether it was read in that way.
  bool take_wrapped(std::string_view line, std::string_view before) {
    const std::size_t first = matches_.all().front();
    if (first >= rules_.size() || matches_.excuse(rules_[first]) || is_spent(tallies_[first]))
      return false;
    const Matches own = matches_;
    const int most_lines = rules_[first].tier == Tier::unread && !rules_[first].is(kSummary)
                               ? kMostLinesOfAMessage
                               : 1;
    std::string_view rest = std::string_view(text_).substr(before.size() + line.size(), kWindow);
    std::string so_far(line);
    for (int i = 0; i < most_lines && rest.starts_with('\n'); ++i) {
      const std::string_view next = rest.substr(1, rest.find('\n', 1) - 1);
      rest.remove_prefix(1 + next.size());
      matches_wanted(next);
      // Not if that line is another rank's, or an error by itself.
      if (next.empty() || next.starts_with('[') || is_read()) break;
      for (const char* glue : {"", " "}) {
        const std::string whole = fmt::format("{}{}{}", so_far, glue, next);
        const Rule* rule = matches_wanted(whole) ? matches_.first_rule() : nullptr;
        if (rule == nullptr || rule >= own.first_rule() || rule->tier >= Tier::ending ||
            matches_.excuse(*rule))
          continue;
        judge(whole, before);
        return true;
      }
      so_far += fmt::format(" {}", next);
    }
    matches_ = own;
    return false;
  }

  // Whether the patterns that were just found tell what failed.
  bool is_read() const {
    return matches_.first_rule() != nullptr && matches_.first_rule()->tier < Tier::guess;
  }

  // By the patterns that were just found in it.
  void judge(std::string_view line, std::string_view before) {
    const std::size_t first = matches_.all().front();
    if (first >= rules_.size() || matches_.excuse(rules_[first])) return;
    const Rule& rule = rules_[first];
    mattered_ = true;
    const Heading heading = rule.is(kCounter) ? heading_of(line, before) : Heading::current;
    if (heading == Heading::other) return;
    const bool eased = heading == Heading::lifetime ||
                       (has(kRecovered) && is_recoverable(rule.kind) && rule.over_at.empty());
    // A flood of warnings must not use up the share of an error.
    Tally& own = tallies_[first + (eased ? rules_.size() + kMarks : 0)];
    if (is_spent(own)) {
      mattered_ = rule.is(kCounter);
      scan_.flooded = true;
    } else {
      record(line, before,
             {.rule = &rule,
              .minor = eased || rule.is(kMinor),
              .raised = has(kAlarm),
              .hearsay = has(kProse) && !has(kAlarm)},
             own.in_file < kFewInAFile);
    }
    count(own);
    // Its later lines go unseen, so no good line can show that it has ended.
    if (is_spent(own)) context_.give_up(rule);
    for (const std::size_t other : matches_.all()) {
      if (other != first && other < rules_.size() && !eased && !rule.is(kMinor) && is_spent(own))
        tallies_[other] = own;
    }
  }

  void record(std::string_view line, std::string_view before, LogMatch log_match, bool early) {
    ++recorded_;
    log_match.origin = read_origin(line, before, *log_match.rule);
    if (log_match.rule->library == "driver") log_match.pid = read_pid(line);
    log_match.first = log_match.last = read_moment(line);
    const Key key{log_match.rule, log_match.minor, log_match.hearsay, log_match.origin};
    if (const auto known = known_.find(key); known != known_.end()) {
      LogMatch& earlier = scan_.log_matches[known->second];
      earlier.count += earlier.last_line == line_ ? 0 : 1;
      earlier.last_line = line_;
      if (log_match.last) earlier.last = log_match.last;
      if (log_match.rule->kind == pb::Finding::COLLECTIVE_TIMEOUT &&
          !earlier.progress.last_enqueued)
        earlier.progress.last_enqueued = read_last_enqueued(line);
      earlier.several_processes |= earlier.pid && log_match.pid && earlier.pid != log_match.pid;
      if (early && earlier.count <= kFewInAFile) read_nearby_lines(line, before, earlier);
      watch(known->second, line);
      return;
    }
    if (scan_.log_matches.size() >= kMostMatches && !early) {
      scan_.flooded = true;
      return;
    }
    if (early) read_nearby_lines(line, before, log_match);
    read_details(line, log_match);
    const std::string_view library = log_match.rule->library;
    if (!log_match.origin.rank && library != "driver" && library != "monitor" &&
        library != "launcher")
      log_match.origin.rank = rank_of_file_;
    log_match.file = file_;
    log_match.line = log_match.last_line = line_;
    log_match.order = recorded_;
    known_[key] = scan_.log_matches.size();
    scan_.log_matches.push_back(std::move(log_match));
    watch(scan_.log_matches.size() - 1, line);
  }

  void watch(std::size_t log_match, std::string_view line) {
    const Rule& rule = *scan_.log_matches[log_match].rule;
    if (!rule.over_at.empty()) context_.watch(log_match, line);
  }

  void read_nearby_lines(std::string_view line, std::string_view before, LogMatch& log_match) {
    if (++nearby_reads_ > kMostNearbyReads) return;
    const Rule& rule = *log_match.rule;
    const bool raised =
        rule.library != "driver" &&
        (rule.tier <= Tier::vague || rule.tier == Tier::guess || rule.is(kException));
    if (raised && !log_match.traceback.is_known())
      log_match.traceback = read_traceback(before, log_match.origin);
    const std::string_view from_it = std::string_view(text_).substr(before.size(), kHistory);
    log_match.clues.merge(read_clues_nearby(before, line, before.data() == nullptr ? "" : from_it));
  }

  bool is_wanted(std::size_t pattern) {
    if (pattern >= rules_.size()) {
      const std::size_t mark = pattern - rules_.size();
      return mark == kCsvHeader || mark == kFirstRank ||
             (mark == kWrappedCell && !is_spent(tallies_[pattern]));
    }
    if (rules_[pattern].tier == Tier::harmless) return false;
    const bool spent = is_spent(tallies_[pattern]);
    scan_.flooded |= spent;
    return !spent;
  }

  bool is_spent(const Tally& tally) const {
    return tally.in_file >= kFewInAFile &&
           (tally.in_all >= kMostOfARule || recorded_ >= kMostOfAll);
  }
  static void count(Tally& tally) { tally = {tally.in_all + 1, tally.in_file + 1}; }
  Tally& tally(Mark mark) { return tallies_[rules_.size() + mark]; }
  bool has(Mark mark) const { return matches_.has(mark); }

  using Key = std::tuple<const Rule*, bool, bool, Origin>;

  const std::vector<Rule>& rules_ = rules();
  Scan scan_;
  // One for each pattern, and then one for each rule's lines that are only warnings.
  std::vector<Tally> tallies_ = std::vector<Tally>(2 * rules_.size() + kMarks);
  std::uint64_t recorded_ = 0;
  ContextReader context_{scan_};
  int nearby_reads_ = 0;
  Matches matches_;
  int blocks_by_line_ = 0;
  std::array<std::size_t, 8192> useless_lines_{};  // Hashes of recent lines that added nothing.
  bool mattered_ = false;
  std::size_t files_ = 0;

  std::string_view file_;
  Number rank_of_file_;
  std::string text_;
  std::uint64_t line_ = 1;
  CsvTable csv_;
  BandwidthTable bandwidths_;
  std::map<Key, std::size_t> known_;
};

}  // namespace

Scan scan_logs(std::span<const std::string> paths) {
  // In the order of their names, so that the order in which they were given changes nothing.
  std::map<std::string_view, const std::string*> sorted;
  for (const std::string& path : paths) sorted.emplace(path, &path);
  Scanner scanner;
  for (const auto& [name, path] : sorted) scanner.read(*path);
  return std::move(scanner).result();
}

}  // namespace shakedown::logs
