// For messages that no other rule knows: their kind, where their words show it, or else that they
// look like a failure.

#include <fmt/format.h>

#include "coordinator/diagnosis/catalogue/rules.h"

namespace shakedown {
namespace {

using enum Tier;

constexpr std::string_view kFailure =
    R"(error\b|exception\b|\bfail|\bfatal|\bassert|\bcannot |\bcould(?: not|n't) |\baborted\b)"
    R"(|\bunable to|(?-i:: [EF] \S+:\d+\] ))";

// A line that tells of a failure, and has one of `subjects` and one of `words`.
Rule by_words(F::Kind kind, const char* meaning, std::string_view subjects, std::string_view words,
              unsigned traits = 0, std::string_view topic = "") {
  return {.library = "framework",
          .kind = kind,
          .tier = guess,
          .meaning = meaning,
          .pattern = fmt::format("(?:{}).*(?:{}).*(?:{})", kFailure, subjects, words),
          .traits = traits,
          .topic = topic,
          .over_at = kStepPattern};
}

std::vector<Rule> guess_rules() {
  const std::string gpu = "gpu|cuda|cudnn|cublas|nccl|nvidia|triton|flash.?(?:att|inf)";
  return {
      by_words(
          F::OUT_OF_MEMORY, "Memory ran out", gpu + "|vram|hbm|xla|allocat|ucx",
          R"(out of (?:\w+ )?memory|\bOOM\b|(?:not enough|insufficient|no) (?:\w+ ){0,2}memory)"),
      by_words(
          F::COLLECTIVE_MISMATCH, "The ranks disagree",
          R"((?:across|between|among) (?:\w+ )?(?:ranks|processes|devices|workers)|on all ranks)",
          R"(mismatch|differ|inconsistent|must (?:be|have) the same|not (?:equal|the same))",
          kBlameless),
      by_words(F::COLLECTIVE_TIMEOUT, "A wait for other ranks timed out",
               R"(collective|nccl|gloo|barrier|all.?(?:reduce|gather|to.?all)|broadcast|\branks?\b)"
               "|deepep|nvshmem|rendezvous",
               R"(timed.?out\b|\btimeout\b(?:[^=(_]|$))", kBlameless),
      by_words(
          F::NETWORK, "A connection or a transfer failed",
          R"(rdma|\bibv_|infiniband|\broce\b|\befa\b|libfabric|\bucx|nixl|mooncake|nvshmem|ibgda)"
          "|gloo|c10d|TCPStore|DistNetwork|rendezvous",
          "connect|unreachable|transfer|completion|handshake|no route", kBlameless, "nccl-system"),
      by_words(
          F::VERSION_MISMATCH, "Versions do not fit together",
          gpu + R"(|driver|\btorch\b[^./]|pytorch |\bjax|\bsm_?\d|ptx)",
          R"(incompatib|not compatible|versions? (?:\w+ )?mismatch|too old|(?:new|old)er version)"
          R"(|(?:requires?|needs?|minimum) (?:[\w-]+ ){0,3})"
          R"((?:version|>= ?\d|\w*[\d.]+ or (?:lat|hi|new)))"
          R"(|(?:compiled|built) (?:with|against|for)|compute capabilit)"
          R"(|unsupported (?:\w+ )?(?:version|arch))"),
      by_words(
          F::UNSUPPORTED_SHAPE, "A kernel does not take this shape or type",
          gpu + "|kernel|fp[48]|gemm|marlin|cutlass|head.?(?:dim|size)|quantiz|per.partition|block."
                "?[kn_s]",
          R"(divisible by|multiples? of \d|must be (?:\w+ )?(?:contiguous|aligned))"
          R"(|only supports?|(?:dimensions?|dims|shapes?) (?:are|is) not )"
          R"(|(?:unsupported|not support\w*) (?:\w+ ){0,2})"
          R"((?:shape|size|dim|d?type|layout|stride))"),
      by_words(F::WRONG_RESULT, "A result differs from its reference", "tensor|result|output|array",
               R"(are not close|not equal to tolerance|(?:wrong|incorrect) results?\b)"
               R"(|match the reference)"),
      by_words(
          F::CONFIGURATION, "A GPU, a driver or a library cannot be used",
          gpu + R"(|nvml|nvswitch|fabric.?manager|imex|dcgm|\bmig\b|/dev/infiniband)",
          R"(not (?:found|installed|available|loaded|enabled|set)\b|no such (?:file|device))"
          "|(?:could not|cannot|can't|unable to|failed to) (?:find|load|open|locate|detect|init)"
          "|permission denied|invalid value|insufficient permissions|is missing|initialization err",
          0, "unusable"),
      by_words(F::CONFIGURATION, "The framework refuses this way of distributing the job",
               R"((?:tensor|pipeline|data|model|expert|sequence|context).?parallel|deepspeed)"
               R"(|(?-i:ZeRO)|\bfsdp|\bddp|process.group|world.size|local.rank|device.?mesh)"
               R"(|distributed (?:mode|train))",
               R"(\b(?:must|should|requires?|required|cannot|can't|only|invalid|incompatible)\b)"
               R"(|not (?:yet |currently )?(?:support|compatible|allowed|initialized|divisible))",
               0, "refused-setting"),
      by_words(F::CONFIGURATION, "A tool that sets up or watches the GPUs failed",
               R"(dcgm|nvidia-(?:container|ctk|persistenced|imex|device|driver|smi|install|docker))"
               R"(|nvidia (?:driver|kernel module)|device.plugin|gpu-operator|nvidia.com/|\bnvml\b)"
               R"(|libnvidia|/dev/nvidia|\bCDI\b)",
               kFailure, kSummary, "unusable"),
      by_words(F::CONFIGURATION, "Slurm could not start the job",
               R"((?:slurm\w*d|srun|sbatch)\S*: )",
               "execve|gres|credential|cgroup|pyxis|launch|bind|plugin", kSummary, "no-resources"),
      by_words(F::NETWORK, "A library for the fabric failed",
               R"(ibgda|nvshmem|\bUC[XC] |libfabric:|mlx5dv|rdma_cm|mooncake|nixl|transfer.engine)"
               R"(|kv.?transfer)"
               "|Decode transfer|Prefill transfer|device mlx5_|RdmaTransport|with EFA",
               std::string(kFailure) + "|<warn> err", kSummary | kBlameless, "fabric-library"),
      {"driver", F::HANG, guess, "A process is stuck in the kernel",
       R"(INFO: task \S+ blocked for more than|task:\S+ +state:D )", 0, "kernel-stuck"},
      {"monitor", F::GPU_LOST, guess, "A GPU was marked as unhealthy",
       R"(nvidia.com/\S+ device marked unhealthy)"},
      {"launcher", F::WORKER_LOST, guess, "A worker or an engine's process died",
       R"((?:worker|actor|engine|rank|node|scheduler)\w* (?:\S+ ){0,3}(?:has )?(?:died|is dead)\b)"
       "|Engine\\w*DeadError|ActorDiedError|exit type: SYSTEM_ERROR",
       kSummary | kBlameless, "worker-died"},
      {"framework", F::COLLECTIVE_TIMEOUT, guess, "NCCL's watchdog ended the process",
       "watchdog thread terminated with exception|ncclCommWatchdog|WorkNCCL::checkTimeout",
       kBlameless | kSummary},
      {"launcher", F::CRASH, guess, "A process crashed, or was killed",
       R"(Segmentation fault|Segfault encountered|(?:python|pt_)\S* segfault)"
       R"(|Fatal Python error: (?:Bus|Abo))"
       R"(|(?:Bus error|Floating point exception|Illegal instruction) +\(core dumped)"
       R"(|double free or corruption|free\(\): (?:invalid|corrupted|double)|malloc\(\): )"
       R"(|corrupted (?:size vs|double-linked)|stack smashing|munmap_chunk\(\))"
       R"(|(?-i:^Killed\s*$|\d Killed  ))"
       R"(|errors: .*\(DIED!\))",
       kSummary},
  };
}

std::vector<Rule> unread_rules() {
  return {
      {"process", F::UNCLASSIFIED, unread, "a crash",
       R"(core dumped|Bus error\b|Fatal Python error|(?-i:\bKilled|Aborted)\s*$|killed by signal)"
       R"(|(?-i:SIG(?:SEGV|ABRT|BUS|KILL))\b.*(?:received|@)|Process received signal)"
       R"(|(?:received|caught) (?:fatal )?(?:signal:? \w|SIG(?:SEGV|ABRT|BUS))|panicked at)"
       R"(|Check failed: |Assertion .* failed|Floating point exception|Illegal instruction)"},
      {"framework", F::UNCLASSIFIED, unread, "an error of a GPU or its libraries",
       R"((?:\b|_)(?:gpu|cuda|cudnn|cublas|nccl|nvlink|nvml|gloo|ecc)(?: ?\d+)?:? (?:\w+ )?)"
       R"((?:error ?(?:[:(#=]|\d|in |at |code|on )|fail(?:ed|ure)\b|fault\b))"
       R"(|(?-i:NCCL WARN|CUDA_ERROR_[A-Z]|cudaError[A-Z]\w+(?:[^\w(]|$)|nccl[A-Z]\w+Error\b))"
       R"(|(?-i:CU[A-Z]+_STATUS_(?:[A-RT-Z]|S[^U]))|(?-i:\bcu(?:da)?[A-Z]\w+)\b.* failed)"
       R"(|(?:^|[\s\[])(?-i:ERROR|CRITICAL)(?:[:\]]| +[-|\[\d]| +[\w.]+: ).*\b)"
       R"((?:gpu|cuda|nccl|device|abort|crash|died|failed|rank))"
       R"(|\b(?:gpu|cuda|cudnn|cublas|nccl|nvlink|nvswitch|nvidia).*\b(?:failed|fatal)\b)"
       R"(|Test (?:NCCL |CUDA )?failure \S+:\d|libfabric:.*<(?:warn|error)>.*(?:fail|error))"
       R"(|UCX +ERROR|consider passing CUDA_LAUNCH_BLOCKING|Compile with `TORCH_USE_CUDA_DSA)"
       R"(|run with NCCL_DEBUG=INFO for det)"
       R"(|(?-i:(?:^|: )E \S+:\d+\] ).*(?:cuda|cudnn|cublas|nccl))"},
      {"framework", F::UNCLASSIFIED, unread, "a traceback that no rule reads",
       R"(Traceback \(most recent call last\)|Error: Caught \w+ in (?:replica|DataLoader))",
       kSummary | kHeading},
      {"framework", F::UNCLASSIFIED, unread, "an exception that no rule reads",
       R"((?-i:[a-zA-Z](?:Error|Exception): +[^\d\s]|^Exception: |AssertionError\s*$))", kException,
       "exception"},
      {"framework", F::UNCLASSIFIED, unread, "a fatal error",
       R"((?-i:\bFATAL\b|^FAIL(?:ED)?\b|"verdict": "FAIL|\bF\d{4} \d\d:| F \S+:\d+\]))"
       R"(|fatal(?: error)?: |^panic: |(?:training|job) (?:has )?(?:failed|crashed|aborted))"
       R"(|can(?:'t|not) recover|unrecoverable|recovery failed|\bgiving up\b)"
       R"(|\bdeadlock(?:ed| detected))"
       R"(|(?:^|[.,:!\]] )(?:aborting|exiting due to|terminating due to)\b)"
       R"(|\b(?:is|was|has) (?:hung|crashed)\b)"
       R"(|(?-i:CrashLoopBackOff|\bCRITICAL\b|\bPANIC\b|\bABORT(?:ED|ING|:|!)))"
       R"(|^\W*(?-i:Error|ERROR): +\w| died\b|no space left on device|input/output error)"
       R"(|stale file handle|(?:terminated|exited|ended) (?:abnormally|unexpectedly))"
       R"(|(?-i:: E \S+:\d+\] |\bE\d{4} \d\d:\d\d).*\bfail|level=(?:fatal|panic)|^FATA\[)"},
  };
}

std::vector<Rule> last_word_rules() {
  return {
      {"framework", F::HANG, guess, "The log ends while the ranks gather",
       R"(GLOBAL_RANK: \d+, MEMBER: \d+/(?:[2-9]|\d\d)|Waiting in store based barrier)"
       R"(|[> ]initializing torch distributed|Initializing TorchBackend in DeepSpeed with)"
       R"(|Waiting for (?:\d+ local, \d+ remote core|creating a placement group))"
       R"(|Rendezvous'ing worker group)",
       kLastWords, "never-gathered"},
      {"framework", F::HANG, guess, "The log ends in NCCL's start or its first collective",
       R"((?:vLLM|sglang) is using nccl==|NCCL INFO .* - Init START)"
       R"(|# +\(B\) +\(elements\)|All (?:distributed|DDP) processes registered)",
       kLastWords, "first-collective"},
      {"framework", F::HANG, guess, "The log ends in the wait for an extension's build",
       R"(as PyTorch extensions root)", kLastWords, "build-lock"},
      {"framework", F::HANG, unread,
       "the log ends before a first step, so it was cut or the job hangs",
       R"(\b0%\|.* 0/\d+ \[00:00<\?)", kLastWords | kSummary},
      {"framework", F::UNCLASSIFIED, unread,
       "the log ends as NCCL starts, so it was cut or the job hangs",
       R"(^\S* ?NCCL version \d\S+cuda[\d.]+\s*$)", kLastWords | kSummary},
      {"framework", F::UNCLASSIFIED, unread, "the log ends in what looks like a failure",
       R"(\b(?:errors?|fail(?:s|ed|ure)?|abort\w*|exception|corrupt\w*|invalid|illegal|cannot)"
       R"(|can't|unable)\b)"
       R"(|\b(?:could not|couldn't|timed out|refused|denied|unreachable|unsupported|neither)\b)"
       R"(|\bnot (?:found|supported|available|permitted|ready|responding)\b)"
       R"(|\b(?:hang|hung|stuck|stall)(?:s|ed)?\b)"
       R"(|\b(?:killed|terminated|unhealthy|mismatch\w*|unexpected\w*|insufficient|no such)\b)"
       R"(|frame #\d+: .|\bS?Xid\b|\btimeout(?:[,.!]|$))"
       R"(|\b(?:incompatible|unbalanced|lost|too (?:many|large|small|old))\b)"
       R"(|\b(?:killing|terminating)\b|File "[^"]+", line \d+, in|NCCL INFO \S+:\d+ -> [124-6]\b)"
       R"(|\bfaulted\b|backtrace|(?-i:: E \S+:\d+\] |^E\d{4} \d\d:)|^usage: )"
       R"(|please (?:update|upgrade|(?:re)?install)|(?:needs? to|must|does not) match)",
       kLastWords | kSummary},
  };
}

}  // namespace

std::vector<Rule> fallback_rules() {
  return join_rules({guess_rules(), unread_rules(), last_word_rules()});
}

}  // namespace shakedown
