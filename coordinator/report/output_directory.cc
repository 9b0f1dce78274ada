#include "coordinator/report/output_directory.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <utility>

#include "coordinator/report/json.h"
#include "proto/file_descriptor.h"

namespace shakedown {
namespace {

constexpr std::size_t kMaxLogBytes = 16 << 20;

FileDescriptor write_file(const std::filesystem::path& path, int flags, std::string_view bytes) {
  FileDescriptor file(
      check_system(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0666), path.c_str()));
  while (!bytes.empty())
    bytes.remove_prefix(check_system(write(file.get(), bytes.data(), bytes.size()), path.c_str()));
  return file;
}

std::string log_name(std::uint32_t replica) { return fmt::format("replica-{}.log", replica); }

bool is_log_name(const std::string& name) {
  const std::size_t digits = name.find_first_of("0123456789");
  return digits != std::string::npos && name == log_name(std::strtoul(&name[digits], nullptr, 10));
}

}  // namespace

OutputDirectory::OutputDirectory(std::filesystem::path path, const pb::Report& first)
    : path_(std::move(path)) {
  std::filesystem::create_directories(path_);
  if (std::filesystem::is_regular_file(report_path())) {
    std::filesystem::rename(report_path(), path_ / "report.previous.json");
  }
  save(first);
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    if (is_log_name(entry.path().filename())) std::filesystem::remove(entry.path());
  }
}

void OutputDirectory::save(const pb::Report& report) const {
  const std::filesystem::path draft = path_ / fmt::format(".report-{}.json", report.run_id());
  try {
    check_system(fsync(write_file(draft, O_TRUNC, to_json(report)).get()), draft.c_str());
    std::filesystem::rename(draft, report_path());
  } catch (const std::system_error&) {
    std::error_code ignored;
    std::filesystem::remove(draft, ignored);
    throw;
  }
}

void OutputDirectory::append_log(std::uint32_t replica, std::string_view bytes) {
  std::size_t& written = log_bytes_[replica];
  if (written >= kMaxLogBytes) return;
  written += bytes.size();
  write_file(path_ / log_name(replica), O_APPEND, bytes);
  if (written >= kMaxLogBytes)
    write_file(path_ / log_name(replica), O_APPEND, "\n[the log stops at 16 MiB]\n");
}

}  // namespace shakedown
