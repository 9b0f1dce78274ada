#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "proto/pb.h"
#include "proto/service.pb.h"

namespace shakedown {

// The files of --out. Failures throw std::system_error.
class OutputDirectory {
 public:
  // Creates it if need be, and writes the first report. An earlier run's report and
  // reproducers get ".previous" in their names, and its logs are removed. A reproducer that is
  // among this run's `inputs` stays until another takes its place.
  OutputDirectory(std::filesystem::path path, const pb::Report& first,
                  const std::vector<std::string>& inputs);

  // Writes report.json, the reproducers and the three hostfiles. A reader sees an old file or a new
  // one, never a part.
  void save(const pb::Report& report);

  // Writes report.html, junit.xml, ocp.jsonl and metrics.prom, in the same way.
  void save_views(const pb::Report& report, const pb::Dossier& dossier);

  // A log is made when a replica first prints, and stops growing at a limit.
  void append_log(std::uint32_t replica, std::string_view bytes);

  std::filesystem::path report_path() const { return path_ / "report.json"; }

 private:
  std::filesystem::path draft_path(const pb::Report& report) const;

  std::filesystem::path path_;
  std::map<std::uint32_t, std::size_t> log_bytes_;
  std::set<std::string> reproducers_;  // Those that it has written.
};

}  // namespace shakedown
