#include "worker/replica/host/nccl_lines.h"

#include <charconv>
#include <optional>
#include <utility>

#include "base/ranges.h"
#include "base/text.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

constexpr auto kBurst = 1s;
constexpr std::size_t kMostWarnings = 4;

std::optional<std::string_view> after(std::string_view text, std::string_view mark) {
  const std::size_t at = text.find(mark);
  if (at == std::string_view::npos) return std::nullopt;
  return text.substr(at + mark.size());
}

std::string_view until(std::string_view text, std::string_view ends) {
  return text.substr(0, text.find_first_of(ends));
}

std::vector<std::string_view> split(std::string_view text, char between) {
  std::vector<std::string_view> parts = {until(text, {&between, 1})};
  while (parts.back().size() < text.size()) {
    text.remove_prefix(parts.back().size() + 1);
    parts.push_back(until(text, {&between, 1}));
  }
  return parts;
}

// The one that the text begins with, or -1.
int number_in(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// NCCL lists an adapter's direct path to the GPU as a device of its own, as in "mlx5_0_dma".
std::string adapter_name(std::string_view name) {
  if (name.ends_with("_dma")) name.remove_suffix(4);
  return printable(name);
}

}  // namespace

void NcclLines::read(std::string_view line, Time now) {
  if (const auto words = after(line, " NCCL WARN ")) return read_warning(trim(*words), now);
  const std::string_view text = until(after(line, " NCCL INFO ").value_or(""), "\n");
  if (text.starts_with("Using network ")) {
    network_ = kNetworkPrefix + printable(trim(*after(text, "network ")));
  } else if (text.starts_with("NET/IB : Using [")) {
    read_adapters(until(*after(text, "Using "), ";"));
  } else if (text.starts_with("NET/IB : Made virtual device [")) {
    read_merger(*after(text, "["));
  } else if (text.starts_with("NVLS comm ") || text.starts_with("Connected NVLS")) {
    transports_.insert(kSumsInNvSwitch);
  } else if (text.starts_with("Channel ") || text.starts_with("CollNet ")) {
    if (const auto way = after(text, " via ")) read_connection(*way);
  }
}

// "[0]mlx5_0:1/IB [1]={[1] mlx5_1:1/RoCE, [2] mlx5_2:1/RoCE} [RO]". Where adapters are merged so,
// the numbers in brackets are not all those of the connections, but the places in the list are.
void NcclLines::read_adapters(std::string_view list) {
  adapters_.clear();
  bool merging = false;
  for (const std::string_view word : split(list, ' ')) {
    const std::vector<std::string_view> parts = split(after(word, "]").value_or(word), ':');
    if (parts[0].starts_with("={")) {
      adapters_.emplace_back();
      merging = true;
    } else if (parts.size() > 1 && number_in(parts[1]) >= 0) {
      (merging ? adapters_.back() : adapters_.emplace_back())
          .push_back(adapter_name(parts[0]) + ":" + std::to_string(number_in(parts[1])));
    }
    if (word.ends_with('}')) merging = false;
  }
}

// "8] name=mlx5_0+mlx5_1 speed=400000 ndevs=2".
void NcclLines::read_merger(std::string_view rest) {
  const std::string_view names = until(after(rest, "name=").value_or(""), " ");
  mergers_[number_in(rest)] = mapped(split(names, '+'), adapter_name);
}

// "P2P/MNNVL", "SHM/direct/direct", "NET/IB/3(5)/GDRDMA(PCI)/Shared", "COLLNET/SHARP/0/GDRDMA".
void NcclLines::read_connection(std::string_view way) {
  const std::vector<std::string_view> parts = split(trim(way), '/');
  const bool by_network = way.starts_with(kNetworkPrefix) && parts.size() > 1;
  transports_.insert(by_network ? kNetworkPrefix + printable(parts[1])
                                : printable(until(parts[0], " ")));
  // NVIDIA's own plug-in is "IBext", with a version, and lists its adapters as NCCL does.
  if (by_network && parts.size() > 2 && parts[1].starts_with("IB"))
    used_.insert(number_in(parts[2]));
  for (const std::string_view part : parts) {
    for (const char* word : {kGpuDirect, kNvLinkBetweenHosts}) {
      if (part.starts_with(word)) transports_.insert(word);
    }
  }
}

void NcclLines::read_warning(std::string_view words, Time now) {
  if (now - std::exchange(warned_, now) > kBurst) warnings_.clear();
  if (contains(warnings_, words)) return;
  if (warnings_.size() == kMostWarnings) warnings_.pop_back();
  warnings_.emplace_back(words);
}

void NcclLines::begin_communicator() {
  network_.clear();
  transports_.clear();
  used_.clear();
  warnings_.clear();
}

Routes NcclLines::routes() const {
  std::set<std::string> ports;
  for (const int number : used_) {
    if (number >= 0 && number < std::ssize(adapters_)) {
      ports.insert(adapters_[number].begin(), adapters_[number].end());
    } else if (const auto merger = mergers_.find(number); merger != mergers_.end()) {
      for (const Ports& adapter : adapters_) {
        for (const std::string& port : adapter) {
          if (contains(merger->second, until(port, ":"))) ports.insert(port);
        }
      }
    }
  }
  return {network_, {transports_.begin(), transports_.end()}, {ports.begin(), ports.end()}};
}

}  // namespace shakedown
