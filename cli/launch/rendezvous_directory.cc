// A rendezvous in a directory that all hosts share. Each rank 0 has a room there, named by its id:
//
//   ROOM/call          for how many more milliseconds it waits, and its launch's marks
//   ROOM/host          its host's name, by which the others say whom they have lost
//   ROOM/ID.greeting   from the process ID
//   ROOM/ID.answer     which that process removes, since it holds the token
//
// A rank enters one room, and only a living rank 0's. So what an earlier launch has left there,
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

#include "base/errors.h"
#include "base/file_descriptor.h"
#include "base/text.h"
#include "cli/launch/rendezvous.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t kLargestLetter = 1 << 20;
constexpr auto kLongestBeat = 600ms;
constexpr auto kLastCall = 1s;  // A rank that still has doubts then would come too late.

// Whoever can write there can send the workers anywhere, and whoever can read there has the token.
// The last rank 0 to leave removes it, which may be just now.
void make_private(const fs::path& directory, const std::string& room = "") {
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
      if (room.empty() || make(directory / room)) return;
    }
    if (errno != ENOENT || tries == 3) error = {errno, std::generic_category()};
  }
  throw InputError(
      fmt::format("--rendezvous: cannot make {}: {}", quote(directory.string()), error.message()));
}

// A reader sees all of it or nothing.
void post(const fs::path& file, const std::string& bytes) {
  const fs::path draft = file.string() + ".part";
  std::ofstream out(draft, std::ios::binary);
  out << bytes;
  out.close();
  if (!out)
    throw std::system_error(errno, std::generic_category(), "cannot write " + file.string());
  fs::rename(draft, file);
}

std::optional<std::string> fetch(const fs::path& file) {
  // NFS goes on saying that a file is absent until its directory is opened again.
  const FileDescriptor refresh(
      open(file.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  std::error_code absent;
  const std::uintmax_t size = fs::file_size(file, absent);
  std::ifstream in(file, std::ios::binary);
  if (absent || size > kLargestLetter || !in) return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(in), {});
}

std::set<std::string> names_in(const fs::path& directory) {
  std::set<std::string> names;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(directory, absent))
    names.insert(entry.path().filename());
  return names;
}

// By room.
std::map<std::string, std::string> read_calls(const fs::path& directory) {
  std::map<std::string, std::string> calls;
  for (const std::string& room : names_in(directory)) {
    if (!is_process_id(room)) continue;
    if (const std::optional<std::string> call = fetch(directory / room / "call"))
      calls[room] = *call;
  }
  return calls;
}

class DirectoryServer : public RendezvousServer {
 public:
  DirectoryServer(fs::path directory, LaunchMarks marks, const std::string& host,
                  Clock::time_point end)
      : directory_(std::move(directory)), marks_(std::move(marks)), end_(end) {
    make_private(directory_, id_);
    earlier_ = read_calls(directory_);
    try {
      post(room_ / "host", host);
      call();
    } catch (const std::system_error& error) {
      throw InputError("--rendezvous: " + printable(error.what()));
    }
  }
  DirectoryServer(const DirectoryServer&) = delete;
  DirectoryServer& operator=(const DirectoryServer&) = delete;

  // It also clears the rooms whose calls have stood still all this time.
  ~DirectoryServer() override {
    std::error_code ignored;
    fs::remove_all(room_, ignored);
    for (const auto& [room, call] : earlier_) {
      std::this_thread::sleep_until(began_ + kLongestBeat);
      if (fetch(directory_ / room / "call") == call) fs::remove_all(directory_ / room, ignored);
    }
    fs::remove(directory_, ignored);
  }

  std::vector<pb::Greeting> take() override {
    call();
    std::vector<pb::Greeting> fresh;
    for (const std::string& name : names_in(room_)) {
      if (!name.ends_with(".greeting") || taken_.contains(name)) continue;
      const std::optional<std::string> bytes = fetch(room_ / name);
      if (!bytes) continue;
      taken_.insert(name);
      if (pb::Greeting greeting; greeting.ParseFromString(*bytes) && is_process_id(greeting.id()))
        fresh.push_back(std::move(greeting));
    }
    return fresh;
  }

  void answer(const pb::Greeting& greeting, const pb::Invitation& invitation) override {
    post(room_ / (greeting.id() + ".answer"), invitation.SerializeAsString());
  }

  std::set<std::string> unfetched() override {
    std::set<std::string> ids;
    for (const fs::path name : names_in(room_)) {
      if (name.extension() == ".answer") ids.insert(name.stem());
    }
    return ids;
  }

 private:
  // A rank 0 that was suspended may have lost its room to a later one's clearing.
  void call() {
    make_private(directory_, id_);
    post(room_ / "call", fmt::format("{}\n{}", (end_ - Clock::now()) / 1ms, marks_.text()));
  }

  const fs::path directory_;
  const LaunchMarks marks_;
  const Clock::time_point end_;
  const std::string id_ = make_process_id();
  const fs::path room_ = directory_ / id_;
  const Clock::time_point began_ = Clock::now();
  std::map<std::string, std::string> earlier_;
  std::set<std::string> taken_;
};

class DirectoryClient : public RendezvousClient {
 public:
  DirectoryClient(fs::path directory, LaunchMarks marks, std::chrono::milliseconds doubt)
      : directory_(std::move(directory)), marks_(std::move(marks)), doubt_(doubt) {}

  pb::GreetingReply ask(const pb::Greeting& greeting) override {
    make_private(directory_);
    pb::GreetingReply reply;
    if (room_.empty()) {
      enter(choose_rooms(), greeting);
      return reply;
    }
    const fs::path answer = room_ / (greeting.id() + ".answer");
    if (const std::optional<std::string> bytes = fetch(answer)) {
      std::error_code ignored;
      fs::remove(answer, ignored);
      if (reply.mutable_invitation()->ParseFromString(*bytes)) return reply;
      throw std::runtime_error("its answer is damaged");
    }
    const std::string call = fetch(room_ / "call").value_or(last_call_);
    if (std::exchange(last_call_, call) == call)
      throw std::runtime_error("it shows no sign of life on " + host_);
    return reply;
  }

 private:
  struct Heartbeat {
    std::string call;
    Clock::time_point first = Clock::now();
    std::optional<Clock::time_point> changed;
  };

  // Those of the living rank 0s that were started most like this rank. Throws if there is none yet.
  std::vector<std::string> choose_rooms() {
    std::string trouble = "it has written nothing there; do all hosts share that directory?";
    std::map<std::pair<int, int>, std::vector<std::string>> by_differences;
    bool undecided = false;
    for (const auto& [room, call] : read_calls(directory_)) {
      const auto now = Clock::now();
      Heartbeat& seen = seen_.try_emplace(room, Heartbeat{call}).first->second;
      if (std::exchange(seen.call, call) != call) seen.changed = now;
      undecided = undecided || (!seen.changed && now - seen.first <= kLongestBeat);
      const auto [lacking, extra, conflict] = marks_.compare(call.substr(call.find('\n') + 1));
      if (!seen.changed || now - *seen.changed > kLongestBeat) {
        trouble = "it shows no sign of life";
      } else if (!conflict.empty()) {
        trouble =
            fmt::format("the rank 0 there is another launch's, since its {} differs", conflict);
      } else {
        by_differences[{lacking, extra}].push_back(room);
      }
    }
    if (undecided || by_differences.empty()) throw std::runtime_error(trouble);
    const auto& [differences, rooms] = *by_differences.begin();
    const auto can_wait = [&](const std::string& room) {
      const Heartbeat& seen = seen_.at(room);
      return Clock::now() - seen.first < doubt_ &&
             1ms * std::strtoll(seen.call.c_str(), nullptr, 10) > kLastCall;
    };
    if (differences.first > 0 && std::ranges::all_of(rooms, can_wait))
      throw std::runtime_error("the rank 0 there has other flags, and may be another launch's");
    return rooms;
  }

  // If there are several, nothing tells which is this rank's, and none of them may begin.
  void enter(const std::vector<std::string>& rooms, pb::Greeting greeting) {
    if (rooms.size() > 1) greeting.set_refusal(kSharedRendezvous);
    for (const std::string& room : rooms)
      post(directory_ / room / (greeting.id() + ".greeting"), greeting.SerializeAsString());
    if (rooms.size() > 1) throw InputError(kSharedRendezvous);
    room_ = directory_ / rooms.front();
    host_ = fetch(room_ / "host").value_or("its host");
  }

  const fs::path directory_;
  const LaunchMarks marks_;
  const std::chrono::milliseconds doubt_;
  std::map<std::string, Heartbeat> seen_;  // By room.
  fs::path room_;
  std::string host_;
  std::string last_call_;
};

}  // namespace

std::unique_ptr<RendezvousServer> make_directory_server(const Rendezvous& place,
                                                        const std::string& host,
                                                        Clock::time_point end) {
  return std::make_unique<DirectoryServer>(place.directory, place.marks, host, end);
}

std::unique_ptr<RendezvousClient> make_directory_client(const Rendezvous& place,
                                                        std::chrono::milliseconds doubt) {
  return std::make_unique<DirectoryClient>(place.directory, place.marks, doubt);
}

}  // namespace shakedown
