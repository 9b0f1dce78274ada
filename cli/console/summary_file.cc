#include "cli/console/summary_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <fstream>
#include <sstream>

#include "base/environment.h"
#include "base/text.h"
#include "coordinator/report/out/files.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

// Kubernetes keeps the last 4,096 bytes of a termination message, and the verdict is in the first.
constexpr std::size_t kMostBytes = 4000;
constexpr std::string_view kCut = "...\n";

std::string cut_to_size(const std::string& text) {
  if (text.size() <= kMostBytes) return text;
  std::size_t size = kMostBytes;
  while (size > 0 && (text[size] & 0xc0) == 0x80) --size;
  return text.substr(0, size).append(kCut);
}

bool is_stream(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return false;
  const auto is_also = [&](int descriptor) {
    struct stat other {};
    return fstat(descriptor, &other) == 0 && other.st_dev == file.st_dev &&
           other.st_ino == file.st_ino;
  };
  return (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode)) || is_also(STDOUT_FILENO) ||
         is_also(STDERR_FILENO);
}

// Enough of it to tell a summary from a longer file.
std::string read_start(const std::string& path) {
  std::string text(2 * kMostBytes, '\0');
  text.resize(is_stream(path) ? 0
                              : std::ifstream(path).read(text.data(), std::ssize(text)).gcount());
  return text;
}

// An empty file counts. Else it is a verdict, and then only indented lines.
bool is_summary(const std::string& text) {
  std::istringstream lines(text);
  std::string line;
  if (!std::getline(lines, line)) return true;
  const std::string word = line.substr(0, line.find("  "));
  if (word != "PASS" && word != "FAIL" && word != "INCONCLUSIVE" && word != "REFUSED") return false;
  while (std::getline(lines, line)) {
    if (!line.starts_with("  ") && !(line + "\n").ends_with(kCut)) return false;
  }
  return text.size() <= kMostBytes + kCut.size();
}

std::string keep_a_copy(const std::string& path) {
  std::string copy;
  for (int attempt = 1; copy.empty() || is_taken(copy); ++attempt)
    copy = numbered(path + ".kept", attempt);
  fs::copy_file(path, copy);
  return fmt::format("Copied {} to {}, since it held something other than a summary.", path, copy);
}

std::string find_path(std::span<char*> words) {
  const std::string flag = "--" + summary_file_flag().name;
  std::string path = variable("SHAKEDOWN_SUMMARY_FILE");
  for (std::string_view before; const std::string_view word : words) {
    if (word.starts_with(flag + "=")) path = word.substr(flag.size() + 1);
    if (std::exchange(before, word) == flag && !word.starts_with("--")) path = word;
  }
  return path;
}

// Where the run is ending anyway, or will find the same trouble itself.
void try_writing(const std::string& path, const std::string& text) {
  std::string remark;
  try {
    remark = write_summary_file(path, text, true);
  } catch (const std::system_error& error) {
    remark = fmt::format("Cannot write {}: {}", path, error.code().message());
  }
  if (!remark.empty()) std::fprintf(stderr, "%s\n", printable(remark).c_str());
}

}  // namespace

Flag summary_file_flag() {
  return {"summary-file", "FILE",
          "Write the verdict there in a few lines, as in /dev/termination-log"};
}

std::string write_summary_file(const std::string& path, const std::string& text, bool last) {
  const std::string kept = cut_to_size(text);
  if (is_stream(path)) {
    if (last) write_file(path, O_APPEND | O_NONBLOCK, kept);
    return "";
  }
  std::string remark = is_summary(read_start(path)) ? "" : keep_a_copy(path);
  write_file(path, O_TRUNC, kept);
  return remark;
}

int with_summary_file(std::span<char*> words, const std::function<int()>& run) {
  const std::string path = find_path(words);
  if (path.empty()) return run();
  // Every rank does this, since rank 0 may never come. But rank 0 may have begun, so nothing else
  // is replaced.
  if (read_start(path).starts_with("PASS"))
    try_writing(path, "INCONCLUSIVE  the run has not begun\n");
  try {
    return run();
  } catch (const std::exception& error) {
    const bool refused = dynamic_cast<const InputError*>(&error) != nullptr;
    // After a slip of the hand it may be anything, even the workload.
    if (is_summary(read_start(path)))
      try_writing(path, fmt::format("{}  {}\n", refused ? "REFUSED" : "INCONCLUSIVE",
                                    printable(error.what())));
    throw;
  }
}

}  // namespace shakedown
