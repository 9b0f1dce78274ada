// How the Store's files talk to SQLite.
#pragma once

#include <SQLiteCpp/SQLiteCpp.h>
#include <sqlite3.h>

#include "coordinator/store/database_file.h"
#include "coordinator/store/store.h"

namespace shakedown {
namespace sql {

using SQLite::Database;
using SQLite::Statement;
using Message = google::protobuf::Message;

inline void bind_one(Statement& statement, int place, const Message& message) {
  const std::string bytes = message.SerializeAsString();
  statement.bind(place, static_cast<const void*>(bytes.data()), static_cast<int>(bytes.size()));
}
inline void bind_one(Statement& statement, int place, const std::string& text) {
  statement.bind(place, text);
}
inline void bind_one(Statement& statement, int place, std::int64_t number) {
  statement.bind(place, number);
}

// Every value is bound, and none is ever part of the SQL.
template <class... Values>
Statement& with(Statement& statement, const Values&... values) {
  statement.reset();
  [[maybe_unused]] int place = 0;
  (bind_one(statement, ++place, values), ...);
  return statement;
}

template <class... Values>
int execute(Database& database, const char* sql, const Values&... values) {
  Statement statement(database, sql);
  return with(statement, values...).exec();
}

// Calls `take(row)` for each.
template <class Take, class... Values>
void select(Database& database, const std::string& sql, Take take, const Values&... values) {
  Statement statement(database, sql);
  for (with(statement, values...); statement.executeStep();) take(statement);
}

inline void parse(const SQLite::Column& column, Message& message) {
  if (!message.ParseFromString(column.getString()))
    throw SQLite::Exception("a stored message is damaged", SQLITE_CORRUPT);
}

template <class Work>
auto transact(Database& database, SQLite::TransactionBehavior behaviour, Work work) {
  try {
    SQLite::Transaction transaction(database, behaviour);
    auto result = work(database);
    transaction.commit();
    return result;
  } catch (const SQLite::Exception& error) {
    throw StoreError(describe_failure(database.getFilename(), error));
  }
}

}  // namespace sql

// A writer takes its lock first, so that it waits for another program's and does not fail at once.
template <class Work>
auto Store::write(Work work) {
  const std::lock_guard lock(writing_);
  restore_if_lost();
  auto result = sql::transact(file_->writer(), SQLite::TransactionBehavior::IMMEDIATE, work);
  file_->note_own_write();
  return result;
}

template <class Work>
auto Store::read(Work work) {
  const std::lock_guard lock(reading_);
  return sql::transact(file_->reader(), SQLite::TransactionBehavior::DEFERRED, work);
}

}  // namespace shakedown
