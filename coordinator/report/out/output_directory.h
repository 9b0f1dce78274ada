#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/report/out/top_level.h"

namespace shakedown {

// Where a user finds a run's files. Both are empty if there are none.
struct ResultPaths {
  FilePath report;       // No other run replaces it.
  FilePath reproducers;  // A directory.
};

// One run's files in --out. They go to a new folder in runs/, and while no later run has started,
// copies of them go to the top level. A reader sees an old file or a new one, never a part.
// Failures throw std::system_error. One thread calls it at a time, but another may append to logs.
class OutputDirectory {
 public:
  // Creates it if need be, and saves the `first` files, which show in the place of the last run's.
  // `inputs` are the files that this run reads. `say` hears of the files that were set aside.
  OutputDirectory(FilePath path, const std::string& run_id, const ResultFiles& first,
                  const std::vector<std::string>& inputs,
                  std::function<void(const std::string&)> say);

  // Until it has settled, a run can withdraw, which leaves all as it was before.
  void settle();
  void withdraw();

  // Renames the folder if the id is a new one, as when a service has given it.
  void name_after(const std::string& run_id);

  // The folder gets the files even if the top level cannot.
  void save(const ResultFiles& files) { save(files, nullptr); }

  // A folder for each finding that has evidence for a vendor. The top level gets no copy.
  void save_evidence(const pb::Report& report) const;

  // A log is made when a replica first prints, and stops growing at a limit. Its copy follows at
  // the next save.
  void append_log(std::uint32_t replica, std::string_view bytes);

  ResultPaths paths() const;

 private:
  // With `inputs` it takes the top level over.
  void save(ResultFiles files, const std::vector<std::string>* inputs);
  FilePath make_folder() const;
  void restore_folder() const;
  void copy_logs(TopLevel& top);

  std::string run_id_;
  RunOutput output_;
  bool taken_over_ = false;
  bool settled_ = false;
  bool superseded_ = false;  // For good.
  bool on_top_ = false;
  std::set<std::string> reproducers_;  // Those that it has written.
  std::map<std::uint32_t, std::size_t> copied_log_bytes_;
  std::mutex mutex_;  // Guards the next, and changes of the folder's name.
  std::map<std::uint32_t, std::size_t> log_bytes_;
};

}  // namespace shakedown
