#include "common/flags.h"

#include <string>
#include <vector>

#include "gtest/gtest.h"

namespace racecheck {
namespace {

using Words = std::vector<std::string>;

absl::StatusOr<Arguments> Parse(const Words& words) {
  const std::vector<Flag> flags = {{.name = "format", .choices = {"text", "json"}},
                                   {.name = "rule", .value = "TEXT"},
                                   {.name = "strict"}};
  return ParseArguments("racecheck check", flags, words);
}

TEST(Flags, MayStandAnywhereInEitherForm) {
  const Arguments arguments =
      Parse({"a", "--rule=x=y", "--strict", "-", "--format", "json", "--rule", "-1", "--", "--b"})
          .value();
  EXPECT_EQ(arguments.operands, (Words{"a", "-", "--b"}));
  EXPECT_TRUE(arguments.Has("strict"));
  EXPECT_EQ(arguments.Get("format"), "json");
  EXPECT_EQ(arguments.Get("rule"), "-1");
  EXPECT_EQ(arguments.GetAll("rule").front(), "x=y");
}

TEST(Flags, TheFirstChoiceIsTheDefault) {
  const Arguments arguments = Parse({}).value();
  EXPECT_EQ(arguments.Get("format"), "text");
  EXPECT_FALSE(arguments.Has("strict"));
  EXPECT_EQ(arguments.Get("rule"), "");
}

TEST(Flags, ErrorsSayWhatToType) {
  const auto error = [](const Words& words) {
    return std::string(Parse(words).status().message());
  };
  EXPECT_EQ(error({"--format=jsno"}), "--format takes text|json, not \"jsno\"; did you mean json?");
  EXPECT_EQ(error({"--format=xml"}), "--format takes text|json, not \"xml\"");
  EXPECT_EQ(error({"--format", "--strict"}), "--format needs a value: --format=text|json");
  EXPECT_EQ(error({"--strict=no"}), "--strict takes no value");
  EXPECT_EQ(error({"-strict"}), "unknown flag -strict; did you mean --strict?");
}

}  // namespace
}  // namespace racecheck
