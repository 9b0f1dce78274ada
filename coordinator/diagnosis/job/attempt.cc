#include "coordinator/diagnosis/job/attempt.h"

#include <fmt/ranges.h>
#include <re2/re2.h>

#include <numeric>

#include "coordinator/diagnosis/job/job_failures.h"
#include "coordinator/diagnosis/job/rank_failure.h"

namespace shakedown {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitForAbsentRanks = 30s;
constexpr std::size_t kMostModels = 4096;
constexpr std::size_t kMostGaps = 256;
constexpr std::uint32_t kStepsAhead = 8;  // How far a program may be ahead of its GPU.

F describe_wrong_product(std::uint32_t number, const WatchedRank& rank,
                         const pb::WrongProduct& product) {
  F finding =
      start_job_finding(F::SILENT_CORRUPTION, "",
                        fmt::format("{} ran twice on the same inputs, and gave different bits. {}.",
                                    product.operation(),
                                    fmt::join(mapped(product.inputs(), describe_job_tensor), "; ")),
                        "Test that device before you use it again.");
  finding.set_cause(F::DEVICE);
  accuse(finding, {{.id = number, .host = rank.host}});
  finding.set_step(product.step());
  finding.set_layer(product.layer());
  finding.set_pass(product.backward() ? F::BACKWARD : F::FORWARD);
  finding.set_line(product.line());
  finding.set_summary("Silent corruption" + place_of(finding));
  finding.set_next_command("shakedown run gemm units --duration 5m");
  return finding;
}

// As NCCL and Gloo end a process whose collective has failed.
bool is_an_abort(const F& ending) { return ending.error() == "SIGABRT"; }

// A job often stops because it has noticed such a value itself.
bool may_follow_from(const F& ending, const F& origin) {
  static const RE2 kWords(R"((?i)\bnans?\b|\binf\b|finite)");
  const bool is_soon = ending.step() >= origin.step() && ending.step() <= origin.step() + 1;
  if (ending.kind() != F::CRASH && ending.kind() != F::DEVICE_ASSERT &&
      ending.kind() != F::COLLECTIVE_MISMATCH)
    return false;
  return RE2::PartialMatch(ending.error(), kWords) ||
         (is_soon && origin.pass() == F::FORWARD && !ending.error().starts_with("SIG") &&
          std::ranges::includes(ending.replicas(), origin.replicas()));
}

}  // namespace

void JobAttempt::add_rank(std::uint32_t number, const std::string& host,
                          const pb::RankIdentity& identity) {
  WatchedRank& rank = ranks_[number];
  rank.identity = identity;
  rank.host = host;
  rank.heard = rank.progressed = rank.moved = now_;
}

std::uint32_t JobAttempt::size() const {
  std::uint32_t size = 0;
  for (const auto& [number, rank] : ranks_)
    size = std::max({size, number + 1, rank.identity.ranks()});
  return size;
}

void JobAttempt::add(std::uint32_t number, const pb::RankFact& fact) {
  WatchedRank& rank = ranks_.at(number);
  if (!fact.has_ending()) rank.heard = now_;
  switch (fact.fact_case()) {
    case pb::RankFact::kPulse: return add_pulse(rank, fact.pulse());
    case pb::RankFact::kGroup: return calls_.add(fact.group());
    case pb::RankFact::kCall:
      rank.progressed = now_;
      return calls_.add(
          number, fact.call(),
          rank.failure && rank.failure->leaving() && rank.failure->step() == fact.call().step());
    case pb::RankFact::kStep:
      if (!fact.step().unfinished()) rank.steps = fact.step().step() + 1;
      rank.checked_bytes += fact.step().checked_bytes();
      return steps_.add(number, fact.step());
    case pb::RankFact::kModel: return add_model(number, fact.model());
    case pb::RankFact::kWeights:
      if (const auto check = drift_of_.find({number, fact.weights().model()});
          check != drift_of_.end())
        check->second->add(number, fact.weights());
      return;
    case pb::RankFact::kFailure: return add_failure(rank, fact.failure());
    case pb::RankFact::kUnused: rank.unused = fact.unused(); return;
    case pb::RankFact::kProduct: products_.emplace(number, fact.product()); return;
    case pb::RankFact::kPacked: rank.packed = fact.packed(); return;
    case pb::RankFact::kDevice:
      if (rank.device.empty()) rank.device = fact.device().device();
      return;
    case pb::RankFact::kGap:
      if (gaps_.size() < kMostGaps) gaps_.insert(fact.gap());
      return;
    case pb::RankFact::kStopped: rank.stopped = fact.stopped(); return;
    case pb::RankFact::kLeaving: rank.leaving = true; return;
    case pb::RankFact::kEnding:
      rank.ending = fact.ending();
      rank.ended_when_cancelled = is_cancelled_;
      return;
    default: return;
  }
}

void JobAttempt::lose(std::uint32_t number) {
  WatchedRank& rank = ranks_.at(number);
  rank.is_lost = !rank.is_over();
}

void JobAttempt::add_pulse(WatchedRank& rank, const pb::RankPulse& pulse) const {
  if (!pulse.frozen().empty()) {
    rank.pulse.set_frozen(pulse.frozen());
    *rank.pulse.mutable_stack() = pulse.stack();  // An earlier one would mislead.
    return;
  }
  if (pulse.progress() != rank.pulse.progress()) rank.progressed = now_;
  if (pulse.has_stack() && !std::ranges::equal(pulse.stack().frames(), rank.pulse.stack().frames()))
    rank.moved = now_;
  const pb::Stack earlier = rank.pulse.stack();
  rank.pulse = pulse;
  if (!pulse.has_stack()) *rank.pulse.mutable_stack() = earlier;
}

// After some errors of a GPU every later call fails too, and DataParallel raises a replica's error
// again in another thread. Only the first tells where.
void JobAttempt::add_failure(WatchedRank& rank, const pb::RankFailure& failure) const {
  if (rank.failure && rank.failure->state() == pb::RankFailure::UNCAUGHT) return;
  if (rank.failure && rank.failure->step() == failure.step() &&
      ((is_gpu_error(*rank.failure) && is_gpu_error(failure)) ||
       (rank.failure->operation().has_replica() &&
        failure.message().find(" in replica ") != std::string::npos))) {
    rank.failure->set_state(failure.state());
    rank.failure->set_leaving(failure.leaving());
    return;
  }
  rank.failure = failure;
  rank.failed_when_cancelled = is_cancelled_;
}

void JobAttempt::add_model(std::uint32_t number, const pb::JobModel& model) {
  const std::string tensors = fmt::format("{}", fmt::join(model.tensors(), " "));
  if (layouts_.emplace(number, std::hash<std::string>()(tensors)).second && model.replicated())
    reduced_bytes_ = model.bytes();
  if (model.tensors().empty() || model.peers().empty()) return;
  const std::string key = fmt::format("{} {}", model.name(), model.peers(0));
  if (drifts_.size() >= kMostModels && !drifts_.contains(key)) {
    gaps_.insert(fmt::format("Weights that differ between ranks: after {} models", kMostModels));
    return;
  }
  drift_of_[{number, model.name()}] = &drifts_.try_emplace(key, model).first->second;
}

void JobAttempt::advance(std::chrono::milliseconds now, bool is_last) {
  now_ = now;
  const IsAwaited is_awaited = [&](std::uint32_t number) {
    const auto rank = ranks_.find(number);
    if (is_last || rank == ranks_.end()) return !is_last && now_ - began_ < kWaitForAbsentRanks;
    return !rank->second.is_over() && rank->second.stopped.empty();
  };
  std::vector<std::uint32_t> everyone(size());
  std::iota(everyone.begin(), everyone.end(), 0);
  while (const std::optional<StepRow> row = steps_.take(everyone, is_awaited)) judge_step(*row);
  for (auto& [name, check] : drifts_) check.advance(is_awaited);
  look_for_a_hang();
}

void JobAttempt::judge_step(const StepRow& row) {
  not_finite_.add(row);
  const auto& [number, first] = *row.begin();
  if (first.has_seconds()) {
    timed_seconds_ += first.seconds().total();
    ++timed_steps_;
  }
  if (row.size() < 2 || row.size() < ranks_.size()) return;
  const auto differs = [](const auto& all, const auto& projection) {
    return std::ranges::adjacent_find(all, std::not_equal_to(), projection) != all.end();
  };
  if (differs(layouts_, [](const auto& one) { return one.second; })) {
    return;
  }
  pace_.add(row, {.on_gpus = !ranks_.begin()->second.device.empty(),
                  .spans_hosts = differs(ranks_, [](const auto& one) { return one.second.host; }),
                  .bytes = reduced_bytes_});
}

// Once a rank has given up, the others fail too, and no longer show where they stood.
void JobAttempt::look_for_a_hang() {
  if (has_timed_out_ && (is_cancelled_ || !find_timed_out(view()).empty())) return;
  has_timed_out_ = !find_timed_out(view()).empty();
  if (!has_timed_out_ && (is_cancelled_ || is_in_trouble(view()))) return;
  if (has_timed_out_ || has_stalled(view(), timeout_)) {
    hang_ = find_hang(view(), find_witnesses(view()));
  } else {
    hang_.reset();
  }
}

std::optional<F> JobAttempt::find_why_it_stopped() const {
  const JobView job = view();
  const bool has_failed = is_in_trouble(job);
  const bool has_stopped = has_failed || hang_;
  std::optional<F> first = has_stopped ? find_first_failure(job, hang_.has_value()) : std::nullopt;
  if (std::optional<F> unused = has_stopped ? find_unused_parameters(job) : std::nullopt) {
    // A second backward pass may have brought the missing gradients, but then on every rank.
    const bool ddp_says_so =
        first && first->error().find("finished reduction") != std::string::npos;
    if (ddp_says_so || (!unused->bystanders().empty() && (!first || is_an_abort(*first))))
      return unused;
  }
  if (const std::optional<CallLedger::Disagreement> calls = calls_.disagreement()) {
    const CallLedger::Variant& one = calls->variants[0];
    const bool is_recent = one.call.step() + kStepsAhead >= ranks_.at(one.ranks[0]).steps;
    const bool is_explained =
        first && contains(calls->variants, true, &CallLedger::Variant::is_a_clean_up);
    if (!is_explained && (calls->is_certain || (has_stopped && is_recent)))
      return describe_disagreement(*calls, ranks_);
  }
  std::optional<F> early = has_failed ? find_early_finishers(job) : std::nullopt;
  if (early && first && is_an_abort(*first)) return early;
  // Whoever kills a rank that hangs is not the cause.
  if (first && (!hang_ || has_timed_out_ || !first->error().starts_with("SIG"))) return first;
  if (hang_ || !has_failed) return hang_;
  if (early) return early;
  return describe_broken_connection(job);
}

Findings JobAttempt::findings() const {
  Findings all;
  for (const auto& [number, product] : products_)
    all.push_back(describe_wrong_product(number, ranks_.at(number), product));
  std::optional<F> ending = find_why_it_stopped();
  std::optional<F> origin = not_finite_.finding();
  if (ending && not_finite_.latest() && (!origin || origin->severity() == F::WARNING) &&
      may_follow_from(*ending, *not_finite_.latest()))
    origin = not_finite_.latest();
  const bool is_spoilt = origin && origin->severity() == F::ERROR;
  if (is_spoilt && ending && may_follow_from(*ending, *origin)) {
    origin->set_error(ending->error().empty() ? ending->summary() : ending->error());
    ending.reset();
  }

  // Of weights that differ and weights that are not finite, the earlier has caused the other.
  const DriftCheck* drift = nullptr;
  for (const auto& [name, check] : drifts_) {
    if (check.finding() && (drift == nullptr || check.first_step() < drift->first_step()))
      drift = &check;
  }
  std::optional<F> drifted = drift != nullptr ? drift->finding() : std::nullopt;
  if (drifted && is_spoilt) {
    const bool is_in_a_weight = origin->tensor() == drifted->tensor();
    const bool drift_is_first = drifted->severity() == F::ERROR &&
                                drift->first_step() + (is_in_a_weight ? 1 : 0) <= origin->step();
    (drift_is_first ? origin : drifted).reset();
  }
  // A wrong sum, or a lost update, is what such a disagreement leads to.
  if (drifted && ending && ending->kind() == F::COLLECTIVE_MISMATCH &&
      ending->step() <= drift->first_step())
    drifted.reset();
  for (const std::optional<F>* one : {&drifted, &origin}) {
    if (*one && (products_.empty() || (*one)->step() < all[0].step())) all.push_back(**one);
  }
  if (ending) all.push_back(*ending);
  append(all, pace_.findings());
  return all;
}

std::vector<std::string> JobAttempt::gaps() const {
  std::set<std::string> gaps = gaps_;
  for (const auto& [name, check] : drifts_) {
    if (!check.gap().empty()) gaps.insert("Weights that differ between ranks: " + check.gap());
  }
  if (steps_.has_dropped())
    gaps.insert("Some steps: a rank reported them too long after the others");
  if (const auto calls = calls_.disagreement();
      calls && !calls->is_certain && !find_why_it_stopped())
    gaps.insert(
        fmt::format("The order of the collectives from step {} on: the ranks make calls "
                    "that Python does not see",
                    calls->variants[0].call.step()));
  if (size() > 1 && pace_.judged_steps() == 0)
    gaps.insert("Slow ranks: no step was timed on ranks that all have the same model");
  if (size() == 1) gaps.insert("Comparisons between ranks: the job has one process");
  if (size() > 1 && layouts_.empty())
    gaps.insert("The weights: no optimizer or DDP module made a step");
  return {gaps.begin(), gaps.end()};
}

std::optional<double> JobAttempt::step_ms() const {
  if (timed_steps_ == 0) return std::nullopt;
  return 1e3 * timed_seconds_ / static_cast<double>(timed_steps_);
}

}  // namespace shakedown
