// `shakedown status`: the runs, one run or one device, once or live.
#include "coordinator/report/status.h"

#include <fmt/format.h>

#include <thread>

#include "base/clock.h"
#include "base/errors.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/console/client.h"
#include "cli/console/signals.h"
#include "cli/flags/network_options.h"
#include "coordinator/diagnosis/verdict/verdict.h"
#include "coordinator/report/formats.h"
#include "coordinator/report/progress.h"
#include "coordinator/report/text.h"
#include "worker/agent/session/worker.h"

namespace shakedown {
namespace {

constexpr auto kInterval = 500ms;
constexpr auto kLogInterval = 10s;
constexpr auto kOutageTimeout = 60s;
constexpr std::uint32_t kRunsListed = 20;
constexpr std::uint32_t kRunsListedLive = 5;

struct Request {
  std::optional<std::string> run;
  std::optional<std::uint32_t> limit;
  bool json = false;
  bool live = false;
};

struct Frame {
  std::string text;
  std::string news;  // It differs from the frame before if more than readings have changed.
  std::optional<int> verdict;  // As an exit code, once the run has ended.
  bool resumes = false;        // The run goes on after a restart of the service.
};

std::string news_of(const pb::RunSummary& run) {
  return fmt::format("{} {} ", run.run_id(), run.revision());
}

Frame look(Client& client, const Request& request) {
  const std::size_t columns = find_screen(stdout).value_or(Screen{100}).columns;
  const auto as_json = [&](const google::protobuf::Message& message) {
    return request.live ? to_json(message, false) + "\n" : to_json(message);
  };
  if (request.run) {
    const pb::RunStatus status = client.status(*request.run, false);
    Frame frame{request.json ? as_json(status) : describe_status(status, columns),
                news_of(status.summary())};
    if (is_over(status.summary().state())) frame.verdict = exit_code(status.verdict());
    frame.resumes = status.summary().has_schedule();
    return frame;
  }
  const pb::RunList list = client.list(request.limit.value_or(request.json   ? 0
                                                              : request.live ? kRunsListedLive
                                                                             : kRunsListed));
  Frame frame{request.json ? as_json(list) : describe_runs(list)};
  for (const pb::RunSummary& run : list.runs()) frame.news += news_of(run);
  const auto running =
      std::ranges::find(list.runs(), pb::RunSummary::RUNNING, &pb::RunSummary::state);
  if (request.live && !request.json && running != list.runs().end())
    frame.text += "\n" + describe_status(client.status(running->run_id(), false), columns);
  return frame;
}

// Over the frame before, and cut to the screen so that it does not scroll.
void draw(std::string_view text, const Screen& screen) {
  std::string drawn = "\x1b[H";
  for (std::size_t row = 1; !text.empty(); ++row) {
    std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (row + 1 >= screen.rows && !text.empty()) {
      line = "...";
      text = {};
    }
    std::size_t column = 0;
    for (const char byte : line) {
      if ((byte & 0xc0) != 0x80 && ++column >= screen.columns) break;  // At a character's start.
      drawn += byte;
    }
    drawn += "\x1b[K\n";
  }
  std::fputs((drawn + "\x1b[J").c_str(), stdout);
}

int watch(Client& client, const Request& request) {
  Frame frame = look(client, request);
  catch_signals();
  client.give_up_when([] { return caught_signal().has_value(); });
  const bool on_screen = !request.json && find_screen(stdout);
  if (on_screen) std::fputs("\x1b[H\x1b[2J", stdout);
  auto heard = Clock::now();
  Clock::time_point printed;
  std::string news;
  std::string outage;
  while (!caught_signal()) {
    if (on_screen) {
      draw(outage + frame.text, find_screen(stdout).value_or(Screen()));
    } else if (outage.empty() && (frame.news != news || Clock::now() - printed >= kLogInterval)) {
      fmt::print("{}{}", frame.text, request.json ? "" : "\n");
      news = frame.news;
      printed = Clock::now();
    }
    if (std::fflush(stdout) != 0) break;
    if (frame.verdict) return *frame.verdict;
    std::this_thread::sleep_for(kInterval);
    try {
      frame = look(client, request);
      heard = Clock::now();
      outage.clear();
    } catch (const Unreachable&) {
      if (Clock::now() - heard > (frame.resumes ? kRestartTimeout : kOutageTimeout)) throw;
      outage = fmt::format("No answer from the coordinator; this is {} s old.\n\n",
                           (Clock::now() - heard) / 1s);
    }
  }
  return request.run ? kExitInconclusive : kExitPass;
}

int show_history(Client& client, const std::string& device, bool json) {
  const pb::History history = client.history(device == "all" ? "" : device);
  if (history.devices().empty() && device != "all")
    throw InputError("--device: no stored run has had " + quote(device));
  std::string text = history.devices().empty() ? "No device has had a finding.\n" : "";
  for (const pb::DeviceHistory& one : history.devices()) text += describe_history(one);
  fmt::print("{}", json ? to_json(history) : text);
  return kExitPass;
}

int show_status(const std::function<Arguments()>& read_arguments) {
  const Arguments arguments = read_arguments();
  Request request{.limit = arguments.one("limit", whole(1, 1000)),
                  .json = arguments.is_on("json"),
                  .live = arguments.is_on("watch")};
  if (!arguments.operands.empty()) request.run = arguments.operands[0];
  const std::optional<std::string> device = arguments.one("device", non_empty);
  if (device && (request.run || request.live))
    throw InputError("--device cannot be combined with a RUN or with --watch");
  Client client(read_coordinator(arguments));
  if (device) return show_history(client, *device, request.json);
  if (request.live) return watch(client, request);
  fmt::print("{}", look(client, request).text);
  return kExitPass;
}

}  // namespace

Command status_command() {
  const std::vector<Flag> own = {
      {"watch", "", "Keep updating. With a RUN, wait for its end and exit with its verdict"},
      {"device", "UUID|all", "Show that device's history, or all devices that have had a finding"},
      {"limit", "N", "List this many runs (20; with --json 1,000)"},
      {"json", "", "Print JSON; with --watch, one line for each update"}};
  return {"status",   "Show a coordinator's runs, one run, or a device's history",
          "RUN",      0,
          1,          joined({client_flags(), own}),
          show_status};
}

}  // namespace shakedown
