#include "coordinator/report/out/top_level.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <ranges>

#include "base/text.h"
#include "coordinator/repro/mark.h"

namespace shakedown {
namespace {

constexpr const char* kMarker = ".shakedown-latest";
constexpr const char* kLock = ".shakedown-lock";
// In a run's folder, to the report before. That run may still be going, and replace its own.
constexpr const char* kPreviousLink = ".previous-report";
constexpr int kMostUnsettled = 1000;
constexpr std::size_t kMostNamed = 12;

std::string first_line_of(const FilePath& file) {
  std::array<char, 256> line{};
  if (is_ordinary(file)) std::ifstream(file).getline(line.data(), line.size());
  return line.data();
}

std::string read_from(const FilePath& path, std::size_t offset) {
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(offset));
  return {std::istreambuf_iterator<char>(file), {}};
}

// A log's copy may lag behind it.
bool is_copy(const FilePath& file, const FilePath& original) {
  return is_ordinary(file) && is_ordinary(original) &&
         (is_log_name(file.filename()) || fs::file_size(file) == fs::file_size(original)) &&
         begins_with(original, file);
}

// A user's own workload of that name has another first line.
bool is_old_reproducer(const FilePath& file, const std::vector<std::string>& inputs) {
  const FilePath workload = FilePath(file).replace_extension(".yaml");
  return is_reproducer_name(file.filename()) && first_line_of(workload) == kReproducerMark &&
         std::ranges::none_of(inputs, [&](const std::string& input) {
           std::error_code absent;
           return fs::equivalent(input, workload, absent);
         });
}

void remove_if_empty(const FilePath& folder) { rmdir(folder.c_str()); }

std::string describe_move(const std::string& what, const FilePath& to) {
  return fmt::format("Moved {} to {}: not written by this version of Shakedown, or changed since.",
                     what, to.string());
}

}  // namespace

TopLevel::TopLevel(const RunOutput& output)
    : output_(output), lock_(output.top / kLock), place_(find_place()), likely_(output.folder) {}

std::optional<FilePath> TopLevel::set_aside_by(const std::string& run) const {
  if (run.empty() || run.starts_with('.') || run.find('/') != std::string::npos)
    return std::nullopt;
  return output_.top / kSetAsideFolder / run;
}

std::optional<FilePath> TopLevel::find_place() const {
  // Without a marker, as after `rm -r`, it is free for any run.
  if (!is_taken(output_.top / kMarker)) return output_.top;
  // `report --out` may have shown this same run meanwhile, and must not keep its end from view.
  const std::string same_run = output_.folder.filename().string() + ".";
  std::optional<FilePath> place = output_.top;
  for (int later = 0; place && later < kMostUnsettled; ++later) {
    const std::string owner = first_line_of(*place / kMarker);
    if (owner == output_.name || owner.starts_with(same_run)) return place;
    place = set_aside_by(owner);
  }
  return std::nullopt;
}

void TopLevel::take_over(const ResultFiles& first, const std::vector<std::string>& inputs) {
  std::vector<std::string> old = {kMarker, previous_name(kReportName)};
  for (const ResultFile& file : first) old.push_back(file.name);
  for (const std::string& name : names_in(output_.top)) {
    if (is_log_name(name) || is_old_reproducer(output_.top / name, inputs)) old.push_back(name);
  }
  place_ = output_.top;
  for (const std::string& name : old) {
    if (is_taken(output_.top / name)) set_aside(output_.top / name);
  }
}

// The runs before it that have not settled can now give nothing back, and those whose copies they
// hold would no longer find them. So it settles for them too.
void TopLevel::settle() {
  std::optional<FilePath> folder = aside();
  do {
    const std::optional<FilePath> before = set_aside_by(first_line_of(*folder / kMarker));
    fs::remove(*folder / kMarker);
    remove_copies_in(*folder);
    folder = before;
  } while (folder && is_taken(*folder / kMarker));
  for (const char* name : {kSetAsideFolder, kRunsFolder}) remove_if_empty(output_.top / name);
}

void TopLevel::remove_copies_in(const FilePath& folder) {
  std::vector<std::string> kept;
  for (const std::string& name : names_in(folder)) {
    if (!has_copy(folder / name)) {
      kept.push_back(name);
    } else {
      folder == aside() ? discard(folder / name) : void(fs::remove(folder / name));
    }
  }
  if (kept.empty()) return remove_if_empty(folder);
  output_.say(describe_move(kept.size() > kMostNamed ? counted(std::ssize(kept), "file")
                                                     : fmt::format("{}", fmt::join(kept, ", ")),
                            folder / ""));
}

void TopLevel::give_back() {
  if (place_) {
    for (const std::string& name : names_in(output_.folder)) {
      lock_.renew();
      if (is_copy(*place_ / name, output_.folder / name)) fs::remove(*place_ / name);
    }
    if (first_line_of(*place_ / kMarker) == output_.name) fs::remove(*place_ / kMarker);
    for (const std::string& name : names_in(aside())) {
      if (!is_taken(*place_ / name)) move(aside() / name, *place_ / name);
    }
  }
  // A copy in this run's folder is about to be none.
  fs::remove_all(output_.folder);
  place_.reset();
  settle();
}

void TopLevel::make_room(const std::string& name) {
  const FilePath file = place_.value() / name;
  if (keep_only_a_copy(file) && is_reproducer_name(name)) discard(file);
}

// Sets anything else aside. Returns whether a copy is there.
bool TopLevel::keep_only_a_copy(const FilePath& file) {
  if (!is_taken(file)) return false;
  if (has_copy(file)) return true;
  output_.say(describe_move(file.filename(), set_aside(file)));
  return false;
}

void TopLevel::put(StagedFiles& staged) {
  lock_.renew();
  if (const FilePath marker = place_.value() / kMarker; !is_taken(marker))
    write_file(marker, O_EXCL, output_.name + "\n");
  staged.move_to(*place_);
}

std::size_t TopLevel::copy_log(const std::string& name, std::size_t copied) {
  const FilePath copy = place_.value() / name;
  lock_.renew();
  if (copied == 0 || !is_ordinary(copy) || fs::file_size(copy) != copied) {
    make_room(name);
    fs::remove(copy);
    copied = 0;
  }
  const std::string more = read_from(output_.folder / name, copied);
  write_file(copy, O_APPEND, more);
  return copied + more.size();
}

bool TopLevel::has_copy(const FilePath& file) {
  const std::string name = original_name(file.filename());
  const auto is_in = [&](const FilePath& folder) {
    lock_.renew();
    if (!is_copy(file, folder / name) && !is_copy(file, folder / kPreviousLink)) return false;
    likely_ = folder;
    return true;
  };
  if (is_in(likely_)) return true;
  if (!runs_) runs_ = names_in(output_.top / kRunsFolder);
  return std::ranges::any_of(*runs_ | std::views::reverse, [&](const std::string& run) {
    return is_in(output_.top / kRunsFolder / run);
  });
}

// For the file of which a copy was found last. A report or a reproducer stays in view as the
// previous one.
void TopLevel::discard(const FilePath& file) {
  const std::string name = file.filename();
  if (!place_ || (name != kReportName && !is_reproducer_name(name))) return void(fs::remove(file));
  if (std::error_code unsupported; name == kReportName)
    fs::create_hard_link(likely_ / name, output_.folder / kPreviousLink, unsupported);
  const FilePath previous = *place_ / previous_name(name);
  keep_only_a_copy(previous);
  move(file, previous);
}

FilePath TopLevel::set_aside(const FilePath& file) {
  make_like_its_parent(aside().parent_path());
  make_like_its_parent(aside());
  FilePath to;
  for (int attempt = 1; to.empty() || is_taken(to); ++attempt)
    to = aside() / numbered(file.filename(), attempt);
  move(file, to);
  return to;
}

void TopLevel::move(const FilePath& from, const FilePath& to) {
  lock_.renew();
  fs::rename(from, to);
}

}  // namespace shakedown
