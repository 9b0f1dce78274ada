#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <filesystem>
#include <random>

#include "base/file_descriptor.h"
#include "worker/replica/cpu/device_parts.h"

namespace shakedown {
namespace {

// The mapping keeps the file open.
Memory map_file(FileDescriptor file, std::int64_t bytes) {
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (base == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(base),
          [bytes, kept = std::make_shared<FileDescriptor>(std::move(file))](std::byte* own) {
            munmap(own, bytes);
          }};
}

}  // namespace

SharedMemory allocate_shared_pages(std::int64_t bytes) {
  std::random_device random;
  const std::string name = fmt::format("shakedown-{:08x}{:08x}", random(), random());
  FileDescriptor file(memfd_create(name.c_str(), MFD_CLOEXEC));
  if (!file || ftruncate(file.get(), bytes) != 0) throw std::bad_alloc();
  const std::string handle = fmt::format("/proc/{}/fd/{} {}", getpid(), file.get(), name);
  Memory memory = map_file(std::move(file), bytes);
  if (!memory) throw std::bad_alloc();
  return {std::move(memory), handle};
}

// In another container the path could be that of some other file, so the name must match.
Memory open_shared_pages(const std::string& handle, std::int64_t bytes) {
  const std::size_t space = handle.find(' ');
  const std::string path = handle.substr(0, space);
  std::error_code unreadable;
  if (!std::filesystem::read_symlink(path, unreadable)
           .string()
           .starts_with("/memfd:" + handle.substr(space + 1)))
    return nullptr;
  return map_file(FileDescriptor(open(path.c_str(), O_RDWR | O_CLOEXEC)), bytes);
}

}  // namespace shakedown
