// What `shakedown run` is to run, for how long, and against which speeds.
#include <fmt/format.h>
#include <google/protobuf/util/time_util.h>

#include "cli/run_options.h"
#include "coordinator/diagnosis/meter.h"
#include "coordinator/report/json.h"
#include "proto/utf8.h"
#include "workloads/load.h"
#include "workloads/scalars.h"
#include "workloads/sweep.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

using google::protobuf::util::TimeUtil;

constexpr std::size_t kMaxReportBytes = std::size_t{256} << 20;

std::chrono::milliseconds to_time(const google::protobuf::Duration& duration) {
  return std::chrono::milliseconds(TimeUtil::DurationToMilliseconds(duration));
}

// --steps or --duration, as the fields of a workload. A flag wins over the environment.
pb::Workload read_length(const Arguments& arguments) {
  auto steps = arguments.one(
      "steps", [](const std::string& text) { return parse_whole(text, 1, kMaxSteps); });
  auto duration = arguments.one("duration", parse_duration);
  if (steps && duration) {
    const std::string& first = arguments.flags.at("steps").origin;
    const std::string& second = arguments.flags.at("duration").origin;
    if (first.starts_with("--") == second.starts_with("--"))
      throw InputError(fmt::format("give {} or {}, not both", first, second));
    if (second.starts_with("--")) steps.reset();
  }
  pb::Workload length;
  if (steps) {
    length.set_steps(*steps);
  } else if (duration) {
    *length.mutable_duration() = TimeUtil::MillisecondsToDuration(duration->count());
  }
  return length;
}

class Reader {
 public:
  Reader(const Arguments& arguments, RunOptions& options)
      : options_(options),
        request_(options.request),
        assignments_(arguments.texts("set")),
        length_(read_length(arguments)),
        sweeps_(arguments.all("sweep", parse_sweep)) {
    if (sweeps_.size() > 1) throw InputError("--sweep: a run sweeps one field");
  }

  void read(const std::string& operand) {
    const std::vector<SweepPoint> points = load_points(operand);
    const Loaded& sample = std::ranges::find(points, "", &SweepPoint::refusal)->loaded;
    suite_ = {};
    if (sample.suite && sample.suite->has_duration() && !length_.has_steps())
      suite_ = {suites_++,
                to_time(length_.has_duration() ? length_.duration() : sample.suite->duration())};
    if (sample.suite && sample.suite->own_gpus())
      request_.expected.own_gpus_for = sample.suite->name();

    const std::size_t before = request_.workloads.size();
    const auto other_backend =
        options_.backend == "cpu" ? pb::Suite::Entry::CUDA : pb::Suite::Entry::CPU;
    for (std::size_t entry = 0; entry < sample.workloads.size(); ++entry) {
      if (sample.workloads[entry].backend == other_backend) continue;
      SweepPlan plan{sample.workloads[entry].spec.name()};
      for (const auto& [value, loaded, refusal] : points)
        plan.points.push_back(
            {value, refusal.empty() ? std::optional(add(loaded.workloads[entry])) : std::nullopt,
             to_utf8(refusal)});
      if (sweeps_.empty()) continue;
      plan.field = to_utf8(sweeps_[0].field);
      request_.sweeps.push_back(plan);
    }
    if (request_.workloads.size() == before) {
      throw InputError(fmt::format("{}: no entry of this suite is for the {} back end",
                                   printable(operand), options_.backend));
    }
  }

 private:
  // Not a conditional expression: in one, GCC 12 destroys a dead temporary when `load` throws.
  std::vector<SweepPoint> load_points(const std::string& operand) const {
    if (!sweeps_.empty()) return load_sweep(operand, assignments_, sweeps_[0]);
    return {{.loaded = load(operand, assignments_)}};
  }

  int add(const LoadedWorkload& loaded) {
    pb::Workload& workload =
        request_.workloads.emplace_back(settle(loaded.spec, options_.backend == "cpu"));
    Slot& slot = request_.slots.emplace_back(suite_);
    if (slot.suite >= 0) slot.share = loaded.share;
    if (slot.share > 0) {
      *workload.mutable_duration() = TimeUtil::MillisecondsToDuration(slot.suite_duration.count());
    } else if (slot.suite < 0 && length_.length_case() != pb::Workload::LENGTH_NOT_SET) {
      workload.clear_length();
      workload.MergeFrom(length_);
    }
    if (2 * to_time(workload.gemm().pulse()) > request_.timeout) {
      throw InputError(
          fmt::format("{}: gemm.pulse: a rest so long would look like a hang; give a --timeout of "
                      "twice that or more",
                      printable(workload.name())));
    }
    return static_cast<int>(request_.workloads.size()) - 1;
  }

  const RunOptions& options_;
  RunRequest& request_;
  std::vector<std::string> assignments_;
  pb::Workload length_;
  std::vector<SweepRequest> sweeps_;
  Slot suite_;  // Of the operand that is being read.
  int suites_ = 0;
};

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

void read_workloads(const Arguments& arguments, RunOptions& options) {
  Reader reader(arguments, options);
  for (const std::string& operand : options.operands) reader.read(operand);
  RunRequest& request = options.request;
  request.floors = arguments.all(
      "min", [&](const std::string& text) { return parse_floor(text, request.workloads); });
  request.baseline = arguments.one("baseline", read_baseline);
}

}  // namespace shakedown
