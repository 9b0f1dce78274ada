// The errors of NCCL, InfiniBand, Gloo and PyTorch's process groups; of the loader and the
// launchers; and the signs of a failure that no other rule reads.

#include <fmt/format.h>

#include "coordinator/diagnosis/rules.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using F = pb::Finding;
using enum Tier;

// A work completion of libibverbs, as NCCL's versions print it.
std::string completion(std::string_view statuses) {
  return fmt::format(R"(Got completion (?:from peer (?P<peer>[\w.:%-]+)\S* )?with )"
                     R"((?:error |status=(?:\w+\()?)(?:{})\b)",
                     statuses);
}

constexpr const char* kGpuLibrary = R"(lib(?:cu|nccl|nv|torch_cuda|c10_cuda)[\w.-]*)";

Rule out_of_descriptors(std::string_view library, std::string_view before) {
  return {library,
          F::CONFIGURATION,
          fault,
          "A process has run out of file descriptors",
          fmt::format("(?:{}).*(?-i:Too many open files)", before),
          0,
          "Raise the hard limit on open files: ulimit -Hn, srun --propagate=NONE, or docker's "
          "--ulimit nofile."};
}

std::vector<Rule> set_up_rules() {
  return {
      {"nccl", F::UNCLASSIFIED, harmless, "",
       R"(NCCL WARN .*(?:Failed to open libibverbs|Got non-fatal async event|GID table changed)"
       R"(|Got async event ?: (?:GID|client rereg|port active|LID|SM |P_Key|communication est))"
       R"(|is being ignored|Ignoring |maximum allowed, setting|deprecated|No plugin found)"
       R"(|Missing "iommu=pt"|NUMA auto balancing|NET/OFI (?:Only EFA|aws-ofi-nccl init)))"
       R"(|socket.cpp.*(?:cannot be initialized|failed to connect to|cannot be retrieved))"
       R"(.*(?:errno: 97|err=-3))"},
      {"nccl", F::OUT_OF_MEMORY, fault, "NCCL could not allocate memory",
       R"(nccl\w+Error.*out of memory|Failed to CUDA (?:calloc|malloc|host alloc))"},
      out_of_descriptors("nccl", R"(NCCL WARN|nccl\w+Error)"),
      out_of_descriptors("gloo", "gloo|Error: "),
      {"nccl", F::CONFIGURATION, fault, "Shared memory (/dev/shm) is too small, or cannot be used",
       "posix_fallocate failed|Error while (?:creating|attaching to) shared memory segment"
       R"(|failed to extend /dev/shm|Call to shm_open failed)",
       0, "Give the container more: --shm-size=1g, or an emptyDir in memory at /dev/shm."},
      {"framework", F::CONFIGURATION, fault, "The data loader ran out of shared memory",
       R"(insufficient shared memory \(shm\)|DataLoader worker .* killed by signal: Bus error)"
       "|unable to write to file </torch_|unable to allocate shared memory",
       0, "No GPU failed. Give the container more /dev/shm (--shm-size), or use fewer workers."},
      {"nccl", F::CONFIGURATION, fault, "Two ranks use one GPU",
       "Duplicate GPU detected|Multiple Ranks are using the same GPU", kBlameless,
       "Select each rank's GPU by its local rank before the first collective."},
      {"nccl", F::CONFIGURATION, fault, "Memory cannot be registered with the network adapter",
       R"(Call to ibv_(?:reg_\w*mr\w*|create_[cq][qp]) failed|ibv_reg_mr.*Cannot allocate memory)"
       "|NET/OFI .*Unable to register memory.*Cannot allocate memory",
       0,
       "Lift the limit on locked memory: ulimit -l unlimited, srun --propagate=NONE, or docker's "
       "--ulimit memlock=-1. If there is none, load nvidia-peermem."},
      {"nccl", F::CONFIGURATION, fault, "NVLink between hosts has no IMEX channel",
       R"(MNNVL \(cliqueSize \d+\) is available but not (?:working|supported))", 0,
       "Start nvidia-imex on every host (nvidia-imex-ctl -N shows it), and give the job a channel "
       "in "
       "/dev/nvidia-caps-imex-channels: in Kubernetes, a ComputeDomain's claim. "
       "NCCL_MNNVL_ENABLE=0 goes on without those links."},
      {"nccl", F::CONFIGURATION, fault, "NCCL goes on without a network adapter",
       "NET/IB : Unable to (?:open|query) (?:device|port)|Call to ibv_open_device failed", kMinor,
       "If the job should use it, give it the adapter's files in /dev/infiniband."},
      {"nccl", F::CONFIGURATION, fault, "No network interface can be used",
       "no socket interface found|NET/Socket : (?:no interface|No usable listening)"
       "|WARN NET/IB : No IP interface|Unable to find (?:address|interf"
       R"(ace) for|Error: network \w+ not found)"
       R"(|NET/IB : .*incompatible (?:devices|with the local))",
       0, "Set NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and NCCL_IB_HCA to what every host has."},
      {"nccl", F::CONFIGURATION, fault, "The ranks' numbers or their count do not agree",
       R"(ranks has already checked in|Invalid rank requested|Bootstrap Root : mismatch in)"
       R"(|environment variable \w+ expected, but not set)",
       kBlameless, "Check the ranks and the world size that the launcher gives each host."},
      {"framework", F::CONFIGURATION, fault, "The rendezvous port is taken",
       "server socket has failed to listen|Error: .*Address already in use|EADDRINUSE", 0,
       "End the earlier job, or choose another MASTER_PORT."},
      {"nccl", F::CONFIGURATION, fault, "NCCL's topology or settings leave it no way",
       "NCCL WARN .*(?:XML |TOPO/NET|Could not find (?:any local path|NIC|NET|real path)|No "
       "transport found|No path computed|no algorithm/protocol|Invalid "
       "(?:config|NCCL_)|Unrecognized \\w+ token|Failed to initialize any NET|has no transport "
       "for)",
       kBlameless,
       "Unset the NCCL_ variables that the job does not need, and let a container see /sys."},
      {"nccl", F::VERSION_MISMATCH, fault, "The ranks' NCCLs, or NCCL and the driver, do not match",
       R"(Mismatched NCCL version detected|CUDA Driver version found is \d+. Minimum)"
       R"(|socketFinalizeAccept: wrong type)"
       R"(|plugin has incompatible version|WARN .* requires CUDA driver)",
       kBlameless},
      {"nccl", F::NVLINK, fault, "NCCL cannot use NVLink as the topology promises",
       "Failed to bind NVLink SHARP|WARN P2P is disabled between NVLINK connected", kBlameless,
       "Restart the fabric manager and reset the GPUs. NCCL_NVLS_ENABLE=0 may get the job going."},
      {"nccl", F::PEER_TO_PEER, fault, "NCCL cannot map another GPU's memory",
       R"(WARN (?:failed to open CUDA IPC handle|cudaIpc\w+ failed))", kBlameless},
      {"process", F::VERSION_MISMATCH, fault, "A library lacks a symbol or a version",
       R"(symbol lookup error|not found \(required by|Cannot load symbol|Error: .*undefined symbol)"
       R"(|: undefined symbol: (?:nccl|cu|__nv)|version lib\S+ not defined in file)"},
      {"process", F::CONFIGURATION, fault, "A library cannot be loaded",
       fmt::format(
           "error while loading shared libraries|Could not load library|Unable to load any "
           "of|Error: {0}: cannot open shared object|Could not locate cudnn"
           "|Couldn't open CUDA library|libdevice not found at|Error: .*{0} (?:is )?not found",
           kGpuLibrary),
       0, "Install it, or add its folder to LD_LIBRARY_PATH."},
      {"process", F::ILLEGAL_ACCESS, fault, "Illegal memory access", kIllegalAccessWords},
      {"system", F::MISALIGNED_ACCESS, fault, "Misaligned address", kMisalignedStatus},
      {"system", F::OUT_OF_MEMORY, fault, "The host is out of memory",
       R"(^ENOMEM\b|out of memory: Kill(?:ed)? process \d+ \((?:python|pt_|torch|ray|shakedown))"
       R"(|Detected \d+ oom.kill event|(?-i:OOMKilled)(?:\s|$)|task \d+: Out Of Memory)"
       "|DefaultCPUAllocator: (?:can't allocate|not enough) memory|Exceeded job memory limit"
       "|killed due to the node running low on memory|WARN Failed to malloc",
       0, "Ask for more of the host's memory, or load less into it (fewer data loader workers)."},
      {"system", F::OUT_OF_MEMORY, fault, "The kernel killed a process for its memory",
       R"(out of memory: Kill(?:ed)? process \d+)", kMinor, "See whether it belonged to the job."},
  };
}

std::vector<Rule> collective_rules() {
  return {
      {"framework", F::COLLECTIVE_MISMATCH, fault, "The ranks ran different collectives",
       R"(Detected mismatch between collectives on ranks(?:\. Rank (?P<rank>\d+))?)"
       R"(|Mismatch(?:ed)? (?:\w+ ){1,2}(?:tensor shapes|data types|collective operations):)"
       R"(|op.preamble.length <= op.nbytes|message truncated : receiv|collective mismatch error)",
       kBlameless},
      {"framework", F::COLLECTIVE_MISMATCH, fault, "The ranks have different models",
       "DDP expects same model across all ranks|appears not to match (?:sizes|strides) of the same "
       "param|Forward order differs across ranks",
       kBlameless},
      {"framework", F::COLLECTIVE_TIMEOUT, link, "Ranks did not come to a collective",
       R"((?:Ranks? |\[)(?P<culprits>\d[\d, ]*)\]? (?:failed to pass monitoredBarrier)"
       R"(|finished collective #\d+, but didn't join))"
       R"(|\[missing ranks: (?P<culprits2>\d[\d, ]*)\])"},
      {"nccl", F::NETWORK, link, "InfiniBand gave up after its retries",
       completion("12|13") + "|IBV_WC_(?:RNR_)?RETRY_EXC_ERR|transport retry counter exceeded"},
      {"nccl", F::NETWORK, link, "An InfiniBand transfer failed",
       completion(R"([1-46-9]|1[014-9]|2\d)") +
           "|IBV_WC_(?:LOC|REM|FATAL|GENERAL|RESP|BAD)|Got CQE with error"
           R"(|UCX +ERROR.*(?:Transport retry count)"
           R"(|Endpoint timeout)|Transport retry count exceeded on)"
           R"(|NET/OFI .*completed with error|Call to ibv_\w+ failed)"},
      {"nccl", F::NETWORK, link, "An InfiniBand port or adapter failed",
       "NET/IB ?: .*(?:async fatal event|async event ?: (?:port error|[a-z "
       "]*(?:fatal|catastrophic)))"
       "|communicator encountered a fatal error"},
      {"nccl", F::NETWORK, link, "A peer cannot be reached",
       R"((?:NCCL WARN|gloo|socket\w*Connect).*(?:No route to host|Network is unreachable)"
       R"(|Connection timed out))"},
      {"framework", F::COLLECTIVE_TIMEOUT, witness, "A collective timed out",
       R"(Watchdog caught collective operation timeout|ran for \d+ milliseconds before timing out)"
       R"(|Timed out waiting \d+ms for (?:recv|send) operation|Operation timed out after \d+)"
       R"(|timed out in monitoredBarrier|NCCL (?:operation |communication )?timeout (?:in|after))"
       R"(|waiting for remainder of ranks| and may be stuck|Termination timeout for `)"},
      {"framework", F::HANG, witness, "NCCL's watchdog is stuck in a CUDA call",
       "watchdog got stuck for|Heartbeat monitor timed out"},
      {"framework", F::COLLECTIVE_TIMEOUT, witness, "Not all ranks came to the rendezvous",
       R"(Timed out (?:initializing process group|after \d+ seconds waiting for clients))"
       R"(|RendezvousTimeoutError|Error: (?:Socket Timeout|wait timeout after))"
       R"(|got error: (?:Socket Timeout|wait timeout))"},
      {"nccl", F::NETWORK, witness, "A connection to a peer could not be made",
       R"((?:NCCL WARN|gloo|socket\w*Connect).*(?:connect to (?P<peer>[\w.:%-]+)\S* (?:failed|ret))"
       R"(|Connection refused)|connectFullMesh failed|client socket has timed out after)"
       "|client socket has failed to connect to any"
       "|RendezvousConnectionError|Error: connect\\(\\) timed out"},
      {"nccl", F::NETWORK, witness, "A peer's connection was lost",
       R"(Connection closed by (?:remote )?peer(?: \[?(?P<peer>[\w.:%-]+))?)"
       R"(|(?:NCCL|gloo|c10d|TCPStore|socket\w+:|RuntimeError|DistNetworkError).*)"
       R"((?:Connection reset by peer|Broken pipe|Software caused connection abort))"
       "|ncclRemoteError|remote process exited or there was a network error|Socket unexpectedly"
       "|failed to recv, got 0 bytes|NET/Socket : socket progress error"
       "|peer process has unexpectedly disconnected|Socket recv failed while polling"},
      {"nccl", F::NETWORK, wrapper, "A transfer was flushed after an earlier error",
       completion("5") + "|IBV_WC_WR_FLUSH_ERR"},
      {"framework", F::COLLECTIVE_TIMEOUT, wrapper, "A rank heard of a collective's time-out",
       R"(Timeout at NCCL work|(?:timeout\)|failure) detected by watchdog at work)"
       "|dump signal (?:due to a collective timeout|from another rank)|Received a global timeout"},
      {"framework", F::COLLECTIVE_TIMEOUT, wrapper, "A collective failed or timed out",
       "Some NCCL operations have failed or timed out", kSummary},
      {"nccl", F::CONFIGURATION, wrapper, "NCCL was used wrongly",
       "ncclInvalid(?:Usage|Argument)|NCCL (?:error|failure).*invalid (?:usage|argument)", 0,
       "Run with NCCL_DEBUG=WARN, which prints the reason."},
      {"nccl", F::LIBRARY_EXECUTION, wrapper, "A CUDA call failed inside NCCL",
       "ncclUnhandledCudaError|unhandled cuda error", 0,
       "Run with NCCL_DEBUG=WARN, which prints the reason."},
      {"nccl", F::NETWORK, wrapper, "NCCL's transport failed",
       R"((?-i:WARN) (?:(?:nccl(?:Os)?)?Socket|Net ?:)"
       R"(|NET/(?:IB|Socket|OFI|UCX)|Proxy Call|ncclProxy)"
       R"(|Bootstrap|UDS|Call to (?:recv|send|connect|accept|bind)).*(?:fail|error|wrong|unable))",
       0, "Run with NCCL_DEBUG=INFO, and read the lines before this one on every rank."},
      {"nccl", F::NETWORK, wrapper, "A system call failed inside NCCL",
       "ncclSystemError|unhandled system error", 0,
       "Run with NCCL_DEBUG=WARN, which prints the reason."},
      {"nccl", F::LIBRARY_EXECUTION, wrapper, "A check failed inside NCCL",
       "ncclInternalError|NCCL (?:error|failure).*internal error", 0,
       "Run with NCCL_DEBUG=WARN, which prints the reason."},
  };
}

std::vector<Rule> ending_rules() {
  return {
      {"launcher", F::CRASH, death, "A rank was killed by a signal",
       R"(\(exitcode: -(?:4|7|8|9|11)\)|exitcode +: -(?:4|7|8|9|11) )"
       R"(|process rank \d+ with PID \d+ on node \S+ exited on signal (?:4|7|8|9|11)\b)"
       R"(|error: \S+ tasks? [\d,-]+: (?:Killed|Segmentation fault|Bus error|Illegal instr))"
       R"(|(?:terminated with signal |died with <Signals\.)SIG(?:KILL|SEGV|BUS|ILL|FPE))"
       R"(|(?:exits with return code =|terminated with code|died, exit code:) -(?:4|7|8|9|11)\b)"
       R"(|:\d+ ?(?::\d+:\d+)?\] (?:Caught signal (?:4|7)"
       R"(|8|11) \(|Signal: (?:Segm|Bus|Illegal|Float)))"},
      {"launcher", F::WORKER_LOST, death, "A host was lost",
       R"(DUE TO NODE FAILURE|Node failure on (?P<host>[\w.-]+))"
       "|(?:ORTE|PRTE) has lost communication with a remote daemon"},
      {"launcher", F::CRASH, wrapper, "A rank aborted",
       R"(exitcode *: -6\b|exited on signal 6\b)"
       R"(|tasks? [\d,-]+: Aborted|(?:signal |Signals\.)SIGABRT)"
       R"(|(?:return code =|with code|exit code:) -6\b)",
       kSummary},
      {"launcher", F::UNCLASSIFIED, ending, "a process that failed or was stopped",
       R"(ChildFailedError|ProcessRaisedException|\(exitcode: -?[1-9]|exitcode +: -?[1-9])"
       R"(|exited (?:on signal|with (?:exit )?(?:code|status):? -?[1-9])|non-zero (?:exit|status))"
       R"(|exits with return code = -?[1-9]|Sending process \d+ closing signal|MPI_ABORT was inv)"
       R"(|(?:srun|slurmstepd): error: |Signal \d+ \(SIG\w+\) received|SignalException)"
       R"(|BAD TERMINATION|worker.* died|terminate called |exit code:? [1-9])",
       kSummary},
      {"framework", F::UNCLASSIFIED, ending, "an aborted communicator",
       "NCCL communicator was aborted"
       "|taking the entire process down|watchdog thread terminated with exception"
       R"(|Engine\w*DeadError|Engine core initialization failed|Ray(?:Actor|Task)Error)"
       R"(|\[E[\d :.]*ProcessGroup|Horovod has been shut down)"
       R"(|WARN \[(?:Proxy Service|Service thread|Rem Alloc))",
       kSummary},
      {"process", F::UNCLASSIFIED, unread, "a crash",
       R"(Segmentation fault|core dumped|Bus error\b|Fatal Python error|(?-i:\bKilled|Aborted)\s*$)"
       R"(|\d (?-i:Killed)  |(?-i:SIG(?:SEGV|ABRT|BUS|KILL))\b.*(?:received|@)|killed by signal)"
       R"(|(?:received|caught) (?:fatal )?(?:signal:? \w|SIG(?:SEGV|ABRT|BUS))|panicked at)"
       R"(|Check failed: |Assertion .* failed)"
       R"(|double free or corruption|(?:python|pt_)\S* segfault)"},
      {"framework", F::UNCLASSIFIED, unread, "an error of a GPU or its libraries",
       R"((?:\b|_)(?:gpu|cuda|cudnn|cublas|nccl|nvlink|nvml|gloo|ecc)(?: ?\d+)?:? )"
       R"((?:\w+ )?(?:error ?(?:[:(#=]|\d|in |at |code|on )|fail(?:ed|ure)\b|fault\b))"
       R"(|(?-i:NCCL WARN|CUDA_ERROR_[A-Z]|cudaError[A-Z]\w+(?:[^\w(]|$)|nccl[A-Z]\w+Error\b))"
       R"(|(?-i:CU[A-Z]+_STATUS_(?:[A-RT-Z]|S[^U]))|(?-i:\bcu(?:da)?[A-Z]\w+)\b.* failed)"
       R"(|(?:^|[\s\[])(?-i:ERROR|CRITICAL)(?:[:\]]| +[-|\[\d]| +[\w.]+: ))"
       R"(.*\b(?:gpu|cuda|nccl|device|abort|crash|died|failed|rank))"
       R"(|\b(?:gpu|cuda|cudnn|cublas|nccl|nvlink|nvswitch|nvidia).*\b(?:failed|fatal)\b)"},
      {"framework", F::UNCLASSIFIED, unread, "a traceback that no rule reads",
       R"(Traceback \(most recent call last\)|Error: Caught \w+ in (?:replica|DataLoader))",
       kSummary | kHeading},
      {"framework", F::UNCLASSIFIED, unread, "an exception that no rule reads",
       R"((?-i:[a-zA-Z](?:Error|Exception): +[^\d\s]|^Exception: |AssertionError\s*$))",
       kException},
      {"framework", F::UNCLASSIFIED, unread, "a fatal error",
       R"((?-i:\bFATAL\b|^FAIL(?:ED)?\b|"verdict": "FAIL)"
       R"(|\bF\d{4} \d\d:| F \S+:\d+\])|fatal(?: error)?: |^panic: )"
       R"(|(?:training|job) (?:has )?(?:failed|crashed|aborted))"},
  };
}

}  // namespace

std::vector<Rule> job_rules() {
  return join_rules({set_up_rules(), collective_rules(), ending_rules()});
}

}  // namespace shakedown
