#include "base/ranges.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace shakedown {
namespace {

TEST(Ranges, MappedKeepsTheOrder) {
  const std::vector<std::pair<int, std::string>> pairs = {{2, "b"}, {1, "a"}};
  EXPECT_EQ(mapped(pairs, &std::pair<int, std::string>::first), (std::vector{2, 1}));
  EXPECT_EQ(mapped(pairs, [](const auto& pair) { return pair.second + "!"; }),
            (std::vector<std::string>{"b!", "a!"}));
}

TEST(Ranges, FilteredKeepsTheOrder) {
  EXPECT_EQ(filtered(std::vector{3, 2, 1}, [](int n) { return n != 2; }), (std::vector{3, 1}));
}

TEST(Ranges, PickedFollowsTheIndices) {
  EXPECT_EQ(picked(std::vector{5, 6, 7}, std::vector{2U, 0U}), (std::vector{7, 5}));
}

TEST(Ranges, AppendAddsAtTheEnd) {
  std::vector items = {3};
  append(items, std::vector{1, 2});
  EXPECT_EQ(items, (std::vector{3, 1, 2}));
}

TEST(Ranges, ContainsLooksAtItemsOrAtTheirProjections) {
  const std::vector<std::pair<int, int>> pairs = {{1, 2}};
  EXPECT_TRUE(contains(pairs, std::pair(1, 2)));
  EXPECT_TRUE(contains(pairs, 2, &std::pair<int, int>::second));
  EXPECT_FALSE(contains(pairs, 2, &std::pair<int, int>::first));
}

}  // namespace
}  // namespace shakedown
