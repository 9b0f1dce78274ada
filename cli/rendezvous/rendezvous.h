// Where ranks meet without MPI, and the two ends of the way there.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "proto/pb.h"

namespace shakedown {

struct Rendezvous {
  std::filesystem::path directory;  // This launch's own; or else
  pb::Invitation server;            // rank 0's name, port and token.
  std::string text;                 // As it was typed.
};

// "HOST:PORT", or else a directory. Throws InputError.
Rendezvous parse_rendezvous(const std::string& text, const std::string& launch_id,
                            const std::string& token);

// Rank 0's end. One thread uses it at a time.
class Reception {
 public:
  virtual ~Reception() = default;
  // Those that have come since the last call, each process's once. Calling it shows that rank 0 is
  // alive.
  virtual std::vector<pb::Greeting> take() = 0;
  virtual void answer(const pb::Greeting& greeting, const pb::Invitation& invitation) = 0;
  virtual bool all_answers_are_fetched() = 0;
};

// Any other rank's end.
class Visitor {
 public:
  virtual ~Visitor() = default;
  // One try. Throws std::runtime_error if there is no sign of rank 0, and InputError if it is no
  // use to try again.
  virtual pb::GreetingReply ask(const pb::Greeting& greeting) = 0;
};

// These throw InputError if the place cannot be used.
std::unique_ptr<Reception> receive_in(const std::filesystem::path& directory);
std::unique_ptr<Visitor> visit_in(const std::filesystem::path& directory);
std::unique_ptr<Reception> receive_at(const pb::Invitation& server);
std::unique_ptr<Visitor> visit_at(const pb::Invitation& server);

// Tells a process from every other; and whether a text is of that form, and so fit for a file name.
std::string make_process_id();
bool is_process_id(const std::string& text);

}  // namespace shakedown
