#include "worker/agent/job/rank_process.h"

#include <google/protobuf/util/json_util.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/text.h"
#include "worker/agent/job/stack_dump.h"

namespace shakedown {
namespace {

constexpr std::size_t kMostBytesAtOnce = 1 << 20;
constexpr std::size_t kLongestFact = 16 << 20;
constexpr std::size_t kLongestDump = 256 << 10;
constexpr auto kLongestPause = 2s;
constexpr auto kLookInterval = 500ms;
constexpr auto kLongestExit = 10s;  // The driver takes its time to free a GPU's memory.

// As in python/shakedown_watch/process/rank.py.
int stack_signal() { return SIGRTMAX - 3; }

std::string name_signal(int number) {
  const char* name = sigabbrev_np(number);
  return name == nullptr ? "signal " + std::to_string(number) : std::string("SIG") + name;
}

}  // namespace

RankProcess::RankProcess(FileDescriptor socket, pid_t pid, std::filesystem::path kernel_log)
    : socket_(std::move(socket)), process_(pid), kernel_log_(std::move(kernel_log)) {}

std::vector<pb::RankFact> RankProcess::take(Milliseconds now) {
  std::vector<pb::RankFact> facts;
  if (!closed_at_) receive(now, facts);
  if (closed_at_) {
    if (auto ending = look_for_the_end(now)) *facts.emplace_back().mutable_ending() = *ending;
  } else if (now - looked_ >= kLookInterval) {
    looked_ = now;
    if (auto pulse = look_at_silence(now)) *facts.emplace_back().mutable_pulse() = *pulse;
  }
  return facts;
}

void RankProcess::answer(const std::string& line) const {
  const std::string text = line + "\n";
  send(socket_.get(), text.data(), text.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void RankProcess::receive(Milliseconds now, std::vector<pb::RankFact>& facts) {
  std::array<char, 65'536> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (std::size_t taken = 0; taken < kMostBytesAtOnce;) {
    iovec place{buffer.data(), buffer.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr message{};
    message.msg_iov = &place;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    const ssize_t size = recvmsg(socket_.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (size <= 0) {
      closed_at_ = now;
      break;
    }
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&message);
        rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
      dump_ = FileDescriptor(descriptor);
    }
    heard_ = now;
    taken += size;
    unfinished_.append(buffer.data(), size);
  }
  if (closed_at_)
    closed_time_ =
        std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  std::size_t start = 0;
  for (std::size_t end = 0; (end = unfinished_.find('\n', start)) != std::string::npos;
       start = end + 1)
    parse(std::string_view(unfinished_).substr(start, end - start), facts);
  unfinished_.erase(0, unfinished_.size() - start > kLongestFact ? std::string::npos : start);
}

void RankProcess::parse(std::string_view line, std::vector<pb::RankFact>& facts) {
  if (line.empty()) return;
  pb::RankFact& fact = facts.emplace_back();
  if (const auto status = google::protobuf::util::JsonStringToMessage(std::string(line), &fact);
      !status.ok())
    fact.set_stopped("it sent what the worker cannot read: " +
                     to_utf8(status.ToString()).substr(0, 200));
  if (fact.has_identity()) identity_ = fact.identity();
  is_leaving_ = is_leaving_ || fact.leaving();
}

// Its pulse needs Python's lock. faulthandler does not, and the signal goes to our own thread.
std::optional<pb::RankPulse> RankProcess::look_at_silence(Milliseconds now) {
  if (is_leaving_ || now - heard_.value_or(now) < kLongestPause) {
    has_asked_for_stack_ = false;
    oom_kills_ = count_oom_kills();
    return std::nullopt;
  }
  const char state = process_.state();
  pb::RankPulse pulse;
  pulse.set_frozen(state == 'T' || state == 't' ? "has been stopped by a signal or a debugger"
                   : state == 'D'               ? "is stuck in the kernel"
                                                : "is in a call that holds Python's lock");
  if (has_asked_for_stack_) {
    *pulse.mutable_stack() = parse_stack_dump(read_dump(), identity_);
  } else if ((state == 'R' || state == 'S') &&
             identity_.pid() == static_cast<std::uint32_t>(process_.pid())) {
    has_asked_for_stack_ =
        ftruncate(dump_.get(), 0) == 0 && lseek(dump_.get(), 0, SEEK_SET) == 0 &&
        tgkill(process_.pid(), static_cast<pid_t>(identity_.pulse_thread()), stack_signal()) == 0;
  }
  return pulse;
}

std::optional<pb::RankEnding> RankProcess::look_for_the_end(Milliseconds now) {
  const char state = process_.state();
  const std::optional<int> status = process_.wait_status();
  const bool is_gone =
      state == '\0' || now - closed_at_.value_or(now) > (state == 'Z' ? 1s : kLongestExit);
  if (has_ended_ || (!status && !is_gone)) return std::nullopt;
  has_ended_ = true;
  pb::RankEnding ending;
  ending.set_time(closed_time_);
  const std::string dump = read_dump();
  const int signal = !status ? signal_in_dump(dump) : WIFSIGNALED(*status) ? WTERMSIG(*status) : 0;
  if (signal != 0) ending.set_signal(name_signal(signal));
  if (status && signal == 0) ending.set_code(WEXITSTATUS(*status));
  if (signal_in_dump(dump) != 0) *ending.mutable_stack() = parse_stack_dump(dump, identity_);
  if (signal == SIGKILL || (!status && signal == 0 && !is_leaving_)) {
    ending.set_killer(find_oom_kill(kernel_log_, process_.pid()));
    if (ending.killer().empty() && count_oom_kills() > oom_kills_)
      ending.set_killer("oom_kill in /proc/vmstat rose at that moment");
  }
  return ending;
}

std::string RankProcess::read_dump() const {
  std::string text(kLongestDump, '\0');
  text.resize(std::max<ssize_t>(pread(dump_.get(), text.data(), text.size(), 0), 0));
  return text;
}

}  // namespace shakedown
