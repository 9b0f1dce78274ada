#include <fcntl.h>
#include <re2/re2.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/file_descriptor.h"
#include "worker/agent/sensors/host_sensors.h"
#include "worker/agent/sensors/sysfs.h"
#include "worker/agent/sensors/unread.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

// A device's configuration space. Only root may read beyond its first 64 bytes.
class Configuration {
 public:
  explicit Configuration(const fs::path& device)
      : file_(open((device / "config").c_str(), O_RDONLY | O_CLOEXEC)) {}

  // Not by the vendor's id, which a healthy virtual function also gives as all ones.
  bool is_silent() const { return word_at(kClass) == kAllOnes; }

  std::optional<bool> acs_redirects(bool trusts_ats) const {
    constexpr std::uint32_t kAcs = 0x000d;
    constexpr std::uint32_t kRedirectsRequestsOrCompletions = 0x000c;
    constexpr std::uint32_t kPassesTranslated = 0x0040;
    constexpr int kMostCapabilities = 480;
    std::uint32_t offset = kExtendedCapabilities;
    for (int seen = 0; seen < kMostCapabilities && offset >= kExtendedCapabilities; ++seen) {
      const std::optional<std::uint32_t> header = word_at(offset);
      if (!header || header == kAllOnes) return std::nullopt;
      if ((*header & 0xffff) == kAcs) {
        const std::uint32_t control = word_at(offset + 4).value_or(0) >> 16;
        return (control & kRedirectsRequestsOrCompletions) != 0 &&
               (!trusts_ats || (control & kPassesTranslated) == 0);
      }
      offset = *header >> 20 & 0xffc;
    }
    return false;
  }

 private:
  static constexpr std::uint32_t kClass = 0x08;
  static constexpr std::uint32_t kExtendedCapabilities = 0x100;
  static constexpr std::uint32_t kAllOnes = 0xffffffff;

  std::optional<std::uint32_t> word_at(std::uint32_t offset) const {
    std::uint32_t word = 0;
    if (pread(file_.get(), &word, sizeof word, offset) != sizeof word) return std::nullopt;
    return le32toh(word);
  }

  FileDescriptor file_;
};

// From "16.0 GT/s PCIe".
std::optional<std::uint32_t> read_generation(const fs::path& file) {
  constexpr std::array kGigatransfers = {2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0};
  const auto* found = std::ranges::find(kGigatransfers, first_number<double>(file).value_or(0));
  if (found == kGigatransfers.end()) return std::nullopt;
  return found - kGigatransfers.begin() + 1;
}

// A device without a link of its own gives 0 or 255, and one that does not answer 63.
std::optional<std::uint32_t> read_width(const fs::path& file) {
  const auto width = first_number<std::uint32_t>(file);
  return width > 0U && width <= 32U ? width : std::nullopt;
}

pb::PciLink read_link(const fs::path& device) {
  pb::PciLink link;
  link.set_address(device.filename());
  if (const auto lanes = read_width(device / "current_link_width")) link.set_width(*lanes);
  if (const auto lanes = read_width(device / "max_link_width")) link.set_max_width(*lanes);
  if (const auto speed = read_generation(device / "current_link_speed"))
    link.set_generation(*speed);
  if (const auto speed = read_generation(device / "max_link_speed"))
    link.set_max_generation(*speed);
  return link;
}

// DRIVER, PCI_CLASS and PCI_ID, among others.
std::map<std::string, std::string> read_properties(const fs::path& device) {
  std::map<std::string, std::string> properties;
  std::ifstream file(device / "uevent");
  for (std::string name, value; std::getline(std::getline(file, name, '='), value);)
    properties[name] = to_utf8(value);
  return properties;
}

}  // namespace

std::optional<pb::PciDevice> read_pci_device(const fs::path& link, bool trusts_ats) {
  static const RE2 kRoot("pci[0-9a-f]+:[0-9a-f]{2}");
  static const RE2 kAddress(R"([0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])");
  pb::PciDevice device;
  std::vector<fs::path> chain;
  std::error_code missing;
  fs::path walked;
  for (const fs::path& part : fs::canonical(link, missing)) {
    walked /= part;
    if (RE2::FullMatch(part.string(), kRoot)) {
      device.set_root(part);
      chain.clear();
    } else if (RE2::FullMatch(part.string(), kAddress)) {
      chain.push_back(walked);
    }
  }
  if (chain.empty()) return std::nullopt;
  const fs::path own = chain.back();
  chain.pop_back();
  for (const fs::path& bridge : chain) {
    pb::PciLink& added = *device.add_bridges() = read_link(bridge);
    if (const auto acs = Configuration(bridge).acs_redirects(trusts_ats))
      added.set_acs_redirects(*acs);
  }
  *device.mutable_link() = read_link(own);
  if (const int node = first_number<int>(own / "numa_node").value_or(-1); node >= 0)
    device.set_numa_node(node);
  std::map<std::string, std::string> properties = read_properties(own);
  for (const char letter : properties["PCI_ID"])
    *device.mutable_product() += static_cast<char>(std::tolower(letter));
  device.set_driver(properties["DRIVER"]);
  device.set_unreachable(Configuration(own).is_silent());
  return device;
}

void read_host_topology(const fs::path& root, pb::Readings& readings) {
  pb::HostTopology& topology = *readings.mutable_topology();
  for (const fs::path& entry : entries_of(root / kPciDevices)) {
    std::map<std::string, std::string> properties = read_properties(entry);
    std::error_code ignored;
    if (!properties["PCI_ID"].starts_with("10DE:") || fs::exists(entry / "physfn", ignored))
      continue;
    const std::string& kind = properties["PCI_CLASS"];
    const bool is_gpu = kind == "30000" || kind == "30200";
    if (!is_gpu && kind != "68000") continue;
    if (const auto device = read_pci_device(entry))
      *(is_gpu ? topology.add_gpus() : topology.add_nvswitches()) = *device;
  }
  if (topology.gpus().empty())
    *readings.add_unread() = make_unread("The PCI bus", "sysfs shows no GPU");
  topology.set_device_files(
      std::ranges::count_if(entries_of(root / "dev"), [](const fs::path& file) {
        static const RE2 kGpu(R"(nvidia\d+)");
        return RE2::FullMatch(file.filename().string(), kGpu) &&
               access(file.c_str(), R_OK | W_OK) == 0;
      }));
}

}  // namespace shakedown
