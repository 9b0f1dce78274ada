#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/report/out/files.h"
#include "coordinator/report/out/result_files.h"

namespace shakedown {

inline constexpr const char* kRunsFolder = "runs";
inline constexpr const char* kSetAsideFolder = "set-aside";

// Where one run writes within a directory of results.
struct RunOutput {
  FilePath top;
  std::string name;  // Unique there, and fixed.
  FilePath folder;   // Its own.
  std::function<void(const std::string&)> say;
};

// The top level of --out, locked while this lives. It holds copies of one run's files, and a marker
// that names that run. A file there is deleted or replaced only if a folder in runs/ has the same
// bytes; anything else moves to set-aside/.
//
// A run can be refused long after its start. So it first moves the files of the run before, with
// their marker, to set-aside/NAME/, from where it can put them back. If that run is still going, it
// follows the markers and keeps its copies up to date there. Failures throw std::system_error.
class TopLevel {
 public:
  explicit TopLevel(const RunOutput& output);

  // Where this run's copies are. None once a later run has settled.
  const std::optional<FilePath>& place() const { return place_; }

  // Moves away the files that have these names, the logs, and the reproducers that are not among
  // `inputs`. One of the next two follows.
  void take_over(const ResultFiles& first, const std::vector<std::string>& inputs);
  // Makes that final.
  void settle();
  void give_back();

  // After this, that name in place() is free or may be replaced.
  void make_room(const std::string& name);
  void put(StagedFiles& staged);
  // Adds what follows the bytes that have been copied before, and returns their new number.
  std::size_t copy_log(const std::string& name, std::size_t copied);

 private:
  FilePath aside() const { return output_.top / kSetAsideFolder / output_.name; }
  std::optional<FilePath> set_aside_by(const std::string& run) const;
  std::optional<FilePath> find_place() const;
  void remove_copies_in(const FilePath& folder);
  bool keep_only_a_copy(const FilePath& file);
  bool has_copy(const FilePath& file);
  void discard(const FilePath& file);
  FilePath set_aside(const FilePath& file);
  void move(const FilePath& from, const FilePath& to);

  const RunOutput& output_;
  LockFile lock_;
  std::optional<FilePath> place_;
  FilePath likely_;                               // The folder that had the last copy.
  std::optional<std::vector<std::string>> runs_;  // Listed only if that has not got the next.
};

}  // namespace shakedown
