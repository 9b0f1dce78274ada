#include "coordinator/logs/scan/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace shakedown::logs {
namespace {

constexpr std::uint32_t kMostRanks = 1 << 20;
constexpr std::uint32_t kMostOnAHost = 16;
constexpr std::size_t kMostPlacesOfARank = 8;

// The first forms need code of their own. The others are read by their groups.
enum Form { kPrefix, kExitSummary, kLists, kCommunicator, kSentence };

// NCCL prints domain, bus, device and function as one number; nccl-tests the bus, or all but the
// function.
std::string pci_address(std::string_view bus_id, std::string_view text) {
  if (!text.empty())
    return text.find(':') == std::string_view::npos ? fmt::format("0000:{}:00", text)
                                                    : std::string(text);
  std::uint64_t id = 0;
  if (std::from_chars(bus_id.data(), bus_id.data() + bus_id.size(), id, 16).ec != std::errc())
    return {};
  return fmt::format("{:04x}:{:02x}:{:02x}", id >> 20, (id >> 12) & 0xff, (id >> 4) & 0xff);
}

}  // namespace

const std::vector<std::string>& placement_patterns() {
  static const std::vector<std::string> kPatterns = {
      R"((?:: +|\| |\[pod/\S+ (?:\S+Z )?)\[rank\d|ip=[\da-f.:]+\)\S* \[rank\d)",
      // torchrun's summary of the ranks that ended.
      R"( rank +: (?P<rank>\d+) \(local_rank: (?P<local>\d+))",
      // DeepSpeed's launcher.
      R"(global_rank_mapping=defaultdict)",
      // NOLINTNEXTLINE(bugprone-suspicious-missing-comma): long patterns go on in the next line.
      R"((?P<host>[\w.-]*):\d+:\d+ \[\d+\] NCCL INFO .*comm \w+ rank (?P<rank>\d+) nranks )"
      R"((?P<ranks>\d+)(?: cudaDev (?P<gpu>\d+)(?: nvmlDev \d+)? busId (?P<bus>\w+))?)",
      // What programs commonly print of themselves.
      R"((?:^|[^\w ] ?|global[ _]|from |am )rank[ :=]{1,2}(?P<rank>\d+)(?:(?: of |/)\d+)?\]?[,:]? )"
      R"((?:local[ _]rank[ :=]{1,2}\d+,? )?(?:is )?(?:running )?)"
      R"((?:on (?:host |node )?|(?:host(?:name)?|node)[ :=]{1,2})(?P<host>[a-z][\w.-]*\d[\w.-]*))",
      // nccl-tests.
      R"(Rank +(?P<rank>\d+) (?:Group +0 )?Pid +\d+ on +(?P<host>[\w.-]+) device +(?P<gpu>\d+))"
      R"((?: \[(?:0x)?(?P<pci>[\da-f:]+)\])?)",
      R"((?P<host>[\w.-]*):\d+:\d+ \[\d+\] NCCL INFO (?:Bootstrap ?: Using|NET/Socket : Using) )"
      R"([\w.\[\]-]+:(?P<address>[\da-f.:]+(?:%[\w.-]+)?)<)",
      R"((?P<host>[\w.-]*):\d+:\d+ \[\d+\] NCCL INFO NET/IB .*OOB [\w.-]+:)"
      R"((?P<address>[\da-f.:]+(?:%[\w.-]+)?)<)",
      // Open MPI's --report-bindings.
      R"(\[(?P<host>[\w.-]+):\d+\] (?:MCW )?rank (?P<rank>\d+) (?:is not )?bound)",
      R"(\b(?:host(?:name)?|node)[:=] ?(?P<host>[a-z][\w.-]*),? (?:global[ _])?rank[:=] ?)"
      R"((?P<rank>\d+))",
      R"(\bworld[_ ]size[ :=]{1,2}(?P<ranks>\d+)|GLOBAL_RANK: \d+, MEMBER: \d+/(?P<ranks2>\d+))",
  };
  return kPatterns;
}

void Placement::add(Places& places, std::uint32_t rank, Place place) {
  if (place.host.empty() || rank >= kMostRanks || short_name(place.host) == "localhost") return;
  if (std::set<Place>& known = places[rank]; known.size() < kMostPlacesOfARank)
    known.insert(std::move(place));
}

void Placement::read_lists(std::string_view line) {
  static const Pattern kList(R"('([\w.-]+)': \[([\d, ]+)\])");
  static const Pattern kNumber(R"(\d+)");
  for (const Pattern::Groups& list : kList.match_all(line)) {
    for (const Pattern::Groups& one : kNumber.match_all(list[2])) {
      const std::uint32_t rank = number(one[0]).value_or(kMostRanks);
      add(places_, rank, {std::string(list[1].substr(0, kLongestName))});
      if (rank < kMostRanks) ranks_ = std::max(ranks_, rank + 1);
    }
  }
}

void Placement::read(std::size_t form, std::string_view line, std::string_view before) {
  static const Pattern kHostAbove(R"( host +: ([\w.-]+))");
  // "Rank 3 on gpu3" names a device, and "on gpu03" or "on host gpu3" a host.
  static const Pattern kOnNoHost(R"((?i)\bon (?:(?:cuda|gpu|device|cpu)[-_]?(?:\d|1[0-5]))"
                                 R"(|(?:step|epoch|iter\w*|batch|port)[-_]?\d+)\.?(?:[^\w.-]|$))");
  if (form == kSentence && !kOnNoHost.match(line).empty()) return;
  if (form == kLists) {
    read_lists(line);
    return;
  }
  if (form == kPrefix) {
    const Origin origin = read_prefix(line);
    if (origin.rank) add(places_, *origin.rank, {origin.host.empty() ? origin.pod : origin.host});
    return;
  }
  const Pattern& pattern = in_any_case(placement_patterns()[form]);
  const Pattern::Groups groups = pattern.match(line);
  const auto part = [&](const char* name) {
    return pattern.group(groups, name).substr(0, kLongestName);
  };
  Place place{std::string(form == kExitSummary ? kHostAbove.find(pop_line(before)) : part("host")),
              number(part("local")), part("gpu").empty() ? "" : fmt::format("GPU {}", part("gpu")),
              pci_address(part("bus"), part("pci"))};
  const std::uint32_t ranks = std::min(number(part("ranks")).value_or(0), kMostRanks);
  const std::uint32_t rank = number(part("rank")).value_or(kMostRanks);
  if (!part("address").empty()) {
    addresses_[std::string(part("address"))].insert(place.host);
  } else if (form != kCommunicator) {
    ranks_ = std::max(ranks_, ranks);
    add(places_, rank, std::move(place));
  } else if (ranks >= communicator_size_) {
    if (ranks > std::exchange(communicator_size_, ranks)) communicator_.clear();
    add(communicator_, rank, std::move(place));
  }
}

// It is the job's own unless a rank lies beyond it, or two processes have one number in it.
void Placement::adopt_communicator(const std::vector<LogMatch>& log_matches) {
  const auto is_beyond = [&](const LogMatch& one) {
    return one.origin.rank.value_or(0) >= communicator_size_;
  };
  const auto is_shared = [](const auto& entry) {
    return entry.second.begin()->host != entry.second.rbegin()->host;
  };
  if (ranks_ > communicator_size_ || std::ranges::any_of(log_matches, is_beyond) ||
      (!places_.empty() && places_.rbegin()->first >= communicator_size_) ||
      std::ranges::any_of(communicator_, is_shared))
    return;
  ranks_ = communicator_size_;
  for (auto& [rank, places] : communicator_) places_[rank].merge(places);
}

void Placement::find_blocks() {
  for (std::uint32_t size = 1; size <= kMostOnAHost; ++size) {
    std::map<std::uint32_t, std::string> host_of_block;
    std::map<std::string_view, std::uint32_t> block_of_host;
    bool fits = ranks_ % size == 0;
    for (const auto& [rank, places] : places_) {
      for (const Place& place : places) {
        const std::string_view name = short_name(place.host);
        fits =
            fits && place.local.value_or(rank % size) == rank % size &&
            short_name(host_of_block.try_emplace(rank / size, place.host).first->second) == name &&
            block_of_host.try_emplace(name, rank / size).first->second == rank / size;
      }
    }
    if (fits) blocks_[size] = std::move(host_of_block);
  }
}

void Placement::finish(const std::vector<LogMatch>& log_matches) {
  adopt_communicator(log_matches);
  for (const LogMatch& one : log_matches) {
    if (one.origin.rank) add(places_, *one.origin.rank, {one.origin.host});
  }
  for (const auto& [rank, places] : places_) {
    // A process may know its host by a name, and its launcher by an address or a pod's name.
    const auto has_gpu = [](const Place& one) { return !one.index.empty(); };
    const auto own = std::ranges::find_if(places, has_gpu);
    if (own != places.end() && std::ranges::count_if(places, has_gpu) == 1)
      places_[rank] = {Place(*own)};
    for (const Place& place : places) hosts_.emplace(short_name(place.host));
  }
  find_blocks();
}

std::string Placement::host_of(std::uint32_t rank) const {
  std::vector<std::string_view> hosts;
  if (const auto known = places_.find(rank); known != places_.end()) {
    for (const Place& place : known->second) hosts.emplace_back(place.host);
  } else {
    for (const auto& [size, host_of_block] : blocks_) {
      const auto block = host_of_block.find(rank / size);
      if (block == host_of_block.end()) return {};
      hosts.emplace_back(block->second);
    }
  }
  const auto is_the_first = [&](auto host) { return short_name(host) == short_name(hosts[0]); };
  return !hosts.empty() && std::ranges::all_of(hosts, is_the_first) ? std::string(hosts[0]) : "";
}

std::string Placement::host_at(const std::string& address) const {
  const auto known = addresses_.find(address);
  return known != addresses_.end() && known->second.size() == 1 ? *known->second.begin() : "";
}

Number Placement::rank_on(const std::string& host, const std::string& device) const {
  if (device.empty() || (host.empty() && hosts_.size() != 1)) return std::nullopt;
  std::set<std::uint32_t> ranks;
  for (const auto& [rank, places] : places_) {
    for (const Place& place : places) {
      if ((host.empty() || short_name(place.host) == short_name(host)) &&
          (place.index == device || place.address == device))
        ranks.insert(rank);
    }
  }
  return ranks.size() == 1 ? Number(*ranks.begin()) : std::nullopt;
}

bool Placement::knows(std::string_view host) const { return hosts_.contains(short_name(host)); }

}  // namespace shakedown::logs
