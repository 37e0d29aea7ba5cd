// Runs the two shipped programs as a user would: racecheck-infer writes a trace, and racecheck
// judges it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <cstdio>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "runtime/files/json.h"

namespace racecheck {
namespace {

using runtime::Json;
using testing::Contains;
using testing::HasSubstr;

constexpr const char* kInfer = "runtime/racecheck-infer ";

struct Outcome {
  int code = -1;
  std::string out;
};

Outcome Shell(const std::string& command) {
  Outcome outcome;
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) return outcome;
  for (int byte = 0; (byte = fgetc(pipe)) != EOF;) outcome.out.push_back(static_cast<char>(byte));
  const int status = pclose(pipe);
  if (WIFEXITED(status)) outcome.code = WEXITSTATUS(status);
  return outcome;
}

std::string TracePath() { return testing::TempDir() + "/trace.pb"; }

// Returns the digest's line.
std::string Infer(const std::string& flags) {
  std::remove(TracePath().c_str());
  const Outcome run = Shell(absl::StrCat(kInfer, "--digest --trace=", TracePath(), " ", flags));
  EXPECT_EQ(run.code, 0) << flags;
  return run.out.substr(run.out.rfind("digest "));
}

Outcome Check() { return Shell("cli/racecheck --format=json --fail-on=warning " + TracePath()); }

// The prompt takes three steps, so each stage reuses a slot while the pipeline is full.
std::string InferCleanly(const std::string& flags) {
  std::string digest =
      Infer(absl::StrCat("--tokens=3 --prompt=", std::string(65, 'x'), " ", flags));
  const Outcome check = Check();
  EXPECT_EQ(check.code, 0) << flags << "\n" << check.out;
  const Json report = Json::Parse(check.out).value();
  EXPECT_EQ(report["verdict"].Text(), "clean") << flags;
  EXPECT_TRUE(report["findings"].Items().empty()) << flags;
  return digest;
}

TEST(Healthy, EverySplitIsCleanAndGivesTheSameBits) {
  const std::string digest = InferCleanly("--devices=1");
  for (int devices = 2; devices <= 16; ++devices) {
    EXPECT_EQ(InferCleanly(absl::StrCat("--devices=", devices)), digest) << devices;
  }
  EXPECT_EQ(InferCleanly("--devices=2 --boundary=12"), digest);
  EXPECT_EQ(InferCleanly("--devices=3 --boundaries=1,39"), digest);
  EXPECT_NE(InferCleanly("--prompt=other"), digest);
}

TEST(Healthy, TensorParallelRunsAreCleanAndIndependentOfTheStages) {
  for (const int ranks : {2, 5, 8}) {
    const std::string flag = absl::StrCat("--tensor-parallel=", ranks);
    EXPECT_EQ(InferCleanly(flag + " --devices=3"), InferCleanly(flag)) << ranks;
  }
}

TEST(Healthy, CheckpointsAreClean) {
  for (const std::string family : {"qwen", "llama"}) {
    const std::string flags = "--tensor-parallel=2 --model=runtime/testdata/" + family;
    EXPECT_EQ(InferCleanly(flags + " --devices=2"), InferCleanly(flags)) << family;
  }
}

TEST(Healthy, TheEnvironmentCanAskForTheTrace) {
  std::remove(TracePath().c_str());
  ASSERT_EQ(Shell(absl::StrCat("RACECHECK_TRACE=", TracePath(), " ", kInfer, "--tokens=1")).code,
            0);
  EXPECT_EQ(Check().code, 0);
}

// The kinds of the findings in the latest trace.
std::set<std::string> FindingKinds() {
  const Outcome check = Check();
  EXPECT_EQ(check.code, 1);
  std::set<std::string> kinds;
  for (const Json& finding : Json::Parse(check.out).value()["findings"].Items()) {
    kinds.insert(finding["kind"].Text());
  }
  return kinds;
}

TEST(Faults, EachGivesItsListedFindingInEveryRun) {
  const std::vector<std::string> lines =
      absl::StrSplit(Shell(absl::StrCat(kInfer, "--list-faults")).out, '\n', absl::SkipEmpty());
  ASSERT_GE(lines.size(), 5);
  for (const std::string& line : lines) {
    const auto [name, kind] = std::pair<std::string, std::string>(absl::StrSplit(line, ' '));
    for (int run = 0; run < 20; ++run) {
      Infer("--tokens=1 --fault=" + name);
      ASSERT_THAT(FindingKinds(), Contains(kind)) << name << ", run " << run;
    }
    Infer("--tokens=2 --model=runtime/testdata/qwen --tensor-parallel=2 --fault=" + name);
    EXPECT_THAT(FindingKinds(), Contains(kind)) << name << " on a checkpoint";
  }
}

TEST(Faults, AReportPointsAtModelCode) {
  Infer("--tokens=1 --fault=missing-boundary-wait");
  EXPECT_THAT(Shell("cli/racecheck " + TracePath()).out,
              testing::AllOf(HasSubstr("copy_boundary"), HasSubstr("runtime/engine.cc:"),
                             HasSubstr("mixer_norm"), HasSubstr("runtime/model/forward.cc:"),
                             testing::Not(HasSubstr("runtime/device/"))));
}

}  // namespace
}  // namespace racecheck
