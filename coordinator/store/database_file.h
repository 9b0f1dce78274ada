#pragma once

#include <sys/stat.h>

#include <exception>
#include <memory>
#include <optional>
#include <string>

#include "base/file_descriptor.h"
#include "coordinator/store/schema.h"

namespace shakedown {

// The run database's file, locked and open. SQLite goes on writing to a file that has been deleted
// or replaced, so this also watches the path. One thread at a time calls all but `reader`.
class DatabaseFile {
 public:
  // Creates or migrates it. `path` is absolute. Throws InputError if the file is not for this
  // program or is in use, and StoreError.
  explicit DatabaseFile(std::string path);
  ~DatabaseFile();

  SQLite::Database& writer() { return *writer_; }
  SQLite::Database& reader() { return *reader_; }

  // Whether a coordinator that started now would find what has been written here.
  bool is_in_place();
  // After each write, so that it is not taken for another program's.
  void note_own_write();

  struct Successor {
    std::unique_ptr<DatabaseFile> file;
    std::string set_aside;  // The new name of another file that was at the path.
  };

  // Puts a copy of what is open here at the path. Throws StoreError.
  Successor write_again();

 private:
  using Status = std::optional<struct stat>;

  bool has_its_name() const;
  void copy_to(const std::string& draft);
  std::string make_room();

  std::string path_;
  FileDescriptor lock_;    // It is closed last: closing it would drop SQLite's own locks.
  std::string real_path_;  // Without links. SQLite keeps its log and its index beside that.
  std::unique_ptr<SQLite::Database> writer_;
  std::unique_ptr<SQLite::Database> reader_;
  Status main_;  // As the last write here left it.
  Status log_;
  Status index_;
  Status copy_;  // The latest that write_again has put at the path.
  bool overwritten_ = false;
};

// The message of a StoreError.
std::string describe_failure(const std::string& path, const std::exception& error);

}  // namespace shakedown
