// The helpers in base/ that the commands and the worker share.

#include <gtest/gtest.h>

#include "base/errors.h"
#include "base/text.h"
#include "base/waiting.h"

namespace shakedown {
namespace {

TEST(SplitOn, KeepsEmptyPartsExceptAfterTheLastSeparator) {
  EXPECT_EQ(split_on(',', ",a,,b,"), (std::vector<std::string>{"", "a", "", "b"}));
  EXPECT_EQ(split_on(',', "a"), std::vector<std::string>{"a"});
  EXPECT_TRUE(split_on(',', "").empty());
}

TEST(WithPlace, NamesThePlaceOfAnInputError) {
  EXPECT_EQ(with_place("--steps", [] { return 3; }), 3);
  try {
    with_place("--steps", [] { throw InputError("needs a value"); });
    ADD_FAILURE() << "nothing was thrown";
  } catch (const InputError& error) {
    EXPECT_STREQ(error.what(), "--steps: needs a value");
  }
}

TEST(PollUntil, AsksAtLeastOnceAndStopsAtTheTimeout) {
  int asked = 0;
  EXPECT_TRUE(poll_until([&] { return ++asked == 3; }, 1min, 1ms));
  EXPECT_TRUE(poll_until([] { return true; }, 0ms, 1ms));
  EXPECT_FALSE(poll_until([] { return false; }, 5ms, 1ms));
}

}  // namespace
}  // namespace shakedown
