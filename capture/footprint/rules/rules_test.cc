#include "capture/footprint/rules/rules.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace racecheck::footprint {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// void ops::scale<float>(float*, int), for the sake of its names.
constexpr const char* kKernel = "_ZN3ops5scaleIfEEvPT_i";

// Each thousand bytes from 1000 to 9999 are an allocation.
class Thousands : public Memory {
  std::optional<Allocation> AllocationAt(uint64_t address) const override {
    if (address < 1000 || address > 9999) return std::nullopt;
    return Allocation{address / 1000 * 1000, 1000};
  }
};

Access Bound(uint32_t argument, uint32_t offset, uint64_t address) {
  return {.mode = Mode::kReadWrite,
          .region = {address, 1000, {}},
          .doubt = Doubt::kNoPtx,
          .argument = argument,
          .argument_offset = offset};
}

template <typename T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// The arguments are a pointer, 10, a struct of -3, 7 and a pointer, and a null pointer.
Footprint Apply(const std::string& lines, Footprint footprint) {
  static constexpr uint64_t kPointer = 1100;
  static constexpr int32_t kCount = 10;
  static constexpr int32_t kStruct[] = {-3, 7, 2000, 0};
  static constexpr uint64_t kNull = 0;
  Rules rules;
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    const absl::Status status = rules.Add("f:2", std::string(line));
    if (!status.ok()) return {.opaque = std::string(status.message())};
  }
  rules.Apply({.kernel = kKernel,
               .grid = {2, 3, 4},
               .block = {32, 5, 6},
               .arguments = {BytesOf(kPointer), BytesOf(kCount), BytesOf(kStruct), BytesOf(kNull)}},
              Thousands(), footprint);
  return footprint;
}

std::string Show(const Footprint& footprint) {
  std::string text = footprint.opaque;
  for (const Access& access : footprint.accesses) {
    constexpr const char* kModes[] = {"", "r", "w", "rw", "a"};
    absl::StrAppend(&text, text.empty() ? "" : " ", kModes[static_cast<int>(access.mode)],
                    access.exact() ? "=" : "~", access.address(), "+",
                    static_cast<uint64_t>(access.region.run_bytes));
    for (const auto& [count, stride] : access.region.dimensions()) {
      absl::StrAppend(&text, "(", count, "x", stride, ")");
    }
  }
  return text;
}

TEST(RulesTest, ReplaceTheBoundsOfTheirPointer) {
  const std::pair<const char*, const char*> cases[] = {
      {"scale arg0 write 4*arg1  # Why.", "w=1100+40"},
      {"scale\targ0 read up to 4 * (arg1 + 1) at -8", "r~1092+44"},
      {"scale arg0 read-write 0x10", "r=1100+16 w=1100+16"},
      {"scale arg0 read -arg2[0:4] + 2*3 - 8/4 - 7%4", "r=1100+4"},
      {"scale arg0 atomic min(arg1, 4) * max(grid.x, block.z)", "a=1100+24"},
      {"scale arg0 write 4 repeat grid.y stride 8 repeat arg2[4:8] stride -24", "w=956+4(21x8)"},
      {"scale arg0 read anywhere\nscale arg0 write 1", "r~1000+1000 w=1100+1"},
      {"scale arg0 write 4 repeat 0 stride 4", ""},
      {"scale arg0 unused", ""},
      {"scale arg3 write 4", "rw~1000+1000"},
      {"scale arg2[8:16] read 4", "rw~1000+1000 r=2000+4"},
      {"ops::scale arg0 unused", ""},
      {"ops::scale<.*> arg0 unused", ""},
      {"\"void ops::scale<float>(float*, int)\" arg0 unused", ""},
      {"_ZN3ops.* arg0 unused", ""},
      {"cale arg0 unused", "rw~1000+1000"},
  };
  for (const auto& [rule, expected] : cases) {
    EXPECT_EQ(Show(Apply(rule, {.accesses = {Bound(0, 0, 1000)}})), expected) << rule;
  }
}

TEST(RulesTest, KeepWhatTheyDoNotSpeakOf) {
  Access certain = Bound(0, 0, 1000);
  certain.doubt = Doubt::kNone;
  const Footprint inferred = {
      .accesses = {certain, Bound(0, 0, 5000), Bound(2, 0, 1000), Bound(2, 8, 2000)},
      .opaque = "why"};
  const std::string rules = "scale arg0 unused\nscale arg2[8:16] unused";
  const std::string kept = "rw=1000+1000 rw~5000+1000 rw~1000+1000";
  EXPECT_EQ(Show(Apply(rules, inferred)), "why " + kept);
  EXPECT_EQ(Show(Apply(rules + "\nscale complete", inferred)), kept);
}

TEST(RulesTest, InheritTheOperatorAndTheWait) {
  Access inferred = Bound(0, 0, 1000);
  inferred.mode = Mode::kAtomic;
  inferred.atomic = {.op = Operator::kAdd, .type = DataType::kF32, .addends = 9};
  inferred.before_wait = false;
  const Footprint ruled = Apply("scale arg0 atomic 4", {.accesses = {inferred}});
  ASSERT_EQ(Show(ruled), "a=1100+4");
  EXPECT_EQ(ruled.accesses[0].atomic.addends, 9);
  EXPECT_FALSE(ruled.accesses[0].before_wait);
}

TEST(RulesTest, OneThatDoesNotFitMakesTheLaunchOpaque) {
  const std::pair<const char*, const char*> cases[] = {
      {"arg4 unused", "there is no arg4: the kernel has 4, counted from 0"},
      {"arg1 read 4", "arg1 has 4 bytes, so it is no pointer"},
      {"arg0 read arg2", "arg2 has 16 bytes; name a member, as in arg2[0:4]"},
      {"arg0 read arg2[16:20]", "arg2[16:20] lies outside the argument's 16 bytes"},
      {"arg0 read arg2[0:4]", "its size is -3"},
      {"arg0 read 1 / arg3", "it divides by zero"},
      {"arg0 read 0x7fffffffffffffff + 1", "its arithmetic overflows"},
      {"arg0 read 1 repeat 3 stride -1000", "it reaches outside memory"},
      {"arg2[0:8] read anywhere", "arg2[0:8] points into no allocation"},
  };
  for (const auto& [rule, cause] : cases) {
    EXPECT_EQ(Show(Apply(absl::StrCat("scale complete\nscale arg0 unused\nscale ", rule),
                         {.accesses = {Bound(0, 0, 1000)}})),
              absl::StrCat("the rule at f:2 does not fit it: ", cause, " rw~1000+1000"));
  }
}

TEST(RulesTest, SayWhatIsMalformed) {
  const std::pair<std::string, const char*> cases[] = {
      {"k", "f:2: expected an argument"},
      {"* arg0 unused", "not an RE2 pattern"},
      {"\"k arg0 unused", "a quote is not closed"},
      {"k<int, 4> arg0 unused", "quote one that has spaces"},
      {"k arg0 writes 4", "or unused, but found `writes`"},
      {"k arg0 write", "but the line ends"},
      {"k arg0 write 1.5", "a whole number"},
      {"k arg0 write 1,024", "the end of the rule, but found `,`"},
      {"k arg0 write 4 repeat 2", "expected `stride`"},
      {"k arg0 write (4", "expected `)`"},
      {"k arg0[8] unused", "as in arg2[8:16]"},
      {"k arg0[0:4] unused", "not the 8 bytes of a pointer"},
      {"k arg0 write " + std::string(99, '('), "nests too deeply"},
  };
  for (const auto& [rule, cause] : cases) EXPECT_THAT(Apply(rule, {}).opaque, HasSubstr(cause));
}

TEST(RulesTest, ListThoseThatMatchedNothing) {
  Rules rules;
  ASSERT_TRUE(rules.Add("f:2", "scale complete").ok());
  ASSERT_TRUE(rules.Add("f:3", "shift complete").ok());
  Footprint footprint;
  rules.Apply({.kernel = kKernel}, Memory(), footprint);
  EXPECT_THAT(rules.Unused(), ElementsAre("f:3"));
}

}  // namespace
}  // namespace racecheck::footprint
