#include "cli/run_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <random>

#include "cli/commands.h"
#include "proto/utf8.h"
#include "worker/agent/addresses.h"
#include "worker/agent/inventory.h"
#include "workloads/hostfile.h"
#include "workloads/load.h"
#include "workloads/scalars.h"
#include "workloads/sweep.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

constexpr std::uint64_t kMaxReplicas = 64;
constexpr std::chrono::milliseconds kShortestTimeout{1000};
constexpr std::chrono::milliseconds kCpuDiagnosisBudget{300'000};

auto whole(std::uint64_t least, std::uint64_t most) {
  return [=](const std::string& text) { return parse_whole(text, least, most); };
}

std::string non_empty(const std::string& text) {
  if (text.empty()) throw InputError("needs a value");
  return text;
}

// The flight recorders are read a few times a second.
std::chrono::milliseconds parse_timeout(const std::string& text) {
  const std::chrono::milliseconds timeout = parse_duration(text);
  if (timeout < kShortestTimeout) throw InputError("needs at least 1s, not " + quote(text));
  return timeout;
}

Endpoint parse_endpoint(const std::string& text) {
  const std::size_t colon = text.find(':');
  Endpoint endpoint{text.substr(0, colon)};
  if (endpoint.address == "localhost") endpoint.address = kLoopback;
  if (!is_ipv4_address(endpoint.address))
    throw InputError("needs an IPv4 address of rank 0's host, not " + quote(text));
  if (colon != std::string::npos)
    endpoint.port = static_cast<int>(parse_whole(text.substr(colon + 1), 0, 65535));
  return endpoint;
}

}  // namespace

std::vector<Flag> run_flags() {
  return {
      {"backend", "auto|cuda|cpu", "auto takes the CPU only where there is no NVIDIA device"},
      {"replicas", "N", "For each worker; by default one a GPU"},
      {"steps", "N", "Of each workload, rounded up to a multiple of 3"},
      {"duration", "TIME",
       "Instead of steps, as in 10m: of each workload, or of a suite that has a duration"},
      {"seed", "N", "Of all weights and data; by default a random one"},
      {"timeout", "TIME", "No progress for this long is a hang (60s)"},
      {"deadline", "TIME", "End the run as inconclusive after this long, start-up included"},
      set_flag(),
      {"sweep", "FIELD=VALUES", "Run at each value, as in train.batch=1..64, and say which fail"},
      {"inject", "FAULT", "As in flip:replica=1,step=4,layer=fc1,pass=forward,bit=3", true},
      {"no-diagnose", "", "Run no experiment to explain a finding"},
      {"diagnose-for", "TIME",
       "The most to spend on the causes of one workload's failures (2m; CPU 5m)"},
      {"fail-fast", "", "Stop at the first error, and do not finish on the other replicas"},
      {"expect-gpus", "N", "Fail unless the whole run has exactly this many"},
      {"expect-hosts", "FILE", "Fail unless every host of this hostfile takes part"},
      {"min", "[NAME.]METRIC=N", "Fail what measures less, as in busbw_gbps=350 or gemm.tflops=600",
       true},
      {"baseline", "FILE", "Compare speeds with those of the same devices in this report.json"},
      {"out", "DIR", "For report.json, the hostfiles and the replicas' logs (out)"},
      {"json", "", "Print the report, and nothing else, on standard output"},
      {"libs-from", "PYTHON", "Use the cuDNN, cuBLAS and NCCL of that Python environment"},
      {"node-name", "NAME", "This host's name in the report"},
      {"listen", "IP[:PORT]", "The coordinator's address, which also picks Gloo's network"},
  };
}

RunOptions read_run_options(const Arguments& arguments) {
  const std::vector<std::string> backends = {"auto", "cuda", "cpu"};
  RunOptions options;
  options.backend =
      backends[arguments
                   .one("backend", [&](const std::string&
                                           text) { return parse_choice("value", text, backends); })
                   .value_or(0)];
  if (options.backend == "auto") {
    options.fell_back = !has_nvidia_device();
    options.backend = options.fell_back ? "cpu" : "cuda";
  }
  options.replicas = arguments.one("replicas", whole(1, kMaxReplicas));
  options.node_name =
      arguments.one("node-name", [](const std::string& text) { return to_utf8(non_empty(text)); });
  options.listen = arguments.one("listen", parse_endpoint);
  options.deadline = arguments.one("deadline", parse_duration);
  options.out = arguments.one("out", non_empty);
  options.json = arguments.is_on("json");
  options.operands =
      arguments.operands.empty() ? std::vector<std::string>{"quick"} : arguments.operands;
  options.libraries = arguments.one("libs-from", [](const std::string& python) {
    try {
      return find_python_libraries(non_empty(python));
    } catch (const std::runtime_error& error) {
      throw InputError(fmt::format("{}: {}", quote(python), printable(error.what())));
    }
  });

  RunRequest& request = options.request;
  request.seed = arguments.one("seed", whole(0, std::numeric_limits<std::uint64_t>::max()))
                     .value_or(std::random_device()());
  request.timeout = arguments.one("timeout", parse_timeout).value_or(request.timeout);
  request.faults = arguments.all("inject", parse_fault);
  request.diagnose = !arguments.is_on("no-diagnose");
  request.diagnosis_budget =
      arguments.one("diagnose-for", parse_duration)
          .value_or(options.backend == "cpu" ? kCpuDiagnosisBudget : request.diagnosis_budget);
  request.fail_fast = arguments.is_on("fail-fast");
  if (const auto gpus = arguments.one("expect-gpus", whole(1, 1'000'000)))
    request.expected.gpus = *gpus;
  request.expected.may_share = options.replicas.has_value();
  request.expected.cpu_counts = !options.fell_back;
  return options;
}

std::optional<std::vector<std::string>> read_expected_hosts(const Arguments& arguments) {
  return arguments.one("expect-hosts", [](const std::string& path) {
    return parse_hostfile(read_file(non_empty(path)), path);
  });
}

}  // namespace shakedown
