// What keeps a job from starting, and how launchers report its end.

#include <fmt/format.h>

#include "coordinator/diagnosis/catalogue/rules.h"
#include "proto/protocol.h"

namespace shakedown {
namespace {

using enum Tier;

constexpr const char* kGpuLibrary = R"(lib(?:cu|nccl|nv|torch_cuda|c10_cuda)[\w.-]*)";

Rule out_of_descriptors(std::string_view library, std::string_view before) {
  return {library,
          F::CONFIGURATION,
          fault,
          "A process has run out of file descriptors",
          fmt::format("(?:{}).*(?-i:Too many open files)", before),
          0,
          "",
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
       R"(|socket.cpp.*(?:cannot be initialized|failed to connect to|cannot be retrieved).*)"
       R"((?:errno: 97|err=-3))"
       R"(|(?:Unable to load|Could not find:?|Failed to find) (?:lib)?nccl-?)"
       R"((?:net|tuner|coll|prof))"},
      {"nccl", F::OUT_OF_MEMORY, fault, "NCCL could not allocate memory",
       R"(nccl\w+Error.*out of memory|Failed to CUDA (?:calloc|malloc|host alloc))", 0,
       "nccl-memory"},
      out_of_descriptors("nccl", R"(NCCL WARN|nccl\w+Error)"),
      out_of_descriptors("gloo", "gloo|Error: "),
      {"nccl", F::CONFIGURATION, fault, "Shared memory (/dev/shm) is too small, or cannot be used",
       "posix_fallocate failed|Error while (?:creating|attaching to) shared memory segment"
       R"(|failed to extend /dev/shm|Call to shm_open failed|failed to create shared memory file)"
       R"(|Could not map /dev/shm|Could not open /dev/shm|mm_iface failed to allocate)",
       0, "shared-memory",
       "Give the container more: --shm-size=1g, or an emptyDir in memory at /dev/shm."},
      {"framework", F::CONFIGURATION, fault, "The data loader ran out of shared memory",
       R"(insufficient shared memory \(shm\)|DataLoader worker .* killed by signal: Bus error)"
       "|unable to write to file </torch_|unable to allocate shared memory",
       0, "",
       "No GPU failed. Give the container more /dev/shm (--shm-size), or use fewer workers."},
      {"nccl", F::CONFIGURATION, fault, "Two ranks use one GPU",
       "Duplicate GPU detected|Multiple Ranks are using the same GPU", kBlameless, "duplicate-gpu",
       "Select each rank's GPU by its local rank before the first collective."},
      {"nccl", F::CONFIGURATION, fault, "The ranks' numbers or their count do not agree",
       R"(ranks has already checked in|Invalid rank requested|Bootstrap Root : mismatch in)"
       R"(|environment variable \w+ expected, but not set)"
       R"(|rank \d+ exceeds ndev|KeyError: '(?:LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR)')"
       R"(|unrecognized arguments: --local.rank|not enough slots available in the system)",
       kBlameless, "rank-numbers",
       "Check the ranks and the world size that the launcher gives each host."},
      {"framework", F::CONFIGURATION, fault,
       "This build of PyTorch lacks what the process group asks for",
       R"(use_libuv was requested but PyTorch|TCPStore server requires libuv but)"
       R"(|unsupported gloo device)"
       R"(|Distributed package doesn't have (?:MPI|Gloo) built in)",
       0, "", "Set USE_LIBUV=0 or choose another back end, or install a build that has it."},
      {"framework", F::CONFIGURATION, fault, "The data loader has run out of file descriptors",
       R"(received 0 items of ancdata)", 0, "",
       "Raise ulimit -n, or call torch.multiprocessing.set_sharing_strategy('file_system')."},
      {"framework", F::CONFIGURATION, fault, "The rendezvous port is taken",
       "server socket has failed to listen|Error: .*Address already in use|EADDRINUSE"
       R"(|but another process is utilizing it)"
       R"(|Stop_waiting response is expected)",
       0, "port-taken"},
      // Each of torchrun's agents tries the port, and those that do not get it go on as clients.
      {"framework", F::CONFIGURATION, fault, "The rendezvous port is taken",
       R"(server socket has failed to bind.*already in use|Ping failed, invalid value returned)",
       kSummary, "port-taken", "", kStepPattern},
      {"nccl", F::VERSION_MISMATCH, fault, "The ranks' NCCLs, or NCCL and the driver, do not match",
       R"(Mismatched NCCL version detected|CUDA Driver version found is \d+. Minimum)"
       R"(|socketFinalizeAccept: wrong type|plugin has incompatible version)"
       R"(|WARN .* requires CUDA driver)",
       kBlameless, "nccl-version"},
      {"process", F::VERSION_MISMATCH, fault, "A library lacks a symbol or a version",
       R"(symbol lookup error|not found \(required by|Cannot load symbol|Error: .*undefined symbol)"
       R"(|: undefined symbol: (?:nccl|cu|__nv)|version lib\S+ not defined in file)",
       0, "missing-symbol"},
      {"process", F::CONFIGURATION, fault, "A library cannot be loaded",
       fmt::format(
           "error while loading shared libraries|Could not load library|Unable to load any "
           "of|Error: {0}: cannot open shared object|Could not locate cudnn"
           "|Couldn't open CUDA library|libdevice not found at|Error: .*{0} (?:is )?not found",
           kGpuLibrary),
       0, "missing-library"},
      {"process", F::ILLEGAL_ACCESS, fault, "Illegal memory access", kIllegalAccessWords},
      {"system", F::MISALIGNED_ACCESS, fault, "Misaligned address", kMisalignedStatus},
      {"system", F::OUT_OF_MEMORY, fault, "The host is out of memory",
       R"(^ENOMEM\b|out of memory: Kill(?:ed)? process \d+ \((?:python|pt_|torch|ray|shakedown))"
       R"(|Detected \d+ oom.kill event|(?-i:OOMKilled)(?:\s|$)|task \d+: Out Of Memory)"
       "|DefaultCPUAllocator: (?:can't allocate|not enough) memory|Exceeded job memory limit"
       "|killed due to the node running low on memory|WARN Failed to malloc"
       R"(|Out Of Memory.*oom_kill|Some of the step tasks have been OOM Killed)"
       R"(|Cannot allocate memory.*os\.fork)"
       R"(|OSError: \[Errno 12\]|std::bad_alloc|(?-i:\bMemoryError))"
       R"(|Unable to allocate [\d.]+ .iB for an array)"
       R"(|unable to mmap .*Cannot allocate memory)"
       R"(|DataLoader worker .* killed by signal: Killed)"
       R"(|which exceeds the memory usage threshold)",
       0, "host-memory"},
      {"framework", F::CONFIGURATION, fault, "A process may start no more threads",
       R"((?:Thread creation|pthread_create) failed|can't start new thread)"
       R"(|libgomp: Thread creation)",
       0, "",
       "Raise the limit on processes: ulimit -u, docker's --pids-limit, or the kubelet's "
       "podPidsLimit."},
      {"system", F::OUT_OF_MEMORY, fault, "The kernel killed a process for its memory",
       R"(out of memory: Kill(?:ed)? process \d+)", kMinor, "host-memory"},
  };
}

std::vector<Rule> ending_rules() {
  return {
      {"launcher", F::CONFIGURATION, fault, "The scheduler cannot give the job what it asks for",
       R"((?:sbatch|srun|salloc): error: .*)"
       R"((?:can not be satisfied|configuration is not available))"
       R"(|(?:sbatch|srun|salloc): error: .*)"
       R"((?:Invalid generic resource|Unable to allocate resources)|Insufficient nvidia.com/gpu)"
       R"(|gres/gpu count reported lower)",
       0, "no-resources"},
      {"launcher", F::CONFIGURATION, fault, "MPI cannot start under this launcher",
       R"(OMPI was not built with SLURM's PMI|PMIX? ERROR: |PMI2_Init failed)"
       R"(|An error occurred in MPI_Init|mpirun has detected an attempt to run as root)"
       R"(|Host key verification failed)"
       R"(|ssh: (?:connect to host \S+ port|Could not resolve hostname))"
       R"(|Permission denied \(publickey|ORTE was unable to reliably start)",
       kSummary, "mpi"},
      {"launcher", F::CRASH, death, "A rank was killed by a signal",
       R"(\(exitcode: -(?:4|7|8|9|11)\)|exitcode +: -(?:4|7|8|9|11) )"
       R"(|process rank \d+ with PID \d+ on node \S+ exited on signal (?:4|7|8|9|11)\b)"
       R"(|error: \S+ tasks? [\d,-]+: (?:Killed|Segmentation fault|Bus error|Illegal instr))"
       R"(|(?:terminated with signal |died with <Signals\.)SIG(?:KILL|SEGV|BUS|ILL|FPE))"
       R"(|(?:exits with return code =|terminated with code|died, exit code:) -(?:4|7|8|9|11)\b)"
       R"(|:\d+ ?(?::\d+:\d+)?\] (?:Caught signal (?:4|7|8|11) \()"
       R"(|Signal: (?:Segm|Bus|Illegal|Float))|died unexpectedly \(exit code: -(?:4|7|8|9|11)\))"
       R"(|Caught signal (?:4|7|8|11) \((?:Segm|Bus|Illegal|Float|<unknown))"
       R"(|EXIT STRING: (?:Segm|Killed))"},
      {"launcher", F::WORKER_LOST, death, "The scheduler ended the job",
       R"(CANCELLED AT \S+ DUE TO (?:TIME LIMIT|PREEMPTION|JOB REQUEUE))"
       R"(|Reason: +(?:Evicted|Preempted)|Received (?:Signals\.SIGHUP|1) death signal)"
       R"(|SignalException: Process \d+ got sig\w*: ?1\b)",
       kBlameless, "scheduler"},
      {"launcher", F::WORKER_LOST, death, "An engine's worker died",
       R"(Worker proc \S+ died unexpectedly)", kSummary | kBlameless, "worker-died"},
      {"launcher", F::WORKER_LOST, death, "A host was lost",
       R"(DUE TO NODE FAILURE|Node failure on (?P<host>[\w.-]+))"
       "|(?:ORTE|PRTE) has lost communication with a remote daemon"
       R"(|because its node has died)"},
      {"launcher", F::CRASH, wrapper, "A rank aborted",
       R"(exitcode *: -6\b|exited on signal 6\b)"
       R"(|tasks? [\d,-]+: Aborted|(?:signal |Signals\.)SIGABRT)"
       R"(|(?:return code =|with code|exit code:) -6\b)"
       R"(|:\d+\] Signal: Aborted)",
       kSummary},
      {"launcher", F::WORKER_LOST, wrapper, "The launcher was told to stop",
       R"(SignalException: Process \d+ got sig\w*: ?15\b)", kSummary, "scheduler"},
      {"launcher", F::WORKER_LOST, wrapper, "The launcher stopped the ranks, because one had ended",
       R"(sigkill_handler\] Killing subprocess|^Killing subprocess \d)"
       R"(|Forcefully terminating all other proc)"
       R"(|terminated normally, but \d+ process)",
       kSummary, "rank-ended"},
      {"launcher", F::UNCLASSIFIED, ending, "a process that failed or was stopped",
       R"(ChildFailedError|ProcessRaisedException|\(exitcode: -?[1-9]|exitcode +: -?[1-9])"
       R"(|exited (?:on signal|with (?:exit )?(?:code|status):? -?[1-9])|non-zero (?:exit|status))"
       R"(|exits with return code = -?[1-9]|Sending process \d+ closing signal|MPI_ABORT was inv)"
       R"(|(?:srun|slurmstepd): error: |Signal \d+ \(SIG\w+\) received|SignalException)"
       R"(|BAD TERMINATION|terminate called |exit code:? [1-9])",
       kSummary},
      {"framework", F::UNCLASSIFIED, ending, "an aborted communicator",
       "NCCL communicator was aborted"
       "|taking the entire process down"
       R"(|Engine core initialization failed|Ray(?:Actor|Task)Error)"
       R"(|\[E[\d :.]*ProcessGroup|Horovod has been shut down)"
       R"(|WARN \[(?:Proxy Service|Service thread|Rem Alloc))",
       kSummary},
  };
}

}  // namespace

std::vector<Rule> job_rules() { return join_rules({set_up_rules(), ending_rules()}); }

}  // namespace shakedown
