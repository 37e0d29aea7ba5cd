// RACECHECK_SEEDS sets how many sets of random values each form gets.
#include "tests/execute/forms/forms.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>

#include "tests/execute/forms/results.h"
#include "tests/execute/test_device.h"

namespace racecheck::execute::forms {
namespace {

using ::testing::HasSubstr;

const Form& FormNamed(std::string_view mnemonic) {
  return *std::ranges::find(AllForms(), mnemonic, &Form::mnemonic);
}

void Check(const Form& form, uint64_t seed) {
  const std::vector<Inputs> cases = InputsOf(form, seed);
  const Result<Results> portable = Interpret(form, cases, Simd::kPortable);
  ASSERT_TRUE(portable.ok()) << portable.error().message;
  const std::vector<Expected> wanted = Expect(form, cases);
  EXPECT_EQ(Disagreement(form, cases, wanted, *portable), "");
  EXPECT_LT(std::ranges::count(wanted, true, &Expected::is_open), kResults / 2) << form.Name();
  for (const Simd simd : UsableSimds()) {
    if (simd == Simd::kPortable) continue;
    EXPECT_TRUE(*Interpret(form, cases, simd) == *portable)
        << form.Name() << " differs with Simd " << static_cast<int>(simd);
  }
}

TEST(FormsTest, MeanWhatTheIsaSaysWithTheSameBitsOnEveryHost) {
  const char* setting = std::getenv("RACECHECK_SEEDS");
  const uint64_t seeds = setting == nullptr ? 1 : std::stoull(setting);
  std::set<std::string> names;
  for (const Form& form : AllForms()) {
    EXPECT_TRUE(names.insert(form.Name()).second) << form.Name();
    for (uint64_t seed = 0; seed < seeds; ++seed) Check(form, seed);
  }
  std::printf("%zu forms\n", names.size());
}

TEST(FormsTest, ComparisonForgivesOnlyWhatTheIsaLeavesOpen) {
  const auto with_flip = [](std::string_view mnemonic, const auto& is_chosen, uint64_t flip) {
    const Form& form = FormNamed(mnemonic);
    const std::vector<Inputs> cases = InputsOf(form);
    Results results = *Interpret(form, cases);
    results.at(std::ranges::find_if(cases, is_chosen) - cases.begin()).value ^= flip;
    return DisagreementWithInterpreter(form, results);
  };
  const auto is_one = [](const Inputs& in) { return in[0] == 0x3f800000; };
  const auto is_nan = [](const Inputs& in) { return in[0] == 0x7fffffff; };
  EXPECT_THAT(with_flip("add.f32", is_one, 1), HasSubstr("1 cases differ"));
  EXPECT_EQ(with_flip("add.f32", is_nan, 1), "");
  EXPECT_NE(with_flip("add.f32", is_nan, 1 << 30), "");
  EXPECT_EQ(with_flip("ex2.approx.f32", is_one, 2), "");
  EXPECT_NE(with_flip("ex2.approx.f32", is_one, 4), "");
  EXPECT_EQ(with_flip("div.u32", [](const Inputs& in) { return in[1] == 0; }, 1), "");
  EXPECT_NE(with_flip("div.u32", [](const Inputs& in) { return in[1] == 1; }, 1), "");
}

TEST(RecordingTest, KeepsResultsAndRefusesDamage) {
  const Form& form = FormNamed("mul.hi.s64");
  const Recording recording = {std::string(kVirtual),
                               {{KeyOf(form), *Interpret(form, InputsOf(form))}}};
  const std::string bytes = recording.Serialize();
  const Result<Recording> parsed = Recording::Parse(bytes);
  ASSERT_TRUE(parsed.ok());
  EXPECT_EQ(parsed->device, kVirtual);
  EXPECT_TRUE(parsed->by_key == recording.by_key);
  EXPECT_FALSE(Recording::Parse(bytes.substr(0, bytes.size() - 1)).ok());
  EXPECT_FALSE(Recording::Parse("").ok());
}

void Replay(const std::filesystem::path& path) {
  SCOPED_TRACE(path);
  std::ifstream file(path, std::ios::binary);
  const Result<Recording> recording = Recording::Parse({std::istreambuf_iterator<char>(file), {}});
  ASSERT_TRUE(recording.ok()) << recording.error().message;
  EXPECT_FALSE(recording->device.starts_with(kVirtual)) << "it is not from a GPU";
  size_t replayed = 0;
  for (const Form& form : AllForms()) {
    const auto found = recording->by_key.find(KeyOf(form));
    if (found == recording->by_key.end()) continue;
    EXPECT_EQ(DisagreementWithInterpreter(form, found->second), "");
    ++replayed;
  }
  EXPECT_EQ(replayed, recording->by_key.size()) << "forms or inputs have changed; record it again";
}

TEST(RecordingTest, InterpreterAgreesWithEachGpu) {
  const std::filesystem::path folder = "tests/execute/forms/recordings";
  if (!std::filesystem::exists(folder))
    GTEST_SKIP() << "no GPU has been recorded; tools/gpu-check does that";
  for (const auto& entry : std::filesystem::directory_iterator(folder)) Replay(entry.path());
}

}  // namespace
}  // namespace racecheck::execute::forms
