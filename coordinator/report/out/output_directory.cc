#include "coordinator/report/out/output_directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>

#include "coordinator/report/evidence.h"

namespace shakedown {
namespace {

constexpr std::size_t kMaxLogBytes = 16 << 20;
constexpr std::size_t kLongestFolderName = 64;

// A report may come from another machine, so its id may be any text.
std::string folder_name_of(const std::string& run_id) {
  std::string name = run_id.empty() ? "run" : run_id.substr(0, kLongestFolderName);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return name;
}

}  // namespace

OutputDirectory::OutputDirectory(FilePath path, const std::string& run_id, const ResultFiles& first,
                                 const std::vector<std::string>& inputs,
                                 std::function<void(const std::string&)> say)
    : run_id_(run_id), output_{.top = std::move(path), .say = std::move(say)} {
  fs::create_directories(output_.top);
  output_.folder = make_folder();
  output_.name = output_.folder.filename();
  try {
    save(first, &inputs);
  } catch (const std::system_error&) {
    withdraw();
    throw;
  }
}

// mkdir lets only one process have a name. It fails too if a run that withdraws has just removed
// the empty runs/.
FilePath OutputDirectory::make_folder() const {
  const FilePath runs = output_.top / kRunsFolder;
  for (int attempt = 1, misses = 0;;) {
    make_like_its_parent(runs);
    const std::string name = numbered(folder_name_of(run_id_), attempt);
    FilePath folder = runs / name;
    const int error = is_taken(output_.top / kSetAsideFolder / name) ? EEXIST
                      : mkdir(folder.c_str(), 0777) == 0             ? 0
                                                                     : errno;
    if (error == 0) return folder;
    if (error == EEXIST) {
      ++attempt;
    } else if (error != ENOENT || ++misses == 10) {
      throw std::system_error(error, std::generic_category(), folder);
    }
  }
}

// Somebody may have tidied up during the run.
void OutputDirectory::restore_folder() const { fs::create_directories(output_.folder); }

void OutputDirectory::settle() {
  if (settled_) return;
  restore_folder();
  TopLevel(output_).settle();
  settled_ = true;
}

void OutputDirectory::withdraw() {
  if (settled_) return;
  taken_over_ ? TopLevel(output_).give_back() : void(fs::remove_all(output_.folder));
}

void OutputDirectory::name_after(const std::string& run_id) {
  if (std::exchange(run_id_, run_id) == run_id) return;
  restore_folder();
  // So that no other run looks for its copies in between.
  const TopLevel locked(output_);
  const FilePath folder = make_folder();
  const std::lock_guard lock(mutex_);
  fs::rename(output_.folder, folder);
  output_.folder = folder;
}

void OutputDirectory::save(ResultFiles files, const std::vector<std::string>* inputs) {
  restore_folder();
  // The user may be editing a reproducer already.
  std::erase_if(files, [&](const ResultFile& file) {
    return reproducers_.contains(file.name) && is_taken(output_.folder / file.name);
  });
  const auto write = [&](StagedFiles& staged) {
    for (const auto& [name, text] : files) staged.add(name, text, name == kReportName);
  };
  StagedFiles own(output_.folder / ".");
  write(own);
  try {
    StagedFiles copies(output_.top / fmt::format(".{}.", output_.name));
    std::optional<TopLevel> top;
    if (!superseded_) {
      write(copies);
      top.emplace(output_);
      taken_over_ = true;
      if (inputs != nullptr) top->take_over(files, *inputs);
      superseded_ = !top->place();
      on_top_ = top->place() == output_.top;
    }
    if (!superseded_) {
      copy_logs(*top);
      for (const ResultFile& file : files) top->make_room(file.name);
    }
    // Both change under the lock, or the next run would take the copies for somebody's own files.
    own.move_to(output_.folder);
    if (!superseded_) top->put(copies);
  } catch (const std::system_error&) {
    own.move_to(output_.folder);
    throw;
  }
  for (const ResultFile& file : files) {
    if (is_reproducer_name(file.name)) reproducers_.insert(file.name);
  }
}

void OutputDirectory::save_evidence(const pb::Report& report) const {
  for (const pb::Finding& finding : report.findings()) {
    const std::string name = evidence_folder(finding);
    if (name.empty()) continue;
    fs::create_directories(output_.folder / name);
    StagedFiles staged(output_.folder / name / ".");
    for (const auto& [file, text] : evidence_files(report, finding)) staged.add(file, text);
    staged.move_to(output_.folder / name);
  }
}

void OutputDirectory::append_log(std::uint32_t replica, std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  std::size_t& written = log_bytes_[replica];
  if (written >= kMaxLogBytes) return;
  restore_folder();
  const FilePath log = output_.folder / log_name(replica);
  written += bytes.size();
  write_file(log, O_APPEND, bytes);
  if (written >= kMaxLogBytes) write_file(log, O_APPEND, "\n[the log stops at 16 MiB]\n");
}

void OutputDirectory::copy_logs(TopLevel& top) {
  std::unique_lock lock(mutex_);
  const std::map<std::uint32_t, std::size_t> sizes = log_bytes_;
  lock.unlock();
  for (const auto& [replica, size] : sizes) {
    std::size_t& copied = copied_log_bytes_[replica];
    if (copied < size) copied = top.copy_log(log_name(replica), copied);
  }
}

ResultPaths OutputDirectory::paths() const {
  return {output_.folder / kReportName, on_top_ ? output_.top : output_.folder};
}

}  // namespace shakedown
