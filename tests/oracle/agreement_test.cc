// Compares the engine with the oracle on random jobs. For more seeds, or others:
//
//   RACECHECK_SEEDS=1000000 RACECHECK_FIRST_SEED=0 tools/bazelw run //tests/oracle:agreement_test
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "checker/check.h"
#include "checker/options.h"
#include "checker/report/report.pb.h"
#include "gtest/gtest.h"
#include "tests/oracle/encode.h"
#include "tests/oracle/finding.h"
#include "tests/oracle/generate.h"
#include "tests/oracle/job.h"
#include "tests/oracle/oracle.h"
#include "tests/oracle/random.h"
#include "tests/oracle/rewrite.h"
#include "tests/oracle/shrink.h"
#include "trace/input.h"
#include "trace/open.h"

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

// How the engine is run on one seed. Nothing here but the flags may change a finding.
struct Settings {
  Settings(const Flags& flags, uint64_t seed) : flags(flags) {
    options.strict = flags.strict;
    options.fail_on_warning = flags.fail_on_warning;
    options.propose_fixes = false;
    Random random(~seed);
    layout = random.OneOf({Layout::kDeclarationsFirst, Layout::kDeclarationsLate});
    if (random.Percent(10)) return;
    checker::Tuning& tuning = options.tuning;
    tuning.max_slots = random.OneOf({0U, 1U, 3U, tuning.max_slots, tuning.max_slots});
    tuning.max_landmarks = random.OneOf({0U, 1U, 3U, tuning.max_landmarks});
    tuning.landmark_fan_in = random.OneOf({2U, 4U, tuning.landmark_fan_in});
    tuning.landmark_depth = random.OneOf({1U, 3U, tuning.landmark_depth});
    tuning.max_neighbours = random.OneOf({0U, 2U, tuning.max_neighbours});
    tuning.retire_after_entries = random.OneOf<size_t>({0, 1, 8, tuning.retire_after_entries});
    tuning.ops_per_turn = random.OneOf({1U, 1U, 5U, tuning.ops_per_turn});
    tuning.fold_graphs = random.Percent(80);
  }

  std::string Describe() const {
    const checker::Tuning& t = options.tuning;
    return absl::StrFormat(
        "# flags:%s%s\n# max_slots=%d max_landmarks=%d landmark_fan_in=%d landmark_depth=%d "
        "max_neighbours=%d retire_after_entries=%d ops_per_turn=%d fold_graphs=%d\n",
        flags.strict ? " --strict" : "", flags.fail_on_warning ? " --fail-on=warning" : "",
        t.max_slots, t.max_landmarks, t.landmark_fan_in, t.landmark_depth, t.max_neighbours,
        t.retire_after_entries, t.ops_per_turn, t.fold_graphs);
  }

  Flags flags;
  checker::Options options;
  Layout layout;
};

Finding Summarise(const report::Finding& reported) {
  Finding finding{.kind = reported.kind(), .severity = reported.severity()};
  if (finding.kind == "deadlock") return finding;
  for (const report::Op& op : reported.ops()) {
    std::string& site = finding.sites.emplace_back(op.name());
    for (const report::Frame& frame : op.frames()) {
      absl::StrAppend(&site, "@", frame.function(), ":", frame.file(), ":", frame.line());
    }
  }
  std::ranges::sort(finding.sites);
  return finding;
}

// A refusal becomes the verdict, so that it is a disagreement like any other.
Judgement RunEngine(const Job& job, const Settings& settings) {
  std::vector<std::unique_ptr<trace::Input>> owned;
  std::vector<const trace::Input*> inputs;
  for (const v1::Trace& file : job) {
    owned.push_back(
        trace::MemoryInput(absl::StrCat("file", inputs.size()), ToBinary(file, settings.layout)));
    inputs.push_back(owned.back().get());
  }
  const absl::StatusOr<report::Report> report = checker::Check(inputs, settings.options);
  if (!report.ok()) return {.verdict = report.status().ToString()};
  Judgement judgement{.verdict = report->verdict()};
  for (const report::Finding& reported : report->findings()) {
    const Finding finding = Summarise(reported);
    if (finding.kind != "deadlock" || !judgement.findings.contains(finding)) {
      judgement.findings.insert(finding);
    }
  }
  return judgement;
}

std::string Describe(const char* judge, const Judgement& judgement) {
  std::string text = absl::StrCat("# ", judge, ": ", judgement.verdict, "\n");
  for (const auto& [kind, sites, severity] : judgement.findings) {
    absl::StrAppend(&text, "#   ", severity, " ", kind, " ", absl::StrJoin(sites, " "), "\n");
  }
  return text;
}

std::string ShrinkAndDescribe(const Job& job, const Settings& settings) {
  const auto expected = [&](const Job& files) { return Judge(files, settings.flags).value(); };
  const Job shrunk =
      Shrink(job, [&](const Job& files) { return RunEngine(files, settings) != expected(files); });
  std::string text = settings.Describe() + Describe("oracle", expected(shrunk)) +
                     Describe("engine", RunEngine(shrunk, settings));
  for (const v1::Trace& file : shrunk) text += "# file\n" + ToText(file, settings.layout);
  return text;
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

// Jobs that no sensible program would write, and so no move of the generator does.
TEST(AgreementTest, EngineAgreesWithOracleOnMangledJobs) { Compare(Seeds() / 10, Mangle, nullptr); }

}  // namespace
}  // namespace racecheck::oracle
