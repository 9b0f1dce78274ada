#include "workloads/spec/load.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>

#include "base/file_descriptor.h"
#include "base/ranges.h"
#include "base/text.h"
#include "proto/nccl.h"
#include "proto/protocol.h"
#include "workloads/kinds/drills.h"
#include "workloads/kinds/planned_workload.h"
#include "workloads/plan/operations.h"
#include "workloads/yaml/reader.h"

namespace shakedown {
namespace {

constexpr std::uint32_t kDefaultSteps = 30;
constexpr int kMaxSuiteEntries = 1000;
constexpr std::int64_t kMaxWorkloads = 20'000;

struct Assignment {
  std::string text;
  Source source;
};

bool is_suite(const YamlNode& document) {
  return contains(document.entries, "workloads", &YamlNode::Entry::key);
}

std::vector<std::string> library_names() {
  return mapped(library(), [](const auto& file) { return file.first; });
}

void validate_repeat(const pb::Workload& workload) {
  const pb::Operation& operation = workload.repeat();
  need_within("repeat.step", operation.step(), 0, kMaxSteps);
  const StepPlan plan = PlannedWorkload(workload).plan;
  if (find_lone_stage(plan, operation)) return;
  if (!contains(plan.tensors, operation.tensor(), &Tensor::name)) {
    std::vector<std::string> names = mapped(plan.tensors, &Tensor::name);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    throw SpecError("repeat.tensor", unknown_name("tensor", operation.tensor(), names));
  }
  throw SpecError("repeat", fmt::format("{} has no call {} that one replica can run alone",
                                        quote(operation.tensor()), operation.call()));
}

void validate(const pb::Workload& workload) {
  if (workload.name().size() > kLongestName) {
    throw SpecError("name", fmt::format("is longer than {} bytes", kLongestName));
  }
  if (workload.has_steps()) need_within("steps", workload.steps(), 1, kMaxSteps);
  if (workload.replicas() > kMaxReplicasOfAWorker)
    throw SpecError("replicas", fmt::format("must be at most {}", kMaxReplicasOfAWorker));
  for (const auto& [name, value] : nccl_variables(workload.nccl())) {
    if (!is_nccl_value(value))
      throw SpecError("nccl." + name, fmt::format("needs 1 to {} letters, digits or any of {}",
                                                  kLongestNcclValue, kNcclPunctuation));
  }
  if (workload.kind_case() == pb::Workload::KIND_NOT_SET) {
    const auto& kinds = *pb::Workload::descriptor()->FindOneofByName("kind");
    std::string others(kinds.field(1)->name());
    for (int i = 2; i < kinds.field_count(); ++i)
      others +=
          fmt::format("{}{}", i + 1 < kinds.field_count() ? ", " : " or ", kinds.field(i)->name());
    throw SpecError("train", "is missing; a workload needs it, or " + others);
  }
  const WorkloadKind& kind = definition_of(workload);
  if (workload.has_repeat()) validate_repeat(workload);
  // A model's plan takes long to make, and refuses nothing that its graph accepts.
  if (!kind.is_drill) return void(build_graph(workload.train()));
  for (const bool on_cpu : {false, true}) kind.plan(settle(workload, on_cpu));
}

// The field that an assignment begins with.
std::string first_field(const Assignment& assignment) {
  return lower_case(trim(assignment.text.substr(0, assignment.text.find_first_of(".=["))));
}

// In a suite, "gemm.size=64" is for the entries that are a gemm.
bool is_for_another_kind(const Assignment& assignment, const pb::Workload& workload) {
  const auto* field = pb::Workload::descriptor()->FindFieldByName(first_field(assignment));
  return field != nullptr && field->containing_oneof() != nullptr &&
         field->containing_oneof()->name() == "kind" && field->number() != workload.kind_case();
}

std::string default_name(const Source& source) {
  return to_utf8(std::filesystem::path(source.name).stem().string().substr(0, kLongestName));
}

pb::Workload read_workload(const YamlNode& document, const Source& source,
                           const std::vector<Assignment>& assignments) {
  pb::Workload workload;
  YamlReader reader(workload);
  reader.read(document, source);
  for (const Assignment& assignment : assignments) reader.set(assignment.text, assignment.source);
  if (workload.name().empty()) workload.set_name(default_name(source));
  if (workload.length_case() == pb::Workload::LENGTH_NOT_SET) workload.set_steps(kDefaultSteps);
  try {
    validate(workload);
  } catch (const SpecError& error) {
    throw reader.locate(error);
  }
  return workload;
}

// Throws SpecError with a field relative to the entry, or InputError for the user's assignments.
// Those that apply are added to the entry, and to `used`.
LoadedWorkload read_entry(const pb::Suite& suite, pb::Suite::Entry& entry,
                          const std::vector<Assignment>& from_user, std::set<std::string>& used) {
  const auto file = library().find(entry.workload());
  if (file == library().end()) {
    throw SpecError("workload", unknown_name("workload", entry.workload(), library_names()));
  }
  const Source source{file->first + ".yaml"};
  const YamlNode::Pointer document = parse_yaml(file->second, source);
  if (is_suite(*document)) throw SpecError("workload", "a suite cannot hold another suite");

  std::vector<Assignment> assignments;
  for (const std::string& text : entry.set()) assignments.push_back({text, {text, false}});
  pb::Workload spec;
  try {
    spec = read_workload(*document, source, assignments);
  } catch (const InputError& error) {
    throw SpecError("set", error.what());
  }
  if (entry.has_share() && (entry.share() <= 0 || entry.share() > 1e6))
    throw SpecError("share", "needs a number above 0 and up to 1,000,000");
  if (entry.has_share() && !suite.has_duration())
    throw SpecError("share", "needs a duration for the suite");
  const std::size_t own = assignments.size();
  for (const Assignment& assignment : from_user) {
    if (is_for_another_kind(assignment, spec)) continue;
    assignments.push_back(assignment);
    entry.add_set(assignment.text);
    used.insert(assignment.text);
  }
  if (assignments.size() > own) spec = read_workload(*document, source, assignments);
  const bool has_length = std::ranges::any_of(assignments, [](const Assignment& one) {
    return first_field(one) == "steps" || first_field(one) == "duration";
  });
  if (suite.fit()) spec.set_fit(true);
  if (!entry.name().empty()) spec.set_name(entry.name());
  const double share = entry.has_share() ? entry.share() : 1;
  return {spec, entry.backend(), suite.has_duration() && !has_length ? share : 0};
}

Loaded read_suite(const YamlNode& document, const Source& source,
                  const std::vector<Assignment>& assignments) {
  pb::Suite suite;
  YamlReader reader(suite);
  reader.read(document, source);
  if (suite.name().empty()) suite.set_name(default_name(source));
  if (suite.workloads().empty() || suite.workloads_size() > kMaxSuiteEntries) {
    throw reader.locate({"workloads", fmt::format("needs 1 to {} entries", kMaxSuiteEntries)});
  }
  Loaded loaded;
  std::set<std::string> used;
  for (pb::Suite::Entry& entry : *suite.mutable_workloads()) {
    try {
      loaded.workloads.push_back(read_entry(suite, entry, assignments, used));
    } catch (const SpecError& error) {
      throw reader.locate(
          {fmt::format("workloads[{}].{}", loaded.workloads.size(), error.field()), error.what()});
    }
  }
  for (const Assignment& assignment : assignments) {
    if (used.contains(assignment.text)) continue;
    throw InputError(fmt::format("{}: no entry of this suite is a {}",
                                 printable(assignment.source.name), first_field(assignment)));
  }
  loaded.suite = suite;
  return loaded;
}

}  // namespace

void check_workload_count(std::size_t count) {
  if (count > kMaxWorkloads)
    throw InputError("a run can have at most " + counted(kMaxWorkloads, "workload"));
}

std::string read_file(const std::string& path, std::size_t limit) {
  constexpr int kTimeoutMs = 10'000;
  const auto failure = [&](const std::string& why) {
    return InputError(fmt::format("{}: cannot read it: {}", printable(path), why));
  };
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) throw failure(error_text(errno));
  std::string text;
  std::size_t size = 0;
  while (size <= limit) {
    text.resize(std::min(size + kMaxYamlBytes, limit + 1));
    pollfd waiting{file.get(), POLLIN, 0};
    if (poll(&waiting, 1, kTimeoutMs) == 0) throw failure("nothing came for 10 s");
    const ssize_t count = read(file.get(), &text[size], text.size() - size);
    if (count < 0) throw failure(error_text(errno));
    if (count == 0) break;
    size += count;
  }
  text.resize(size);
  return text;
}

SourceText read_library(const std::string& name) {
  const auto file = library().find(name);
  if (file == library().end())
    throw InputError(unknown_name("workload or suite", name, library_names()));
  return {file->second, name + ".yaml"};
}

SourceText read_source(const std::string& name_or_file) {
  if (library().contains(name_or_file)) return read_library(name_or_file);
  std::error_code ignored;
  if (name_or_file.find_first_of("/.") == std::string::npos &&
      !std::filesystem::exists(name_or_file, ignored)) {
    throw InputError(unknown_name("workload, suite or file", name_or_file, library_names()));
  }
  return {read_file(name_or_file), name_or_file};
}

Loaded load(const std::string& name_or_file, const std::vector<std::string>& assignments) {
  const SourceText source = read_source(name_or_file);
  return load_text(source.text, source.name, assignments);
}

Loaded load_text(const std::string& text, const std::string& file_name,
                 const std::vector<std::string>& assignments) {
  if (text.size() > kMaxYamlBytes) {
    throw InputError(fmt::format("{}: the file is larger than the limit of {}",
                                 printable(file_name), format_bytes(kMaxYamlBytes)));
  }
  const auto from_user = mapped(assignments, [](const std::string& assignment) {
    return Assignment{assignment, {"--set " + assignment, false}};
  });
  const Source source{file_name};
  const YamlNode::Pointer document = parse_yaml(text, source);
  if (is_suite(*document)) return read_suite(*document, source, from_user);
  return {std::nullopt, {{read_workload(*document, source, from_user)}}};
}

}  // namespace shakedown
