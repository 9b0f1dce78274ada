// `shakedown fleet`: the states and the trends of a service's hosts and devices.
#include <fmt/format.h>

#include "base/environment.h"
#include "base/errors.h"
#include "base/ranges.h"
#include "base/scalars.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/client.h"
#include "cli/flags/network_options.h"
#include "coordinator/report/fleet_text.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/text.h"

namespace shakedown {
namespace {

pb::Concern::State parse_fleet_state(std::string text) {
  std::ranges::replace(text, ' ', '_');
  if (const std::string word = lower_case(text); word == "in_repair" || word == "in-repair")
    return pb::Concern::IN_REPAIR;
  return static_cast<pb::Concern::State>(
      parse_choice("state", text, {"good", "suspect", "bad", "repair"}));
}

int mark_in_fleet(const Arguments& arguments, Client& client) {
  pb::FleetMark mark;
  mark.set_forget(arguments.is_on("forget"));
  if (mark.forget() && arguments.has("mark")) throw InputError("give --mark or --forget, not both");
  if (arguments.operands.empty()) throw InputError("name a host or a device");
  mark.set_state(arguments.one("mark", parse_fleet_state).value_or(pb::Concern::GOOD));
  mark.set_reason(arguments.one("reason", to_utf8).value_or(""));
  mark.set_user(to_utf8(variable(variable("SUDO_USER").empty() ? "USER" : "SUDO_USER")));
  for (const std::string& name : arguments.operands) mark.add_names(to_utf8(non_empty(name)));
  const pb::FleetStatus status = client.mark(mark);
  std::string text;
  const auto add = [&](const std::string& name, pb::Concern::State state) {
    text += fmt::format("{} is {}.\n", printable(name),
                        mark.forget() ? "no longer listed" : name_state(state));
  };
  for (const pb::FleetHost& host : status.hosts()) add(host.host(), host.state());
  for (const pb::FleetDevice& device : status.devices()) add(device.device(), device.state());
  fmt::print("{}", arguments.is_on("json") ? to_json(status) : text);
  return kExitPass;
}

bool names_a_device(const pb::FleetStatus& status, const std::string& name) {
  if (status.devices_size() != 1 || status.hosts(0).host() == name) return false;
  const pb::FleetDevice& device = status.devices(0);
  return lower_case(device.serial()) == lower_case(name) ||
         contains(device.ids(), lower_case(name), lower_case);
}

int show_fleet(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  Client client(read_coordinator(arguments));
  if (arguments.has("mark") || arguments.is_on("forget")) return mark_in_fleet(arguments, client);
  if (arguments.was_typed("reason")) throw InputError("--reason needs --mark or --forget");
  if (arguments.operands.size() > 1)
    throw InputError("unexpected argument " + quote(arguments.operands[1]));
  const std::string name = arguments.operands.empty() ? "" : non_empty(arguments.operands[0]);
  const pb::FleetStatus status = client.fleet(name);
  if (arguments.is_on("json")) {
    fmt::print("{}", to_json(status));
    return kExitPass;
  }
  if (!status.storage_error().empty())
    fmt::print("{}\n", paragraph(status.storage_error(), "Changes are not being saved: "));
  fmt::print("{}", name.empty() || status.hosts().empty() ? describe_fleet(status)
                   : names_a_device(status, name)         ? describe_fleet_device(status)
                                                          : describe_fleet_host(status));
  return kExitPass;
}

}  // namespace

Command fleet_command() {
  const std::vector<Flag> own = {
      {"mark", "good|suspect|bad|repair",
       "Set the state of these hosts or devices; good lets them back into runs"},
      {"forget", "", "Stop listing these hosts or devices, which have left the fleet"},
      {"reason", "TEXT", "Why, for their history"},
      {"json", "", "Print JSON"}};
  return {
      "fleet",       "Show the states and trends of a service's hosts and devices, or set a state",
      "HOST|DEVICE", 0,
      kAnyNumber,    joined({client_flags(), own}),
      show_fleet};
}

}  // namespace shakedown
