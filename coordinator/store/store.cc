#include "coordinator/store/store.h"

#include <fmt/format.h>

#include "coordinator/report/status.h"
#include "coordinator/store/statements.h"

namespace shakedown {
namespace {

using sql::execute;
using sql::parse;
using sql::select;
using sql::with;
using SQLite::Database;
using SQLite::Statement;
using F = pb::Finding;

std::int64_t to_seconds(std::chrono::system_clock::time_point time) {
  return std::chrono::system_clock::to_time_t(time);
}

void write_findings(Database& database, std::int64_t run, const pb::Report& report) {
  execute(database, "DELETE FROM findings WHERE run = ?", run);
  Statement insert(database, "INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?, ?)");
  for (int position = 0; const F& finding : report.findings()) {
    with(insert, run, position++, F::Kind_Name(finding.kind()),
         F::Severity_Name(finding.severity()), F::Cause_Name(finding.cause()), finding.summary(),
         finding)
        .exec();
  }
}

// While the run goes on, only the devices that are in trouble have a row.
void write_history(Database& database, std::int64_t run, const pb::RunSummary& summary,
                   const pb::Report& report) {
  execute(database, "DELETE FROM history WHERE run = ?", run);
  if (!is_over(summary.state()) && report.findings().empty()) return;
  Statement insert(database, "INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?)");
  for (const auto& [device, history] : history_of(summary, report)) {
    const pb::DeviceHistory::Run& entry = history.runs(0);
    if (entry.state() == pb::ReplicaStatus::RUNNING) continue;
    with(insert, run, device, entry.host(), history.finding_count(), history.transient_count(),
         history.injected_count(), entry)
        .exec();
  }
}

void write_report(Database& database, std::int64_t run, const pb::RunSummary& summary,
                  const pb::Report& report) {
  execute(database,
          "UPDATE runs SET state = ?, verdict = ?, summary = ?, ended = nullif(?, 0) "
          "WHERE number = ?",
          pb::RunSummary::State_Name(summary.state()), pb::Verdict_Name(summary.verdict()), summary,
          is_over(summary.state()) ? to_seconds(std::chrono::system_clock::now()) : 0, run);
  pb::Report rest = report;
  rest.clear_findings();
  execute(database, "INSERT OR REPLACE INTO reports VALUES (?, ?)", run, rest);
  write_findings(database, run, report);
  write_history(database, run, summary, report);
}

void write_records(Database& database, std::int64_t run, const pb::Records& records) {
  Statement insert(database, "INSERT OR REPLACE INTO records VALUES (?, ?, ?)");
  for (const pb::Record& record : records.records())
    with(insert, run, record.replica(), record).exec();
}

std::int64_t number_of(Database& database, const std::string& id) {
  std::int64_t run = 0;
  select(
      database, "SELECT number FROM runs WHERE id = ?",
      [&](Statement& row) { run = row.getColumn(0).getInt64(); }, id);
  return run;
}

std::optional<Store::Run> read_run(Database& database, const std::string& id) {
  std::optional<Store::Run> run;
  std::int64_t number = 0;
  select(
      database,
      "SELECT number, summary, report FROM runs JOIN reports ON run = number WHERE id = ?",
      [&](Statement& row) {
        number = row.getColumn(0).getInt64();
        parse(row.getColumn(1), run.emplace().summary);
        parse(row.getColumn(2), run->report);
      },
      id);
  if (!run) return run;
  select(
      database, "SELECT finding FROM findings WHERE run = ? ORDER BY position",
      [&](Statement& row) { parse(row.getColumn(0), *run->report.add_findings()); }, number);
  return run;
}

}  // namespace

// The path is made absolute, or SQLite would give ":memory:" and "file:" meanings of its own.
Store::Store(const std::filesystem::path& path, Log log)
    : path_(std::filesystem::absolute(path)),
      log_(std::move(log)),
      file_(std::make_unique<DatabaseFile>(path_)) {}

Store::~Store() = default;

void Store::keep_in_place() {
  const std::lock_guard lock(writing_);
  restore_if_lost();
}

void Store::restore_if_lost() {
  if (file_->is_in_place()) {
    lost_ = false;
    return;
  }
  DatabaseFile::Successor successor;
  try {
    successor = file_->write_again();
  } catch (const StoreError&) {
    lost_ = true;
    throw;
  }
  lost_ = false;
  log_(fmt::format(
      "The database {} was deleted or replaced, and is written again with all its runs.{}", path_,
      successor.set_aside.empty() ? "" : " The file that was there is now " + successor.set_aside));
  const std::lock_guard lock(reading_);
  file_ = std::move(successor.file);
}

bool Store::create(const pb::RunSpec& spec, const pb::RunSummary& summary,
                   const pb::Report& report) {
  return write([&](Database& database) {
    if (execute(database,
                "INSERT OR IGNORE INTO runs (id, state, verdict, summary) VALUES (?, '', '', '')",
                summary.run_id()) == 0)
      return false;
    const std::int64_t run = database.getLastInsertRowid();
    execute(database, "INSERT INTO specs VALUES (?, ?)", run, spec);
    write_report(database, run, summary, report);
    return true;
  });
}

void Store::save(const pb::RunSummary& summary, const pb::Report& report,
                 const pb::Records& records) {
  write([&](Database& database) {
    const std::int64_t run = number_of(database, summary.run_id());
    write_report(database, run, summary, report);
    write_records(database, run, records);
    return run;
  });
}

void Store::save(const std::string& id, const pb::Records& records) {
  write([&](Database& database) {
    const std::int64_t run = number_of(database, id);
    write_records(database, run, records);
    return run;
  });
}

std::vector<std::string> Store::forget(std::chrono::system_clock::time_point before) {
  return write([&](Database& database) {
    std::vector<std::string> ids;
    select(
        database, "SELECT id FROM runs WHERE ended < ? ORDER BY ended LIMIT 4",
        [&](Statement& row) { ids.push_back(row.getColumn(0).getString()); }, to_seconds(before));
    for (const std::string& id : ids) execute(database, "DELETE FROM runs WHERE id = ?", id);
    execute(database, "DELETE FROM readings WHERE run IS NULL AND time < ?", to_seconds(before));
    return ids;
  });
}

std::vector<std::string> Store::unfinished() {
  return read([&](Database& database) {
    std::vector<std::string> ids;
    select(database, "SELECT id FROM runs WHERE ended IS NULL ORDER BY number",
           [&](Statement& row) { ids.push_back(row.getColumn(0).getString()); });
    return ids;
  });
}

pb::RunSpec Store::spec(const std::string& id) {
  return read([&](Database& database) {
    pb::RunSpec spec;
    select(
        database, "SELECT spec FROM specs JOIN runs ON run = number WHERE id = ?",
        [&](Statement& row) { parse(row.getColumn(0), spec); }, id);
    return spec;
  });
}

std::optional<Store::Run> Store::find(const std::string& id) {
  return read([&](Database& database) { return read_run(database, id); });
}

std::optional<std::string> Store::latest_ended() {
  return read([&](Database& database) {
    std::optional<std::string> id;
    select(database,
           "SELECT id FROM runs WHERE ended IS NOT NULL ORDER BY ended DESC, number DESC LIMIT 1",
           [&](Statement& row) { id = row.getColumn(0).getString(); });
    return id;
  });
}

pb::RunList Store::list(const pb::ListQuery& query) {
  return read([&](Database& database) {
    pb::RunList list;
    const auto take = [&](Statement& row) {
      if (list.runs_size() == static_cast<int>(query.limit())) return list.set_more(true);
      parse(row.getColumn(0), *list.add_runs());
    };
    select(database,
           "SELECT summary FROM runs WHERE ?1 = '' OR number < (SELECT number FROM runs WHERE id = "
           "?1) ORDER BY number DESC LIMIT ?2",
           take, query.before(), query.limit() + 1);
    return list;
  });
}

pb::Records Store::records(const pb::RecordQuery& query) {
  return read([&](Database& database) {
    pb::Records records;
    const auto take = [&](Statement& row) { parse(row.getColumn(0), *records.add_records()); };
    const std::string sql = "SELECT record FROM records JOIN runs ON run = number WHERE id = ? ";
    if (query.replicas().empty()) select(database, sql + "ORDER BY replica", take, query.run_id());
    for (const std::uint32_t replica : query.replicas())
      select(database, sql + "AND replica = ?", take, query.run_id(), replica);
    return records;
  });
}

pb::History Store::history(const std::string& device) {
  return read([&](Database& database) {
    pb::History history;
    const auto take = [&](Statement& row) {
      pb::DeviceHistory& one = *history.add_devices();
      one.set_device(row.getColumn(0).getString());
      one.set_host(row.getColumn(1).getString());
      one.set_run_count(row.getColumn(2).getUInt());
      one.set_finding_count(row.getColumn(3).getUInt());
      one.set_transient_count(row.getColumn(4).getUInt());
      one.set_injected_count(row.getColumn(5).getUInt());
    };
    // Beside max(run), SQLite takes `host` from that row.
    const std::string totals =
        "SELECT device, host, count(*), sum(findings), sum(transients), sum(injected), max(run) "
        "FROM history WHERE device ";
    if (device.empty()) {
      select(database,
             totals +
                 "IN (SELECT device FROM history WHERE findings > 0) GROUP BY device "
                 "ORDER BY 4 DESC, 7 DESC LIMIT 1000",
             take);
      return history;
    }
    select(database, totals + "= ? GROUP BY device", take, device);
    select(
        database, "SELECT entry FROM history WHERE device = ? ORDER BY run DESC LIMIT 1000",
        [&](Statement& row) { parse(row.getColumn(0), *history.mutable_devices(0)->add_runs()); },
        device);
    return history;
  });
}

}  // namespace shakedown
