// From a name or a file, and --set, to validated workloads.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/workload.pb.h"
#include "workloads/yaml/tree.h"

namespace shakedown {

inline constexpr std::uint32_t kMaxSteps = 1'000'000'000;

struct LoadedWorkload {
  pb::Workload spec;  // Valid, named, and with steps or a duration.
  pb::Suite::Entry::Backend backend = pb::Suite::Entry::ANY;
  double share = 0;  // Of its suite's duration, which then takes the place of its own length.
};

struct Loaded {
  std::optional<pb::Suite> suite;  // Absent for a single workload.
  std::vector<LoadedWorkload> workloads;
};

// All throw InputError.

// Of one run, with every entry of a suite at every value of a sweep.
void check_workload_count(std::size_t count);

// Stops one byte past the limit, so that /dev/zero ends, and gives a silent pipe a deadline.
std::string read_file(const std::string& path, std::size_t limit = kMaxYamlBytes);

struct SourceText {
  std::string text;
  std::string name;
};

SourceText read_library(const std::string& name);
// A name in the library wins over a file of that name.
SourceText read_source(const std::string& name_or_file);
Loaded load(const std::string& name_or_file, const std::vector<std::string>& assignments = {});
Loaded load_text(const std::string& text, const std::string& file_name,
                 const std::vector<std::string>& assignments = {});

// The YAML of every built-in workload and suite, by name. The build generates it from library/.
const std::map<std::string, std::string>& library();

}  // namespace shakedown
