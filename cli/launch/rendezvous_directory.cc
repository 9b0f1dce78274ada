// A rendezvous in a directory that all hosts share. Each rank 0 has a folder there, named by its
// id:
//
//   FOLDER/call          its heartbeat: how many more milliseconds it waits, and its launch's marks
//   FOLDER/host          its host's name, by which the others say whom they have lost
//   FOLDER/ID.greeting   from the process ID
//   FOLDER/ID.answer     which that process removes, since it holds the token
//
// A rank enters one folder, and only a living rank 0's. So what an earlier launch has left there,
// files or processes, misleads nobody.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <thread>

#include "base/clock.h"
#include "base/errors.h"
#include "base/file_descriptor.h"
#include "base/text.h"
#include "cli/launch/rendezvous.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestFile = 1 << 20;
constexpr auto kHeartbeatTimeout = 600ms;
constexpr auto kLeastTimeToJoin = 1s;  // A rank that waited longer would come too late.

// Whoever can write there can send the workers anywhere, and whoever can read there has the token.
// The last rank 0 to leave removes it, which may be just now.
void make_private(const fs::path& directory, const std::string& folder = "") {
  std::error_code error;
  fs::create_directories(directory.parent_path(), error);
  const auto make = [](const fs::path& path) {
    return mkdir(path.c_str(), 0700) == 0 || errno == EEXIST;
  };
  struct stat status {};
  for (int tries = 1; !error; ++tries) {
    if (make(directory) && lstat(directory.c_str(), &status) == 0) {
      if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077) != 0)
        throw InputError(
            fmt::format("--rendezvous: {} must be a directory that only this user can use",
                        quote(directory.string())));
      if (folder.empty() || make(directory / folder)) return;
    }
    if (errno != ENOENT || tries == 3) error = {errno, std::generic_category()};
  }
  throw InputError(
      fmt::format("--rendezvous: cannot make {}: {}", quote(directory.string()), error.message()));
}

// A reader sees all of it or nothing.
void write_atomically(const fs::path& file, const std::string& bytes) {
  const fs::path draft = file.string() + ".part";
  std::ofstream out(draft, std::ios::binary);
  out << bytes;
  out.close();
  if (!out)
    throw std::system_error(errno, std::generic_category(), "cannot write " + file.string());
  fs::rename(draft, file);
}

std::optional<std::string> read_if_present(const fs::path& file) {
  // NFS goes on saying that a file is absent until its directory is opened again.
  const FileDescriptor refresh(
      open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(file, absent);
  std::ifstream in(file, std::ios::binary);
  if (absent || size > kLargestFile || !in) return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(in), {});
}

std::set<std::string> names_in(const fs::path& directory) {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(directory, absent))
    names.insert(entry.path().filename());
  return names;
}

// By folder.
std::map<std::string, std::string> read_heartbeats(const fs::path& directory) {
  std::map<std::string, std::string> heartbeats;
  for (const std::string& folder : names_in(directory)) {
    if (!is_process_id(folder)) continue;
    if (const std::optional<std::string> heartbeat = read_if_present(directory / folder / "call"))
      heartbeats[folder] = *heartbeat;
  }
  return heartbeats;
}

class DirectoryServer : public RendezvousServer {
 public:
  DirectoryServer(fs::path directory, LaunchMarks marks, const std::string& host,
                  Clock::time_point end)
      : directory_(std::move(directory)), marks_(std::move(marks)), end_(end) {
    make_private(directory_, id_);
    earlier_ = read_heartbeats(directory_);
    try {
      write_atomically(folder_ / "host", host);
      write_heartbeat();
    } catch (const std::system_error& error) {
      throw InputError("--rendezvous: " + printable(error.what()));
    }
  }
  DirectoryServer(const DirectoryServer&) = delete;
  DirectoryServer& operator=(const DirectoryServer&) = delete;

  // It also clears the folders whose heartbeats have stood still all this time.
  ~DirectoryServer() override {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
    for (const auto& [folder, heartbeat] : earlier_) {
      std::this_thread::sleep_until(began_ + kHeartbeatTimeout);
      if (read_if_present(directory_ / folder / "call") == heartbeat)
        fs::remove_all(directory_ / folder, ignored);
    }
    fs::remove(directory_, ignored);
  }

  std::vector<pb::Greeting> take() override {
    write_heartbeat();
    std::vector<pb::Greeting> fresh;
    for (const std::string& name : names_in(folder_)) {
      if (!name.ends_with(".greeting") || taken_.contains(name)) continue;
      const std::optional<std::string> bytes = read_if_present(folder_ / name);
      if (!bytes) continue;
      taken_.insert(name);
      if (pb::Greeting greeting; greeting.ParseFromString(*bytes) && is_process_id(greeting.id()))
        fresh.push_back(std::move(greeting));
    }
    return fresh;
  }

  void answer(const pb::Greeting& greeting, const pb::Invitation& invitation) override {
    write_atomically(folder_ / (greeting.id() + ".answer"), invitation.SerializeAsString());
  }

  std::set<std::string> unfetched() override {
    std::set<std::string> ids;
    for (const fs::path name : names_in(folder_)) {
      if (name.extension() == ".answer") ids.insert(name.stem());
    }
    return ids;
  }

 private:
  // A rank 0 that was suspended may have lost its folder to a later one's clearing.
  void write_heartbeat() {
    make_private(directory_, id_);
    write_atomically(folder_ / "call",
                     fmt::format("{}\n{}", (end_ - Clock::now()) / 1ms, marks_.text()));
  }

  const fs::path directory_;
  const LaunchMarks marks_;
  const Clock::time_point end_;
  const std::string id_ = make_process_id();
  const fs::path folder_ = directory_ / id_;
  const Clock::time_point began_ = Clock::now();
  std::map<std::string, std::string> earlier_;
  std::set<std::string> taken_;
};

class DirectoryClient : public RendezvousClient {
 public:
  DirectoryClient(fs::path directory, LaunchMarks marks, Milliseconds wait_for_better)
      : directory_(std::move(directory)),
        marks_(std::move(marks)),
        wait_for_better_(wait_for_better) {}

  pb::GreetingReply ask(const pb::Greeting& greeting) override {
    make_private(directory_);
    pb::GreetingReply reply;
    if (folder_.empty()) {
      enter(choose_folders(), greeting);
      return reply;
    }
    const fs::path answer = folder_ / (greeting.id() + ".answer");
    if (const std::optional<std::string> bytes = read_if_present(answer)) {
      std::error_code ignored;
      fs::remove(answer, ignored);
      if (reply.mutable_invitation()->ParseFromString(*bytes)) return reply;
      throw std::runtime_error("its answer is damaged");
    }
    const std::string heartbeat = read_if_present(folder_ / "call").value_or(last_heartbeat_);
    if (std::exchange(last_heartbeat_, heartbeat) == heartbeat)
      throw std::runtime_error("it shows no sign of life on " + host_);
    return reply;
  }

 private:
  struct SeenFolder {
    std::string heartbeat;
    Clock::time_point first = Clock::now();
    std::optional<Clock::time_point> changed;
  };

  // Those of the living rank 0s that were started most like this rank. Throws if there is none yet.
  std::vector<std::string> choose_folders() {
    std::string trouble = "it has written nothing there; do all hosts share that directory?";
    std::map<std::pair<int, int>, std::vector<std::string>> by_differences;
    bool undecided = false;
    for (const auto& [folder, heartbeat] : read_heartbeats(directory_)) {
      const auto now = Clock::now();
      SeenFolder& seen = seen_.try_emplace(folder, SeenFolder{heartbeat}).first->second;
      if (std::exchange(seen.heartbeat, heartbeat) != heartbeat) seen.changed = now;
      undecided = undecided || (!seen.changed && now - seen.first <= kHeartbeatTimeout);
      const auto [lacking, extra, conflict] =
          marks_.compare(heartbeat.substr(heartbeat.find('\n') + 1));
      if (!seen.changed || now - *seen.changed > kHeartbeatTimeout) {
        trouble = "it shows no sign of life";
      } else if (!conflict.empty()) {
        trouble =
            fmt::format("the rank 0 there is another launch's, since its {} differs", conflict);
      } else {
        by_differences[{lacking, extra}].push_back(folder);
      }
    }
    if (undecided || by_differences.empty()) throw std::runtime_error(trouble);
    const auto& [differences, folders] = *by_differences.begin();
    const auto can_wait = [&](const std::string& folder) {
      const SeenFolder& seen = seen_.at(folder);
      return Clock::now() - seen.first < wait_for_better_ &&
             1ms * std::strtoll(seen.heartbeat.c_str(), nullptr, 10) > kLeastTimeToJoin;
    };
    if (differences.first > 0 && std::ranges::all_of(folders, can_wait))
      throw std::runtime_error("the rank 0 there has other flags, and may be another launch's");
    return folders;
  }

  // If there are several, nothing tells which is this rank's, and none of them may begin.
  void enter(const std::vector<std::string>& folders, pb::Greeting greeting) {
    if (folders.size() > 1) greeting.set_refusal(kSharedRendezvous);
    for (const std::string& folder : folders)
      write_atomically(directory_ / folder / (greeting.id() + ".greeting"),
                       greeting.SerializeAsString());
    if (folders.size() > 1) throw InputError(kSharedRendezvous);
    folder_ = directory_ / folders.front();
    host_ = read_if_present(folder_ / "host").value_or("its host");
  }

  const fs::path directory_;
  const LaunchMarks marks_;
  const Milliseconds wait_for_better_;
  std::map<std::string, SeenFolder> seen_;  // By folder.
  fs::path folder_;
  std::string host_;
  std::string last_heartbeat_;
};

}  // namespace

std::unique_ptr<RendezvousServer> make_directory_server(const RendezvousPlace& place,
                                                        const std::string& host,
                                                        Clock::time_point end) {
  return std::make_unique<DirectoryServer>(place.directory, place.marks, host, end);
}

std::unique_ptr<RendezvousClient> make_directory_client(const RendezvousPlace& place,
                                                        Milliseconds wait_for_better) {
  return std::make_unique<DirectoryClient>(place.directory, place.marks, wait_for_better);
}

}  // namespace shakedown
