#include <fmt/format.h>

#include <cstdint>
#include <random>

#include "base/ranges.h"
#include "base/scalars.h"
#include "base/text.h"
#include "cli/flags/options.h"
#include "coordinator/report/formats.h"
#include "coordinator/run/request.h"
#include "workloads/spec/load.h"
#include "workloads/spec/sweep.h"

namespace shakedown {
namespace {

using Spec = pb::RunSpec;
using Text = const std::string&;

constexpr std::size_t kMaxReportBytes = std::size_t{256} << 20;

google::protobuf::Duration parse_time(const std::string& text) {
  return to_duration(parse_duration(text));
}

google::protobuf::Duration parse_timeout(const std::string& text) {
  if (parse_duration(text) < kShortestTimeout)
    throw InputError("needs at least 1s, not " + quote(text));
  return parse_time(text);
}

pb::Report read_baseline(const std::string& path) {
  const std::string text = read_file(path, kMaxReportBytes);
  return with_place(printable(path), [&] {
    if (text.size() > kMaxReportBytes)
      throw InputError("it is larger than " + format_bytes(kMaxReportBytes));
    return report_from_json(text);
  });
}

// A flag, and how each of its values changes the spec. A switch's value is "true" or "false".
struct SpecFlag {
  Flag flag;
  void (*set)(Spec& spec, Text text) = nullptr;  // None for a flag that only read_files reads.
};

// In the order of the help.
std::vector<SpecFlag> spec_table() {
  return {
      {{"steps", "N", "Steps for each workload, rounded up to a multiple of 3"},
       [](Spec& spec, Text text) { spec.set_steps(parse_whole(text, 1, kMaxSteps)); }},
      {{"duration", "TIME",
        "Instead of --steps, as in 10m: for each workload, or for a whole timed suite"},
       [](Spec& spec, Text text) {
         *spec.mutable_duration() = to_duration(parse_duration_with_unit(text));
       }},
      {{"cycle", "TIME", "Make the run a burn-in that goes through its workloads this often (1h)"},
       [](Spec& spec, Text text) {
         *spec.mutable_cycle() = to_duration(parse_duration_with_unit(text));
       }},
      {{"fresh", "", "Start a burn-in from the beginning, and do not resume one that was lost"},
       [](Spec& spec, Text text) { spec.set_fresh(parse_bool(text)); }},
      {{"seed", "N", "The seed for all weights and data; by default a random one"},
       [](Spec& spec, Text text) { spec.set_seed(parse_whole(text, 0, UINT64_MAX)); }},
      {{"timeout", "TIME", "Report a hang after this long without progress (60s)"},
       [](Spec& spec, Text text) { *spec.mutable_timeout() = parse_timeout(text); }},
      {{"deadline", "TIME", "End the run as inconclusive after this long, start-up included"},
       [](Spec& spec, Text text) { *spec.mutable_deadline() = parse_time(text); }},
      {set_flag(), [](Spec& spec, Text text) { spec.add_set(text); }},
      {{"sweep", "FIELD=VALUES", "Run at each value, as in train.batch=1..64, and say which fail"},
       [](Spec& spec, Text text) {
         parse_sweep(text);
         if (!spec.sweep().empty()) throw InputError("a run sweeps one field");
         spec.set_sweep(to_utf8(text));
       }},
      {{"inject", "FAULT",
        "Cause a fault, as in flip:replica=1,step=4,layer=fc1,pass=forward,bit=3", true},
       [](Spec& spec, Text text) {
         parse_fault(text);  // Here, so that an error can name a variable of the environment.
         spec.add_inject(to_utf8(text));
       }},
      {{"no-diagnose", "", "Run no experiment to explain a finding"},
       [](Spec& spec, Text text) { spec.set_no_diagnose(parse_bool(text)); }},
      {{"diagnose-for", "TIME",
        "Time limit for finding the causes of one workload's failures (2m; a wrong bit 3m; CPU "
        "5m)"},
       [](Spec& spec, Text text) { *spec.mutable_diagnose_for() = parse_time(text); }},
      {{"repeats", "N",
        "How often the operation of a wrong bit must be right to be transient (CPU 10000)"},
       [](Spec& spec, Text text) {
         spec.set_repeats(parse_whole(text, 0, 1'000'000'000'000'000));
       }},
      {{"fail-fast", "", "Stop at the first error, and do not finish on the other replicas"},
       [](Spec& spec, Text text) { spec.set_fail_fast(parse_bool(text)); }},
      {{"expect-gpus", "N", "Fail unless the whole run has exactly this many GPUs"},
       [](Spec& spec, Text text) {
         spec.set_expect_gpus(parse_whole(text, 1, kMostExpectedGpus));
       }},
      {{"expect-hosts", "LIST|FILE",
        "Fail unless all these hosts take part, as in node[01-04],head or a hostfile"}},
      {{"min", "[NAME.]METRIC=N", "Your own minimum speed, as in busbw_gbps=350 or gemm.tflops=600",
        true},
       [](Spec& spec, Text text) { spec.add_min(text); }},
      {{"baseline", "FILE", "Compare speeds with those of the same devices in this report.json"},
       [](Spec& spec, Text text) { spec.set_baseline_file(to_utf8(text)); }},
  };
}

}  // namespace

std::vector<Flag> spec_flags() { return mapped(spec_table(), &SpecFlag::flag); }

pb::RunSpec read_spec(const Arguments& arguments) {
  pb::RunSpec spec;
  spec.set_seed(std::random_device()());
  // The command line comes last, so that its --steps wins over SHAKEDOWN_DURATION.
  for (const bool typed : {false, true}) {
    for (const SpecFlag& row : spec_table()) {
      if (row.set != nullptr && arguments.was_typed(row.flag.name) == typed)
        arguments.each(row.flag.name, [&](Text text) { row.set(spec, text); });
    }
  }
  if (arguments.has("steps") && arguments.has("duration") &&
      arguments.was_typed("steps") == arguments.was_typed("duration"))
    throw InputError(fmt::format("give {} or {}, not both", arguments.find("steps").origin,
                                 arguments.find("duration").origin));
  // `run` and `submit` each declare these three, with their own meaning.
  spec.set_backend(read_backend(arguments).value_or(""));
  if (const auto replicas = read_replicas(arguments)) spec.set_replicas(*replicas);
  if (const auto time = arguments.one("join-timeout", parse_time))
    *spec.mutable_join_timeout() = *time;
  for (const std::string& word : arguments.command) spec.add_command(to_utf8(word));
  for (const auto& [name, value] : arguments.environment)
    (*spec.mutable_environment())[name] = to_utf8(value);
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
