#include "cli/flags/spec_options.h"

#include <fmt/format.h>

#include <limits>
#include <random>

#include "base/scalars.h"
#include "base/text.h"
#include "base/utf8.h"
#include "cli/flags/host_options.h"
#include "cli/flags/worker_options.h"
#include "coordinator/report/json.h"
#include "coordinator/run/request.h"
#include "workloads/spec/load.h"
#include "workloads/spec/sweep.h"

namespace shakedown {
namespace {

constexpr std::size_t kMaxReportBytes = std::size_t{256} << 20;

google::protobuf::Duration parse_time(const std::string& text) {
  return to_duration(parse_duration(text));
}

google::protobuf::Duration parse_timeout(const std::string& text) {
  if (parse_duration(text) < kShortestTimeout)
    throw InputError("needs at least 1s, not " + quote(text));
  return parse_time(text);
}

// The coordinator parses these again. Here an error can name a variable of the environment.
template <class Parse>
std::vector<std::string> checked_texts(const Arguments& arguments, const char* flag, Parse parse) {
  return arguments.all(flag, [&](const std::string& text) {
    parse(text);
    return to_utf8(text);
  });
}

// A flag wins over the environment.
void read_length(const Arguments& arguments, pb::RunSpec& spec) {
  auto steps = arguments.one("steps", whole(1, kMaxSteps));
  const auto duration = arguments.one("duration", parse_duration_with_unit);
  if (steps && duration) {
    const std::string& first = arguments.flags.at("steps").origin;
    const std::string& second = arguments.flags.at("duration").origin;
    if (first.starts_with("--") == second.starts_with("--"))
      throw InputError(fmt::format("give {} or {}, not both", first, second));
    if (second.starts_with("--")) steps.reset();
  }
  if (steps) {
    spec.set_steps(*steps);
  } else if (duration) {
    *spec.mutable_duration() = to_duration(*duration);
  }
}

pb::Report read_baseline(const std::string& path) {
  const std::string text = read_file(path, kMaxReportBytes);
  try {
    if (text.size() > kMaxReportBytes)
      throw InputError("it is larger than " + format_bytes(kMaxReportBytes));
    return report_from_json(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", printable(path), error.what()));
  }
}

}  // namespace

std::vector<Flag> spec_flags() {
  return {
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
      {"expect-hosts", "LIST|FILE",
       "Fail unless all these take part, as in node[01-04],head or a hostfile"},
      {"min", "[NAME.]METRIC=N",
       "A floor in the place of the hardware's, as in busbw_gbps=350 or gemm.tflops=600", true},
      {"baseline", "FILE", "Compare speeds with those of the same devices in this report.json"},
  };
}

pb::RunSpec read_spec(const Arguments& arguments) {
  pb::RunSpec spec;
  for (const std::string& word : arguments.command) spec.add_command(to_utf8(word));
  for (const auto& [name, value] : arguments.environment)
    (*spec.mutable_environment())[name] = to_utf8(value);
  spec.set_baseline_file(arguments.one("baseline", to_utf8).value_or(""));
  spec.set_backend(read_backend(arguments).value_or(""));
  if (const auto replicas = read_replicas(arguments)) spec.set_replicas(*replicas);
  read_length(arguments, spec);
  spec.set_seed(arguments.one("seed", whole(0, std::numeric_limits<std::uint64_t>::max()))
                    .value_or(std::random_device()()));
  if (const auto time = arguments.one("timeout", parse_timeout)) *spec.mutable_timeout() = *time;
  if (const auto time = arguments.one("deadline", parse_time)) *spec.mutable_deadline() = *time;
  if (const auto time = arguments.one("diagnose-for", parse_time))
    *spec.mutable_diagnose_for() = *time;
  if (const auto time = arguments.one("join-timeout", parse_time))
    *spec.mutable_join_timeout() = *time;
  for (const std::string& text : arguments.texts("set")) spec.add_set(text);
  for (const std::string& text : arguments.texts("min")) spec.add_min(text);
  for (const std::string& text : checked_texts(arguments, "inject", parse_fault))
    spec.add_inject(text);
  for (const std::string& text : checked_texts(arguments, "sweep", parse_sweep)) {
    if (!spec.sweep().empty()) throw InputError("--sweep: a run sweeps one field");
    spec.set_sweep(text);
  }
  spec.set_no_diagnose(arguments.is_on("no-diagnose"));
  spec.set_fail_fast(arguments.is_on("fail-fast"));
  if (const auto gpus = arguments.one("expect-gpus", whole(1, kMostExpectedGpus)))
    spec.set_expect_gpus(*gpus);
  return spec;
}

void read_files(const Arguments& arguments, const std::string& own, pb::RunSpec& spec) {
  for (const std::string& operand : arguments.operands) {
    pb::RunSpec::Source& source = *spec.add_workloads();
    source.set_name(to_utf8(operand));
    const SourceText read = read_source(operand);
    if (read.name == operand) source.set_text(read.text);  // Else it is of the library.
  }
  for (const std::string& host : read_hosts(arguments, "expect-hosts", own))
    spec.add_expect_hosts(host);
  if (auto baseline = arguments.one("baseline", read_baseline))
    *spec.mutable_baseline() = std::move(*baseline);
}

}  // namespace shakedown
