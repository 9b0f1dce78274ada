// The only use of MPI. Its default error handler ends the job, so no call here returns a failure.
//
// MPI's collectives would hang on any one broken link, and the run exists to name that link. So
// every rank talks to rank 0 alone, and one that does not get through is called by way of another.
#include <mpi.h>

#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <optional>
#include <thread>

#include "base/clock.h"
#include "worker/agent/launch/mpi_communicator.h"

namespace shakedown {
namespace {

constexpr auto kDetourAfter = 3s;
constexpr auto kDeliveryTimeout = 10s;

enum Tag { kQuestion, kCall, kAnswer };

struct MpiMessage {
  int tag = kQuestion;
  int about = 0;  // The rank that asks.
  std::string bytes;
  int courier = 0;  // The rank that it came from last.
};

class MpiWorld : public MpiCommunicator {
 public:
  MpiWorld() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }
  MpiWorld(const MpiWorld&) = delete;
  MpiWorld& operator=(const MpiWorld&) = delete;

  // Under srun MPI_Finalize need not wait for the others, and libfabric drops what is on its way.
  ~MpiWorld() override {
    int done = 0;
    for (const auto end = Clock::now() + kDeliveryTimeout; done == 0 && Clock::now() < end;) {
      MPI_Testall(static_cast<int>(answers_.size()), answers_.data(), &done, MPI_STATUSES_IGNORE);
      std::this_thread::sleep_for(200us);
    }
    MPI_Finalize();
  }

  int rank() const override { return rank_; }

  std::vector<std::string> gather(const std::string& own) override {
    std::vector<std::string> questions(size_);
    questions[0] = own;
    std::deque<int> deputies;
    while (std::ssize(couriers_) < size_ - 1) {
      if (std::optional<MpiMessage> letter = receive(Clock::now() + kDetourAfter)) {
        if (!couriers_.emplace(letter->about, letter->courier).second) continue;
        questions[letter->about] = std::move(letter->bytes);
        if (letter->courier == letter->about) deputies.push_back(letter->about);
      } else if (!deputies.empty()) {
        for (int late = 1; late < size_; ++late) {
          if (!couriers_.contains(late)) send(deputies.back(), {kCall, late});
        }
        deputies.push_front(deputies.back());
        deputies.pop_back();
      }
    }
    return questions;
  }

  // A rank leaves once it has its own answer, so those that it must pass on come first.
  void answer(const std::vector<std::string>& answers) override {
    for (const bool direct : {false, true}) {
      for (const auto& [asker, courier] : couriers_) {
        if ((asker == courier) == direct) send(courier, {kAnswer, asker, answers[asker]});
      }
    }
  }

  // The launcher's watchdog bounds this wait, and gather's.
  std::string ask(const std::string& question) override {
    send(0, {kQuestion, rank_, question});
    while (true) {
      const MpiMessage letter = receive(Clock::time_point::max()).value_or(MpiMessage{});
      if (letter.about != rank_) {
        send(letter.tag == kQuestion ? 0 : letter.about, letter);
      } else if (letter.tag == kCall) {
        send(letter.courier, {kQuestion, rank_, question});
      } else {
        return letter.bytes;
      }
    }
  }

 private:
  // It does not wait: a letter for a broken link never leaves.
  void send(int to, const MpiMessage& letter) {
    std::string& bytes =
        sent_.emplace_back(reinterpret_cast<const char*>(&letter.about), sizeof(int));
    bytes += letter.bytes;
    MPI_Request request{};
    const bool is_answer = letter.tag == kAnswer;
    (is_answer ? MPI_Issend : MPI_Isend)(bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to,
                                         letter.tag, MPI_COMM_WORLD, &request);
    if (is_answer) {
      answers_.push_back(request);
    } else {
      MPI_Request_free(&request);
    }
  }

  static std::optional<MpiMessage> receive(Clock::time_point deadline) {
    MPI_Status status{};
    for (int arrived = 0;; std::this_thread::sleep_for(200us)) {
      MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &arrived, &status);
      if (arrived != 0) break;
      if (Clock::now() > deadline) return std::nullopt;
    }
    int size = 0;
    MPI_Get_count(&status, MPI_BYTE, &size);
    MpiMessage letter{status.MPI_TAG, 0, std::string(size, '\0'), status.MPI_SOURCE};
    MPI_Recv(letter.bytes.data(), size, MPI_BYTE, letter.courier, letter.tag, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    std::memcpy(&letter.about, letter.bytes.data(), sizeof(int));
    letter.bytes.erase(0, sizeof(int));
    return letter;
  }

  int rank_ = 0;
  int size_ = 1;
  std::map<int, int> couriers_;       // Through whom each rank was heard.
  std::deque<std::string> sent_;      // MPI may read these until it is finalised.
  std::vector<MPI_Request> answers_;  // Each is done when it has been received.
};

}  // namespace
}  // namespace shakedown

extern "C" shakedown::MpiCommunicator* shakedown_open_world() { return new shakedown::MpiWorld; }

extern "C" const char* shakedown_describe_mpi() {
  static std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return text.data();
}
