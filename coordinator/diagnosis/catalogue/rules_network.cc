// The errors of NCCL's transports, InfiniBand, libfabric, Gloo and PyTorch's process groups.

#include <fmt/format.h>

#include "coordinator/diagnosis/catalogue/rules.h"

namespace shakedown {
namespace {

using enum Tier;

// A work completion of libibverbs, as NCCL's versions print it.
std::string completion(std::string_view statuses) {
  return fmt::format(R"(Got completion (?:from peer (?P<peer>[\w.:%-]+)\S* )?with )"
                     R"((?:error |status=(?:\w+\()?)(?:{})\b)",
                     statuses);
}

std::vector<Rule> transport_rules() {
  return {
      {"nccl", F::CONFIGURATION, fault, "Memory cannot be registered with the network adapter",
       R"(Call to ibv_(?:reg_\w*mr\w*|create_[cq][qp]) failed|ibv_reg_mr.*Cannot allocate memory)"
       R"(|NET/OFI .*register (?:memory|dummy).*Cannot allocate memory)"
       R"(|Call to ibv_create_\w+ fail|ibv_reg_mr\(.* failed|UCX +ERROR.*failed to register)"
       R"(|Libfabric error: \(-12\)|Failure to post internal receive buffers)"
       R"(|ibv_create_[cq][qp]\(.* failed|fi_mr_reg\w* failed|RLIMIT_MEMLOCK is)"
       R"(|Failed to register memory.*(?:Bad address|Cannot allocate))",
       0, "registration",
       "Lift the limit on locked memory: ulimit -l unlimited, srun --propagate=NONE, or docker's "
       "--ulimit memlock=-1. If there is none, load nvidia-peermem."},
      {"nccl", F::CONFIGURATION, fault, "NVLink between hosts has no IMEX channel",
       R"(MNNVL \(cliqueSize \d+\) is available but not (?:working|supported))", 0, "",
       "Start nvidia-imex on every host (nvidia-imex-ctl -N shows it), and give the job a channel "
       "in "
       "/dev/nvidia-caps-imex-channels: in Kubernetes, a ComputeDomain's claim. "
       "NCCL_MNNVL_ENABLE=0 goes on without those links."},
      {"nccl", F::CONFIGURATION, fault, "NCCL goes on without a network adapter",
       "NET/IB : Unable to (?:open|query) (?:device|port)|Call to ibv_open_device failed", kMinor,
       "", "If the job should use it, give it the adapter's files in /dev/infiniband."},
      {"framework", F::BELOW_EXPECTED, fault,
       "GPUDirect RDMA is off, so traffic between hosts is slower than it could be",
       "NET/IB : GPU Direct RDMA Disabled for HCA", kMinor | kBlameless, "slow-collective"},
      {"nccl", F::CONFIGURATION, fault, "No network interface can be used",
       "no socket interface found|NET/Socket : (?:no interface|No usable listening)"
       "|WARN NET/IB : No IP interface|Unable to find (?:address|interf"
       R"(ace) for|Error: network \w+ not found)"
       R"(|NET/IB : .*incompatible (?:devices|with the local))"
       R"(|no device found (?:matching|after excluding)|Invalid NCCL_COMM_ID|ifa != nullptr)"
       R"(|Failed to initialize any NET)",
       0, "no-interface",
       "Set NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and NCCL_IB_HCA to what every host has."},
      {"nccl", F::CONFIGURATION, fault, "NCCL's topology or settings leave it no way",
       "NCCL WARN .*(?:XML |TOPO/NET|Could not find (?:any local path|NIC|NET|real path)|No "
       "transport found|No path computed|no algorithm/protocol|Invalid "
       "(?:config|NCCL_)|Unrecognized \\w+ token|has no transport "
       "for)"
       R"(|NCCL WARN .*(?:Attribute \w+ of node \w+ not found|ring \d+ does not)"
       R"(|Could not find (?:node|gpu|id)))"
       R"(|NCCL WARN .*(?:could not find (?:CPU|rank|DEV)|too many (?:nodes|Topo|XML))"
       R"(|Internal error : tree))"
       R"(|NCCL WARN .*(?:Could not open XML|Failed to find reverse path)"
       R"(|Failed to determine (?:intra|local)))",
       kBlameless, "nccl-topology",
       "Unset the NCCL_ variables that the job does not need, and let a container see /sys."},
      {"nccl", F::NVLINK, fault, "NCCL cannot use NVLink as the topology promises",
       "Failed to bind NVLink SHARP|WARN P2P is disabled between NVLINK connected", kBlameless,
       "nvls",
       "Restart the fabric manager and reset the GPUs. NCCL_NVLS_ENABLE=0 may get the job going."},
      {"nccl", F::PEER_TO_PEER, fault, "NCCL cannot map another GPU's memory",
       R"(WARN (?:failed to open CUDA IPC handle|cudaIpc\w+ failed))", kBlameless},
      {"framework", F::PEER_TO_PEER, fault, "A process cannot map another process's GPU memory",
       R"(cu(?:da)?IpcOpenMemHandle\S* (?:failed|returned|CUDA_ERROR_INVALID|invalid))",
       kBlameless},
      {"framework", F::VERSION_MISMATCH, fault, "NCCL goes on without a plug-in that does not load",
       R"(NET/Plugin.*dlerror=.*(?:version `\S+ not found|undefined symbol))", kMinor | kBlameless,
       "",
       "Install a plug-in that suits this NCCL and this libfabric. Without it NCCL may use slow "
       "sockets."},
      {"framework", F::NVLINK, fault, "NCCL cannot set up NVLink SHARP",
       R"(nvls\.cc:\d+ (?:\(\w+\) )?NCCL WARN Cuda failure (?:1|3|401|80[012]|999)? ?'[^o])",
       kBlameless, "nvls"},
      {"framework", F::CONFIGURATION, fault, "A GPU's memory may not be shared with another host",
       R"(NCCL WARN Cuda failure 800 'operation not permitted)"
       R"(|IMEX \w+ status is (?:not|un|down|degr))"
       R"(|(?:cuMem(?:Create|Import\w+|Export\w+)|HANDLE_TYPE_FABRIC).*)"
       R"((?:operation not permitted|NOT_PERMITTED))",
       kBlameless, "imex"},
      {"framework", F::CONFIGURATION, fault, "The hosts have different numbers of network adapters",
       R"(Detected mixed local (?:Coll)?Net device counts)", kBlameless, "adapters-differ"},
      {"framework", F::VERSION_MISMATCH, fault, "libfabric is too old for NCCL's plug-in",
       R"(NET/OFI .*(?:requires at least libfabric|FI_OPT_CUDA_API_PERMITTED|fi_open_ops for EFA))"
       R"(|version `FABRIC_[\d.]+' not found)",
       kBlameless, "",
       "Install an EFA installer, or a libfabric, that is as new as aws-ofi-nccl needs, in the "
       "container too."},
      {"framework", F::CONFIGURATION, fault, "NCCL's libfabric plug-in cannot use the fabric",
       R"(WARN NET/OFI (?:Couldn't (?:open|create|allocate|enable|bind)|Failed to initialize)"
       R"(|Unable to find a))"
       R"(|WARN NET/OFI (?:OFI fi_getinfo|GDR disabled on|GDR support reported|FI_OPT_EFA)"
       R"(|Insufficient Libf))"
       R"(|WARN NET/OFI (?:Initializing plugin failed|Caught exception in)"
       R"(|Failed to (?:group NICs|populate)))"
       R"(|WARN NET/OFI (?:No eligible providers|Unexpected number of remote rails))",
       kBlameless, "libfabric-start", "",
       "NCCL INFO Using network (?:Socket|IB|Libfabric|AWS|OFI)"},
      {"framework", F::CONFIGURATION, fault, "A forked process meets memory that the adapter uses",
       R"(A process has executed an operation involving a call to the fork.*(?:EFA|Libfabric))"
       R"(|Your job will now abort)",
       0, "",
       "Set FI_EFA_FORK_SAFE=1 (or RDMAV_FORK_SAFE=1), or start the data loader's workers with "
       "spawn."},
      {"framework", F::CONFIGURATION, fault, "NCCL cannot read a GPU through NVML",
       R"(NCCL WARN nvmlDeviceGet\w+(?:\([\w,]*\))? failed|NCCL WARN Failed to open libnvidia-ml)",
       kFollows, "nccl-nvml"},
  };
}

std::vector<Rule> collective_rules() {
  return {
      {"framework", F::COLLECTIVE_TIMEOUT, link, "Ranks did not come to a collective",
       R"((?:Ranks? |\[)(?P<culprits>\d[\d, ]*)\]? )"
       R"((?:failed to pass monitoredBarrier|finished collective #\d+, but didn't join))"
       R"(|\[missing ranks: (?P<culprits2>\d[\d, ]*)\])"
       R"(|missing_ranks=[\[{](?P<culprits3>\d[\d, ]*))"},
      {"nccl", F::NETWORK, link, "A network adapter was refused access to memory",
       completion("4|1[01]") +
           "|IBV_WC_(?:LOC_PROT|REM_ACCESS|REM_OP)_ERR|Local protection (?:error )?on mlx"
           "|local access violation work queue"
           R"(|Failed status (?:4|1[01]): wr_id)",
       0, "rdma-protection"},
      {"nccl", F::NETWORK, link, "An RDMA connection could not be set up",
       R"(Call to ibv_modify_qp failed|ibv_create_ah\(.* failed)"
       R"(|Unable to create ah\b)",
       0, "rdma-connect"},
      {"nccl", F::NETWORK, link, "libfabric cannot register memory with the adapter",
       R"(NET/OFI .*(?:Unable to|Could not|Couldn't) register (?:memory|dummy))", 0,
       "registration"},
      {"nccl", F::NETWORK, link, "A transfer through libfabric failed",
       R"(NET/OFI .*(?:completed with error|Unable to (?:retrieve completion|post|insert remote))"
       R"(|Error posting)|Libfabric EFA provider has encountered an internal)",
       0, "libfabric-transfer"},
      {"nccl", F::NETWORK, link, "InfiniBand gave up after its retries",
       completion("12|13") + "|IBV_WC_(?:RNR_)?RETRY_EXC_ERR|transport retry counter exceeded"
                             R"(|Failed status 1[23]: wr_id)",
       0, "rdma-retries"},
      {"nccl", F::NETWORK, link, "An InfiniBand transfer failed",
       completion(R"([1-36-9]|1[4-9]|2\d)") +
           "|IBV_WC_(?:LOC|REM|FATAL|GENERAL|RESP|BAD)|Got CQE with error"
           R"(|UCX +ERROR.*(?:Transport retry count|Endpoint timeout))"
           R"(|Transport retry count exceeded on|Call to ibv_\w+ failed)"
           R"(|mlx5: \S+ got completion with error)",
       0, "rdma-transfer"},
      {"nccl", F::NETWORK, link, "An InfiniBand port or adapter failed",
       "NET/IB ?: .*(?:async fatal event|async event ?: (?:port error|[a-z "
       "]*(?:fatal|catastrophic)))"
       "|communicator encountered a fatal error",
       0, "rdma-port"},
      {"nccl", F::NETWORK, link, "NCCL was given an address that is none",
       R"(with family \d+ is neither AF_INET)", 0, "no-address"},
      {"nccl", F::NETWORK, link, "A peer cannot be reached",
       R"((?:NCCL WARN|gloo|socket\w*Connect).*)"
       R"((?:No route to host|Network is unreachable|Connection timed out))",
       0, "unreachable"},
      {"framework", F::COLLECTIVE_TIMEOUT, witness, "A collective timed out",
       R"(Watchdog caught collective operation timeout|ran for \d+ milliseconds before timing out)"
       R"(|Timed out waiting \w+ ?ms for (?:recv|send) operation|Operation timed out after \d+)"
       R"(|timed out in monitoredBarrier|NCCL (?:operation |communication )?timeout (?:in|after))"
       R"(|waiting for remainder of ranks| and may be stuck|Termination timeout for `)"
       R"(|Test timeout \(\d+s\)|ranks timed out during dispatch)"
       R"(|DeepEP (?:error: (?:CPU recv )?)?timeout)"
       R"(|Application timeout caused pair closure)"
       R"(|One or more tensors were submitted to be reduced)"
       R"(|Timed out waiting on barrier on rank|Barrier timed out)"
       R"(|reached monitoredBarrier, but received errors)"
       R"(|DeepEP (?:dispatch|combine) [\w ]+ timeout)"},
      {"framework", F::HANG, witness, "NCCL's watchdog is stuck in a CUDA call",
       "watchdog got stuck for|Heartbeat monitor timed out"},
      {"framework", F::COLLECTIVE_TIMEOUT, witness, "Not all ranks came to the rendezvous",
       R"(Timed out (?:initializing process group|after \d+ seconds waiting for clients))"
       R"(|RendezvousTimeoutError|Error: (?:Socket Timeout|wait timeout after))"
       R"(|got error: (?:Socket Timeout|wait timeout))"
       R"(|timed out waiting for all \d+ members|Timeout while waiting for keys in)"
       R"(|socket timeout.*TCPStore)"
       R"(|DEADLINE_EXCEEDED.*(?:RegisterTask|coordination service|Barrier))",
       0, "rendezvous"},
      // PyTorch tries its first connection to the store again, and prints each failure.
      {"nccl", F::NETWORK, witness, "A connection to the store failed, and was tried again",
       R"(TCP client failed to connect/validate to host (?P<peer>[\w.:-]+):\d.* retrying \(try)", 0,
       "refused", "", R"( \w)"},
      {"nccl", F::NETWORK, witness, "The connection to the store was lost",
       R"(\[W[\d :.]* TCPStore.cpp:\d+\] \[c10d\] (?:recv|send)\w+ failed)", 0, "connection-lost",
       "", R"(retrying \(try=)"},
      {"nccl", F::NETWORK, witness, "A host's name cannot be resolved",
       R"(network addresses of \(.* cannot be retrieved \(gai error: -[25]|gaierror: \[Errno)"
       R"(|error encountered when getting address info|Error: host not found: )",
       0, "no-name", "", R"(NCCL version|Init COMPLETE|\bloss\b)"},
      {"nccl", F::NETWORK, witness, "A connection to a peer could not be made",
       R"((?:NCCL WARN|gloo|socket\w*Connect).*)"
       R"((?:connect to (?P<peer>[\w.:%-]+)\S* (?:failed|ret)|Connection refused))"
       R"(|connectFullMesh failed|client socket has timed out after)"
       "|client socket has failed to connect to any"
       "|RendezvousConnectionError|Error: connect\\(\\) timed out",
       0, "refused"},
      {"nccl", F::NETWORK, witness, "A peer's connection was lost",
       R"(Connection closed by (?:remote )?peer(?: \[?(?P<peer>[\w.:%-]+))?)"
       R"(|(?:NCCL|gloo|c10d|TCPStore|socket\w+:|RuntimeError|DistNetworkError).*)"
       R"((?:Connection reset by peer|Broken pipe|Software caused connection abort))"
       "|ncclRemoteError|remote process exited or there was a network error|Socket unexpectedly"
       "|failed to recv, got 0 bytes|NET/Socket : socket progress error"
       "|peer process has unexpectedly disconnected|Socket recv failed while polling"
       R"(|TCPStore server has shut down too early)"
       R"(|Read error \[[\w.:]+\]:\d+)",
       0, "connection-lost"},
      {"framework", F::WORKER_LOST, witness,
       "A process sent no heartbeat in time, or was started again",
       R"(Task \S+ heartbeat timeout|stopped sending heartbeats|missed too many heartbeats)"
       R"(|failed to send a keep-alive heartbeat|detected (?:fatal errors|that another task))"
       R"(|tried to connect with a different incarnation)",
       0, "heartbeat"},
      {"framework", F::WORKER_LOST, witness, "Another host's launcher has ended the rendezvous",
       "RendezvousClosedError", 0, "heartbeat"},
      {"nccl", F::WORKER_LOST, witness, "NCCL's monitor finds a process dead",
       R"(job process(?:es)? (?:is |are )?considered dead|declaring peer \S+ DEAD)", 0,
       "connection-lost"},
      {"nccl", F::NETWORK, wrapper, "A transfer was flushed after an earlier error",
       completion("5") + "|IBV_WC_WR_FLUSH_ERR", 0, "rdma-retries"},
      {"framework", F::COLLECTIVE_TIMEOUT, wrapper, "A rank heard of a collective's time-out",
       R"(Timeout at NCCL work|(?:timeout\)|failure) detected by watchdog at work)"
       "|dump signal (?:due to a collective timeout|from another rank)|Received a global timeout"
       R"(|Stack trace of the failed collective)"},
      {"framework", F::COLLECTIVE_TIMEOUT, wrapper, "A collective failed or timed out",
       "Some NCCL operations have failed or timed out", kSummary},
      {"nccl", F::CONFIGURATION, wrapper, "NCCL was used wrongly",
       "ncclInvalid(?:Usage|Argument)|NCCL (?:error|failure).*invalid (?:usage|argument)", 0,
       "nccl-usage"},
      {"nccl", F::LIBRARY_EXECUTION, wrapper, "A CUDA call failed inside NCCL",
       "ncclUnhandledCudaError|unhandled cuda error", 0, "nccl-cuda"},
      {"nccl", F::NETWORK, wrapper, "NCCL's transport failed",
       R"((?-i:WARN) (?:(?:nccl(?:Os)?)?Socket|Net ?:|NET/(?:IB|Socket|OFI|UCX)|Proxy Call)"
       R"(|ncclProxy|Bootstrap|UDS|Call to (?:recv|send|connect|accept|bind)).*)"
       R"((?:fail|error|wrong|unable))",
       0, "nccl-system"},
      {"nccl", F::NETWORK, wrapper, "A system call failed inside NCCL",
       "ncclSystemError|unhandled system error", 0, "nccl-system"},
      {"nccl", F::LIBRARY_EXECUTION, wrapper, "A check failed inside NCCL",
       "ncclInternalError|NCCL (?:error|failure).*internal error", 0, "nccl-internal"},
  };
}

}  // namespace

std::vector<Rule> network_rules() { return join_rules({transport_rules(), collective_rules()}); }

}  // namespace shakedown
