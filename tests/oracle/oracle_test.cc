// Shows that the oracle and the generator can be trusted, without the engine.
#include "tests/oracle/oracle.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "tests/oracle/encode.h"
#include "tests/oracle/finding.h"
#include "tests/oracle/generate.h"
#include "tests/oracle/job.h"
#include "tests/oracle/rewrite.h"
#include "tests/oracle/shrink.h"

namespace racecheck::oracle {
namespace {

namespace fs = std::filesystem;

std::string Line(const Finding& finding) {
  if (finding.kind == "deadlock") return finding.kind;
  std::vector<std::string> words = finding.sites;
  for (std::string& site : words) site = site.substr(0, site.find('@'));
  std::ranges::sort(words);
  words.insert(words.begin(), {finding.severity, finding.kind});
  return absl::StrJoin(words, " ");
}

struct Case {
  Job job;
  Flags flags;
  std::string exit;
  std::set<std::string> findings;
};

Case Load(const fs::path& path) {
  std::set<fs::path> files = {path};
  if (fs::is_directory(path)) files = {fs::directory_iterator(path), fs::directory_iterator()};
  Case loaded;
  for (const fs::path& file : files) {
    std::ifstream stream(file);
    const std::string text(std::istreambuf_iterator<char>(stream), {});
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &loaded.job.emplace_back()));
    for (const auto& line : absl::StrSplit(text, '\n')) {
      const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (words.size() < 3 || words[0] != "#") continue;
      if (words[1] == "exit:") loaded.exit = words[2];
      if (words[1] == "flags:") {
        loaded.flags.strict = std::ranges::count(words, "--strict") > 0;
        loaded.flags.fail_on_warning = std::ranges::count(words, "--fail-on=warning") > 0;
      }
      if (words[1] == "expect:") {
        loaded.findings.insert(Line({words.at(3), {words.begin() + 4, words.end()}, words[2]}));
      }
    }
  }
  return loaded;
}

TEST(OracleTest, PassesTheCorpus) {
  const std::map<std::string, std::string> exits = {
      {"clean", "0"}, {"findings", "1"}, {"invalid", "2"}, {"incomplete", "3"}};
  int cases = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator("tests/corpus/traces")) {
    SCOPED_TRACE(entry.path().string());
    const Case expected = Load(entry.path());
    // A hazard is its producer's finding, which leaves nothing to judge.
    const auto has_hazards = [](const v1::Trace& file) { return file.hazard_size() != 0; };
    if (std::ranges::any_of(expected.job, has_hazards)) continue;
    const Judgement judgement = Judge(expected.job, expected.flags).value_or(Judgement{"invalid"});
    // The oracle does not choose among the observed waits of one cycle.
    if (judgement.verdict != "invalid" && !FindTangledWaits(expected.job).empty()) continue;
    std::set<std::string> findings;
    for (const Finding& finding : judgement.findings) findings.insert(Line(finding));
    EXPECT_EQ(exits.at(judgement.verdict), expected.exit);
    EXPECT_EQ(findings, expected.findings);
    ++cases;
  }
  EXPECT_GT(cases, 100);
}

TEST(OracleTest, RewritesChangeTheFileButNotTheJudgement) {
  constexpr int kSeeds = 1000;
  int reordered = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    auto [job, flags] = Generate(seed);
    const absl::StatusOr<Judgement> judgement = Judge(job, flags);
    ASSERT_TRUE(judgement.ok()) << "seed " << seed << ": " << judgement.status();
    DropPromises(job);
    const std::string before = job[0].SerializeAsString();
    Reinterleave(job, seed);
    reordered += job[0].SerializeAsString() != before ? 1 : 0;
    MakePromises(job, seed);
    for (v1::Trace& file : job) {
      ASSERT_TRUE(file.ParseFromString(ToBinary(file, Layout::kDeclarationsLate)));
    }
    ASSERT_TRUE(Judge(job, flags) == judgement) << "seed " << seed;
  }
  EXPECT_GT(reordered, kSeeds / 2);
}

TEST(OracleTest, EveryProfileGivesCleanJobsAndJobsWithOneFinding) {
  constexpr int kSeeds = 200;
  for (int profile = 0; profile < kProfileCount; ++profile) {
    int clean = 0;
    int nearly_clean = 0;
    for (uint64_t seed = 0; seed < kSeeds; ++seed) {
      const auto [job, flags] = Generate(static_cast<Profile>(profile), seed);
      const Judgement judgement = Judge(job, flags).value();
      clean += judgement.verdict == "clean" ? 1 : 0;
      nearly_clean += judgement.findings.size() == 1 ? 1 : 0;
    }
    EXPECT_GT(clean, kSeeds / 6) << "profile " << profile;
    EXPECT_GT(nearly_clean, kSeeds / 20) << "profile " << profile;
  }
}

TEST(OracleTest, ShrinksARaceToTwoOps) {
  const auto races = [](const Job& job) {
    const Judgement judgement = Judge(job, {}).value();
    return std::ranges::count(judgement.findings, "write-write", &Finding::kind) > 0;
  };
  uint64_t seed = 0;
  const auto draw = [&] { return Generate(Profile::kStreams, seed).job; };
  while (draw()[0].op_size() < 20 || !races(draw())) ++seed;
  const Job shrunk = Shrink(draw(), races);
  EXPECT_TRUE(races(shrunk));
  EXPECT_EQ(Expand(shrunk).size(), 2);
}

}  // namespace
}  // namespace racecheck::oracle
