#include "coordinator/report/output_directory.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "coordinator/report/json.h"
#include "coordinator/report/junit.h"
#include "coordinator/report/metrics.h"
#include "coordinator/report/ocp.h"
#include "coordinator/report/summary.h"
#include "coordinator/repro/mark.h"
#include "coordinator/web/page.h"
#include "proto/file_descriptor.h"
#include "proto/mix.h"
#include "workloads/text.h"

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

void replace(const std::filesystem::path& draft, const std::filesystem::path& path,
             std::string_view bytes, bool durably) {
  try {
    const FileDescriptor file = write_file(draft, O_TRUNC, bytes);
    if (durably) check_system(fsync(file.get()), draft.c_str());
    std::filesystem::rename(draft, path);
  } catch (const std::system_error&) {
    std::error_code ignored;
    std::filesystem::remove(draft, ignored);
    throw;
  }
}

void set_aside(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) return;
  std::filesystem::rename(
      file, std::filesystem::path(file).replace_extension(".previous" + file.extension().string()));
}

bool is_reproducer_name(const std::string& stem) {
  return stem.starts_with("repro") && stem.find_first_not_of("-0123456789", 5) == std::string::npos;
}

// The workload files that an earlier run wrote. A user's own of that name has another first line.
std::vector<std::filesystem::path> find_reproducers(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> found;
  for (const auto& entry : std::filesystem::directory_iterator(directory)) {
    if (!is_reproducer_name(entry.path().stem()) || entry.path().extension() != ".yaml" ||
        !entry.is_regular_file())
      continue;
    std::string line;
    std::getline(std::ifstream(entry.path()), line);
    if (line == kReproducerMark) found.push_back(entry.path());
  }
  return found;
}

std::string log_name(std::uint32_t replica) { return fmt::format("replica-{}.log", replica); }

bool is_log_name(const std::string& name) {
  const std::size_t digits = name.find_first_of("0123456789");
  return digits != std::string::npos && name == log_name(std::strtoul(&name[digits], nullptr, 10));
}

}  // namespace

OutputDirectory::OutputDirectory(std::filesystem::path path, const pb::Report& first,
                                 const std::vector<std::string>& inputs)
    : path_(std::move(path)) {
  std::filesystem::create_directories(path_);
  set_aside(report_path());
  for (const std::filesystem::path& workload : find_reproducers(path_)) {
    const auto is_it = [&](const std::string& input) {
      std::error_code absent;
      return std::filesystem::equivalent(input, workload, absent);
    };
    if (std::ranges::any_of(inputs, is_it)) continue;
    set_aside(workload);
    set_aside(std::filesystem::path(workload).replace_extension(".py"));
  }
  // Should the disk be full, an earlier run's pass must not be taken for this one's.
  for (const char* name :
       {"good-hosts.txt", "report.html", "junit.xml", "ocp.jsonl", "metrics.prom"})
    std::filesystem::remove(path_ / name);
  save(first);
  for (const auto& entry : std::filesystem::directory_iterator(path_)) {
    if (is_log_name(entry.path().filename())) std::filesystem::remove(entry.path());
  }
}

// The hostfiles follow the report, so that the list of good hosts is never ahead of it.
void OutputDirectory::save(const pb::Report& report) {
  const std::filesystem::path draft = draft_path(report);
  replace(draft, report_path(), to_json(report), true);
  for (const pb::Finding& finding : report.findings()) {
    const pb::Reproducer& reproducer = finding.reproducer();
    if (!is_reproducer_name(reproducer.name()) || reproducers_.contains(reproducer.name()))
      continue;
    for (const auto& [ending, text] :
         {std::pair{".yaml", reproducer.workload()}, {".py", reproducer.script()}}) {
      set_aside(path_ / (reproducer.name() + ending));
      replace(draft, path_ / (reproducer.name() + ending), text, false);
    }
    reproducers_.insert(reproducer.name());
  }
  for (const auto& [name, verdict] : {std::pair{"bad-hosts.txt", pb::FAIL},
                                      {"untested-hosts.txt", pb::INCONCLUSIVE},
                                      {"good-hosts.txt", pb::PASS}}) {
    std::string lines;
    for (const pb::HostResult& host : report.hosts()) {
      if (host.verdict() == verdict) lines += printable(host.host()) + "\n";
    }
    replace(draft, path_ / name, lines, false);
  }
}

void OutputDirectory::save_views(const pb::Report& report, const pb::Dossier& dossier) {
  const auto write = [&](const char* name, const std::string& text) {
    replace(draft_path(report), path_ / name, text, false);
  };
  write("junit.xml", to_junit(report));
  Metrics metrics;
  metrics.add_run(dossier.status());
  write("metrics.prom", metrics.text());
  write("ocp.jsonl", to_ocp(report));
  write("report.html", make_report_page(dossier, summarise(report, "")));
}

// A report may come from another machine, so none of its text becomes part of a path.
std::filesystem::path OutputDirectory::draft_path(const pb::Report& report) const {
  return path_ / fmt::format(".report-{:016x}.part", hash_text(report.run_id()));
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
