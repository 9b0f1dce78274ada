#include "coordinator/handoff/handoff.h"

#include <fmt/format.h>

#include <thread>

#include "base/waiting.h"
#include "coordinator/handoff/ledger.h"
#include "coordinator/handoff/node_keeper.h"
#include "coordinator/handoff/program.h"
#include "coordinator/handoff/webhook.h"

namespace shakedown {

// One thread reads the hosts' states, and each target has another, so none waits for a slow target.
class Handoff::Loop {
 public:
  Loop(HandoffOptions options, HandoffLinks links)
      : options_(std::move(options)), ledger_(std::move(links), options_.most_out) {
    const bool has_webhook = !options_.webhook_url.empty();
    ledger_.refresh();
    if (!options_.slurm) note_that_it_is_off("slurm");
    if (!options_.kubernetes) note_that_it_is_off("kubernetes");
    if (!has_webhook) note_that_it_is_off(kWebhookTarget);
    if (!options_.slurm && !options_.kubernetes && !has_webhook) return;

    ledger_.log("Hand-off: bad hosts are taken out, up to " +
                (options_.most_out ? fmt::format("{:g}% of the fleet", *options_.most_out / 1e4)
                                   : "10% of the fleet, or one host of 2 to 9"));
    if (options_.slurm) keep("slurm", make_slurm());
    if (options_.kubernetes) keep("kubernetes", make_kubernetes(*options_.kubernetes));
    if (has_webhook) {
      webhook_.emplace(Webhook::poster_to(options_.webhook_url), ledger_);
      repeat([this](const std::stop_token& stop) { webhook_->deliver(Clock::now(), stop); });
    }
    repeat([this](const std::stop_token&) {
      ledger_.refresh();
      if (webhook_) webhook_->queue();
    });
  }

  ~Loop() {
    for (std::jthread& thread : threads_) thread.request_stop();
  }

 private:
  static constexpr Milliseconds kInterval = 200ms;

  using Step = std::function<void(const std::stop_token&)>;

  void keep(const std::string& target, std::unique_ptr<NodeScheduler> scheduler) {
    const auto keeper = std::make_shared<NodeKeeper>(target, std::move(scheduler), ledger_);
    repeat([keeper](const std::stop_token& stop) { keeper->step(Clock::now(), stop); },
           [keeper](const std::stop_token& stop) { keeper->greet(stop); });
  }

  void repeat(Step step, Step first = {}) {
    threads_.emplace_back([this, step = std::move(step),
                           first = std::move(first)](const std::stop_token& stop) {
      if (first) first(stop);
      int failures = 0;
      do {
        try {
          step(stop);
          failures = 0;
        } catch (const std::exception& error) {
          if (++failures == 1) ledger_.log(fmt::format("Hand-off: it waits: {}", error.what()));
        }
      } while (sleep_unless_stopped(stop, failures > 0 ? handoff_back_off(failures) : kInterval));
    });
  }

  // What is out stays out, and stays on record for the day when the target is on again.
  void note_that_it_is_off(const std::string& target) {
    for (const std::string& host : ledger_.open_cases(target)) {
      const HandoffCase one = ledger_.case_of(host, target);
      try {
        if (one.may_be_out() && !one.forgotten) {
          ledger_.log(fmt::format("{}: {}: the hand-off is off, so the host is not given back",
                                  one_short_line(host, 253), target));
        } else if (!one.is(pb::Handoff::LEFT_ALONE) || !one.should_be_out()) {
          ledger_.erase(host, target, "");
        }
      } catch (const std::runtime_error& error) {
        return ledger_.log(fmt::format("Hand-off: {}", error.what()));
      }
    }
  }

  const HandoffOptions options_;
  HandoffLedger ledger_;
  std::optional<Webhook> webhook_;
  std::vector<std::jthread> threads_;
};

Handoff::Handoff(HandoffOptions options, HandoffLinks links)
    : loop_(std::make_unique<Loop>(std::move(options), std::move(links))) {}

Handoff::~Handoff() = default;

}  // namespace shakedown
