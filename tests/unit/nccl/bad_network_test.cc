// The GPU tests' own network, called as NCCL calls it.
#include <gtest/gtest.h>

#include <array>
#include <chrono>

#include "base/clock.h"
#include "tests/gpu/network_plugin.h"

namespace shakedown {

// NOLINTNEXTLINE(readability-identifier-naming): NCCL looks for this name.
extern "C" const NetworkPlugin ncclNetPlugin_v8;

namespace {

using namespace std::chrono_literals;

// One connection, and one message after another, of more than a socket holds.
class Path {
 public:
  Path(const char* fault, int from, int to, int spared = 0) {
    setenv("BAD_NETWORK", fault, 1);
    setenv("BAD_NETWORK_PATHS", "1>2 13>0", 1);
    setenv("BAD_NETWORK_AFTER", std::to_string(spared).c_str(), 1);
    std::array<char, kNetworkHandleBytes> handle{};
    void* listener = nullptr;
    setenv("NCCL_HOSTID", ("shakedown-" + std::to_string(to)).c_str(), 1);
    EXPECT_EQ(net_.listen(0, handle.data(), &listener), kNetworkOk);
    setenv("NCCL_HOSTID", ("shakedown-" + std::to_string(from)).c_str(), 1);
    EXPECT_EQ(net_.connect(0, handle.data(), &sender_, nullptr), kNetworkOk);
    for (const auto end = Clock::now() + 30s; receiver_ == nullptr && Clock::now() < end;)
      net_.accept(listener, &receiver_, nullptr);
    net_.close_listener(listener);
  }
  Path(const Path&) = delete;
  Path& operator=(const Path&) = delete;
  ~Path() {
    net_.close_sender(sender_);
    net_.close_receiver(receiver_);
  }

  std::string carry(Clock::duration timeout = 30s, int bytes = kBytes) {
    std::string sent(bytes, 'a');
    std::string got(2 * kBytes, '\0');
    void* into = got.data();
    int size = 2 * kBytes;
    std::array<void*, 2> requests{};
    net_.send(sender_, sent.data(), bytes, 0, nullptr, &requests[0]);
    net_.receive(receiver_, 1, &into, &size, nullptr, nullptr, &requests[1]);
    std::array<int, 2> done{};
    for (const auto end = Clock::now() + timeout; done != std::array{1, 1};) {
      if (Clock::now() > end) return "lost";
      for (const int i : {0, 1}) {
        if (done.at(i) == 0 && net_.test(requests.at(i), &done.at(i), &size) != kNetworkOk)
          return "error";
      }
    }
    EXPECT_EQ(sent.find_first_not_of('a'), std::string::npos);
    return got.substr(0, size) == sent ? "right" : "wrong";
  }

  static constexpr int kBytes = 8 << 20;

 private:
  const NetworkPlugin& net_ = ncclNetPlugin_v8;
  void* sender_ = nullptr;
  void* receiver_ = nullptr;
};

TEST(BadNetwork, StrikesTheNamedPathsAlone) {
  EXPECT_EQ(Path("corrupt", 1, 2).carry(), "wrong");
  EXPECT_EQ(Path("reset", 13, 0).carry(), "error");
  EXPECT_EQ(Path("cut", 1, 2).carry(50ms, 4), "lost");
  for (const char* fault : {"corrupt", "reset", "cut"}) {
    EXPECT_EQ(Path(fault, 2, 1).carry(), "right");
    EXPECT_EQ(Path(fault, 3, 0).carry(30s, 0), "right");
  }
}

TEST(BadNetwork, DelaysWithoutHarm) {
  Path path("delay", 1, 2);
  const auto began = Clock::now();
  EXPECT_EQ(path.carry(30s, 4), "right");
  EXPECT_GE(Clock::now() - began, 20ms);
}

TEST(BadNetwork, SparesTheFirstBytes) {
  Path path("corrupt", 1, 2, Path::kBytes);
  EXPECT_EQ(path.carry(), "right");
  EXPECT_EQ(path.carry(), "wrong");
}

}  // namespace
}  // namespace shakedown
