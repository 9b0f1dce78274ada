#include "coordinator/diagnosis/catalogue/xid.h"

#include <algorithm>
#include <array>

namespace shakedown {
namespace {

using F = pb::Finding;

constexpr const char* kDebug = "Run again. By itself it does not show that the hardware is bad.";
constexpr const char* kReset = "Drain the GPU, reset it, and run again.";
constexpr const char* kReplace = "Take the GPU out of service, and have it replaced.";
constexpr const char* kLink =
    "Reset the GPUs of this host. If the fault returns, have the NVLink hardware serviced.";

constexpr XidRule application(std::uint32_t xid, const char* meaning) {
  return {xid, F::LIBRARY_EXECUTION, F::WARNING, F::RETEST, meaning, kDebug};
}

constexpr XidRule reset(std::uint32_t xid, F::Kind kind, const char* meaning,
                        const char* action = kReset) {
  return {xid, kind, F::ERROR, F::RESET, meaning, action};
}

constexpr std::array kRules = {
    application(8, "the driver's watchdog stopped the GPU"),
    application(11, "a bad command stream"),
    application(13, "an exception in the graphics engine"),
    application(25, "a bad command stream"),
    application(31, "a page fault on the GPU"),
    application(32, "a bad command stream"),
    application(43, "a channel was stopped after a program's fault"),
    application(44, "a fault during a context switch"),
    application(45, "work was cleaned up after an error or a killed process"),
    reset(46, F::GPU_LOST, "the GPU stopped processing"),
    reset(48, F::ECC, "a double-bit ECC error"),
    reset(54, F::GPU_LOST, "the GPU's auxiliary power is not connected", "Check its power cables."),
    XidRule{61, F::GPU_LOST, F::WARNING, F::RESET, "a microcontroller gave a warning", kReset},
    reset(62, F::GPU_LOST, "a microcontroller halted"),
    XidRule{63, F::ECC, F::WARNING, F::RESET, "a row of memory was marked for remapping",
            "Reset the GPU to apply the change."},
    XidRule{64, F::ECC, F::ERROR, F::REPLACE, "a row of memory could not be remapped", kReplace},
    application(69, "a class error in the graphics engine"),
    reset(74, F::NVLINK, "an NVLink error", kLink),
    reset(79, F::GPU_LOST, "the GPU has fallen off the bus",
          "Reboot the host. If the fault returns, have the GPU, its slot and its power checked."),
    application(80, "corrupt data was sent to the GPU"),
    XidRule{92, F::ECC, F::WARNING, F::RETEST, "frequent single-bit ECC errors",
            "Watch this GPU, and tell its vendor."},
    XidRule{94, F::ECC, F::ERROR, F::RETEST,
            "an uncorrectable memory error, contained to one program",
            "Run again, and reset the GPU if a row remap is pending."},
    reset(95, F::ECC, "an uncorrectable memory error that was not contained"),
    reset(109, F::GPU_LOST, "a context switch timed out"),
    reset(110, F::GPU_LOST, "a security fault"),
    reset(119, F::GPU_LOST, "the GPU's system processor timed out"),
    reset(120, F::GPU_LOST, "an error in the GPU's system processor"),
    XidRule{121, F::NVLINK, F::WARNING, F::RETEST, "corrected errors on the link to the CPU",
            kDebug},
    reset(136, F::NVLINK, "a link could not be trained", kLink),
    XidRule{137, F::NVLINK, F::WARNING, F::RETEST, "an access over NVLink that was not permitted",
            kDebug},
    reset(140, F::ECC, "an ECC error that was not recovered"),
    reset(143, F::GPU_LOST, "the GPU failed to initialise"),
    reset(144, F::NVLINK, "an NVLink 5 error", kLink),
    reset(145, F::NVLINK, "an NVLink 5 error", kLink),
    reset(146, F::NVLINK, "an NVLink 5 error", kLink),
    reset(147, F::NVLINK, "an NVLink 5 error", kLink),
    reset(148, F::NVLINK, "an NVLink 5 error", kLink),
    reset(149, F::NVLINK, "an NVLink 5 error", kLink),
    reset(150, F::NVLINK, "an NVLink 5 error", kLink),
    XidRule{154, F::GPU_LOST, F::WARNING, F::RESET, "the driver asks for a recovery action",
            "Take the action that the kernel log (dmesg) names."},
    reset(155, F::NVLINK, "an NVLink went down", kLink),
    reset(156, F::ECC, "a part of the GPU was marked for retirement",
          "Reset the GPU to apply the change."),
    XidRule{157, F::ECC, F::ERROR, F::REPLACE, "a bad part of the GPU could not be retired",
            kReplace},
    reset(158, F::GPU_LOST, "a fatal time-out"),
    XidRule{160, F::ECC, F::WARNING, F::RESET, "a memory channel was marked for retirement",
            "Reset the GPU to apply the change."},
    XidRule{161, F::ECC, F::ERROR, F::REPLACE, "a bad memory channel could not be retired",
            kReplace},
    reset(167, F::GPU_LOST, "a fatal time-out on PCIe"),
    reset(169, F::GPU_LOST, "a microcontroller halted"),
    reset(171, F::ECC, "an uncorrectable error in DRAM"),
    reset(172, F::ECC, "an uncorrectable error in SRAM"),
};

// Each copy, video and image engine has a number of its own.
constexpr std::array kCopyEngines = {39,  40,  41,  70,  71,  72,  75,  76,  77,  85,
                                     126, 127, 128, 129, 130, 131, 132, 133, 134, 135};
constexpr std::array kMediaEngines = {60, 68, 82,  83,  84,  86,  88,  89,  96, 97,
                                      98, 99, 100, 101, 102, 103, 104, 105, 139};

constexpr auto kCatalogue = [] {
  std::array<XidRule, kRules.size() + kCopyEngines.size() + kMediaEngines.size()> all{};
  auto* next = std::ranges::copy(kRules, all.begin()).out;
  for (const int xid : kCopyEngines) *next++ = application(xid, "an exception in a copy engine");
  for (const int xid : kMediaEngines) *next++ = application(xid, "an exception in a media engine");
  return all;
}();

}  // namespace

std::span<const XidRule> xid_catalogue() { return kCatalogue; }

bool is_harmless_xid(std::uint32_t xid) {
  constexpr std::array<std::uint32_t, 6> kHarmless = {0, 93, 106, 107, 141, 162};
  return std::ranges::count(kHarmless, xid) > 0;
}

XidRule look_up_xid(std::uint32_t xid) {
  const auto* rule = std::ranges::find(kCatalogue, xid, &XidRule::xid);
  if (rule != kCatalogue.end()) return *rule;
  return {xid,
          F::GPU_LOST,
          F::WARNING,
          F::RETEST,
          "an event that this program does not know",
          "Look it up in NVIDIA's Xid catalogue; the kernel log (dmesg) has its details."};
}

}  // namespace shakedown
