// What the kernel, NVML, nvidia-smi and DCGM's watches say of the hardware.

#include <fmt/format.h>

#include "coordinator/diagnosis/catalogue/rules.h"
#include "coordinator/diagnosis/catalogue/xid.h"

namespace shakedown {
namespace {

using enum Tier;

// As the kernel, DCGM and the device plugin print it.
std::string xid(std::string_view numbers) {
  return fmt::format(R"(\b(?:Xid ?\([\w:. -]+\)[: ]*|(?:Detected|caused by previous) XID )"
                     R"(|XidCriticalError: Xid=|XID error:? )"
                     R"(|DCGM_FI_DEV_XID_ERRORS\{{[^}}\n]*\}} )(?:{})\b)",
                     numbers);
}

// A field of nvidia-smi -q.
std::string field(std::string_view name, std::string_view value) {
  return fmt::format(R"((?:{}) *: (?:{})\s*$)", name, value);
}

constexpr const char* kNotZero = R"([1-9]\d*)";

std::string_view topic_of(std::uint32_t xid) {
  switch (xid) {
    case 79: return "off-the-bus";
    case 109: return "context-switch";
    case 119:
    case 120: return "gsp";
    default: return "";
  }
}

Rule from_catalogue(const XidRule& event) {
  const bool minor = event.severity == F::WARNING;
  Rule rule{"driver",
            event.kind,
            hardware,
            fmt::format("Xid {}: {}", event.xid, event.meaning),
            xid(std::to_string(event.xid)),
            (minor ? kMinor : 0U) | (event.disposition == F::REPLACE ? kForGood : 0U),
            topic_of(event.xid),
            event.action};
  if (event.xid == 79) rule.traits |= kGone;
  if (event.is_an_applications()) {
    // A run expects these of the programs that it stops. In a log they tell of a failed one, except
    // for the two that also follow an interrupt from the keyboard.
    rule.tier = trace;
    rule.traits = event.xid == 43 || event.xid == 45 ? kMinor : kSticky;
    rule.remedy = {};
  }
  return rule;
}

std::vector<Rule> kernel_rules() {
  return {
      {"driver", F::UNCLASSIFIED, harmless, "",
       xid("0|93|10[67]|141|162") + R"(|module verification failed)"
                                    R"(|SXid.*: (?:10005,|\d+, Data \{)|Direct firmware load for)"},
      {"driver", F::NVLINK, hardware, "An NVLink error that was not fatal",
       xid("14[4-9]|150") + ".* Nonfatal|SXid.*(?:Non-?fatal|Severity 0)|Detected non-?fatal.*NvSw",
       kMinor},
      {"driver", F::NVLINK, hardware, "A fatal error of an NVSwitch",
       R"(SXid ?\([\w:.]+\): \d+, (?:Fatal|Severity 1))"
       R"(|detected (?:NVSwitch fatal|fatal errors on NvSw))"},
      {"driver", F::GPU_LOST, hardware, "The driver asks for a reset or a reboot",
       xid("154") + R"(.* to \w+ \((?:GPU Reset|(?:Node|OS) Reboot|Drain and Reset))", kSummary},
      {"driver", F::UNCLASSIFIED, harmless, "", xid("154") + R"(.* to 0x0 \(None)"},
      {"driver", F::MISALIGNED_ACCESS, fault, "Xid 13: a kernel used a misaligned address",
       xid("13") + ".*Misaligned Address", kSticky | kFollows},
      {"driver", F::ILLEGAL_ACCESS, fault, "Xid 13: a kernel used an address out of range",
       xid("13") + ".*(?:Out Of Range Address|Invalid Address Space|MMU )", kSticky | kFollows},
      {"driver", F::ILLEGAL_ACCESS, fault, "Xid 31: a page fault on the GPU", xid("31"),
       kSticky | kFollows},
      {"driver", F::ILLEGAL_ACCESS, trace, "Xid 13: an exception in a kernel",
       xid("13") + "|Graphics (?:\\w+ ){0,2}Exception(?: on \\(GPC|: ESR)", kSticky},
      {"driver", F::LAUNCH_TIMEOUT, fault, "Xid 8: the driver's watchdog stopped the GPU",
       xid("8") + "|RC watchdog: GPU is probably locked", kSticky | kFollows},
      {"driver", F::PEER_TO_PEER, hardware, "The IOMMU blocked a GPU's access to memory",
       R"(nvidia \S+ (?:AMD-Vi: )?Event logged \[IO_PAGE_FAULT)", 0, "iommu"},
      {"driver", F::PEER_TO_PEER, hardware, "The IOMMU blocked a device's access to memory",
       R"(AMD-Vi: Event logged \[IO_PAGE_FAULT device=|DMAR:.*DMA (?:Read|Write).* Request device)",
       0, "iommu"},
      {"driver", F::PCIE, hardware, "An error on a GPU's PCIe link that was not corrected",
       R"(nvidia \S+ (?:AER: )?(?:PCIe Bus Error: severity=Uncorrect|can't recover)"
       R"(|aer_uncor_status)|nvidia \S+ not ready \d+ms after [\w ]+; giving up)"},
      {"driver", F::PCIE, hardware, "An error on a PCIe link that was not corrected",
       R"(pcieport \S+ (?:AER: )?(?:(?:Multiple )?Uncorrect\w+ \()"
       R"(|PCIe Bus Error: severity=Uncorrect))"
       R"(|pcieport \S+ (?:AER: device recovery failed)"
       R"(|DPC: (?:containment event|unmasked uncorr|ERR_FATAL)))"
       R"(|pcieport \S+ (?:Data Link Layer Link Active not set|retraining failed))",
       kSummary},
      {"driver", F::PCIE, hardware, "Corrected errors on a GPU's PCIe link",
       R"(nvidia \S+ (?:AER: )?PCIe Bus Error)", kMinor, "pcie-corrected"},
      {"driver", F::PCIE, hardware,
       "Corrected errors on a PCIe link, or a slot whose link went down",
       R"(pcieport \S+ (?:AER: )?(?:(?:Multiple )?Correct\w+ error)"
       R"(|PCIe Bus Error: severity=Correct)|pciehp: Slot\(\S+ (?:Link Down|Card not present))",
       kMinor | kSummary, "pcie-corrected"},
      {"driver", F::CONFIGURATION, fault, "The driver's kernel module cannot be loaded",
       R"(nvidia\S*: (?:disagrees about version of symbol|Unknown symbol|version magic))"
       R"(|could not insert 'nvidia|Module nvidia\S* not found in directory)"
       R"(|Key was rejected by service)"
       R"(|Bad return status for module build|Unable to load the kernel module 'nvidia)",
       0, "kernel-module"},
      {"driver", F::CRASH, fault, "The host's kernel failed in the NVIDIA driver",
       R"(RIP: \S+ \[nvidia(?:_uvm|_modeset|_drm|_peermem)?\]|uvm encountered global fatal error)",
       0, "driver-crash"},
      {"driver", F::NETWORK, link, "A network adapter or its link failed",
       R"(mlx\d_core .*(?:health compromised|Health issue observed|Fatal error \d+ detected))"
       R"(|mlx\d_core .*(?:Cable unplugged|Cable error|High Temperature|insufficient power)"
       R"(|firmware internal))",
       0, "rdma-port"},
      // After these it fails to start the GPU, which only follows from them.
      {"driver", F::VERSION_MISMATCH, hardware,
       "The driver's kernel module and its libraries have different versions", "NVRM: API mismatch",
       0, "driver-mismatch"},
      {"driver", F::CONFIGURATION, hardware, "The driver lacks its firmware file",
       "NVRM: .*No firmware image found", kFollows, "",
       "Install the firmware package in the kernel module's version, rebuild the initramfs, and "
       "reboot."},
      {"driver", F::VERSION_MISMATCH, hardware, "This driver does not support the GPU",
       R"(NVRM: .*(?:is not supported by the NVIDIA|ignoring the legacy GPU|Legacy drivers))"
       R"(|is not supported by the NVIDIA \S+ driver release)",
       0, "driver-probe"},
      {"driver", F::CONFIGURATION, hardware, "The driver refuses the GPU",
       R"(NVRM: .*I/O region assigned to your)"
       R"(|NVRM: .*(?:requires use of the NVIDIA open kernel|Failed to re-allocate BAR1)"
       R"(|driver is incompatible))",
       0, "driver-probe"},
      {"driver", F::CONFIGURATION, fault, "The driver cannot take the GPU",
       R"(NVRM: .*(?:probe routine (?:failed|was not called))"
       R"(|No NVIDIA (?:GPU|graphics adapter) found))"
       R"(|NVRM: .*(?:request_mem_region failed|Can't find an IRQ|already bound to)"
       R"(|pci_enable_device failed))",
       kFollows, "driver-probe"},
      {"driver", F::UNCLASSIFIED, unread, "an Xid that is not in the catalogue",
       xid(R"(\d+)") + R"(|SXid ?\()"},
      {"driver", F::UNCLASSIFIED, unread, "an error of the kernel",
       R"(NVRM: .*(?:fail|error|timeout|timed out|exception|fault\b|unable|cannot|invalid|halt)"
       R"(|lost)|Kernel panic|BUG: (?:soft lockup|unable to handle))"
       R"(|AER: (?:Multiple )?Uncorrect\w+ \(Fatal|PCIe Bus Error: severity=Uncorrect)"
       R"(|BUG: (?:kernel NULL|scheduling while)|general protection fault|\[Hardware Error\])"
       R"(|\bOops: \d|hard LOCKUP|rcu_(?:sched|preempt) .*detected stalls?|AER: can't recover)"
       R"(|EDAC \w+: \d+ UE |Machine Check|\+0x\w+/0x\w+ \[nvidia)"},
  };
}

std::vector<Rule> monitor_rules() {
  return {
      {"driver", F::GPU_LOST, hardware, "The GPU has fallen off the bus",
       "GPU has fallen off the bus|NVRM:.* fallen off the bus", kGone, "off-the-bus"},
      {"driver", F::GPU_LOST, hardware, "The driver cannot start the GPU, or gets no answer",
       "RmInitAdapter failed|rm_init_adapter failed|Timeout .*waiting for RPC.* GSP"
       "|NVRM: .*(?:GSP.(?:Timeout|CrashCat)|Heartbeat timed out|PMU has halted|GPU lost from the "
       "bus)"
       "|NV_ERR_(?:RESET_REQUIRED|GPU_IS_LOST|GPU_NOT_FULL_POWER|CARD_NOT_PRESENT|FATAL_ERROR)"
       "|nvidia-modeset: ERROR: .*(?:waiting for GPU progress|Failed to query display engine)"
       "|Unable to change power state from .*nvidia|nvidia-container-cli.*(?:timed out|unknown "
       "error)"
       R"(|SEC_FAULT lockdown detected|FSP (?:boot|fuse error check)[\w ]* failed)"
       R"(|Gpu marked for reset|Cannot initialize GSP firmware|unexpected WPR2 already up)"
       R"(|nvidia \S+ Unable to change power state|Rate limiting GSP RPC error)",
       kSummary, "gpu-start"},
      {"driver", F::OUT_OF_MEMORY, trace, "The driver could not allocate memory",
       "NV_ERR_NO_MEMORY", kMinor},
      {"monitor", F::GPU_LOST, hardware, "NVML cannot reach the GPU",
       "Unable to determine the device handle for GPU|GPU is lost|GPU_IS_LOST|NVMLError_GpuIsLost"
       R"(|GPU requires reset|NVML_ERROR_(?:RESET_REQUIRED|IRQ_ISSUE)|\| *ERR! +ERR! +ERR!)"
       R"(|(?:NVIDIA Corporation|3D controller).*\(rev ff\)|)" +
           field("GPU Recovery Action|Reset Required", "Reset|Reboot|Drain and Reset|Yes") +
           R"(|requires a reset to recover from a fault)"
           R"(|Recovery action: \d+ \((?:NODE_REBOOT|DRAIN_AND_RESET))",
       kSummary, "off-the-bus"},
      {"monitor", F::ECC, hardware, "A row of memory could not be remapped",
       field("Remapping Failure Occurred|SRAM Threshold Exceeded", "Yes") +
           "|row remapping failed|DCGM_FR_(?:ROW_REMAP_FAILURE|RETIRED_PAGES)"
           "|or more retired pages have been|excess of \\d+ retired pages"
           R"(|SRAM Threshold Count exceeded|exceeded uncorrectable row remap limit)",
       kForGood, "", look_up_xid(64).action},
      {"monitor", F::ECC, hardware, "Uncorrectable memory errors were counted",
       field(R"([SD]RAM Uncorrectable(?: Parity| SEC-DED)?|  Device Memory|  Register File)"
             R"(|  L[12] Cache)",
             kNotZero),
       kCounter},
      {"monitor", F::ECC, hardware, "Uncorrectable memory errors were counted",
       R"(Detected [1-9]\d* (?:volatile double-bit|ecc_dbe)|double-bit ECC error has occur)"
       "|NV_ERR_ECC_ERROR|had uncorrectable memory errors|had an uncontained error|together with a "
       "DBE"
       R"(|DCGM_FR_\w*(?:DBE|UNCONTAINED|UNCORRECTABLE)|ECC_DBE_VOL_TOTAL\{.*\} [1-9])"
       // The right-hand cell of nvidia-smi's table.
       R"(|[0-9a-f]:[0-9a-f]{2}\.0 +O(?:n|ff) \| +[1-9]\d* \|)"},
      {"monitor", F::ECC, hardware, "Bad memory stays in use until the next reset",
       field("(?:^|  |: )Pending(?: Page (?:Blacklist|Retirement))?", "Yes") +
           "|pending retired page has been|row remappings are pending|DCGM_FR_PENDING_"},
      {"monitor", F::ECC, hardware, "Many memory errors were corrected",
       R"(single-bit ECC error\(s\) detected|DCGM_FR_\w*SBE)", kMinor, "", look_up_xid(92).action},
      {"monitor", F::NVLINK, hardware, "An NVLink is down, or has errors",
       R"(NvLink (?:link |port )?\d+ is (?:currently )?down|NvLinks are up out of the expected)"
       R"(|Detected [1-9]\d* .*NvLink errors)"
       R"(|NvLink errors found occuring|DCGM_FR_NV(?:LINK|SWITCH))"
       "|NVLink: (?:fatal error detected|Failed to train)|NV_ERR_NVLINK_"
       R"(|(?:effective|symbol) BER \S+ exceeds|NVSwitch \d+'s NvLink \d+ is down)"
       R"(|Detected fatal NvSwitch SXID)"
       R"(|^ +(?:[UDX_] )*(?-i:U D|D U)(?: [UDX_])+ *$)"},
      {"monitor", F::NVLINK, hardware, "An NVLink had to repeat or recover",
       R"(Link \d+: (?:Replay|Recovery|CRC) Errors: [1-9])", kMinor},
      {"monitor", F::THERMAL, hardware, "The GPU is too hot, and slows down",
       field("[HS]W Thermal Slowdown", "Active") +
           "|due to thermal violation|thermal violations totaling|exceeded user-specified maximum"
           R"(|DCGM_FR_\w*(?:THERMAL|TEMP_VIOLATION)|_[hs]w_thermal_slowdown(?:: the|>Active))"
           "|GPU.*(?:thermal shutdown|(?:shut ?down|slowdown) due to (?:over)?(?:heat|temp))",
       kStopsNobody},
      {"monitor", F::THERMAL, hardware, "The hardware slows the GPU down, for heat or power",
       field("HW (?:Power Brake )?Slowdown", "Active") +
           R"(|Clocks are being throttled for GPU|Clocks event for GPU \d+ because of)"
           "|DCGM_FR_(?:THROTTLING|CLOCKS_EVENT)_VIOLATION",
       kStopsNobody},
      {"monitor", F::THERMAL, hardware, "The GPU was held at its power limit",
       "due to power violation", kMinor, "",
       "This is normal under load, unless the limit is too low."},
      {"monitor", F::CONFIGURATION, hardware, "The GPU's InfoROM is corrupt",
       "infoROM is corrupted|corrupt InfoROM has been|CORRUPTED_INFOROM", kMinor, "",
       "Reset the GPU. If it stays, tell its vendor."},
      {"monitor", F::CONFIGURATION, fault, "The NVIDIA driver cannot be reached",
       "couldn't communicate with the NVIDIA driver|Failed to initialize NVML"
       R"(|NVML_ERROR_(?:DRIVER_NOT_LOADED|LIBRARY_NOT_FOUND|NO_PERMISSION)|nvml error: driver not)"
       "|NVMLError_(?:DriverNotLoaded|LibraryNotFound)|^No devices were found"
       R"(|nvmlInit\w*\(\) failed|number of devices NVML returns is different)",
       kFollows, "no-driver"},
      {"monitor", F::VERSION_MISMATCH, fault, "The fabric manager's version is not the driver's",
       R"(fabric.?manager.* match with driver|fabric.?manager.*version mismatch)", 0, "",
       "Install nvidia-fabricmanager in exactly the driver's version, and hold both packages."},
      {"monitor", F::CONFIGURATION, fault, "The fabric manager does not run",
       R"(fabric.?manager\S* .*(?:failed|FAILURE|not (?:running|started)))"
       R"(|GPU \d+: Fabric State is (?:Not Started|In Progress|Fail)|Fabric Manager \(Cluster UUID)"
       R"(|failed to (?:acquire required privileges to access|query) NVSwitch)"
       R"(|request to query NVSwitch.*failed)"
       R"(|fabric manager config file|nv-fabricmanager\S* .*(?:error|invalid|mismatch|exiting))",
       0, "fabric-manager"},
      {"monitor", F::CONFIGURATION, fault, "The container was not given the GPUs",
       "nvidia-container-cli.* error: |NVIDIA Driver was not detected|unresolvable CDI devices"
       R"(|(?:runtime name:|no runtime for) "?nvidia)",
       0, "container"},
  };
}

}  // namespace

std::vector<Rule> hardware_rules() {
  std::vector<Rule> events;
  for (const XidRule& event : xid_catalogue()) events.push_back(from_catalogue(event));
  return join_rules({kernel_rules(), events, monitor_rules()});
}

}  // namespace shakedown
