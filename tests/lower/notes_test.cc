// What the lowering says besides its ops: notes, doubts, promises, and gaps for a damaged log.
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(Lowering, SaysWhatItDidNotSee) {
  Program p;
  const uint64_t x = p.Malloc();
  p.Log(log::Probe{log::Probe::kVirtual, 0});
  p.Memcpy(p.Pinned(), x);
  EXPECT_THAT(p.Check().text, Not(HasSubstr("read back")));
  p.Launch(kLegacy, kStore, x);
  p.Memcpy(kPageable, x);
  p.Log(log::FailedCall{906}, "cudaErrorStreamCaptureImplicit");  // G3
  p.Log(log::LibraryCall{.target = To(p.Stream()), .handle = 7});
  p.Log(
      log::LibraryCall{.target = To(p.Stream()), .handle = 7, .flags = log::LibraryCall::kAtomics});
  EXPECT_EQ(p.Check().summary, "clean");
  p.Log(log::Unmodelled{}, "ncclPutSignal");  // N11
  const Outcome outcome = p.Check();
  EXPECT_EQ(outcome.summary, "incomplete");
  for (const char* said :
       {"ncclPutSignal is not modelled", "were not watched",
        "at `copy` the program first read back bytes that no kernel computed: `kernel1`",
        "failed with cudaErrorStreamCaptureImplicit", "used on several streams" /* B3 */,
        "allows atomics" /* B4, H11 */}) {
    EXPECT_THAT(outcome.text, HasSubstr(said));
  }
}

TEST(Lowering, ANoteOfSeveralProcessesIsSaidOnce) {
  Program p;
  p.Log(log::FailedCall{2}, "cudaErrorMemoryAllocation");
  p.Child().Log(log::FailedCall{2}, "cudaErrorMemoryAllocation");
  EXPECT_THAT(p.TraceText(), HasSubstr("note { text: \"`call` failed with cudaErrorMemory"));
  const std::string text = p.Check().text;
  ASSERT_THAT(text, HasSubstr("note: `call` failed with"));
  EXPECT_EQ(text.find("failed with"), text.rfind("failed with"));
}

TEST(Lowering, APossibleRaceSaysWhatItRestsOn) {
  Program p;
  const uint64_t x = p.Malloc();
  p.Log(log::Range{}, "Step 12");
  p.Launch(p.Stream(), kScatter, x);
  p.Read(p.Stream(), x);
  EXPECT_THAT(p.Check().text, HasSubstr("not certain: in `kernel7`, "));
  EXPECT_THAT(p.Check().text, HasSubstr("step 12"));
}

TEST(Lowering, PromisesWhatLetsTheCheckerForget) {
  Program p;
  const Handle graph = p.Graph();
  p.Write(p.Node(graph), p.Malloc());
  const Handle exec = p.Instantiate(graph);
  for (int i = 0; i < 3; ++i) p.Run(kLegacy, exec);
  p.Log(log::Graph{.graph = exec, .what = log::Graph::kDestroyExec});
  p.SyncDevice();
  const std::string trace = p.TraceText();
  EXPECT_THAT(trace, HasSubstr("rooted: true"));
  EXPECT_THAT(trace, HasSubstr("release {"));
  EXPECT_THAT(trace, Not(HasSubstr("launch: 2"))) << "an unchanged graph is written once";
}

TEST(Lowering, ALogCutAnywhereIsAValidTrace) {
  Program p;
  const size_t start = p.bytes.size();
  const uint64_t x = p.Malloc();
  p.Write(kLegacy, x);
  p.Launch(kLegacy, kWaitThenLoad, x);
  const std::string whole = p.bytes;
  std::set<std::string> summaries;
  for (size_t size = start; size <= whole.size(); size += 4) {
    p.bytes = whole.substr(0, size);
    summaries.insert(p.Check().summary);
  }
  EXPECT_THAT(summaries, testing::ElementsAre("clean", "incomplete"));
  p.bytes = whole + std::string(100, '\0');
  EXPECT_EQ(p.Check().summary, "clean") << "space that was reserved and never used";
  p.bytes[8] = 99;
  EXPECT_THAT(p.Check().text, HasSubstr("a raw log of version 99"));
}

}  // namespace
}  // namespace racecheck::lower::test
