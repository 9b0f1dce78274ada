#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace shakedown {

// A tree of files in the place of /dev and /sys.
class Files : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }

  const std::filesystem::path root =
      testing::TempDir() + "shakedown-root-" + std::to_string(getpid());
};

}  // namespace shakedown
