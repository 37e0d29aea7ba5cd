#include "checker/diff/diff.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "checker/report/json.h"
#include "checker/report/text.h"
#include "trace/open/open.h"

namespace racecheck::checker {
namespace {

using ::testing::HasSubstr;

// "Rx=5@7.2*8" reads the first 8 bytes of x, with digest 5, for request 7 at position 2. W writes,
// U updates and A adds atomically. Each row has bytes of its own.
std::string Access(const std::string& word) {
  const auto after = [&](char mark, int otherwise) {
    const size_t at = word.find(mark);
    return at == std::string::npos ? otherwise : std::stoi(word.substr(at + 1));
  };
  const char* mode = word[0] == 'R'   ? "READ"
                     : word[0] == 'W' ? "WRITE"
                     : word[0] == 'U' ? "READ_WRITE"
                                      : "ATOMIC atomic { op: ADD type: F32 addends: 4 }";
  std::string text =
      absl::StrCat(" access { mode: ", mode, " buffer: ", word[1] - 'w' + 1, " role: '",
                   word.substr(1, 1), "' size: ", after('*', 4), " request: ", after('@', 0),
                   " offset: ", after('@', 0) * 64 + after('.', 0) * 4);
  if (after('=', -1) >= 0) absl::StrAppend(&text, " digest: ", after('=', 0));
  if (after('.', -1) >= 0) absl::StrAppend(&text, " position: ", after('.', 0));
  return text + " }";
}

// Ops end in ";". Each has a name; then qN (1 by default), sN and lN for its queue, step and layer;
// accesses; and after "|" any other fields. One that starts with "!" is text of the trace as it is.
std::string Text(const std::string& ops) {
  std::string text;
  for (const int id : {1, 2, 3, 4}) {
    absl::StrAppend(&text, "queue { id: ", id, " device: 0 } buffer { id: ", id,
                    " size: 4096 name: '", std::string(1, static_cast<char>('w' + id - 1)),
                    "' }\n");
  }
  for (absl::string_view op : absl::StrSplit(ops, ';', absl::SkipWhitespace())) {
    op = absl::StripAsciiWhitespace(op);
    if (op[0] == '!') {
      absl::StrAppend(&text, op.substr(1), "\n");
      continue;
    }
    const std::pair<std::string, std::string> halves = absl::StrSplit(op, '|');
    const std::vector<std::string> words = absl::StrSplit(halves.first, ' ', absl::SkipEmpty());
    std::string queue = "1";
    absl::StrAppend(&text, "op { name: '", words[0], "' ", halves.second);
    for (const std::string& word : std::span(words).subspan(1)) {
      if (word[0] == 'q') queue = word.substr(1);
      if (word[0] == 's') absl::StrAppend(&text, " step: ", word.substr(1));
      if (word[0] == 'l') absl::StrAppend(&text, " layer: ", word.substr(1));
      if (absl::ascii_isupper(word[0])) text += Access(word);
    }
    absl::StrAppend(&text, " queue: ", queue, " }\n");
  }
  return text;
}

// Each run is a list of its processes' texts.
absl::StatusOr<report::Report> DiffJobs(const std::vector<std::vector<std::string>>& jobs,
                                        const DiffOptions& options = {}) {
  std::vector<std::unique_ptr<trace::Input>> inputs;
  std::vector<NamedRun> runs;
  for (const std::vector<std::string>& job : jobs) {
    runs.push_back({std::string(1, static_cast<char>('A' + runs.size()))});
    for (const std::string& text : job) {
      runs.back().inputs.push_back(inputs.emplace_back(trace::MemoryInput("t", text)).get());
    }
  }
  return Diff(runs, options);
}

report::Report DiffOps(const std::string& a, const std::string& b,
                       const DiffOptions& options = {}) {
  return DiffJobs({{Text(a)}, {Text(b)}}, options).value();
}

// The outcome, or for runs that differ the op, what differs and the cause.
std::string Brief(const report::Report& report) {
  if (report.findings().empty()) return report.determinism().comparisons(0).outcome();
  const report::Finding& finding = report.findings(0);
  return absl::StrCat(finding.ops(0).name(), " ", finding.divergence().what(), " ",
                      finding.divergence().cause());
}

struct Case {
  const char* name;
  std::string a;
  std::string b;
  std::string brief;
  std::string text{};  // A part of the report.
};

std::vector<Case> Cases() {
  const std::string chain = "load Wx=1; gemm Rx=1 Wy=2; norm Ry=2 Wz=3;";
  const std::string one_stage = "!layer_plan { layer_count: 2 stage { device: 0 end: 2 } };";
  const std::string two_stages =
      "!queue { id: 5 device: 1 } layer_plan { layer_count: 2 stage { device: 0 end: 1 }"
      " stage { device: 1 begin: 1 end: 2 } };";
  const std::string on_two =
      two_stages + "!buffer { id: 8 size: 4 device: 0 } buffer { id: 9 size: 4 device: 1 };";
  const std::string on_three = on_two + "!queue { id: 6 device: 2 };";
  const auto copy = [](int to_buffer, int digest) {
    return absl::StrCat("a l0 Wx=1; copy | access { mode: READ buffer: 8 size: 4 digest: ", digest,
                        " } access { mode: WRITE buffer: ", to_buffer, " size: 4 digest: ", digest,
                        " }");
  };
  const std::string sum =
      "collective { call { kind: ALL_REDUCE communicator: 'c' ranks: 1 count: 1 } }";
  const std::string graph =
      "!graph { id: 1 name: 'g' op { id: 1 name: 'gemm' } } op { queue: 1 launch: 1 patch { op: 1" +
      Access("Rx=1");
  return {
      {"equal", chain, chain, "same", "same: equal bits in 3 ops"},
      {"kernel", chain, "load Wx=1; gemm Rx=1 Wy=7; norm Ry=7 Wz=8", "gemm outputs kernel",
       "spread: to 2 of 3 ops compared; the last is `norm`"},
      {"digest zero is a digest", "a Wx=0", "a Wx=1", "a outputs kernel"},
      {"input from outside", "gemm Rx=1 Wy=2", "gemm Rx=5 Wy=6", "gemm inputs input"},
      {"write that is not traced", chain, "load Wx=1; gemm Rx=5 Wy=6; norm Ry=6 Wz=7",
       "gemm inputs input", "equal after `load`"},
      {"unhashed input", "gemm Rx Wy=2", "gemm Rx Wy=3", "gemm outputs kernel", "has no digest"},
      {"config", "gemm Rx=1 Wy=2 | config: 'split=1'", "gemm Rx=1 Wy=3 | config: 'split=4'",
       "gemm outputs config", "A: \"split=1\"\n    B: \"split=4\""},
      {"config that changed nothing", "gemm Rx=1 Wy=2 | config: 'a'",
       "gemm Rx=1 Wy=2 | config: 'b'", "same", "had another config"},
      {"split into two ops", "gemm Rx=1 Wy=2 | config: 'a'",
       "gemm Rx=1 Ww=9 | config: 'b'; gemm Rw=9 Wy=3 | config: 'b'", "gemm outputs config"},
      {"split into two ops, to no effect", "gemm Rx=1 Wy=2 | config: 'a'",
       "gemm Rx=1 Ww=9 | config: 'b'; gemm Rw=9 Wy=2 | config: 'b'", "same"},
      {"config of an op that was not compared", "gemm Wy | config: 'a'; norm Ry=1 Wz=2",
       "gemm Wy | config: 'b'; norm Ry=3 Wz=4", "norm inputs config", "wrote them, `gemm`"},
      {"collective", "sum Ux=1 | config: 'ring' " + sum, "sum Ux=2 | config: 'tree' " + sum,
       "sum outputs collective"},
      {"graph", "gemm Rx=1 Wy=2", graph + Access("Wy=3") + "} }", "gemm outputs graph"},
      {"graph that changed nothing", "gemm Rx=1 Wy=2", graph + Access("Wy=2") + "} }", "same"},

      {"race with an earlier op", "load q2 Wx=1; gemm Rx=1 Wy=2", "load q2 Wx=1; gemm Rx=0 Wy=5",
       "gemm inputs race", "read-write race on `x`"},
      {"race with a later op", "gemm Rx=1 Wy=2; load q2 Wx=9", "gemm Rx=9 Wy=5; load q2 Wx=9",
       "gemm inputs race"},
      {"race between the writers", "a q2 Wx=1; b q3 Wx=2; j | join { queue: [2, 3] }; use Rx=1",
       "a q2 Wx=1; b q3 Wx=2; j | join { queue: [2, 3] }; use Rx=2", "use inputs race",
       "write-write race"},
      {"race that was overwritten",
       "a q2 Wx=1; b q3 Wx=2; c Wx=3 | join { queue: [2, 3] }; use Rx=3",
       "a q2 Wx=1; b q3 Wx=2; c Wx=3 | join { queue: [2, 3] }; use Rx=4", "use inputs input"},
      {"race on other bytes", "a q2 Ww=1; b q3 Ww=1; gemm Rx=1 Wy=2",
       "a q2 Ww=1; b q3 Ww=1; gemm Rx=1 Wy=3", "gemm outputs kernel"},
      {"race on an input that was equal", "a q2 Ww=1; gemm Rw=1 Rx=1 Wy=2",
       "a q2 Ww=1; gemm Rw=1 Rx=2 Wy=3", "gemm inputs input"},
      {"race on another request's row", "a q2 Wx=1@2; gemm Rx=1@1 Rx=1@2 Wy=2@1 Wy=2@2",
       "a q2 Wx=1@2; gemm Rx=1@1 Rx=1@2 Wy=3@1 Wy=2@2", "gemm outputs kernel"},
      {"float atomics", "gemm Rx=1 Ay=2", "gemm Rx=1 Ay=3", "gemm outputs atomic-order"},

      {"file order against edges", "norm q0 Uy=3 | id: 2 after: 1; gemm q0 Wy=2 | id: 1",
       "norm q0 Uy=5 | id: 2 after: 1; gemm q0 Wy=4 | id: 1", "gemm outputs kernel"},
      {"file order against layers", "b q2 l1 Wy=3; a l0 Wx=2", "b q2 l1 Wy=5; a l0 Wx=4",
       "a outputs kernel"},
      {"queues interleaved", "t q1 Wx=1; t q2 Wy=2; t q1 Wx=3", "t q3 Wy=2; t q2 Wx=1; t q2 Wx=3",
       "same"},
      {"occurrences swapped", "t Wx=1; t Wx=2", "t Wx=2; t Wx=1", "t outputs kernel"},
      {"occurrences swapped beside another queue", "t Wx=1; t Wx=2; t q2 Wy=3",
       "t Wx=2; t Wx=1; t q2 Wy=3", "t outputs kernel"},
      {"ranks with equal values, interleaved",
       "t Wx=1; t Wx=2; t Wx=1; t q2 Wy=1; t q2 Wy=2; t q2 Wy=1",
       "t q2 Wy=1; t Wx=1; t Wx=2; t q2 Wy=2; t q2 Wy=1; t Wx=1", "same"},
      {"labels in one run only", "gemm s0 l0 Rx=1 Wy=2", "gemm Rx=1 Wy=2", "same"},
      {"one device against two", one_stage + "a l0 Wx=1; b l1 Rx=1 Wy=2",
       two_stages + "a l0 Wx=1; copy Rx=1 Ww=1; b q5 l1 Rx=1 Wy=2", "same", "hand data over"},
      {"hand-over without digests", one_stage + "a l0 Wx=1", two_stages + "a l0 Wx=1; copy Rx Ww",
       "same"},
      {"work that only one split has", one_stage + "a l0 Wx=1",
       two_stages + "a l0 Wx=1; scale Rx=1 Wy=2", "unknown"},
      {"hand-overs of different layers", on_two + copy(9, 1), on_three + copy(9, 2), "same",
       "hand data over"},
      {"result that is copied out", on_two + copy(1, 1), on_three + copy(1, 2), "unknown",
       "copied different bytes"},
      {"set-up of another size", "clear Ww=5*8; a s0 Wx=1", "clear Ww=6*16; a s0 Wx=1", "same",
       "of the set-up"},
      {"result of another size, after the steps", "a s0 Wx=1; text Rx=1 Wy=2*8",
       "a s0 Wx=1; text Rx=1 Wy=3*12", "text shape structure"},
      {"update that one run lacks, after the steps", "a s0 Wx=1; clamp Ux=2", "a s0 Wx=1",
       "clamp missing structure"},
      {"the same, in another split", one_stage + "a s0 Wx=1; clamp Ux=2", two_stages + "a s0 Wx=1",
       "unknown", "`clamp`"},
      {"layer plan", one_stage + "a l0 Wx=1; b l1 Rw=1 Wy=2",
       two_stages + "a l0 Wx=1; b q5 l1 Rw=1 Wy=3", "b outputs layer-plan", "1-1 on device 1"},
      {"layer that both plans place alike", one_stage + "a l0 Wx=1", two_stages + "a l0 Wx=2",
       "a outputs kernel"},

      {"alone and in a batch", "gemm s0 Rw=9 Rx=1@7.0 Wy=2@7.0",
       "gemm s3 Rw=9 Rx=5@8.0 Rx=1@7.0 Wy=6@8.0 Wy=2@7.0", "same", "other requests' rows"},
      {"batch changes a row", "gemm s0 Rx=1@7.0 Wy=2@7.0 | config: 'a'",
       "gemm s3 Rx=5@8.0 Rx=1@7.0 Wy=6@8.0 Wy=3@7.0 | config: 'b'", "gemm outputs config",
       "request 7 at position 0"},
      {"batch in which few ops name a request", "in s0 Wx=1@7.0; f s0 Wy=2; g s0 Wz=3",
       "in s0 Wx=1@7.0 Wx=5@8.0; f s0 Wy=6; g s0 Wz=7", "unknown", "most ops name no request"},
      {"other chunks", "gemm s0 Wy=1@7.0 Wy=2@7.1", "gemm s0 Wy=1@7.0; gemm s1 Wy=2@7.1", "same"},
      {"chunks that are hashed whole", "gemm s0 Wy=1@7.0*8", "gemm s0 Wy=2@7.0; gemm s1 Wy=3@7.1",
       "unknown", "cuts into other pieces"},
      {"rejected draft", "g s0 Wy=1@7.0; g s1 Wy=2@7.1; g s2 Wy=3@7.2",
       "g s0 Wy=1@7.0; g s1 Wy=2@7.1 Wy=9@7.2; g s2 Wy=3@7.2", "same", "computed again"},
      {"fresh request ids", "g Wy=1@7", "g Wy=2@8", "g outputs kernel", "paired in order"},
      {"no request in common", "g Wy=1@7", "g Wy=1@8 Wy=2@9", "unrelated", "--request"},

      {"no digests", "gemm Rx Wy", "gemm Rx Wy", "unknown", "values were not compared"},
      {"digests in one run", chain, "load Wx; gemm Rx Wy; norm Ry Wz", "unknown",
       "B has no digests"},
      {"some digests", "a Wx=1; b Wy", "a Wx=1; b Wy", "unknown", "1 op (`b`)"},
      {"opaque op", "a Wx=1; b | opaque: true", "a Wx=1; b | opaque: true", "unknown"},
      {"config without digests", "gemm | config: 'a'", "gemm | config: 'b'", "gemm config config"},
      {"size without digests", "gemm Wy*4", "gemm Wy*8", "gemm shape structure"},
      {"op that one run lacks", chain, "load Wx=1; gemm Rx=1 Wy=2", "norm missing structure",
       "only A"},
      {"op that changes an input", chain, "load Wx=1; scale Ux=4; gemm Rx=4 Wy=5; norm Ry=5 Wz=6",
       "gemm inputs structure", "B: `scale`"},
      {"gap", chain, "load Wx=1; gemm Rx=1 Wy=2; !gap { reason: 'lost' }", "unknown",
       "has a gap: lost"},
      {"no ops", "", "", "unknown", "no ops to compare"},
      {"unrelated", chain, "fft Wx=1; blur Rx=1 Wy=7", "unrelated", "do not line up"},
      {"one name in common", chain, "load Wx=2; fft Wx=1; blur Rx=1 Wy=7", "unrelated"},
  };
}

TEST(Diff, GivesEachCaseItsAnswerInBothDirections) {
  for (const Case& test : Cases()) {
    const report::Report report = DiffOps(test.a, test.b);
    const std::string text = report::ToText(report);
    SCOPED_TRACE(absl::StrCat(test.name, "\n", text));
    EXPECT_EQ(Brief(report), test.brief);
    EXPECT_THAT(text, HasSubstr(test.text));
    EXPECT_EQ(report.verdict(), test.brief == "same"        ? "clean"
                                : report.findings().empty() ? "incomplete"
                                                            : "findings");
    EXPECT_EQ(Brief(DiffOps(test.b, test.a)), test.brief);
  }
}

TEST(Diff, PairsTheRequestsThatItIsGiven) {
  const std::string batch = "g Wy=5@1.0 Wy=1@3.0";
  EXPECT_EQ(Brief(DiffOps("g Wy=1@1.0", batch)), "g outputs kernel");
  EXPECT_EQ(Brief(DiffOps("g Wy=1@1.0", batch, {.requests = {{1, 3}}})), "same");
  EXPECT_EQ(
      DiffJobs({{Text("g Wy=1@1")}, {Text(batch)}}, {.requests = {{1, 4}}}).status().message(),
      "B has no request 4");
}

TEST(Diff, FollowsTheOrderAcrossProcesses) {
  const auto job = [](int digest) {
    return std::vector{
        "header { process: 0 }" + Text(absl::StrCat("last Ux=", digest, " | await { key: 'k' }")),
        "header { process: 1 }" + Text(absl::StrCat("first Ux=", digest, " | signal: 'k'"))};
  };
  EXPECT_EQ(Brief(DiffJobs({job(1), job(2)}).value()), "first outputs kernel");
  EXPECT_EQ(Brief(DiffJobs({job(1), {Text("first Ux=1; last Ux=1")}}).value()), "same");
  EXPECT_EQ(Brief(DiffJobs({job(1), {job(1)[1]}}).value()), "unknown");
}

TEST(Diff, GivesAGraphsOpTheStepOfItsLaunchButNotItsLayer) {
  const auto run = [](int digest) {
    return absl::StrCat("!graph { id: 1 name: 'g' op { name: 'gemm' step: 1",
                        Access(absl::StrCat("Wy=", digest)), " } }; launch s7 l3 | launch: 1");
  };
  const report::Report report = DiffOps(run(1), run(2));
  ASSERT_EQ(Brief(report), "gemm outputs kernel");
  const report::Op& op = report.findings(0).ops(0);
  EXPECT_EQ(op.graph(), "g");
  EXPECT_EQ(op.step(), 7);
  EXPECT_FALSE(op.has_layer());
}

TEST(Diff, TakesAGraphsOpThatOnlyReleasesForNoWork) {
  const std::string graph = "!graph { id: 1 op { name: 'done' release { event: 5 } } };";
  EXPECT_EQ(Brief(DiffOps("a Wx=1", graph + "a Wx=1; launch | launch: 1")), "same");
}

TEST(Diff, ComparesEachLaterRunWithTheFirst) {
  const report::Report report =
      DiffJobs({{Text("g Wy=1")}, {Text("g Wy=1")}, {Text("g Wy=2")}}).value();
  EXPECT_EQ(report.determinism().comparisons(0).outcome(), "same");
  ASSERT_EQ(report.findings_size(), 1);
  EXPECT_EQ(report.findings(0).divergence().runs(1), "C");
  EXPECT_FALSE(DiffJobs({{Text("g Wy=1")}, {"op { queue: 7 }"}}).ok());
}

// A chain of ops, one for each step, in which the digests change from step `parting` on.
std::vector<std::string> Chain(int length, int parting) {
  std::vector<std::string> ops;
  for (int i = 1; i <= length; ++i) {
    ops.push_back(absl::StrCat("g q0 s", i, " Ux=", i >= parting ? i + length : i, " | id: ", i,
                               i > 1 ? absl::StrCat(" after: ", i - 1) : ""));
  }
  return ops;
}

TEST(Diff, NeitherFileOrderNorTheBudgetChangesTheAnswer) {
  constexpr int kLength = 2600;  // More than the differences that are kept whole.
  std::vector<std::string> a = Chain(kLength, kLength + 1);
  std::vector<std::string> b = Chain(kLength, 100);
  std::ranges::reverse(a);
  std::ranges::shuffle(b, std::mt19937(1));
  const report::Report roomy = DiffOps(absl::StrJoin(a, ";"), absl::StrJoin(b, ";"));
  ASSERT_EQ(roomy.findings_size(), 1);
  EXPECT_EQ(roomy.findings(0).ops(0).step(), 100);
  EXPECT_EQ(roomy.determinism().comparisons(0).differing_ops(), kLength - 99);
  EXPECT_EQ(
      report::ToJson(DiffOps(absl::StrJoin(a, ";"), absl::StrJoin(b, ";"), {.budget = 14000})),
      report::ToJson(roomy));
}

TEST(Diff, SaysSoWhenNoBudgetWillDo) {
  const report::Report report = DiffOps("a Wx=1; b Wy=1", "b Wy=1; a Wx=1", {.budget = 1});
  EXPECT_EQ(Brief(report), "unknown");
  EXPECT_THAT(report::ToText(report), HasSubstr("too far apart"));
}

}  // namespace
}  // namespace racecheck::checker
