// Compares the engine with the oracle on random jobs. For more seeds, or others:
//
//   RACECHECK_SEEDS=1000000 RACECHECK_FIRST_SEED=0 tools/bazelw run //tests/oracle:agreement_test
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "gtest/gtest.h"
#include "tests/oracle/engine.h"
#include "tests/oracle/finding.h"
#include "tests/oracle/generate.h"
#include "tests/oracle/history.h"
#include "tests/oracle/job.h"
#include "tests/oracle/oracle.h"
#include "tests/oracle/replays.h"
#include "tests/oracle/rewrite.h"
#include "tests/oracle/shrink.h"

namespace racecheck::oracle {
namespace {

constexpr uint64_t kDefaultSeeds = 10000;
constexpr int kMaxFailuresShown = 3;

uint64_t FromEnvironment(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  uint64_t value = otherwise;
  EXPECT_TRUE(text == nullptr || absl::SimpleAtoi(text, &value)) << name << " is not a number";
  return value;
}

using Edit = std::function<void(Job&, uint64_t seed)>;

// The oracle judges each job after `for_both`, and the engine after `for_engine` as well. Returns
// how many jobs had a finding of each severity and kind.
std::map<std::string, uint64_t> Compare(uint64_t seeds, const Edit& for_both,
                                        const Edit& for_engine) {
  const uint64_t first = FromEnvironment("RACECHECK_FIRST_SEED", 0);
  std::map<std::string, uint64_t> occurrences;
  int failures = 0;
  for (uint64_t seed = first; seed < first + seeds; ++seed) {
    auto [job, flags] = Generate(seed);
    if (for_both) for_both(job, seed);
    const absl::StatusOr<Judgement> expected = Judge(job, flags);
    if (!expected.ok()) {
      ADD_FAILURE() << "seed " << seed << " is invalid: " << expected.status();
      continue;
    }
    std::set<std::string> kinds;
    for (const Finding& f : expected->findings) kinds.insert(f.severity + " " + f.kind);
    for (const std::string& kind : kinds) ++occurrences[kind];

    if (for_engine) for_engine(job, seed);
    const Settings settings(flags, seed);
    if (RunEngine(job, settings) == *expected || ++failures > kMaxFailuresShown) continue;
    ADD_FAILURE() << "seed " << seed << ", shrunk:\n" << ShrinkAndDescribe(job, settings);
  }
  EXPECT_EQ(failures, 0) << "of " << seeds << " seeds";
  return occurrences;
}

uint64_t Seeds() { return FromEnvironment("RACECHECK_SEEDS", kDefaultSeeds); }

TEST(AgreementTest, EngineAgreesWithOracleOnEveryKind) {
  std::map<std::string, uint64_t> occurrences = Compare(Seeds(), nullptr, nullptr);
  if (Seeds() < kDefaultSeeds) return;
  for (const char* kind :
       {"error write-write",        "warning write-write",       "error read-write",
        "warning read-write",       "error atomic-order",        "warning atomic-order",
        "error use-after-free",     "warning use-after-free",    "error use-before-alloc",
        "warning use-before-alloc", "error uninitialized-read",  "warning uninitialized-read",
        "error stale-read",         "warning stale-read",        "error out-of-bounds",
        "error ambiguous-signal",   "error collective-mismatch", "error deadlock",
        "error layer-plan",         "error layer-placement",     "error layer-order",
        "warning unrecorded-event", "warning unchecked"}) {
    EXPECT_GE(occurrences[kind], 10) << kind;
  }
}

TEST(AgreementTest, OrderOfOpsAndFilesChangesNothing) {
  Compare(Seeds() / 4, nullptr, [](Job& job, uint64_t seed) {
    Reinterleave(job, seed);
    if (seed % 2 == 0) MakePromises(job, seed);
  });
}

TEST(AgreementTest, DroppingTruePromisesChangesNothing) {
  Compare(Seeds() / 4, nullptr, [](Job& job, uint64_t) { DropPromises(job); });
}

TEST(AgreementTest, EngineAgreesWithOracleOnLongHistoriesOfOneBuffer) {
  Compare(Seeds() / 4, [](Job& job, uint64_t seed) { job = BufferHistory(seed); }, nullptr);
}

// With an op's name as its site, a long history has few pairs of sites that recur.
TEST(AgreementTest, EngineAgreesWithOracleOnLongHistoriesFromFewSites) {
  const Edit from_few_sites = [](Job& job, uint64_t seed) {
    job = BufferHistory(seed);
    for (int i = 0; i < job[0].op_size(); ++i) {
      v1::Op& op = *job[0].mutable_op(i);
      if (op.has_name()) op.set_name("op" + std::to_string(i * i % (3 + seed % 9)));
    }
  };
  Compare(Seeds() / 4, from_few_sites, nullptr);
}

TEST(AgreementTest, EngineAgreesWithOracleOnGraphsThatAreLaunchedAgainAndAgain) {
  uint64_t abridged = 0;
  const Edit count = [&](Job& job, uint64_t seed) {
    abridged += AbridgedLaunches(job, Settings({}, seed)) > 0 ? 1 : 0;
  };
  Compare(Seeds() / 4, [](Job& job, uint64_t seed) { job = Replays(seed); }, count);
  EXPECT_GE(abridged, Seeds() / 4 / 10);
}

TEST(AgreementTest, AFloodLeavesOutFindingsButChangesNoVerdict) {
  uint64_t shortened = 0;
  for (uint64_t seed = 0; seed < Seeds() / 10; ++seed) {
    const Job job = BufferHistory(seed);
    const Judgement expected = Judge(job, {}).value();
    Settings settings({}, seed);
    settings.options.flood_findings = seed % 8;
    const Judgement listed = RunEngine(job, settings);
    EXPECT_EQ(listed.verdict, expected.verdict) << "seed " << seed;
    EXPECT_TRUE(std::ranges::includes(expected.findings, listed.findings)) << "seed " << seed;
    shortened += listed.findings.size() < expected.findings.size() ? 1 : 0;
  }
  EXPECT_GE(shortened, Seeds() / 10 / 10);
}

// Jobs that no sensible program would write, and so no move of the generator does.
TEST(AgreementTest, EngineAgreesWithOracleOnMangledJobs) { Compare(Seeds() / 10, Mangle, nullptr); }

}  // namespace
}  // namespace racecheck::oracle
