#include <gmock/gmock.h>

#include "base/text.h"
#include "cli/flags/options.h"

namespace shakedown {
namespace {

Arguments with_no_flag_given() {
  Arguments arguments;
  for (const Flag& flag : joined({spec_flags(), {{"backend"}, {"replicas"}, {"join-timeout"}}}))
    arguments.declared[flag.name] = {};
  return arguments;
}

TEST(Flags, ALookupOfAnUndeclaredFlagIsAnError) {
  const Arguments arguments = with_no_flag_given();
  EXPECT_FALSE(arguments.is_on("fail-fast"));
  EXPECT_THROW(arguments.is_on("failfast"), std::logic_error);
  EXPECT_THROW(arguments.has("step"), std::logic_error);
}

TEST(Flags, TheCommandLineWinsOverTheEnvironment) {
  Arguments arguments = with_no_flag_given();
  arguments.declared["steps"] = {{"6"}, "--steps"};
  arguments.declared["duration"] = {{"1m"}, "SHAKEDOWN_DURATION"};
  EXPECT_EQ(read_spec(arguments).steps(), 6);
  arguments.declared["duration"].origin = "--duration";
  EXPECT_THROW(read_spec(arguments), InputError);
  arguments.declared["steps"].origin = "SHAKEDOWN_STEPS";
  EXPECT_EQ(read_spec(arguments).duration().seconds(), 60);
}

TEST(Flags, AnErrorNamesWhereTheValueCameFrom) {
  Arguments arguments = with_no_flag_given();
  arguments.declared["seed"] = {{"x"}, "SHAKEDOWN_SEED"};
  EXPECT_THAT([&] { read_spec(arguments); },
              testing::ThrowsMessage<InputError>(testing::StartsWith("SHAKEDOWN_SEED: needs")));
}

TEST(OutsideText, BecomesValidAndPrintable) {
  EXPECT_EQ(to_utf8(""), "");
  EXPECT_EQ(to_utf8("\xf4\x90\x80\x80"), "????");
  EXPECT_EQ(to_utf8("caf\xe9 \u00e9 \U0001f600 \xed\xa0\x80 \xc0\x80 \xe2\x80"),
            "caf? \u00e9 \U0001f600 ??? ?? ??");
  EXPECT_EQ(printable("\x1b\u009b\u00a0\u00a1\u0100\xc2"), "\\x1b\\x9b\\xa0\u00a1\u0100?");
}

}  // namespace
}  // namespace shakedown
