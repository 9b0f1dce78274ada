#include "coordinator/diagnosis/findings/finding_kinds.h"

#include <algorithm>
#include <array>
#include <ranges>

namespace shakedown {
namespace {

using enum FindingKind::Trait;

constexpr const char* kNarrowDown =
    "Run again with the same --seed, with more devices and with time for experiments "
    "(--diagnose-for), to find the cause.";
constexpr const char* kRunAgain = "Run again with the same --seed, to see whether it comes back.";
constexpr const char* kCompare = "Compare its clocks, temperature and links with those of others.";

constexpr auto kFindingKinds = std::to_array<FindingKind>({
    {F::UNCLASSIFIED, 0, F::UNKNOWN, F::RETEST, "An error of an unknown kind", kRunAgain},
    {F::SILENT_CORRUPTION, kVoted | kFindWorkaround, F::UNKNOWN, F::RETEST, "Silent corruption",
     kRunAgain},
    {F::COLLECTIVE_CORRUPTION, kVoted | kCollective, F::UNKNOWN, F::RETEST, "A wrong sum",
     kRunAgain},
    {F::WRONG_RESULT, kFindCause | kFindWorkaround, F::UNKNOWN, F::RETEST, "A wrong result",
     kNarrowDown},
    {F::HANG, kFindCause, F::UNKNOWN, F::RETEST, "A process made no progress",
     "Read the host's kernel log (dmesg) for Xid events, and run again."},
    {F::CRASH, kFindCause, F::UNKNOWN, F::RETEST, "A replica crashed",
     "Read the replica's log and the kernel log (dmesg), and run again."},
    {F::WORKER_LOST, kWholeHost, F::UNKNOWN, F::RETEST, "A worker was lost",
     "Check that the host is up and reachable, and read its kernel log."},
    {F::STRAGGLER, kSpeed, F::UNKNOWN, F::RETEST, "A device is slower than the others", kCompare},
    {F::MISALIGNED_ACCESS, kFindCause, F::UNKNOWN, F::RETEST, "Misaligned address", kNarrowDown},
    {F::ILLEGAL_ACCESS, kFindCause, F::UNKNOWN, F::RETEST, "Illegal memory access", kNarrowDown},
    {F::OUT_OF_MEMORY, kFindCause, F::UNKNOWN, F::FIX_CONFIG, "Out of memory",
     "Free the device, or lower train.batch or a size with --set; `shakedown check` prints what a "
     "workload needs."},
    {F::VERSION_MISMATCH, 0, F::ENVIRONMENT, F::FIX_CONFIG, "Versions that do not fit together",
     "Install an NVIDIA driver, CUDA, cuDNN and NCCL that suit each other and the GPU."},
    {F::DEVICE_ASSERT, kFindCause, F::UNKNOWN, F::RETEST, "A failed assertion on the device",
     kNarrowDown},
    {F::LAUNCH_TIMEOUT, 0, F::ENVIRONMENT, F::FIX_CONFIG, "A kernel timed out",
     "Use a GPU that drives no display."},
    {F::UNSUPPORTED_SHAPE, kFindCause, F::UNKNOWN, F::FIX_MODEL, "An unsupported shape",
     "Try a smaller train.batch, another layout or precision, or --set train.engine=native."},
    {F::LIBRARY_EXECUTION, kFindCause, F::UNKNOWN, F::RETEST, "A library call failed", kNarrowDown},
    {F::COLLECTIVE_TIMEOUT, kCollective, F::UNKNOWN, F::RETEST, "A collective timed out",
     "Every device did its part, so data did not arrive. Check the network between the replicas; "
     "for NCCL, run again with NCCL_DEBUG=INFO and read the logs."},
    {F::COLLECTIVE_MISMATCH, 0, F::UNKNOWN, F::RETEST, "The ranks ran different collectives",
     kRunAgain},
    {F::NETWORK, kCollective | kWholeHost, F::LINK, F::RETEST, "The replicas' connection failed",
     "Check the network between the hosts; for NCCL, run again with NCCL_DEBUG=INFO and read the "
     "logs."},
    {F::PEER_TO_PEER, 0, F::UNKNOWN, F::RETEST, "One GPU cannot reach another's memory",
     "Check nvidia-smi topo -p2p r, and the host's IOMMU and ACS settings."},
    {F::CONFIGURATION, 0, F::ENVIRONMENT, F::FIX_CONFIG, "A device or library that cannot be used",
     "Correct what the error names. To test the CPU alone, give --backend cpu."},
    {F::ECC, kHardware, F::DEVICE, F::RESET, "An uncorrectable memory error",
     "Reset the GPU and run again."},
    {F::NVLINK, kHardware, F::LINK, F::RESET, "An uncorrectable NVLink error",
     "Reset the GPUs and run again."},
    {F::GPU_LOST, 0, F::DEVICE, F::RESET, "A GPU was lost", "Reboot the host and run again."},
    {F::THERMAL, kSlowsDown, F::DEVICE, F::RETEST, "A GPU is too hot", "Check its cooling."},
    {F::PCIE, kSlowsDown, F::LINK, F::RETEST, "A PCIe link is faulty", "Check the card's slot."},
    {F::BELOW_EXPECTED, kSpeed, F::UNKNOWN, F::RETEST, "A speed is lower than expected", kCompare},
    {F::REPLICA_DRIFT, 0, F::UNKNOWN, F::RETEST, "The replicas' weights differ", kRunAgain},
    {F::NOT_FINITE, 0, F::UNKNOWN, F::RETEST, "A value is NaN or infinite", kRunAgain},
});

static_assert(std::ranges::equal(kFindingKinds, std::views::iota(0, F::Kind_ARRAYSIZE), {},
                                 &FindingKind::kind),
              "Each Finding.Kind of report.proto needs a row here, in the order of their numbers.");

}  // namespace

const FindingKind& about(F::Kind kind) {
  return kFindingKinds.at(F::Kind_IsValid(kind) ? kind : F::UNCLASSIFIED);
}

}  // namespace shakedown
