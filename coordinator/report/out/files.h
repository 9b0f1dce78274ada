// Steps on files that the parts of --out share. Failures throw std::system_error.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_descriptor.h"

namespace shakedown {

namespace fs = std::filesystem;

using FilePath = std::filesystem::path;

// `flags` is O_TRUNC, O_APPEND or O_EXCL.
void write_file(const FilePath& path, int flags, std::string_view bytes, bool durably = false);

// Whether anything has that name, even a link to nothing.
bool is_taken(const FilePath& path);
// A regular file, and no link to one.
bool is_ordinary(const FilePath& path);

// Whether both can be read, and `file` begins with all of `start`.
bool begins_with(const FilePath& file, const FilePath& start);

// In order; none if there is no such directory.
std::vector<std::string> names_in(const FilePath& directory);

// Unless it is there. It gets its parent's permissions, so that users can go on sharing that.
void make_like_its_parent(const FilePath& directory);

// "name", or from the second attempt on "name.2" and so on.
std::string numbered(const std::string& name, int attempt);

// Files that are written whole before they get their names. Those that never do are removed.
class StagedFiles {
 public:
  // Each is written at `prefix`, followed by its name and ".part".
  explicit StagedFiles(std::string prefix) : prefix_(std::move(prefix)) {}
  StagedFiles(const StagedFiles&) = delete;
  StagedFiles& operator=(const StagedFiles&) = delete;
  ~StagedFiles();

  void add(const std::string& name, std::string_view bytes, bool durably = false);
  // In the order in which they were added.
  void move_to(const FilePath& directory);

 private:
  FilePath path_of(const std::string& name) const { return prefix_ + name + ".part"; }

  std::string prefix_;
  std::vector<std::string> names_;
};

// A lock among the processes of any hosts that share a directory. It is a file that only one can
// create, so it needs neither flock nor hard links. Failures throw std::system_error.
class LockFile {
 public:
  // Takes it from a holder that has not renewed it for that long, as one that was killed or is
  // frozen. It gives up after ten times as long.
  explicit LockFile(std::filesystem::path path,
                    std::chrono::milliseconds timeout = std::chrono::seconds(3));
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  // Before each step under the lock. Throws if another process has taken it.
  void renew();

 private:
  bool is_held() const;

  std::filesystem::path path_;
  FileDescriptor file_;
};

}  // namespace shakedown
