// The run database's tables, and the way to them from each earlier version.
#pragma once

#include <span>
#include <stdexcept>

namespace SQLite {
class Database;
}

namespace shakedown {

// The database could not be read or written, and is as it was.
class StoreError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Element i takes version i to i + 1, where 0 is an empty file. They are only ever added.
using Migrations = std::span<const char* const>;
Migrations migrations();

// Throws InputError for another program's database, or a later version's. It writes nothing.
void check_schema(SQLite::Database& database, Migrations steps = migrations());

// To the latest version, wholly or not at all.
void migrate(SQLite::Database& database, Migrations steps = migrations());

}  // namespace shakedown
