// `shakedown serve`: the coordinator as a service.
#include <fmt/format.h>

#include <csignal>
#include <filesystem>

#include "base/environment.h"
#include "base/errors.h"
#include "base/hosts/ip_address.h"
#include "base/scalars.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/log.h"
#include "cli/console/signals.h"
#include "cli/flags/handoff_options.h"
#include "cli/flags/network_options.h"
#include "coordinator/service/service.h"
#include "coordinator/web/web_server.h"
#include "proto/protocol.h"
#include "proto/version.h"

namespace shakedown {
namespace {

namespace fs = std::filesystem;

fs::path default_database() {
  const std::string state = variable("XDG_STATE_HOME");
  if (state.starts_with('/')) return fs::path(state) / "shakedown" / "runs.db";
  const std::string home = variable("HOME");
  if (home.empty()) throw InputError("neither XDG_STATE_HOME nor HOME is set; give --db FILE");
  return fs::path(home) / ".local" / "state" / "shakedown" / "runs.db";
}

fs::path prepare_database(const Arguments& arguments) {
  const std::optional<std::string> given = arguments.one("db", non_empty);
  fs::path path = fs::absolute(given ? fs::path(*given) : default_database());
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error)
    throw InputError(fmt::format("--db: cannot make {}: {}", printable(path.parent_path().string()),
                                 error.message()));
  return path;
}

Endpoint read_secured_endpoint(const Arguments& arguments, const std::string& flag, int port,
                               const Access& access) {
  Endpoint endpoint = read_endpoint(arguments, flag, port).value_or(Endpoint{kLoopback, port});
  with_place("--" + flag, [&] { require_a_token(endpoint, access.token); });
  return endpoint;
}

std::chrono::milliseconds parse_retention(const std::string& text) {
  const std::chrono::milliseconds time = parse_duration_with_unit(text);
  const std::string unit = lower_case(trim(text.substr(text.find_first_not_of("0123456789. "))));
  if (unit == "m")
    throw InputError(quote(text) + " could be months or minutes; write d for days, or min");
  return time;
}

int serve(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  ServiceOptions options{.access = read_access(arguments), .log = log_line};
  options.listen = read_secured_endpoint(arguments, "listen", kDefaultPort, options.access);
  Endpoint web = read_secured_endpoint(arguments, "web", kDefaultWebPort, options.access);
  options.retention = arguments.one("retention", parse_retention);
  options.handoff = read_handoff_options(arguments);
  options.database = prepare_database(arguments);
  std::signal(SIGPIPE, SIG_IGN);
  catch_signals();

  Service service(options);
  std::optional<WebServer> web_server;
  try {
    listen_with_retries([&] { web_server.emplace(web, options.access, service.queries()); },
                        log_line);
  } catch (const std::system_error&) {
    if (arguments.has("web")) throw;
    web_server.emplace(Endpoint{kLoopback}, options.access, service.queries());
  }
  web.port = web_server->port();
  log_line(fmt::format("Shakedown {} keeps its runs in {}", kVersion, options.database.string()));
  log_line(fmt::format("Workers and commands: --coordinator {}",
                       target_of(Endpoint{options.listen.address, service.port()})));
  log_line("Web page: " + url_of(web, options.access));
  if (!options.access.tls &&
      !(is_loopback_address(options.listen.address) && is_loopback_address(web.address)))
    log_line("Without --tls-cert and --tls-key, the token crosses the network unencrypted.");
  const bool saved = service.serve([] { return caught_signal().has_value(); });
  log_line(fmt::format("Ended by {}{}", *caught_signal(),
                       saved ? "" : ", with runs that were not saved"));
  return saved ? kExitPass : kExitInconclusive;
}

}  // namespace

Command serve_command() {
  const std::vector<Flag> own = {
      {"listen", "HOST:PORT",
       fmt::format("Where to listen for workers and commands ({}:{})", kLoopback, kDefaultPort)},
      {"web", "HOST:PORT",
       fmt::format("Where to serve the web page and /metrics ({}:{})", kLoopback, kDefaultWebPort)},
      {"db", "FILE", "The run database (~/.local/state/shakedown/runs.db)"},
      {"retention", "TIME", "Delete runs this long after their end, as in 90d; by default never"},
      token_flag()};
  return {.name = "serve",
          .help = "Queue runs for standing workers, keep their history, and show them on the web",
          .flags = joined({own, tls_flags(), handoff_flags()}),
          .run = serve};
}

}  // namespace shakedown
