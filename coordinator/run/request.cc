#include "coordinator/run/request.h"

#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include <limits>
#include <random>

#include "base/errors.h"
#include "base/scalars.h"
#include "base/text.h"
#include "coordinator/diagnosis/speed/baseline.h"
#include "coordinator/diagnosis/speed/meter.h"
#include "proto/protocol.h"
#include "workloads/spec/load.h"
#include "workloads/spec/sweep.h"

namespace shakedown {
namespace {

using google::protobuf::util::TimeUtil;

constexpr Milliseconds kCpuDiagnosisBudget = 5min;
constexpr std::uint64_t kCpuRepeats = 10'000;
constexpr std::int64_t kLongestSeconds = 366 * 24 * 3600;
constexpr int kMostOperands = 1000;  // And of each flag that repeats.
constexpr std::size_t kLongestTitle = 1000;
constexpr Milliseconds kLongestCycle = 1h;
constexpr Milliseconds kShortestCycle = 1s;

// Gives an InputError the flag's name.
template <class Work>
auto for_flag(const char* flag, Work work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError(fmt::format("--{}: {}", flag, error.what()));
  }
}

// The command line has checked these already, but a program may send anything.
void check_ranges(const pb::RunSpec& spec) {
  const auto require = [](bool holds, const char* field, const std::string& what) {
    if (!holds) throw InputError(fmt::format("{}: needs {}", field, what));
  };
  const auto time = [&](const char* field, bool given, const google::protobuf::Duration& value,
                        Milliseconds least = 1ms) {
    const bool sane = value.seconds() >= 0 && value.seconds() <= kLongestSeconds &&
                      value.nanos() >= 0 && value.nanos() < 1'000'000'000;
    require(!given || (sane && to_time(value) >= least), field,
            fmt::format("a time from {} to a year", format_duration(least)));
  };
  const auto number = [&](const char* field, bool given, std::uint32_t value, std::uint32_t most) {
    require(!given || (value >= 1 && value <= most), field, fmt::format("1 to {}", most));
  };
  time("duration", spec.has_duration(), spec.duration());
  time("timeout", spec.has_timeout(), spec.timeout(), kShortestTimeout);
  time("cycle", spec.has_cycle(), spec.cycle(), kShortestCycle);
  time("deadline", spec.has_deadline(), spec.deadline());
  time("diagnose_for", spec.has_diagnose_for(), spec.diagnose_for());
  time("join_timeout", spec.has_join_timeout(), spec.join_timeout());
  number("steps", spec.has_steps(), spec.steps(), kMaxSteps);
  number("replicas", spec.has_replicas(), spec.replicas(), kMaxReplicasOfAWorker);
  number("expect_gpus", spec.has_expect_gpus(), spec.expect_gpus(), kMostExpectedGpus);
  require(spec.backend().empty() || spec.backend() == "cuda" || spec.backend() == "cpu", "backend",
          "cuda, cpu or nothing");
  for (const auto& [field, size] : {std::pair{"workloads", spec.workloads_size()},
                                    {"set", spec.set_size()},
                                    {"inject", spec.inject_size()},
                                    {"min", spec.min_size()}})
    require(size <= kMostOperands, field, fmt::format("at most {} entries", kMostOperands));
}

// Which workloads, and for how long.
class WorkloadReader {
 public:
  WorkloadReader(const pb::RunSpec& spec, bool on_cpu, RunRequest& request)
      : on_cpu_(on_cpu), request_(request), assignments_(spec.set().begin(), spec.set().end()) {
    if (spec.has_steps()) length_.set_steps(spec.steps());
    if (spec.has_duration()) *length_.mutable_duration() = spec.duration();
    if (!spec.sweep().empty())
      sweep_ = for_flag("sweep", [&] { return parse_sweep(spec.sweep()); });
  }

  void read(const pb::RunSpec::Source& operand) {
    const std::vector<SweepPoint> points = load_points(operand);
    const Loaded& sample = std::ranges::find(points, "", &SweepPoint::refusal)->loaded;
    suite_ = {};
    if (sample.suite && sample.suite->has_duration() && !length_.has_steps())
      suite_ = {suites_++,
                to_time(length_.has_duration() ? length_.duration() : sample.suite->duration())};
    if (suite_.suite >= 0 && to_time(sample.suite->duration()) >= kLongestCycle)
      request_.cycle = kLongestCycle;
    if (sample.suite && sample.suite->own_gpus())
      request_.expected.own_gpus_for = sample.suite->name();

    const std::size_t before = request_.workloads.size();
    const auto other_backend = on_cpu_ ? pb::Suite::Entry::CUDA : pb::Suite::Entry::CPU;
    for (std::size_t entry = 0; entry < sample.workloads.size(); ++entry) {
      if (sample.workloads[entry].backend == other_backend) continue;
      SweepPlan plan{sample.workloads[entry].spec.name()};
      for (const auto& [value, loaded, refusal] : points)
        plan.points.push_back(
            {value, refusal.empty() ? std::optional(add(loaded.workloads[entry])) : std::nullopt,
             to_utf8(refusal)});
      if (!sweep_) continue;
      plan.field = to_utf8(sweep_->field);
      request_.sweeps.push_back(plan);
    }
    if (request_.workloads.size() == before) {
      throw InputError(fmt::format("{}: no entry of this suite is for the {} back end",
                                   printable(operand.name()), on_cpu_ ? "cpu" : "cuda"));
    }
  }

 private:
  // Not a conditional expression: in one, GCC 12 destroys a dead temporary when `load` throws.
  std::vector<SweepPoint> load_points(const pb::RunSpec::Source& operand) const {
    SourceText source{operand.text(), operand.name().empty() ? "workload" : operand.name()};
    if (!operand.has_text()) source = read_library(operand.name());
    if (sweep_) return load_sweep(source, assignments_, *sweep_);
    return {{.loaded = load_text(source.text, source.name, assignments_)}};
  }

  int add(const LoadedWorkload& loaded) {
    check_workload_count(request_.workloads.size() + 1);
    if (!on_cpu_ && loaded.spec.has_collective() && !loaded.spec.collective().has_largest())
      request_.open_sizes.insert(request_.workloads.size());
    pb::Workload& workload = request_.workloads.emplace_back(settle(loaded.spec, on_cpu_));
    Slot& slot = request_.slots.emplace_back(suite_);
    if (slot.suite >= 0) slot.share = loaded.share;
    if (slot.share > 0) {
      *workload.mutable_duration() = to_duration(slot.suite_duration);
    } else if (slot.suite < 0 && length_.length_case() != pb::Workload::LENGTH_NOT_SET) {
      workload.clear_length();
      workload.MergeFrom(length_);
    }
    const Milliseconds pulse =
        std::max(to_time(workload.gemm().pulse()), to_time(workload.units().pulse()));
    if (2 * pulse > request_.timeout) {
      throw InputError(
          fmt::format("{}: {}.pulse: such a long pause would look like a hang; give a --timeout of "
                      "at least twice the pulse",
                      printable(workload.name()), kind_of(workload)));
    }
    return static_cast<int>(request_.workloads.size()) - 1;
  }

  bool on_cpu_;
  RunRequest& request_;
  std::vector<std::string> assignments_;
  pb::Workload length_;
  std::optional<SweepRequest> sweep_;
  Slot suite_;  // Of the operand that is being read.
  int suites_ = 0;
};

// In a burn-in, a workload with a duration of its own counts as a suite of one.
void plan_cycles(RunRequest& request) {
  std::vector<Slot> slots = request.slots;
  for (int index = 0; Slot & slot : slots) {
    const pb::Workload& workload = request.workloads[index++];
    if (slot.suite < 0 && workload.has_duration())
      slot = {kMostOperands + index, to_time(workload.duration()), 1};
  }
  const Milliseconds planned = planned_time(slots);
  if (planned > kLongestCycle) request.cycle = kLongestCycle;
  if (request.spec.has_cycle()) {
    if (planned == 0ms) throw InputError("--cycle: nothing here has a duration; give --duration");
    request.cycle = to_time(request.spec.cycle());
  }
  if (request.cycle) request.slots = std::move(slots);
}

Floor parse_floor(const std::string& text, const std::vector<pb::Workload>& workloads) {
  const std::size_t equals = text.rfind('=');
  if (equals == std::string::npos)
    throw InputError("needs METRIC=NUMBER, as in busbw_gbps=350, not " + quote(text));
  const std::string name(trim(text.substr(0, equals)));
  const std::size_t dot = name.rfind('.');
  Floor floor{dot == std::string::npos ? "" : name.substr(0, dot), "",
              parse_real(text.substr(equals + 1))};
  if (floor.value <= 0) throw InputError("needs a number above 0, not " + quote(text));
  std::vector<std::string> names;
  std::set<std::string> metrics;
  for (const pb::Workload& workload : workloads) {
    names.push_back(workload.name());
    for (const std::string& metric : metrics_of(workload)) {
      if (floor.covers(workload.name())) metrics.insert(metric);
    }
  }
  if (metrics.empty()) throw InputError(unknown_name("workload", floor.workload, names));
  const std::vector<std::string> valid(metrics.begin(), metrics.end());
  floor.metric = valid[parse_choice("metric for these workloads", name.substr(dot + 1), valid)];
  return floor;
}

void check_baseline(const pb::RunSpec& spec) {
  const pb::Report& baseline = spec.baseline();
  if (std::ranges::any_of(baseline.workloads(), [&](const pb::WorkloadResult& result) {
        return !standard_of(baseline, result.fingerprint()).empty();
      }))
    return;
  throw InputError(
      fmt::format("{} has no speed from a workload that passed on healthy devices (its verdict is "
                  "{}). Give the report of a good run. Earlier reports are in the folder runs/ "
                  "under --out",
                  spec.baseline_file().empty() ? "it" : printable(spec.baseline_file()),
                  pb::Verdict_Name(baseline.verdict())));
}

Expectations read_expectations(const pb::RunSpec& spec, const Platform& platform) {
  Expectations expected{.cpu_counts = !platform.fell_back,
                        .may_share = platform.replicas_given || spec.has_replicas()};
  if (spec.has_expect_gpus()) expected.gpus = spec.expect_gpus();
  std::vector<std::string> hosts(spec.expect_hosts().begin(), spec.expect_hosts().end());
  append(hosts, spec.hosts());
  if (!hosts.empty()) expected.hosts = hosts;
  return expected;
}

}  // namespace

Milliseconds to_time(const google::protobuf::Duration& duration) {
  return Milliseconds(TimeUtil::DurationToMilliseconds(duration));
}

google::protobuf::Duration to_duration(Milliseconds time) {
  return TimeUtil::MillisecondsToDuration(time.count());
}

RunRequest make_request(const pb::RunSpec& spec, const Platform& platform) {
  check_ranges(spec);
  RunRequest request{.spec = spec};
  if (!spec.has_seed()) request.spec.set_seed(std::random_device()());
  if (spec.has_timeout()) request.timeout = to_time(spec.timeout());
  if (platform.on_cpu) request.diagnosis_budget = kCpuDiagnosisBudget;
  if (spec.has_diagnose_for()) request.diagnosis_budget = to_time(spec.diagnose_for());
  if (platform.on_cpu || spec.has_diagnose_for()) request.repeat_budget = request.diagnosis_budget;
  if (platform.on_cpu) request.repeats = kCpuRepeats;
  if (spec.has_repeats()) request.repeats = spec.repeats();
  request.expected = read_expectations(spec, platform);
  if (spec.has_baseline()) for_flag("baseline", [&] { check_baseline(spec); });

  auto operands = spec.workloads();
  if (operands.empty()) operands.Add()->set_name("quick");
  WorkloadReader reader(spec, platform.on_cpu, request);
  for (const pb::RunSpec::Source& operand : operands) {
    reader.read(operand);
    request.title += (request.title.empty() ? "" : ", ") +
                     (operand.name().empty() ? request.workloads.back().name() : operand.name());
  }
  plan_cycles(request);
  request.title = to_utf8(request.title.substr(0, kLongestTitle));
  for (const std::string& text : spec.min())
    request.floors.push_back(for_flag("min", [&] { return parse_floor(text, request.workloads); }));
  for (const std::string& text : spec.inject())
    request.faults.push_back(for_flag("inject", [&] { return parse_fault(text); }));
  // A fault that cannot act is refused before anything starts.
  const std::uint32_t asked = platform.adapts ? replicas_asked_for(request) : 0;
  const std::uint32_t replicas =
      asked > 0 ? asked
                : platform.replicas_in_all.value_or(std::numeric_limits<std::uint32_t>::max());
  place_faults(request.faults, request.workloads, {replicas, platform.on_cpu}, request.spec.seed(),
               request.timeout);
  return request;
}

std::uint32_t replicas_asked_for(const RunRequest& request) {
  std::uint32_t most = 0;
  for (const pb::Workload& workload : request.workloads) most = std::max(most, workload.replicas());
  return most;
}

RunRequest make_request(const pb::RunSpec& spec) {
  try {
    return make_request(spec, {.on_cpu = spec.backend() == "cpu"});
  } catch (const InputError&) {
    if (!spec.backend().empty()) throw;
    return make_request(spec, {.on_cpu = true});
  }
}

}  // namespace shakedown
