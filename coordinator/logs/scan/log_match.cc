#include "coordinator/logs/scan/log_match.h"

#include <fmt/format.h>

#include <array>

#include "base/text.h"

namespace shakedown::logs {
namespace {

constexpr std::size_t kLongestQuote = 320;
// Prefixes lie within this many bytes.
constexpr std::size_t kHead = 240;

Numbers every_number(const Pattern& pattern, std::string_view text) {
  Numbers numbers;
  for (const Pattern::Groups& groups : pattern.match_all(text)) {
    if (const Number one = number(groups[1])) numbers.push_back(*one);
  }
  return numbers;
}

std::string read_device(std::string_view text, bool by_address) {
  static const Pattern kAddress(
      R"((?i)(?:(?:0000)?([0-9a-f]{4}):|device ?[=\[])([0-9a-f]{2}:[0-9a-f]{2})(?:[.)]|:? GPU))");
  static const Pattern kIndex(R"(\bGPU(?: ID)?[ :]{0,2}(\d{1,2})\b|\bgpu="(\d+)\")");
  if (const auto groups = kAddress.match(by_address ? text : ""); !groups.empty())
    return lower_case(fmt::format("{}:{}", groups[1].empty() ? "0000" : groups[1], groups[2]));
  const std::string_view index = kIndex.find(text);
  return index.empty() ? "" : fmt::format("GPU {}", index);
}

// nvidia-smi -q names a GPU above its fields; dcgmi and the driver a few lines above a message.
std::string device_above(std::string_view line, std::string_view before) {
  if (const std::size_t at = before.rfind("GPU 0000");
      at != std::string_view::npos && line.find(" : ") != std::string_view::npos)
    return read_device(before.substr(at, 32), true);
  const std::string_view sign = line.find('|') != std::string_view::npos ? "|" : "NVRM";
  std::string device;
  for (int i = 0; i < 4 && device.empty() && line.find(sign) != std::string_view::npos; ++i) {
    line = pop_line(before);
    if (line.find("Pass") != std::string_view::npos) break;
    if (line.find(sign) != std::string_view::npos) device = read_device(line, true);
  }
  return device;
}

// An index and a PCI address cannot be compared.
bool may_share_device(const Origin& a, const Origin& b) {
  return may_share_host(a, b) && (a.device.starts_with("GPU") != b.device.starts_with("GPU") ||
                                  !differ(a.device, b.device));
}

}  // namespace

bool is_address(std::string_view host) {
  return host.find_first_not_of("0123456789.") > host.size() || host.find(':') < host.size();
}

bool may_share_host(const Origin& a, const Origin& b) {
  return is_address(a.host) != is_address(b.host) ||
         !differ(short_name(a.host), short_name(b.host));
}

std::string_view short_name(std::string_view host) {
  return is_address(host) ? host : host.substr(0, host.find('.'));
}

bool may_share_process(const Origin& a, const Origin& b) {
  return may_share_device(a, b) && !differ(a.rank, b.rank) && !differ(a.task, b.task) &&
         !differ(a.local, b.local) && !differ(a.pod, b.pod);
}

std::string quote_around(std::string_view line, std::string_view match, std::size_t longest) {
  if (line.size() <= longest) return std::string(trim(line));
  const std::size_t lead = longest / 8;
  const std::size_t at = match.empty() ? 0 : match.data() - line.data();
  const std::size_t start = at + match.size() < longest || at < lead ? 0 : at - lead;
  return fmt::format("{}{}{}", start > 0 ? "..." : "", trim(line.substr(start, longest)),
                     start + longest < line.size() ? "..." : "");
}

Origin read_prefix(std::string_view line) {
  static const Pattern kRank(R"((?i)\[rank[ :=]*(\d+)\]|\(\w+ rank=(\d+)|^\W*rank ?(\d+) ?[:|])");
  static const Pattern kTask(
      R"([\[,](\d+)\]<std(?:out|err)>|^[> ]*(\d+):(?: |$)|^\[(\d+)\](?: |$))");
  static const Pattern kLocal(R"(\[(?:default|trainer|worker)(\d+)\]:)");
  static const Pattern kPod(R"(^[> ]*\[pod/([\w.-]+)/|^([a-z][\w.-]*[-_]\d+) +\| )");
  static const Pattern kHost(R"(\d\d:\d\d:\d\d\S* ([\w.-]+) (?:kernel|[\w.-]+\[\d+\]):)"
                             R"(|^\[([\w.-]+):(?:\d{5,}|\d+ ?:\d+:\d+)\])"
                             R"(|pid=\d+, ip=([\da-f.:]+)\))");
  // pdsh puts a host there, and programs all kinds of words.
  static const Pattern kFirstWord(
      R"(^([a-z][\w.-]*\d[\w.-]*|[\d.]{7,})"
      R"(|[2f][\da-f]{3}:(?:(?:[\da-f]+:){6}|(?:[\da-f]+:)*:(?:[\da-f]+:)*)[\da-f]+): )");
  static const Pattern kNoHost(R"(^(?:(?:rank|step|epoch|iter|iteration)[-_]?\d|python|mlx\d))"
                               R"(|^(?:cuda|nvidia|nvidia-nv[a-z]+)[-_]?(?:\d|[1-9][\d.]+)$)"
                               R"(|^lib(?:mlx|cu|nccl|nv)|\.(?:py|so[.\d]*)$)");
  const std::string_view head = line.substr(0, kHead);
  Origin origin{number(kRank.find(head)), number(kTask.find(head)), number(kLocal.find(head)),
                std::string(kHost.find(head)), std::string(kPod.find(head))};
  if (const std::string_view word = kFirstWord.find(head);
      !word.empty() && kNoHost.match(word).empty())
    origin.host = word;
  return origin;
}

std::string_view pop_line(std::string_view& text) {
  if (text.ends_with('\n')) text.remove_suffix(1);
  const std::size_t start = text.rfind('\n') + 1;
  const std::string_view line = text.substr(start);
  text = text.substr(0, start);
  return line;
}

Origin read_origin(std::string_view line, std::string_view before, const Rule& rule) {
  static const Pattern kNccl(R"(([\w.-]+):\d+:\d+ \[(\d+)\] )");
  // In another process group than the default one, a rank has another number.
  static const Pattern kSaidRank(R"(\[(?:PG (?:ID )?0 [^\]]*)?Rank (\d+)\])");
  static const Pattern kEndedRank(R"(process rank (\d+) with|\brank +: (\d+) \(local)");
  static const Pattern kEndedTask(R"( task (\d+): )");
  static const Pattern kEndedLocal(R"(local_rank: (\d+)|[Pp]rocess (\d+) terminated with)");
  static const Pattern kEndedHost(
      R"( on node ([\w.-]+) exited|error: ([\w.-]+): tasks? |\bhost +: ([\w.-]+))");
  const std::string_view head = line.substr(0, kHead);
  Origin origin = read_prefix(head);
  if (rule.library == "driver" || rule.library == "monitor") {
    origin = {.host = origin.host, .pod = origin.pod, .device = read_device(line, true)};
    if (origin.device.empty() && line.find("Xid") == std::string_view::npos)
      origin.device = device_above(line, before);
  } else if (head.find("slurmstepd") != std::string_view::npos) {
    origin.task.reset();  // It speaks through its host's first task, of any of them.
  } else if (rule.library == "launcher" || head.find("srun: ") != std::string_view::npos) {
    // torchrun's summary has the host and the rank in the two lines above the exit code.
    std::string text(head);
    for (int i = 0; i < 2 && head.find("exitcode  ") != std::string_view::npos; ++i)
      text += fmt::format("\n{}", pop_line(before).substr(0, kHead));
    origin.rank = number(kEndedRank.find(text));
    if (const Number task = number(kEndedTask.find(text))) origin.task = task;
    origin.local = number(kEndedLocal.find(text));
    if (const std::string_view host = kEndedHost.find(text); !host.empty()) origin.host = host;
  } else if (line.find("NCCL WARN") != std::string_view::npos) {
    if (const auto groups = kNccl.match(head); !groups.empty()) {
      origin.host = groups[1].substr(0, kLongestName);
      origin.device = fmt::format("GPU {}", groups[2].substr(0, 4));
    } else if (line.starts_with('[') && line.find("]<std") == std::string_view::npos) {
      origin.task.reset();  // NCCL's number for the device, in a line that has lost its start.
    }
  } else {
    if (!origin.rank) origin.rank = number(kSaidRank.find(head));
    if (rule.kind == F::OUT_OF_MEMORY) origin.device = read_device(line, false);
  }
  return origin;
}

std::string_view without_prefix(std::string_view line) {
  static const Pattern kPrefix(
      R"(^(?:[> ]|\[pod/\S+\]|\[(?:rank|default)\d+\]:|\[\S+\]<std\w+>:|\d+: )"
      R"(|\d{4}-\d\d-\d\dT\S+ |\[?[IWEF]\d{3,4} [^\]]*\]|\[[ \d.]+\])"
      R"(|\w{3} +\d+ [\d:]{8} \S+ kernel:)*)");
  return line.substr(kPrefix.match(line).front().size());
}

Number rank_in_path(std::string_view path) {
  static const Pattern kRank(R"((?i)(?:^|[^a-z])rank[-_.]?(\d+)[^/]*$|/rank\.(\d+)/std...$)");
  return number(kRank.find(path));
}

std::optional<Moment> read_moment(std::string_view line) {
  static const Pattern kDate(
      R"((?:\d{4}[-/](\d\d)[-/](\d\d)[T ]|\b[IWEF](\d\d?)(\d\d) )"
      R"(|(?:INFO|WARNING|ERROR) (\d\d)-(\d\d) )"
      R"(|\b([A-Z][a-z]{2}) +(\d\d?) )(\d\d):(\d\d):(\d\d)(?:[.,](\d{3}))?)");
  static const Pattern kUptime(R"(\[ *(\d+)\.\d{6}\])");
  static constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  static constexpr std::array kDaysBefore = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334};
  const std::string_view head = line.substr(0, kHead / 2);
  const auto groups = kDate.match(head);
  if (groups.empty()) {
    const Number uptime = number(kUptime.find(head));
    return uptime ? std::optional(Moment{true, static_cast<double>(*uptime)}) : std::nullopt;
  }
  const auto value = [&](std::size_t i) { return number(groups[i]).value_or(0); };
  std::size_t form = 1;
  while (groups[form].empty()) form += 2;
  const std::size_t month = form == 7 ? kMonths.find(groups[form]) / 3 : value(form) - 1;
  if (month >= kDaysBefore.size()) return std::nullopt;
  const double hours = 24.0 * (kDaysBefore[month] + value(form + 1)) + value(9);
  return Moment{false, (hours * 60 + value(10)) * 60 + value(11) + value(12) / 1000.0};
}

void read_details(std::string_view line, LogMatch& log_match) {
  static const Pattern kNumber(R"((\d+))");
  static const Pattern kRanks(
      R"((?:Rank |[Pp]rocess |\bwhile rank )(\d+)(?: is running| has|[ .]))");
  static const Pattern kWork(R"(SeqNum=(\d+), OpType=(\w{1,40})(?:, NumelIn=(\d{1,20}))?)");
  const Pattern& pattern = in_any_case(log_match.rule->pattern);
  const std::vector<std::string_view> groups = pattern.match(line);
  log_match.text = quote_around(line, groups.empty() ? "" : groups[0], kLongestQuote);
  log_match.peer = pattern.group(groups, "peer").substr(0, kLongestName);
  log_match.named = every_number(kNumber, pattern.group(groups, "culprits"));
  if (!log_match.origin.rank) log_match.origin.rank = number(pattern.group(groups, "rank"));
  if (const std::string_view host = pattern.group(groups, "host"); !host.empty())
    log_match.origin.host = host.substr(0, kLongestName);
  if (log_match.rule->kind == F::COLLECTIVE_MISMATCH) log_match.named = every_number(kRanks, line);
  if (log_match.rule->kind != F::COLLECTIVE_TIMEOUT) return;
  if (const auto work = kWork.match(line); !work.empty())
    log_match.progress = {number(work[1]), work[3].empty()
                                               ? std::string(work[2])
                                               : fmt::format("{} of {}", work[2], work[3])};
  log_match.progress.last_enqueued = read_last_enqueued(line);
}

Number read_last_enqueued(std::string_view line) {
  static const Pattern kEnqueued(R"(\[PG (?:ID )?0 .*[Ll]ast enqueued (?:NCCL )?work: (\d+))");
  return number(kEnqueued.find(line));
}

Number read_pid(std::string_view line) {
  static const Pattern kPid(R"(\bpid=(\d+))");
  return number(kPid.find(line));
}

Traceback read_traceback(std::string_view before, const Origin& origin) {
  static const Pattern kFrame(R"re(File "([^"]+)", line (\d+))re");
  static const Pattern kInstalled(R"(-packages[/\\]|[/\\]lib[/\\]python|^<|[/\\]torch[/\\])");
  static const Pattern kReplica(R"(Caught \w+ in replica (\d+) on device (\d+))");
  static const Pattern kParallel(R"(parallel[/\\](?:data_parallel|parallel_apply)\.py)");
  constexpr int kMostBetweenFrames = 12;
  Traceback found;
  for (int since_frame = 0; !before.empty() && since_frame < kMostBetweenFrames;) {
    const std::string_view line = pop_line(before);
    const Origin other = read_prefix(line);
    if ((other.rank && other.rank != origin.rank) || other.task != origin.task ||
        other.local != origin.local || other.pod != origin.pod)
      continue;
    if (line.find("Traceback (most") != std::string_view::npos &&
        line.find("Original") == std::string_view::npos)
      break;
    since_frame += trim(line).empty() ? 0 : 1;
    if (const auto replica = kReplica.match(line); !replica.empty()) {
      found.replica = number(replica[1]);
      found.device = number(replica[2]);
    }
    found.data_parallel = found.data_parallel || found.replica || !kParallel.match(line).empty();
    const auto frame = kFrame.match(line);
    if (frame.empty()) continue;
    since_frame = 0;
    if (!found.frame.empty()) continue;
    if (kInstalled.match(frame[1]).empty())
      found.frame = fmt::format("{}:{}", frame[1].substr(0, kHead), frame[2].substr(0, 9));
  }
  return found;
}

}  // namespace shakedown::logs
