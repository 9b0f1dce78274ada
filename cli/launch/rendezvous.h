// Where ranks meet without MPI, and the two ends of the way there.
#pragma once

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "cli/launch/launch_marks.h"
#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

struct RendezvousPlace {
  std::filesystem::path directory;  // Where the ranks' files go; or else
  pb::Invitation server;            // rank 0's name, port and token.
  std::string text;                 // As it was typed.
  LaunchMarks marks;                // None if the launcher tells launches apart.
};

inline constexpr const char* kSharedRendezvous =
    "--rendezvous: two launches meet there at once, and their ranks cannot be told apart; give "
    "each its own, or end the processes of the earlier one";

// "HOST:PORT", or else a directory. Throws InputError.
RendezvousPlace parse_rendezvous(const std::string& text, const std::string& launch_id,
                                 const std::string& token, const Arguments& arguments);

// Rank 0's end. One thread uses it at a time.
class RendezvousServer {
 public:
  virtual ~RendezvousServer() = default;
  // Those that have come since the last call, each process's once. Calling it shows that rank 0 is
  // alive.
  virtual std::vector<pb::Greeting> take() = 0;
  virtual void answer(const pb::Greeting& greeting, const pb::Invitation& invitation) = 0;
  // The ids of those that have not yet read their answers.
  virtual std::set<std::string> unfetched() = 0;
};

// Any other rank's end.
class RendezvousClient {
 public:
  virtual ~RendezvousClient() = default;
  // One try. Throws std::runtime_error if there is no sign of rank 0, and InputError if it is no
  // use to try again.
  virtual pb::GreetingReply ask(const pb::Greeting& greeting) = 0;
};

// These throw InputError if the place cannot be used. Rank 0 waits for the others until `end`.
std::unique_ptr<RendezvousServer> make_directory_server(const RendezvousPlace& place,
                                                        const std::string& host,
                                                        Clock::time_point end);
// A rank 0 that lacks its marks is taken only when no likelier one has come for `wait_for_better`.
std::unique_ptr<RendezvousClient> make_directory_client(const RendezvousPlace& place,
                                                        Milliseconds wait_for_better);
std::unique_ptr<RendezvousServer> make_network_server(const pb::Invitation& server);
std::unique_ptr<RendezvousClient> make_network_client(const pb::Invitation& server);

// Tells a process from every other; and whether a text is of that form, and so fit for a file name.
std::string make_process_id();
bool is_process_id(const std::string& text);

}  // namespace shakedown
