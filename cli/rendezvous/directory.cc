// A rendezvous in a directory that all hosts share. It holds
//
//   call              rank 0's id, and a count that rises while it lives
//   CALL.ID.greeting  from the process ID, to the rank 0 whose id is CALL
//   ID.answer         which that process removes, since it holds the token
//
// So whatever an earlier launch has left there is for other ids, and misleads nobody.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>

#include "cli/rendezvous/rendezvous.h"
#include "proto/file_descriptor.h"
#include "workloads/errors.h"
#include "workloads/text.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLargestLetter = 1 << 20;

// Whoever can write there can send the workers anywhere, and whoever can read there has the token.
void make_private(const fs::path& directory) {
  std::error_code error;
  fs::create_directories(directory.parent_path(), error);
  struct stat status {};
  if (!error && ((mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) ||
                 lstat(directory.c_str(), &status) != 0))
    error = {errno, std::generic_category()};
  if (error)
    throw InputError(fmt::format("--rendezvous: cannot make {}: {}", quote(directory.string()),
                                 error.message()));
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077) != 0)
    throw InputError(fmt::format("--rendezvous: {} must be a directory of this user alone",
                                 quote(directory.string())));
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

class DirectoryReception : public Reception {
 public:
  explicit DirectoryReception(fs::path directory) : directory_(std::move(directory)) {
    make_private(directory_);
    try {
      call();
    } catch (const std::system_error& error) {
      throw InputError("--rendezvous: " + printable(error.what()));
    }
  }
  DirectoryReception(const DirectoryReception&) = delete;
  DirectoryReception& operator=(const DirectoryReception&) = delete;

  ~DirectoryReception() override {
    std::error_code ignored;
    for (const std::string& name : names_in(directory_)) {
      const fs::path ending = fs::path(name).extension();
      if (name == "call" || ending == ".greeting" || ending == ".answer" || ending == ".part")
        fs::remove(directory_ / name, ignored);
    }
    fs::remove(directory_, ignored);
  }

  std::vector<pb::Greeting> take() override {
    call();
    std::vector<pb::Greeting> fresh;
    for (const std::string& name : names_in(directory_)) {
      if (!name.starts_with(id_) || !name.ends_with(".greeting") || taken_.contains(name)) continue;
      const std::optional<std::string> bytes = fetch(directory_ / name);
      if (!bytes) continue;
      taken_.insert(name);
      if (pb::Greeting greeting; greeting.ParseFromString(*bytes) && is_process_id(greeting.id()))
        fresh.push_back(std::move(greeting));
    }
    return fresh;
  }

  void answer(const pb::Greeting& greeting, const pb::Invitation& invitation) override {
    post(directory_ / *answers_.insert(greeting.id() + ".answer").first,
         invitation.SerializeAsString());
  }

  bool all_answers_are_fetched() override {
    return std::ranges::none_of(names_in(directory_),
                                [&](const std::string& name) { return answers_.contains(name); });
  }

 private:
  void call() { post(directory_ / "call", fmt::format("{} {}", id_, ++beats_)); }

  const fs::path directory_;
  const std::string id_ = make_process_id();
  std::uint64_t beats_ = 0;
  std::set<std::string> taken_;
  std::set<std::string> answers_;
};

class DirectoryVisitor : public Visitor {
 public:
  explicit DirectoryVisitor(fs::path directory) : directory_(std::move(directory)) {
    make_private(directory_);
  }

  pb::GreetingReply ask(const pb::Greeting& greeting) override {
    // Rank 0 of an earlier launch may have removed it. And NFS goes on saying that a file is absent
    // until its directory is opened again.
    make_private(directory_);
    const FileDescriptor refresh(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));

    pb::GreetingReply reply;
    const fs::path answer = directory_ / (greeting.id() + ".answer");
    if (const std::optional<std::string> bytes = fetch(answer)) {
      std::error_code ignored;
      fs::remove(answer, ignored);
      if (reply.mutable_invitation()->ParseFromString(*bytes)) return reply;
      throw std::runtime_error("its answer is damaged");
    }
    const std::string call = fetch(directory_ / "call").value_or("");
    const std::string caller = call.substr(0, call.find(' '));
    if (!is_process_id(caller))
      throw std::runtime_error("it has written nothing there; do all hosts share that directory?");
    const std::string before = std::exchange(last_call_, call);
    if (caller != greeted_)
      post(directory_ / fmt::format("{}.{}.greeting", caller, greeting.id()),
           greeting.SerializeAsString());
    greeted_ = caller;
    if (before.empty() || before == call) throw std::runtime_error("it shows no sign of life");
    return reply;
  }

 private:
  const fs::path directory_;
  std::string last_call_;
  std::string greeted_;
};

}  // namespace

std::unique_ptr<Reception> receive_in(const fs::path& directory) {
  return std::make_unique<DirectoryReception>(directory);
}

std::unique_ptr<Visitor> visit_in(const fs::path& directory) {
  return std::make_unique<DirectoryVisitor>(directory);
}

}  // namespace shakedown
