#include "coordinator/report/out/files.h"

#include <fcntl.h>

#include <algorithm>
#include <fstream>

namespace shakedown {

void write_file(const FilePath& path, int flags, std::string_view bytes, bool durably) {
  const char* name = path.c_str();
  const FileDescriptor file(
      check_system(open(name, O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666), name));
  while (!bytes.empty())
    bytes.remove_prefix(check_system(write(file.get(), bytes.data(), bytes.size()), name));
  // NFS tells of a full disk only when a descriptor is synced or closed.
  check_system(durably ? fsync(file.get()) : close(dup(file.get())), name);
}

bool is_taken(const FilePath& path) { return fs::exists(fs::symlink_status(path)); }

bool is_ordinary(const FilePath& path) {
  std::error_code unreachable;
  return fs::is_regular_file(fs::symlink_status(path, unreachable));
}

bool begins_with(const FilePath& file, const FilePath& start) {
  constexpr std::streamsize kBlock = 64 << 10;
  std::ifstream whole(file, std::ios::binary);
  std::ifstream part(start, std::ios::binary);
  std::string found(kBlock, '\0');
  std::string wanted(kBlock, '\0');
  while (whole && part) {
    const std::streamsize size = part.read(wanted.data(), kBlock).gcount();
    if (whole.read(found.data(), size).gcount() != size ||
        found.compare(0, size, wanted, 0, size) != 0)
      return false;
  }
  return whole && part.eof();
}

std::vector<std::string> names_in(const FilePath& directory) {
  std::vector<std::string> names;
  if (!fs::is_directory(directory)) return names;
  for (const auto& entry : fs::directory_iterator(directory))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

void make_like_its_parent(const FilePath& directory) {
  if (!fs::create_directory(directory)) return;
  std::error_code unsupported;
  fs::permissions(directory, fs::status(directory.parent_path()).permissions(), unsupported);
}

std::string numbered(const std::string& name, int attempt) {
  return attempt == 1 ? name : name + "." + std::to_string(attempt);
}

StagedFiles::~StagedFiles() {
  std::error_code ignored;
  for (const std::string& name : names_) fs::remove(path_of(name), ignored);
}

void StagedFiles::add(const std::string& name, std::string_view bytes, bool durably) {
  write_file(path_of(names_.emplace_back(name)), O_TRUNC, bytes, durably);
}

void StagedFiles::move_to(const FilePath& directory) {
  for (; !names_.empty(); names_.erase(names_.begin()))
    fs::rename(path_of(names_.front()), directory / names_.front());
}

}  // namespace shakedown
