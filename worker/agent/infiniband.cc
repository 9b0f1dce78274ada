#include "worker/agent/infiniband.h"

#include <fstream>
#include <set>

#include "proto/utf8.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> entries_of(const fs::path& directory) {
  std::error_code ignored;
  const fs::directory_iterator entries(directory, ignored);
  return {begin(entries), end(entries)};
}

void note_unread(pb::Readings& readings, const std::string& what, const std::string& why) {
  pb::Unread& unread = *readings.add_unread();
  unread.set_what(what);
  unread.set_why(why);
}

void read_port(const std::string& name, const fs::path& directory, pb::Readings& readings) {
  pb::InfinibandPort& port = *readings.add_ports();
  port.set_port(name);
  std::string number;
  std::string state;
  if (std::ifstream(directory / "state") >> number >> state) {  // "4: ACTIVE".
    port.set_state(to_utf8(state));
  } else {
    note_unread(readings, "InfiniBand port " + name, "its state cannot be read");
  }
  for (const char* counter : {"link_downed", "link_error_recovery", "symbol_error",
                              "port_rcv_errors", "local_link_integrity_errors"}) {
    if (std::uint64_t count = 0; std::ifstream(directory / "counters" / counter) >> count) {
      (*port.mutable_counters())[counter] = count;
    } else {
      note_unread(readings, "InfiniBand port " + name, std::string(counter) + " cannot be read");
    }
  }
}

}  // namespace

void read_infiniband(pb::Readings& readings, const fs::path& adapters) {
  for (const fs::path& adapter : entries_of(adapters)) {
    for (const fs::path& port : entries_of(adapter / "ports"))
      read_port(to_utf8(adapter.filename().string() + ":" + port.filename().string()), port,
                readings);
  }
  if (readings.ports().empty()) note_unread(readings, "InfiniBand", "there is no adapter");
}

}  // namespace shakedown
