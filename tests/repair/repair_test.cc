// Repairs random jobs, and has the oracle judge the result.
#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checker/check.h"
#include "checker/repair/sample.h"
#include "gtest/gtest.h"
#include "tests/oracle/encode.h"
#include "tests/oracle/generate.h"
#include "tests/oracle/oracle.h"
#include "tests/oracle/random.h"
#include "tests/oracle/shrink.h"
#include "trace/open/open.h"
#include "trace/write/writer.h"

namespace racecheck::oracle {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr uint64_t kSeeds = 400;  // Each takes over ten times as long.
#else
constexpr uint64_t kSeeds = 2000;
#endif

v1::Trace ReadWhole(const trace::Input& input) {
  std::string bytes;
  trace::Writer writer(trace::StringSink(bytes));
  v1::Trace file;
  const std::unique_ptr<trace::FieldSource> source = input.Open().value();
  for (trace::Field field; source->Next(field);) {
    if (field.number == v1::Trace::kFooterFieldNumber) {
      file.mutable_footer()->ParseFromString(std::string(field.payload));
    } else {
      writer.Append(field.number, field.payload);
    }
  }
  EXPECT_FALSE(writer.FinishWithoutFooter());
  EXPECT_TRUE(file.MergeFromString(bytes));
  return file;
}

struct Result {
  report::Report report;
  Job repaired;
};

Result Repair(const Job& job, const Flags& flags) {
  std::vector<std::unique_ptr<trace::Input>> owned;
  std::vector<const trace::Input*> inputs;
  for (const v1::Trace& file : job) {
    owned.push_back(trace::MemoryInput("file", ToBinary(file, Layout::kDeclarationsFirst)));
    inputs.push_back(owned.back().get());
  }
  const auto repaired = checker::Repair(inputs, {.strict = flags.strict});
  EXPECT_TRUE(repaired.ok()) << repaired.status();
  if (!repaired.ok()) return {{}, job};
  Result result{repaired->report};
  for (const auto& input : repaired->inputs) result.repaired.push_back(ReadWhole(*input));
  return result;
}

std::string Show(const Job& job) {
  std::string text;
  for (const v1::Trace& file : job) text += "# file\n" + ToText(file, Layout::kDeclarationsFirst);
  return text;
}

bool HasRace(const Judgement& judgement) {
  return std::ranges::any_of(judgement.findings, [](const Finding& finding) {
    return finding.kind == "write-write" || finding.kind == "read-write" ||
           (finding.kind == "atomic-order" && finding.sites.size() == 2);
  });
}

// Whether the repaired job has exactly the findings that the report gives no fix, and none worse.
bool KeepsItsWord(const Job& job, const Flags& flags) {
  const Result result = Repair(job, flags);
  const absl::StatusOr<Judgement> after = Judge(result.repaired, flags);
  if (!after.ok()) return false;
  const Judgement before = Judge(job, flags).value();
  std::multiset<std::string> left;
  for (Finding finding : after->findings) {
    if (finding.kind != "deadlock") left.insert(finding.kind);
    if (before.findings.contains(finding)) continue;
    finding.severity = "error";
    if (!before.findings.contains(finding)) return false;
  }
  std::multiset<std::string> listed;
  for (const report::Finding& finding : result.report.findings()) {
    if (finding.fixes().empty() && finding.kind() != "deadlock") listed.insert(finding.kind());
  }
  return left == listed;
}

// A race is past curing where an op cannot wait for another without a hang or a stale read: over
// tagged bytes, and in a collective's or a launch's own accesses.
void RemoveWhatOrderCannotCure(v1::Op& op, const v1::Trace& file) {
  if (op.has_collective() || op.has_launch()) op.clear_access();
  op.clear_opaque();  // Two such ops are never ordered, even to cure another race.
  for (v1::Access& access : *op.mutable_access()) access.clear_tag();
  for (v1::Patch& patch : *op.mutable_patch()) {
    if (Find(Find(file.graph(), op.launch())->op(), patch.op())->has_launch()) patch.clear_access();
    for (v1::Access& access : *patch.mutable_access()) access.clear_tag();
  }
}

void RemoveWhatOrderCannotCure(v1::Trace& file) {
  for (v1::Op& op : *file.mutable_op()) RemoveWhatOrderCannotCure(op, file);
  for (v1::Graph& graph : *file.mutable_graph()) {
    for (v1::Op& op : *graph.mutable_op()) RemoveWhatOrderCannotCure(op, file);
  }
}

// An added wait may close a cycle with observed ones, and the oracle cannot say which then goes.
Sample WithoutObservedOrder(Sample sample) {
  for (v1::Trace& file : sample.job) {
    for (v1::Op& op : *file.mutable_op()) op.clear_observed();
    for (v1::Graph& graph : *file.mutable_graph()) {
      for (v1::Op& op : *graph.mutable_op()) op.clear_observed();
    }
  }
  return sample;
}

TEST(Repair, RemovesWhatItSaysAndAddsNothing) {
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Sample sample = WithoutObservedOrder(Generate(seed));
    const auto fails = [&](const Job& job) { return !KeepsItsWord(job, sample.flags); };
    ASSERT_FALSE(fails(sample.job)) << "seed " << seed << "\n" << Show(Shrink(sample.job, fails));
  }
}

bool IsInterlock(const report::Finding& finding) {
  return finding.advice().find("each other's flags") != std::string::npos;
}

TEST(Repair, LeavesNoRaceUnlessKernelsMayWaitForEachOther) {
  uint64_t racy = 0;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    Sample sample = WithoutObservedOrder(Generate(seed));
    for (v1::Trace& file : sample.job) RemoveWhatOrderCannotCure(file);
    racy += HasRace(Judge(sample.job, sample.flags).value()) ? 1 : 0;
    const auto fails = [&](const Job& job) {
      const Result result = Repair(job, sample.flags);
      return std::ranges::none_of(result.report.findings(), IsInterlock) &&
             HasRace(Judge(result.repaired, sample.flags).value());
    };
    EXPECT_FALSE(fails(sample.job)) << "seed " << seed << "\n" << Show(Shrink(sample.job, fails));
  }
  EXPECT_GT(racy, kSeeds / 10);
}

constexpr int kLoopBody = 4;

// A few tasks on three streams, over and over. Each has a site of its own.
v1::Trace RandomLoop(uint64_t seed) {
  Random random(seed);
  v1::Trace file;
  for (uint32_t id = 1; id <= 4; ++id) file.add_queue()->set_id(id);
  for (int i = 0; i < 40 * kLoopBody; ++i) {
    v1::Op& op = *file.add_op();
    if (i >= kLoopBody) {
      op = file.op(i - kLoopBody);
    } else {
      op.set_name("task" + std::to_string(i));
      op.set_queue(random.Between(1, 3));
      v1::Access& access = *op.add_access();
      access.set_mode(random.OneOf({v1::Access::READ, v1::Access::WRITE}));
      access.set_offset(random.Below(2));
      access.set_size(1);
    }
    op.set_id(i + 1);
  }
  return file;
}

struct Sampled {
  std::set<std::pair<std::string, std::string>> waits;  // By the names of their sites.
  uint64_t count = 0;
};

// An op with no id takes another path through the checker.
std::optional<Sampled> FixFromSample(v1::Trace file, bool keep_ids) {
  for (v1::Op& op : *file.mutable_op()) {
    if (!keep_ids) op.clear_id();
  }
  const auto input = trace::MemoryInput("file", ToBinary(file, Layout::kDeclarationsFirst));
  const std::vector<const trace::Input*> inputs = {input.get()};
  checker::Catalog catalog;
  checker::Job job{inputs, {.tuning = {.fix_sample_ops = 4 * kLoopBody}}, catalog};
  const auto plan = checker::PlanFromSample(job, checker::Analyze(job).value(), {}, 1'000'000);
  if (!plan) return std::nullopt;
  Sampled sampled;
  for (size_t i = 0; i < plan->fixes.size(); ++i) {
    const checker::Edge& edge = plan->fixes[i].front();
    sampled.waits.emplace(catalog.site(edge.from.site).name, catalog.site(edge.to.site).name);
    sampled.count += plan->counts[i];
  }
  return sampled;
}

TEST(Repair, WaitsFoundInTheBeginningCureTheWhole) {
  int sampled_jobs = 0;
  for (uint64_t seed = 0; seed < 100; ++seed) {
    v1::Trace file = RandomLoop(seed);
    const std::optional<Sampled> sampled = FixFromSample(file, seed % 2 == 0);
    if (!sampled) continue;
    ++sampled_jobs;
    EXPECT_TRUE(FixFromSample(file, seed % 2 != 0)) << "seed " << seed;
    std::map<std::string, uint64_t> latest;
    uint64_t edges = 0;
    for (v1::Op& op : *file.mutable_op()) {
      for (const auto& [from, to] : sampled->waits) {
        if (to == op.name() && latest.contains(from)) op.add_after(latest[from]);
      }
      edges += op.after_size();
      latest[op.name()] = op.id();
    }
    EXPECT_FALSE(HasRace(Judge({file}, {}).value())) << "seed " << seed;
    EXPECT_LE(sampled->count, edges) << "seed " << seed;
    EXPECT_GE(sampled->count, 39) << "seed " << seed;
  }
  EXPECT_GT(sampled_jobs, 40);
}

TEST(Repair, WaitsThatFailLaterAreNotOffered) {
  int sampled_jobs = 0;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    v1::Trace file = RandomLoop(seed);
    if (!FixFromSample(file, seed % 2 == 0)) continue;
    ++sampled_jobs;
    for (int i = 1; i <= kLoopBody; ++i) file.mutable_op(file.op_size() - i)->set_queue(4);
    EXPECT_FALSE(FixFromSample(file, seed % 2 == 0)) << "seed " << seed;
  }
  EXPECT_GT(sampled_jobs, 5);
}

}  // namespace
}  // namespace racecheck::oracle
