// What changed between two runs; docs/compare.md explains it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// It points into the two reports, which outlive it. In each list the worst comes first.
struct Comparison {
  enum class Outcome { not_worse, worse, not_compared };

  // A state is a verdict's name, LEFT_OUT or ABSENT.
  struct Host {
    std::string host;
    std::string before;
    std::string after;
    bool worse = false;
  };

  struct Device {
    enum class Change { verdict, went, replaced, moved, came };

    Change change = Change::verdict;
    const pb::DeviceInfo* before = nullptr;
    const pb::DeviceInfo* after = nullptr;
    pb::Verdict verdict_before = pb::INCONCLUSIVE;
    pb::Verdict verdict_after = pb::INCONCLUSIVE;
    bool with_its_host = false;  // It came or went because its host did.
    bool worse = false;
  };

  struct Finding {
    enum class Change { fresh, same, gone };

    Change change = Change::fresh;
    const pb::Finding* finding = nullptr;  // The second run's, unless it is gone.
    std::vector<std::string> places;
    std::string note;
  };

  // A version or a setting. Without places it is the whole run's.
  struct Setting {
    std::string name;
    std::string before;
    std::string after;
    std::vector<std::string> places;
  };

  struct Counter {
    std::string name;
    std::string place;
    std::uint64_t before = 0;
    std::uint64_t after = 0;
  };

  // One metric of one workload. The three figures are medians over its devices, links or groups.
  struct Workload {
    std::string workload;
    std::string metric;
    std::size_t compared = 0;
    double before = 0;
    double after = 0;
    double ratio = 0;
    double lowest_ratio = 0;
    bool notable = false;
  };

  // Of one device, link or group, and beyond the noise.
  struct Speed {
    enum class Change { error, warning, faster };

    Change change = Change::error;
    std::string workload;
    std::string metric;
    std::string place;
    const pb::Measurement* measured = nullptr;  // In the second run.
    double before = 0;
    double ratio = 0;
  };

  const pb::Report* before = nullptr;
  const pb::Report* after = nullptr;
  Outcome outcome = Outcome::not_compared;
  std::vector<std::string> reasons;  // For an outcome other than not_worse.
  std::vector<Host> hosts;
  std::size_t same_hosts = 0;
  std::vector<Device> devices;
  std::vector<Finding> findings;
  std::vector<Setting> settings;
  std::vector<Counter> counters;
  std::vector<Workload> workloads;
  std::vector<Speed> speeds;
  std::vector<std::string> not_compared;
  std::vector<std::string> notes;
};

Comparison compare_reports(const pb::Report& before, const pb::Report& after);

// Its length does not grow with the runs' size. All of it is printable.
std::string describe_comparison(const Comparison& comparison);

// With whole lists.
std::string comparison_json(const Comparison& comparison);

int exit_code(Comparison::Outcome outcome);

}  // namespace shakedown
