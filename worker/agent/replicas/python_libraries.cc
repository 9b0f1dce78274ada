#include "worker/agent/replicas/python_libraries.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/clock.h"
#include "base/ranges.h"
#include "base/text.h"
#include "worker/agent/replicas/child.h"
#include "worker/agent/sensors/sysfs.h"
#include "worker/agent/sensors/unread.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

struct Library {
  const char* key;  // In DeviceInfo.library_files.
  const char* name;
  const char* file;
};
constexpr std::array kLibraries = {Library{"cudnn", "cuDNN", "libcudnn.so."},
                                   Library{"cublas", "cuBLAS", "libcublasLt.so."},
                                   Library{"nccl", "NCCL", "libnccl.so."}};

constexpr std::string_view kMark = "place ";
constexpr const char* kQuestion =
    "import sys; print(*['\\nplace ' + p for p in sys.path + [sys.prefix] if p], sep='')";

std::vector<fs::path> ask_for_places(const std::string& python) {
  Child child({"/bin/sh", "-c", R"(exec "$0" -c "$1")", python, kQuestion}, replica_environment());
  const auto deadline = Clock::now() + 30s;
  std::string answer;
  std::optional<pb::ReplicaError> ending;
  while (!ending) {
    if (Clock::now() > deadline || answer.size() > 1 << 20)
      throw std::runtime_error("it did not say within 30 s where its packages are");
    ending = child.wait_for_exit(20ms);
    answer += child.read_output();
  }
  std::vector<fs::path> places;
  const std::vector<std::string> lines = split_on('\n', answer);
  for (const std::string& line : lines) {
    if (line.starts_with(kMark)) places.emplace_back(line.substr(kMark.size()));
  }
  if (ending->code() != 0 || places.empty())
    throw std::runtime_error(fmt::format("it is not a working Python ({}) {}", ending->status(),
                                         lines.empty() ? "" : lines.back()));
  return places;
}

bool has_a_library(const fs::path& directory) {
  return std::ranges::any_of(entries_of(directory), [](const fs::path& file) {
    return std::ranges::any_of(kLibraries, [&](const Library& one) {
      return file.filename().string().starts_with(one.file);
    });
  });
}

}  // namespace

// NVIDIA's wheels have a folder each, older PyTorch wheels bring their own copies, and conda puts
// all in the environment's lib.
PythonLibraries find_python_libraries(const std::string& python) {
  std::error_code absent;
  PythonLibraries found{python};
  for (const fs::path& place :
       ask_for_places(fs::is_directory(python, absent) ? python + "/bin/python" : python)) {
    const std::set<fs::path> wheels = entries_of(place / "nvidia");
    std::vector<fs::path> packages(wheels.begin(), wheels.end());
    packages.insert(packages.end(), {place / "torch", place});
    for (const fs::path& package : packages) {
      const std::string directory = fs::absolute(package / "lib").lexically_normal();
      if (!has_a_library(directory) || contains(found.directories, directory)) continue;
      if (directory.find_first_of(":;$") != std::string::npos)
        throw std::runtime_error("the loader cannot search " + directory +
                                 ", which has : ; or $ in its name");
      found.directories.push_back(directory);
    }
  }
  if (found.directories.empty())
    throw std::runtime_error("this environment has no cuDNN, cuBLAS or NCCL");
  return found;
}

void prefer(const PythonLibraries& libraries, std::map<std::string, std::string>& environment) {
  std::string& path = environment["LD_LIBRARY_PATH"];
  path =
      fmt::format("{}{}{}", fmt::join(libraries.directories, ":"), path.empty() ? "" : ":", path);
}

void note_other_libraries(const PythonLibraries& libraries, pb::Hello& hello) {
  if (hello.slots().empty()) return;
  const auto& files = hello.slots(0).library_files();
  for (const Library& library : kLibraries) {
    const auto file = files.find(library.key);
    if (file != files.end() &&
        contains(libraries.directories, fs::path(file->second).parent_path().string()))
      continue;
    *hello.mutable_readings()->add_unread() = make_unread(
        fmt::format("The {} of {}", library.name, libraries.python),
        file == files.end()
            ? "these replicas load none"
            : "it has none of the version that this build needs, so the replicas loaded " +
                  file->second);
  }
}

}  // namespace shakedown
