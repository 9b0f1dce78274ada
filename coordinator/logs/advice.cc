#include "coordinator/logs/advice.h"

namespace shakedown::logs {
namespace {

using F = pb::Finding;

constexpr std::string_view kStress = "shakedown run memory gemm resnet50 --duration 2m";
constexpr std::string_view kQuick = "shakedown run quick";
constexpr std::string_view kLinks = "shakedown run collective --duration 2m";
constexpr std::string_view kClears = "If it passes, the fault is likely in the program.";
constexpr std::string_view kNames = "It names the device at fault, if the fault returns.";
constexpr std::string_view kTraces =
    "It traces a bad link or host. If it passes, the fault is likely in the program.";
constexpr std::string_view kBlocking =
    "Run the program with CUDA_LAUNCH_BLOCKING=1, so that the traceback shows the kernel that "
    "failed.";

Advice of_a_model(Advice advice) {
  advice.needs_model = true;
  return advice;
}

Advice of_all_hosts(Advice advice) {
  advice.needs_all_hosts = true;
  return advice;
}

}  // namespace

Advice advice_for(F::Kind kind) {
  switch (kind) {
    case F::MISALIGNED_ACCESS:
      return of_a_model(
          {F::UNKNOWN,
           F::RETEST,
           {{F::WORKLOAD, "A view at an odd offset reaches a kernel that loads whole vectors."},
            {F::DATA_PARALLEL,
             "DataParallel packs parameters without padding, so that an odd-sized one leaves the "
             "next unaligned on every replica but the first."},
            {F::LIBRARY, "A library chose a kernel that needs more alignment than it checked."}},
           kBlocking,
           "shakedown run dataparallel-misaligned dataparallel-aligned --replicas 2",
           "If only the first fails, this cuDNN faults on unaligned parameters."});
    case F::ILLEGAL_ACCESS:
      return of_a_model(
          {F::UNKNOWN,
           F::RETEST,
           {{F::WORKLOAD, "A kernel got a bad index, a freed tensor, or one of 2^31 elements."},
            {F::LIBRARY, "A library or an extension reads out of bounds at this shape."},
            {F::DEVICE, "The GPU corrupts addresses."}},
           kBlocking,
           kStress,
           kClears});
    case F::DEVICE_ASSERT:
      return {
          F::WORKLOAD,
          F::FIX_MODEL,
          {{F::WORKLOAD, "A token id, class label or index is out of range, or a value is NaN."},
           {F::DEVICE, "The GPU corrupted an index."}},
          "Check ids and labels against the sizes of the embeddings and the output. The same "
          "batch on the CPU gives a plain error.",
          kQuick,
          kClears};
    case F::LAUNCH_TIMEOUT:
      return {F::ENVIRONMENT,
              F::FIX_CONFIG,
              {{F::ENVIRONMENT, "The GPU drives a display, whose watchdog ends long kernels."},
               {F::DEVICE, "The GPU is too hot, or stalls."},
               {F::WORKLOAD, "A kernel never ends."}},
              "Use a GPU that drives no display, and check its cooling.",
              "shakedown run lstm-long gemm --duration 2m",
              "It reports a display's watchdog, the temperature and any slowdown."};
    case F::OUT_OF_MEMORY:
      return of_a_model(
          {F::UNKNOWN,
           F::FIX_CONFIG,
           {{F::WORKLOAD, "The model and its batch need more memory than there is."},
            {F::ENVIRONMENT, "Another process holds the memory, or several ranks share a device."}},
           "Lower the batch, or free the device; nvidia-smi shows who holds it.",
           "shakedown run memory",
           "It reports other processes on each GPU, and tests what is free."});
    case F::UNSUPPORTED_SHAPE:
      return of_a_model(
          {F::UNKNOWN,
           F::FIX_MODEL,
           {{F::WORKLOAD,
             "A batch or tensor is beyond a kernel's limits, or has a layout, "
             "alignment or type that it lacks."},
            {F::LIBRARY, "This version of the library has no kernel for it."}},
           "Try a smaller batch, contiguous and aligned tensors, or another precision.",
           "shakedown run cnn --sweep train.batch=1,256,65536 --steps 3",
           "It shows at which sizes these libraries fail."});
    case F::VERSION_MISMATCH:
      return {F::ENVIRONMENT,
              F::FIX_CONFIG,
              {{F::ENVIRONMENT,
                "The driver, the libraries and the GPU were not made for each "
                "other, or another copy of a library is found first."}},
              "Install versions that suit each other, and check LD_LIBRARY_PATH.",
              kQuick,
              "It compares the driver, the GPU, CUDA, cuDNN and NCCL. Add --libs-from and the "
              "job's Python to check that one's libraries."};
    case F::CONFIGURATION:
      return {F::ENVIRONMENT,
              F::FIX_CONFIG,
              {{F::ENVIRONMENT, "The host, the container or the launch is set up wrongly."}},
              "Correct what the error names.",
              kQuick,
              "In the job's own environment, it shows whether GPUs, libraries and NCCL work."};
    case F::COLLECTIVE_TIMEOUT:
      return of_all_hosts(
          {F::UNKNOWN,
           F::RETEST,
           {{F::WORKLOAD,
             "A rank never came: it is stuck, slow or dead, or it took another "
             "path through the program."},
            {F::LINK, "A link or a peer-to-peer path loses the data."},
            {F::DEVICE, "A GPU hangs."}},
           "Read the logs of the ranks that reported nothing, and every host's dmesg.",
           kLinks,
           kTraces});
    case F::COLLECTIVE_MISMATCH:
      return of_all_hosts({F::WORKLOAD,
                           F::FIX_MODEL,
                           {{F::WORKLOAD, "The ranks' data, models or branches differ."},
                            {F::ENVIRONMENT, "The hosts have different code or NCCL settings."}},
                           "Make every rank call the same collectives with the same shapes; "
                           "TORCH_DISTRIBUTED_DEBUG=DETAIL checks each call.",
                           kLinks,
                           kClears});
    case F::NETWORK:
      return of_all_hosts(
          {F::UNKNOWN,
           F::RETEST,
           {{F::LINK, "A cable, port, switch or adapter between the hosts fails."},
            {F::WORKLOAD, "The process at the other end had ended, for a reason in its own log."},
            {F::ENVIRONMENT, "A firewall, or the wrong interface or GID, blocks the traffic."}},
           "Read the log of the other end, and check both ends' ports and counters.",
           kLinks,
           kTraces});
    case F::COLLECTIVE_CORRUPTION:
      return of_all_hosts({F::UNKNOWN,
                           F::RETEST,
                           {{F::LINK, "A link or a peer-to-peer path changes the data."},
                            {F::DEVICE, "A GPU computes wrongly."}},
                           "Run no jobs on these hosts until it is traced.",
                           kLinks,
                           kNames});
    case F::PEER_TO_PEER:
      return {F::UNKNOWN,
              F::FIX_CONFIG,
              {{F::ENVIRONMENT, "The IOMMU, ACS or a container keeps the GPUs from each other."},
               {F::LINK, "A PCIe slot, riser or switch is bad."}},
              "Check the IOMMU and ACS settings. Until then, set NCCL_P2P_DISABLE=1.",
              "shakedown run copy collective",
              "It checks every direct copy between two GPUs."};
    case F::ECC:
      return {F::DEVICE,
              F::RESET,
              {{F::DEVICE, "The GPU's memory has bad cells."}},
              "Drain the GPU and reset it. If the errors return, have it replaced.",
              "shakedown run memory --duration 10m",
              "It tests the memory, and reads the ECC counters and row remaps."};
    case F::NVLINK:
      return {F::LINK,
              F::RESET,
              {{F::LINK, "An NVLink, its bridge or an NVSwitch fails."},
               {F::DEVICE, "The GPU at the link's other end has failed."}},
              "Reset the GPUs of this host. If it returns, have the NVLink hardware serviced.",
              "shakedown run copy collective --duration 5m",
              "It loads every link, and reads their states and counters."};
    case F::GPU_LOST:
      return {F::DEVICE,
              F::RESET,
              {{F::DEVICE, "The GPU, its power supply or its cooling fails."},
               {F::LINK, "Its PCIe slot or riser is bad."},
               {F::ENVIRONMENT, "The driver or the firmware has a bug."}},
              "Reset the GPU or reboot the host. If it returns, have the GPU serviced.",
              "shakedown run burn-in --duration 20m",
              "After the reset, it shows whether the GPU stays under full and pulsed load."};
    case F::THERMAL:
      return {F::DEVICE,
              F::RETEST,
              {{F::DEVICE, "Its fan, heat sink or power supply fails."},
               {F::ENVIRONMENT, "The air that it gets is too little or too warm."}},
              "Check its fans, its heat sink, the air that it gets, and its power cables.",
              "shakedown run gemm --duration 10m",
              "It heats every GPU, and compares their temperatures, slowdowns and speeds."};
    case F::SILENT_CORRUPTION:
      return {F::DEVICE,
              F::RETEST,
              {{F::DEVICE, "The GPU's memory or arithmetic is bad."}},
              "Take the GPU out of service until it has passed a long test.",
              kStress,
              kNames};
    case F::STRAGGLER:
      return {F::UNKNOWN,
              F::RETEST,
              {{F::DEVICE, "The GPU is held back by heat or power."},
               {F::LINK, "Its PCIe link is narrow."},
               {F::ENVIRONMENT, "Another process uses it."}},
              "Check its clocks, its power limit and its PCIe link.",
              "shakedown run gemm memory copy",
              "It compares each GPU's speed with the others'."};
    case F::BELOW_EXPECTED:
      return {F::UNKNOWN,
              F::RETEST,
              {{F::ENVIRONMENT, "A power limit, a locked clock or a BIOS setting holds it back."},
               {F::DEVICE, "The GPU is too hot."},
               {F::LINK, "A link is narrow or slow."}},
              "Check the power limit, the clocks, the cooling and the links.",
              "shakedown run gemm memory copy collective",
              "It holds each speed against what the hardware allows."};
    case F::PCIE:
      return {F::LINK,
              F::RETEST,
              {{F::LINK, "A PCIe slot, riser or switch is bad, or a card is badly seated."},
               {F::ENVIRONMENT, "The BIOS limits the slot's lanes or generation."}},
              "Check how the card and its riser are seated, and the slot's settings in the BIOS.",
              "shakedown run copy --duration 2m",
              "It loads each PCIe link, and reads its width, its generation and its errors."};
    case F::HANG:
      return {F::UNKNOWN,
              F::RETEST,
              {{F::WORKLOAD, "A thread holds Python's lock, or waits in a CUDA call."},
               {F::DEVICE, "A GPU hangs."}},
              "Take the process's stacks (py-spy dump), and read the host's dmesg.",
              kStress,
              kClears};
    case F::WORKER_LOST:
      return {F::UNKNOWN,
              F::RETEST,
              {{F::DEVICE, "The host crashed or lost power."}, {F::LINK, "Its network failed."}},
              "Check that the host is up, and read its kernel log.",
              "shakedown run acceptance",
              "It shows whether the host stays up under load."};
    case F::CRASH:
      return {F::UNKNOWN,
              F::RETEST,
              {{F::WORKLOAD, "The program or an extension has a bug."},
               {F::ENVIRONMENT, "The process was killed, as when its host runs out of memory."}},
              "Read that rank's own log, and its host's dmesg.",
              kQuick,
              kClears};
    default:
      return of_a_model(
          {F::UNKNOWN,
           F::RETEST,
           {{F::WORKLOAD, "An earlier kernel failed, or the call got bad arguments."},
            {F::ENVIRONMENT, "The GPU's memory was nearly full, or the libraries do not fit it."},
            {F::LIBRARY, "The library has a bug at this shape."},
            {F::DEVICE, "The GPU is failing."}},
           "Run the program with CUDA_LAUNCH_BLOCKING=1 and a smaller batch, and look for an Xid "
           "in dmesg.",
           "shakedown run cases --replicas 2",
           "It runs the known failures of this kind, and checks the versions and the GPUs."});
  }
}

}  // namespace shakedown::logs
