#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string_view>

#include "proto/pb.h"
#include "proto/report.pb.h"

namespace shakedown {

// The files of --out. Failures throw std::system_error.
class OutputDirectory {
 public:
  // Creates it if need be, and writes the first report. An earlier run's report becomes
  // report.previous.json, and its logs are removed.
  OutputDirectory(std::filesystem::path path, const pb::Report& first);

  // Writes report.json and the three hostfiles. A reader sees an old file or a new one, never a
  // part.
  void save(const pb::Report& report) const;

  // A log is made when a replica first prints, and stops growing at a limit.
  void append_log(std::uint32_t replica, std::string_view bytes);

  std::filesystem::path report_path() const { return path_ / "report.json"; }

 private:
  std::filesystem::path path_;
  std::map<std::uint32_t, std::size_t> log_bytes_;
};

}  // namespace shakedown
