#include "coordinator/store/schema.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <fmt/format.h>

#include <array>

#include "base/errors.h"
#include "base/text.h"

namespace shakedown {
namespace {

constexpr int kApplicationId = 0x53684b64;  // "ShKd".

// A BLOB is the protobuf message that its comment names. Times are seconds since 1970.
constexpr std::array<const char*, 2> kMigrations = {R"sql(
CREATE TABLE runs (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  state TEXT NOT NULL,
  verdict TEXT NOT NULL,
  ended INTEGER,
  summary BLOB NOT NULL  -- RunSummary
);
CREATE INDEX runs_by_end ON runs (ended);
CREATE TABLE specs (
  run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
  spec BLOB NOT NULL  -- RunSpec
);
CREATE TABLE reports (
  run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
  report BLOB NOT NULL  -- Report, without its findings
);
CREATE TABLE findings (
  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
  position INTEGER NOT NULL,
  kind TEXT NOT NULL,
  severity TEXT NOT NULL,
  cause TEXT NOT NULL,
  summary TEXT NOT NULL,
  finding BLOB NOT NULL,  -- Finding
  PRIMARY KEY (run, position)
);
CREATE TABLE records (
  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
  replica INTEGER NOT NULL,
  record BLOB NOT NULL,  -- Record
  PRIMARY KEY (run, replica)
);
CREATE TABLE history (
  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
  device TEXT NOT NULL,
  host TEXT NOT NULL,
  findings INTEGER NOT NULL,
  transients INTEGER NOT NULL,
  injected INTEGER NOT NULL,
  entry BLOB NOT NULL,  -- DeviceHistory.Run
  PRIMARY KEY (run, device)
);
CREATE INDEX history_by_device ON history (device, run);
CREATE INDEX history_with_findings ON history (device) WHERE findings > 0;
)sql",
                                                    R"sql(
CREATE TABLE hosts (
  host TEXT PRIMARY KEY,
  state TEXT NOT NULL,
  entry BLOB NOT NULL  -- FleetHost
);
CREATE TABLE devices (
  number INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  serial TEXT NOT NULL,
  host TEXT NOT NULL,
  state TEXT NOT NULL,
  entry BLOB NOT NULL  -- FleetDevice
);
CREATE TABLE events (
  number INTEGER PRIMARY KEY,
  time INTEGER NOT NULL,
  host TEXT NOT NULL,
  text TEXT NOT NULL,
  entry BLOB NOT NULL  -- FleetEvent
);
-- Each ended run gets one row, in the transaction that enters it in the three tables above. The
-- rows of health checks have no run.
CREATE TABLE readings (
  number INTEGER PRIMARY KEY,
  run INTEGER UNIQUE REFERENCES runs ON DELETE CASCADE,
  time INTEGER NOT NULL,
  entry BLOB NOT NULL  -- DeviceReadings
);
)sql"};

int version_of(SQLite::Database& database) {
  return database.execAndGet("PRAGMA user_version").getInt();
}

}  // namespace

Migrations migrations() { return kMigrations; }

void check_schema(SQLite::Database& database, Migrations steps) {
  const int version = version_of(database);
  const std::string file = printable(database.getFilename());
  if (version > std::ssize(steps)) {
    throw InputError(fmt::format(
        "{} is from a newer Shakedown: its schema is version {}, and this one knows up to {}. Use "
        "that version, or another --db; the file is unchanged",
        file, version, steps.size()));
  }
  const bool empty =
      version == 0 && database.execAndGet("SELECT count(*) FROM sqlite_master").getInt() == 0;
  if (!empty &&
      (version <= 0 || database.execAndGet("PRAGMA application_id").getInt() != kApplicationId))
    throw InputError(file + " is another program's database; the file is unchanged");
}

void migrate(SQLite::Database& database, Migrations steps) {
  const int version = version_of(database);
  if (version == std::ssize(steps)) return;
  SQLite::Transaction transaction(database);
  for (const char* step : steps.subspan(version)) database.exec(step);
  database.exec(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId,
                            steps.size()));
  transaction.commit();
}

}  // namespace shakedown
