#include "cli/console/earlier_launches.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/errors.h"
#include "base/text.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/out/top_level.h"
#include "workloads/spec/load.h"

namespace shakedown {

std::vector<ReportPointer> read_earlier_launches(
    const std::filesystem::path& out, const pb::Report& first,
    const std::function<void(const std::string&)>& say) {
  constexpr std::size_t kLargestReport = std::size_t{256} << 20;
  std::vector<std::pair<fs::file_time_type, FilePath>> recent;
  for (const std::string& name : names_in(out / kRunsFolder)) {
    const FilePath file = out / kRunsFolder / name / kReportName;
    std::error_code error;
    const fs::file_time_type saved = fs::last_write_time(file, error);
    if (!error && fs::file_time_type::clock::now() - saved <= kLongestPause)
      recent.emplace_back(saved, file);
  }
  std::ranges::sort(recent, std::greater());
  std::vector<ReportPointer> earlier;
  for (const auto& [saved, file] : recent) {
    if (earlier.size() == kMostEarlierLaunches) break;
    try {
      const std::string text = read_file(file, kLargestReport);
      if (text.find(first.schedule().fingerprint()) == std::string::npos) continue;
      auto report = std::make_shared<const pb::Report>(report_from_json(text));
      if (may_be_resumed_by(report->schedule(), first)) earlier.push_back(std::move(report));
    } catch (const InputError& error) {
      // It may be the end of an older one.
      say(fmt::format("No burn-in from before {} is resumed, because that cannot be read: {}",
                      printable(file.string()), error.what()));
      break;
    }
  }
  return earlier;
}

}  // namespace shakedown
