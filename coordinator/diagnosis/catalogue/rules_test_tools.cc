// What dcgmi diag, nccl-tests, gpu-burn and CUDA's samples say of their tests.

#include <fmt/format.h>

#include "coordinator/diagnosis/catalogue/rules.h"

namespace shakedown {
namespace {

using enum Tier;

// A failed test in dcgmi's table, whose kind holds if no row under it gives a reason.
Rule result(F::Kind kind, const char* meaning, std::string_view tests,
            std::string_view topic = "") {
  return {"monitor",
          kind,
          vague,
          meaning,
          fmt::format(R"(\| (?:{}) +\| (?-i:Fail)\b)", tests),
          kResult | kSummary | kStopsNobody,
          topic};
}

}  // namespace

std::vector<Rule> test_tool_rules() {
  return {
      {"monitor", F::SILENT_CORRUPTION, hardware, "A test read wrong values from the GPU",
       R"(Found [1-9]\d* (?:faulty|NaN-value) memory elements|A memory mismatch was detected)"
       R"(|miscompare failure in the L1|DCGM_FR_(?:FAULTY_MEMORY|MEMORY_MISMATCH|L1TAG_MISCOMPARE))"
       R"(|GPU \d+: FAULTY)"
       R"(|proc'd: .*errors: .*\d +\(WARNING!\))",
       kStopsNobody},
      {"monitor", F::COLLECTIVE_CORRUPTION, fault, "A test got wrong sums from a collective",
       R"(Out of bounds values : [1-9]\d* FAILED)"
       R"(|(?:float|half|double|int\d+|bfloat16) +\w+ +-?\d+(?:(?: +[\d.]+){3} +0)?)"
       R"((?: +[\d.]+){3} +[1-9]\d*(?:e\+\d+)?(?:\s|$))",
       kStopsNobody | kBlameless},
      {"monitor", F::PEER_TO_PEER, hardware, "A copy between two GPUs changed the data",
       "unsuccessfully (?:written to|wrote data) in a peer-to-peer test|DCGM_FR_BROKEN_P2P"
       R"(|Verification error @ element \d+)",
       kStopsNobody},
      {"monitor", F::PCIE, hardware, "A GPU's PCIe link is narrow or slow, or repeats its packets",
       R"(PCIe replays? (?:per minute|violation)|is running at PCI link (?:width|generation))"
       R"(|Detected [1-9]\d* pcie_replay|DCGM_FR_PCIE?_|pcie_replay\w* met or exceeded)",
       kStopsNobody, "pcie-narrow"},
      {"monitor", F::BELOW_EXPECTED, hardware, "A GPU's copies are slower than a test demands",
       R"(did not exceed minimum required bandwidth|exceeded maximum allowed latency)",
       kStopsNobody, "pcie-narrow"},
      {"monitor", F::BELOW_EXPECTED, hardware, "The GPU is slower than a test demands",
       R"(did not reach desired (?:stress level|power minimum)|only achieved a memory bandwidth)"
       R"(|for GPU \d+ which is below the threshold)",
       kStopsNobody},
      {"monitor", F::BELOW_EXPECTED, hardware, "A collective is far slower than it should be",
       R"(Avg bus bandwidth +: [\d.e+]+ FAILED)"
       R"(|^The best bus bandwidth is [\d.]+ GB/s, where)",
       kStopsNobody | kBlameless, "slow-collective"},
      {"monitor", F::OUT_OF_MEMORY, fault, "DCGM could not get the GPU's memory",
       R"(Couldn't allocate at least [\d.]+% of GPU memory)", kStopsNobody, "",
       "End the other processes on the GPU, and run the test again."},
      {"monitor", F::CONFIGURATION, fault, "DCGM could not do its work",
       R"(unable to establish a connection to the specified host)"
       R"(|Could not connect to the host engine)"
       R"(|Unable to complete diagnostic for|does not have permissions to create a file)"
       R"(|Couldn't find the nvvs)"
       R"(|could not be accessed directly|Cannot open library \S+: ')"
       R"(|Detected unsupported Cuda version)"
       R"(|Cannot load plugins|Unable to find a corresponding CUDA device)"
       R"(|Could not read package diag config|Host engine connection invalid)"
       R"(|Host engine is running as non-root|serviced by a module of DCGM that is not)"
       R"(|Error watching fields)"
       R"(|third-party Profiling module returned|Error starting nv-hostengine)"
       R"(|MIG configuration is incompatible with the diag|GPU is not supported by DCGM)"
       R"(|DCGM library could not be)"
       R"(|NVVS binary was not found|Profiling is not supported for this)",
       kSummary, "dcgm"},
      {"monitor", F::CONFIGURATION, vague, "DCGM objects to the host's set-up",
       R"(Found driver on the (?:deny|black)list)"
       R"(|Persistence mode for GPU \d+ is (?:currently )?dis)"
       "|processes with graphics contexts open|Enforced power limit on GPU .* too low"
       R"(|Found CUDA performance-limiting environment)",
       kMinor},
      result(F::CONFIGURATION, "DCGM failed the host's software",
             "software|(?:Deny|Black)list|[\\w ]+ Library|Permissions[\\w ]+|Persistence "
             "Mode|Environment Variables|Graphics Processes|Inforom|Fabric Manager|Context Create",
             "dcgm"),
      result(F::ECC, "DCGM failed the GPU's memory",
             "(?:GPU )?Memory|Memtest|Page Retirement[\\w /]*|SRAM Threshold Count"),
      result(F::PCIE, "DCGM failed the GPU's links", "PCIe|nvbandwidth", "pcie-narrow"),
      result(F::BELOW_EXPECTED, "DCGM failed the GPU's speed or power",
             "(?:Targeted|SM)[ _](?:Stress|Power|Perf\\w*)|Memory[ _]Bandwidth"),
      result(F::SILENT_CORRUPTION, "DCGM failed the GPU under load",
             "Diagnostic|Pulse[ _]Test|EUD(?: Test)?", "dcgm-load"),
      {"monitor", F::UNCLASSIFIED, unread,
       "NVLinks that are all down, as they also are on cards without a bridge",
       R"(links are inActive|^ +(?-i:D(?: D){3,}) *$)"},
      {"monitor", F::UNCLASSIFIED, unread, "a failed test of DCGM",
       R"(\| (?-i:Fail)\b|GPU ?\d+: (?-i:Fail)\b)"
       R"(|"status" ?: ?"Fail|Health +\| +(?:Failure|Warning))"
       R"(|Overall Health: +Failure|(?-i:DCGM_FR_[A-NP-Z]|NVML_ERROR_|\bERR! ))",
       kSummary},
  };
}

}  // namespace shakedown
