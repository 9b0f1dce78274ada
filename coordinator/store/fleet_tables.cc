// The tables of the hosts and the devices.
#include <algorithm>

#include "coordinator/store/statements.h"

namespace shakedown {

void Store::save(const FleetRows& rows, const std::vector<Readings>& readings) {
  write([&](SQLite::Database& database) {
    SQLite::Statement host(database, "INSERT OR REPLACE INTO hosts VALUES (?, ?, ?)");
    for (const pb::FleetHost& one : rows.hosts)
      sql::with(host, one.host(), pb::Concern::State_Name(one.state()), one).exec();
    SQLite::Statement device(database, "INSERT OR REPLACE INTO devices VALUES (?, ?, ?, ?, ?, ?)");
    for (const pb::FleetDevice& one : rows.devices) {
      sql::with(device, one.number(), one.device(), one.serial(), one.host(),
                pb::Concern::State_Name(one.state()), one)
          .exec();
    }
    SQLite::Statement event(database, "INSERT INTO events VALUES (NULL, ?, ?, ?, ?)");
    for (const pb::FleetEvent& one : rows.events)
      sql::with(event, one.time().seconds(), one.host(), one.text(), one).exec();
    SQLite::Statement reading(database,
                              "INSERT OR IGNORE INTO readings VALUES (NULL, (SELECT number FROM "
                              "runs WHERE id = ?), ?, ?)");
    for (const auto& [run_id, one] : readings)
      sql::with(reading, run_id, one.time().seconds(), one).exec();
    return true;
  });
}

Store::FleetRows Store::fleet() {
  return read([&](SQLite::Database& database) {
    FleetRows rows;
    const auto into = [](auto& list) {
      return [&list](SQLite::Statement& row) { sql::parse(row.getColumn(0), list.emplace_back()); };
    };
    sql::select(database, "SELECT entry FROM hosts", into(rows.hosts));
    sql::select(database, "SELECT entry FROM devices ORDER BY number", into(rows.devices));
    sql::select(database, "SELECT entry FROM events ORDER BY number DESC LIMIT ?",
                into(rows.events), kMostEventsRead);
    std::ranges::reverse(rows.events);
    return rows;
  });
}

void Store::read_readings(const std::function<void(const pb::DeviceReadings&)>& take) {
  read([&](SQLite::Database& database) {
    pb::DeviceReadings readings;
    sql::select(database, "SELECT entry FROM readings ORDER BY number",
                [&](SQLite::Statement& row) {
                  sql::parse(row.getColumn(0), readings);
                  take(readings);
                });
    return true;
  });
}

std::vector<std::string> Store::runs_without_readings() {
  return read([&](SQLite::Database& database) {
    std::vector<std::string> ids;
    sql::select(
        database,
        "SELECT id FROM runs WHERE ended IS NOT NULL AND NOT EXISTS (SELECT 1 FROM readings "
        "WHERE run = runs.number) ORDER BY ended, number",
        [&](SQLite::Statement& row) { ids.push_back(row.getColumn(0).getString()); });
    return ids;
  });
}

}  // namespace shakedown
