#include "worker/agent/infiniband.h"

#include <fstream>
#include <set>

#include "proto/utf8.h"
#include "worker/agent/unread.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

// As many as it could list before an `error`.
std::set<fs::path> entries_of(const fs::path& directory, std::error_code& error) {
  std::set<fs::path> entries;
  for (fs::directory_iterator at(directory, error); !error && at != end(at); at.increment(error))
    entries.insert(at->path());
  return entries;
}

void read_port(const std::string& name, const fs::path& directory, pb::Readings& readings) {
  pb::InfinibandPort& port = *readings.add_ports();
  port.set_port(name);
  std::string number;
  std::string state;
  if (std::ifstream(directory / "state") >> number >> state) {  // "4: ACTIVE".
    port.set_state(to_utf8(state));
  } else {
    *readings.add_unread() = make_unread("InfiniBand port " + name, "its state cannot be read");
  }
  for (const char* counter : {"link_downed", "link_error_recovery", "symbol_error",
                              "port_rcv_errors", "local_link_integrity_errors"}) {
    if (std::uint64_t count = 0; std::ifstream(directory / "counters" / counter) >> count) {
      (*port.mutable_counters())[counter] = count;
    } else {
      *readings.add_unread() =
          make_unread("InfiniBand port " + name, std::string(counter) + " cannot be read");
    }
  }
}

}  // namespace

void read_infiniband(pb::Readings& readings, const fs::path& adapters) {
  std::error_code error;
  const std::set<fs::path> found = entries_of(adapters, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    *readings.add_unread() = make_unread("InfiniBand", error.message());
  } else if (found.empty()) {
    *readings.add_unread() = make_unread("InfiniBand", "there is no adapter");
  }
  for (const fs::path& adapter : found) {
    const std::string name = adapter.filename();
    const std::set<fs::path> ports = entries_of(adapter / "ports", error);
    for (const fs::path& port : ports)
      read_port(to_utf8(name + ":" + port.filename().string()), port, readings);
    if (error || ports.empty())
      *readings.add_unread() =
          make_unread("InfiniBand adapter " + name, "its ports cannot be listed");
  }
}

}  // namespace shakedown
