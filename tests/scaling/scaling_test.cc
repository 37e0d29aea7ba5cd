// Traces on which a simpler checker would be quadratic, or would keep every op. They count steps of
// searching and entries held, never seconds.
#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "checker/check.h"
#include "checker/rules/analysis.h"
#include "checker/triage/triage.h"
#include "gtest/gtest.h"
#include "tests/bench/caches.h"
#include "tests/bench/workloads.h"
#include "trace/open/open.h"

namespace racecheck::checker {
namespace {

using bench::TraceBuilder;
using v1::Access;
using Write = std::function<void(TraceBuilder&, uint64_t size)>;

struct Result {
  uint64_t work = 0;
  size_t peak_entries = 0;
  size_t findings = 0;
  uint64_t equations_solved = 0;
};

Result MeasureBytes(std::string bytes, Tuning tuning = {}, size_t flood_findings = SIZE_MAX) {
  const std::unique_ptr<trace::Input> input = trace::MemoryInput("trace", std::move(bytes));
  const std::vector<const trace::Input*> inputs = {input.get()};
  Catalog catalog;
  Job job{inputs, {.tuning = tuning}, catalog};
  job.flood_findings = flood_findings;
  const absl::StatusOr<Analysis> analysis = Analyze(job);
  EXPECT_TRUE(analysis.ok()) << analysis.status();
  if (!analysis.ok()) return {};
  return {analysis->work, analysis->peak_entries, analysis->findings.all().size(),
          analysis->equations_solved};
}

std::string BytesOf(const Write& write, uint64_t size, bool rooted = false) {
  std::string bytes;
  TraceBuilder trace(trace::StringSink(bytes), {.rooted = rooted});
  write(trace, size);
  EXPECT_TRUE(trace.Finish());
  return bytes;
}

Result Measure(const Write& write, uint64_t size, bool rooted = false, Tuning tuning = {}) {
  return MeasureBytes(BytesOf(write, size, rooted), tuning);
}

// Counts how often it is read.
class CountedInput final : public trace::Input {
 public:
  explicit CountedInput(std::string bytes)
      : input_(trace::MemoryInput("trace", std::move(bytes))) {}

  std::string name() const override { return input_->name(); }
  absl::StatusOr<std::unique_ptr<trace::FieldSource>> Open() const override {
    ++readings_;
    return input_->Open();
  }

  report::Report Checked(const Options& options = {}) const {
    const std::array<const Input*, 1> inputs = {this};
    return Check(inputs, options).value();
  }
  int readings() const { return readings_; }

 private:
  std::unique_ptr<Input> input_;
  mutable int readings_ = 0;
};

void TilesThenReaders(TraceBuilder& trace, uint64_t size, bool joined) {
  const uint64_t buffer = trace.Buffer(size * 64, /*uninitialized=*/joined);
  const uint32_t writer = trace.Site("writer");
  const uint32_t reader = trace.Site("reader");
  for (uint64_t i = 0; i < size; ++i) {
    trace.Op(writer).set_id(i + 1);
    trace.Touch(Access::WRITE, buffer, i * 64, 64);
  }
  v1::Op& join = trace.Op(trace.Site("join"));
  join.set_id(size + 1);
  for (uint64_t i = 0; joined && i < size; ++i) join.add_after(i + 1);
  for (uint64_t i = 0; i < size; ++i) {
    trace.Op(reader).add_after(size + 1);
    trace.Touch(Access::READ, buffer, 0, size * 64);
  }
}

void OneCell(TraceBuilder& trace, uint64_t size, Access::Mode mode) {
  const uint64_t buffer = trace.Buffer(8);
  const uint32_t site = trace.Site("task");
  for (uint64_t i = 0; i < size; ++i) {
    trace.Op(site);
    v1::Atomic& atomic = *trace.Touch(mode, buffer, 0, 8).mutable_atomic();
    atomic.set_op(v1::ADD);
    atomic.set_type(v1::I64);
  }
}

void Columns(TraceBuilder& trace, uint64_t size) {
  const uint64_t buffer = trace.Buffer(size * 4 * 1000);
  const uint32_t site = trace.Site("column");
  for (uint64_t i = 0; i < size; ++i) {
    trace.Op(site);
    trace.Touch(Access::WRITE, buffer, i * 4, 4, 1000, static_cast<int64_t>(size * 4));
  }
}

// Each op has a site of its own, and reads what the first wrote.
void DeepChain(TraceBuilder& trace, uint64_t size) {
  const uint64_t weights = trace.Buffer(64);
  const uint64_t state = trace.Buffer(64);
  for (uint64_t i = 1; i <= size; ++i) {
    v1::Op& op = trace.Op(trace.Site("link" + std::to_string(i)));
    op.set_id(i);
    if (i > 1) op.add_after(i - 1);
    trace.Touch(i == 1 ? Access::WRITE : Access::READ, weights, 0, 64);
    trace.Touch(Access::READ_WRITE, state, 0, 64);
  }
}

void ManyStreams(TraceBuilder& trace, uint64_t size) {
  const uint32_t host = trace.Queue(-1);
  const uint64_t buffer = trace.Buffer(size * 64);
  const uint32_t site = trace.Site("task");
  v1::Join all;
  for (uint64_t i = 0; i < size; ++i) {
    all.add_queue(trace.Queue(0));
    trace.Op(site, all.queue(static_cast<int>(i)), host);
    trace.Touch(Access::WRITE, buffer, i * 64, 64);
  }
  *trace.Op(site, host).mutable_join() = all;
  trace.Touch(Access::READ, buffer, 0, size * 64);
}

// Ever-new buffers, written by queue-less tasks, with every promise that lets a reader forget.
void Requests(TraceBuilder& trace, uint64_t size) {
  const uint32_t host = trace.Queue(-1);
  const uint32_t site = trace.Site("request");
  for (uint64_t id = 1; id <= size; ++id) {
    const uint64_t buffer = trace.Buffer(64);
    trace.Op(site, 0, host).set_id(id);
    trace.Touch(Access::WRITE, buffer, 0, 64);
    v1::Op& free = trace.Op(site, host);
    free.add_after(id);
    free.set_free(buffer);
    free.mutable_release()->add_buffer(buffer);
    free.mutable_release()->add_op(id);
  }
}

// Ten layers. Each task follows four of the layer before, and reads what a far ancestor wrote.
void DistantAncestors(TraceBuilder& trace, uint64_t size) {
  constexpr int kLayersBack = 5;
  const uint64_t width = size / 10;
  if (width == 0) return;
  const uint64_t buffer = trace.Buffer(size);
  const uint32_t site = trace.Site("task");
  std::mt19937_64 random(1);
  std::vector<std::array<uint64_t, 4>> predecessors(size);
  for (uint64_t task = 0; task < size; ++task) {
    v1::Op& op = trace.Op(site);
    op.set_id(task + 1);
    trace.Touch(Access::WRITE, buffer, task, 1);
    if (task < width) continue;
    for (uint64_t& other : predecessors[task]) {
      other = (task / width - 1) * width + random() % width;
      op.add_after(other + 1);
    }
    uint64_t ancestor = task;
    for (int i = 0; i < kLayersBack && ancestor >= width; ++i) {
      ancestor = predecessors[ancestor][random() % 4];
    }
    trace.Touch(Access::READ, buffer, ancestor, 1);
  }
}

struct Shape {
  std::string name;
  size_t findings;
  Write write;
};

TEST(Scaling, WorkGrowsWithTheTraceAndNotItsSquare) {
  const std::vector<Shape> shapes = {
      {"tiles, a join, readers", 0, [](auto& t, uint64_t n) { TilesThenReaders(t, n, true); }},
      {"tiles and racing readers", 1, [](auto& t, uint64_t n) { TilesThenReaders(t, n, false); }},
      {"writers of one cell", 1, [](auto& t, uint64_t n) { OneCell(t, n, Access::WRITE); }},
      {"readers of one cell", 0, [](auto& t, uint64_t n) { OneCell(t, n, Access::READ); }},
      {"atomics on one cell", 0, [](auto& t, uint64_t n) { OneCell(t, n, Access::ATOMIC); }},
      {"columns", 0, Columns},
      {"deep chain", 0, DeepChain},
      {"growing cache", 0, bench::GrowingCache},
      {"interleaved cache", 0, bench::InterleavedCache},
      {"many sequences", 0, bench::ManySequences},
      {"a write for each head", 0, [](auto& t, uint64_t n) { bench::ManyPiecesAStep(t, n, true); }},
      {"drafts of strided rows", 0,
       [](auto& t, uint64_t n) { bench::ManyPiecesAStep(t, n, false); }},
      {"reused addresses", 0, bench::ReusedAddresses},
      {"reused slot", 0, bench::ReusedSlot},
      {"padded reads", 1, [](auto& t, uint64_t n) { bench::PaddedReads(t, n, false); }},
      {"padded reads in doubt", 1, [](auto& t, uint64_t n) { bench::PaddedReads(t, n, true); }},
      {"sliding window", 0, bench::SlidingWindow},
      {"changing tags", 0, bench::ChangingTags},
      {"racing appends", 3, [](auto& t, uint64_t n) { bench::RacingAppends(t, n, 1); }},
      {"racing appends by head", 3, [](auto& t, uint64_t n) { bench::RacingAppends(t, n, 8); }},
      {"stale slot", 2, [](auto& t, uint64_t n) { bench::StaleSlot(t, n, false); }},
      {"stale rows", 2, [](auto& t, uint64_t n) { bench::StaleSlot(t, n, true); }},
      {"racing reuse", 2, [](auto& t, uint64_t n) { bench::RacingReuse(t, n, n); }},
      {"reuse with one row racing", 2, [](auto& t, uint64_t n) { bench::RacingReuse(t, n, 1); }},
      {"two pitches", 0, bench::TwoPitches},
      {"many streams", 0, ManyStreams},
      {"tiled graph", 0, [](auto& t, uint64_t n) { bench::WriteTiledGraph(t, n, n / 10); }},
      {"racy streams", 1, [](auto& t, uint64_t n) { bench::WriteStreams(t, n, true); }},
  };
  for (const Shape& shape : shapes) {
    SCOPED_TRACE(shape.name);
    const Result small = Measure(shape.write, 2'000);
    const Result large = Measure(shape.write, 20'000);
    EXPECT_EQ(large.findings, shape.findings);
    EXPECT_GT(small.work, 0);
    EXPECT_LT(large.work, 20 * small.work);
  }
}

// A search from both ends meets after about the square root of a layer's width.
TEST(Scaling, DistantQueriesInADenseGraphDoNotWalkIt) {
  const Result small = Measure(DistantAncestors, 2'000);
  const Result large = Measure(DistantAncestors, 20'000);
  EXPECT_EQ(large.findings, 0);
  EXPECT_LT(large.work, 32 * small.work);
}

TEST(Scaling, RacingSitesCostNoMoreThanTheirPairs) {
  const Write racers = [](TraceBuilder& trace, uint64_t sites) {
    const uint64_t buffer = trace.Buffer(8);
    for (uint64_t i = 0; i < sites; ++i) {
      trace.Op(trace.Site("racer" + std::to_string(i)));
      trace.Touch(Access::WRITE, buffer, 0, 8);
    }
  };
  const Result result = Measure(racers, 300);
  EXPECT_EQ(result.findings, 300 * 299 / 2);
  EXPECT_LT(result.work, 2 * result.findings);
}

std::string Workspace(uint64_t sites) {
  return BytesOf([](auto& trace, uint64_t size) { bench::ManySites(trace, size, true); }, sites);
}

TEST(Scaling, AFloodOfFindingsGrowsWithItsSitesAndNotWithTheirPairs) {
  const Result small = MeasureBytes(Workspace(200), {}, /*flood_findings=*/100);
  const Result large = MeasureBytes(Workspace(2'000), {}, /*flood_findings=*/100);
  EXPECT_GT(large.findings, 2'000);
  EXPECT_LT(large.findings, 13 * small.findings);
  EXPECT_LT(large.work, 13 * small.work);
}

TEST(Scaling, AFloodSaysWhatItLeftOutAndCannotBeAcceptedAway) {
  const CountedInput input(Workspace(30));
  const report::Report flood = input.Checked({.flood_findings = 100});
  EXPECT_EQ(flood.verdict(), "findings");
  EXPECT_LT(flood.findings_size(), 200);
  ASSERT_EQ(flood.not_checked_size(), 1);
  EXPECT_NE(flood.not_checked(0).find("were left out"), std::string::npos);

  Triage listed;
  ASSERT_TRUE(listed.AddBaseline("baseline", ToBaseline(flood)).ok());
  EXPECT_EQ(input.Checked({.flood_findings = 100, .triage = &listed}).verdict(), "findings");

  Triage all;
  all.AcceptAll();
  const report::Report accepted = input.Checked({.flood_findings = 100, .triage = &all});
  EXPECT_EQ(accepted.verdict(), "clean");
  EXPECT_EQ(accepted.accepted_size(), 30 * 30);
}

TEST(Scaling, ManyFixesTakeFewReadingsAndEveryFindingIsExplained) {
  constexpr int kPairs = 4'000;
  const CountedInput input(
      BytesOf([](auto& t, uint64_t n) { bench::ManySites(t, n, false); }, kPairs));
  const report::Report report = input.Checked();
  EXPECT_LT(input.readings(), 10);
  EXPECT_EQ(report.fixes_size(), kPairs);
  ASSERT_EQ(report.findings_size(), kPairs);
  // Walking back from each would have spent the steps that all searches share.
  EXPECT_EQ(report.findings(kPairs - 1).details(0), "nothing ever ordered them");
}

// After a device has filled each tile, one thread stores to each, and another reads the whole as
// often. Nothing orders the two threads.
std::string UnorderedHostThreads(uint64_t size) {
  v1::Trace file;
  for (uint32_t id = 1; id <= 3; ++id) {
    file.add_queue()->set_id(id);
    file.add_site()->set_id(id);
    file.mutable_site()->rbegin()->set_name("site" + std::to_string(id));
    file.mutable_site()->rbegin()->set_host_access(id > 1);
  }
  for (uint32_t id = 1; id <= 3; ++id) {
    for (uint64_t i = 0; i < size; ++i) {
      v1::Op& op = *file.add_op();
      op.set_queue(id);
      op.set_site(id);
      op.mutable_join()->add_queue(1);
      Access& access = *op.add_access();
      access.set_mode(id == 3 ? Access::READ : Access::WRITE);
      access.set_offset(id == 3 ? 0 : i * 64);
      access.set_size(id == 3 ? size * 64 : 64);
    }
  }
  return file.SerializeAsString();
}

TEST(Scaling, HostAccessesPassOverEachOther) {
  const Result small = MeasureBytes(UnorderedHostThreads(500));
  const Result large = MeasureBytes(UnorderedHostThreads(5'000));
  EXPECT_EQ(large.findings, 0);
  EXPECT_LT(large.work, 20 * small.work);
}

TEST(Scaling, StateStaysFlatWhileTheHostWaits) {
  const Tuning tuning{.retire_after_entries = 100};
  const Result small = Measure(Requests, 1'000, /*rooted=*/true, tuning);
  const Result large = Measure(Requests, 20'000, /*rooted=*/true, tuning);
  EXPECT_EQ(large.findings, 0);
  EXPECT_LE(large.peak_entries, small.peak_entries);
  EXPECT_GT(Measure(Requests, 20'000, /*rooted=*/true).peak_entries, 10 * large.peak_entries);
}

TEST(Scaling, ACacheThatIsFilledRowByRowCostsLittleAtEachStep) {
  const Tuning tuning{.retire_after_entries = 100};
  const Result small = Measure(bench::InterleavedCache, 1'000, /*rooted=*/true, tuning);
  const Result large = Measure(bench::InterleavedCache, 20'000, /*rooted=*/true, tuning);
  EXPECT_EQ(large.findings, 0);
  EXPECT_LT(large.peak_entries, 2 * small.peak_entries);
  EXPECT_LT(large.work, 150 * 20'000);
}

// Each buffer is seen through two views whose strides have nothing in common.
TEST(Scaling, UnrelatedStridesAreSolvedOnceForEachPairOfShapes) {
  const Write views = [](TraceBuilder& trace, uint64_t buffers) {
    const uint32_t site = trace.Site("view");
    for (uint64_t i = 0; i < buffers; ++i) {
      const uint64_t buffer = trace.Buffer(uint64_t{1} << 40);
      for (const auto& [inner, outer] : {std::pair{1'009, 1'000'003}, {1'013, 1'299'709}}) {
        trace.Op(site);
        Access& access = trace.Touch(Access::WRITE, buffer, inner, 1, 500, inner);
        access.add_count(500);
        access.add_stride(outer);
      }
    }
  };
  const Result one = Measure(views, 1);
  const Result many = Measure(views, 1'000);
  EXPECT_EQ(many.findings, 1);
  EXPECT_GT(one.equations_solved, 0);
  EXPECT_EQ(many.equations_solved, one.equations_solved);
}

TEST(Scaling, AGraphsInsideIsCheckedOnce) {
  const Write replay = [](TraceBuilder& trace, uint64_t launches) {
    const uint32_t stream = trace.Queue(0);
    const uint32_t site = trace.Site("layer");
    const uint64_t hidden = trace.Buffer(64);
    v1::Graph graph;
    graph.set_id(1);
    for (uint64_t id = 1; id <= 1000; ++id) {
      v1::Op& op = *graph.add_op();
      op.set_id(id);
      op.set_site(site);
      if (id > 1) op.add_after(id - 1);
      Access& access = *op.add_access();
      access.set_mode(Access::READ_WRITE);
      access.set_buffer(hidden);
      access.set_size(64);
    }
    trace.Declare(graph);
    for (uint64_t i = 0; i < launches; ++i) trace.Op(site, stream).set_launch(1);
  };
  EXPECT_LT(Measure(replay, 100).work, 2 * Measure(replay, 1).work);
  EXPECT_GT(Measure(replay, 100, false, {.fold_graphs = false}).work, 50 * Measure(replay, 1).work);
}

// Two ranks, whose graphs meet at a barrier after every ten ops. Each launch patches a cache's row.
void DecodeByGraphs(TraceBuilder& trace, uint64_t launches) {
  constexpr uint64_t kOps = 1200;
  const uint32_t site = trace.Site("layer");
  const std::array streams = {trace.Queue(0), trace.Queue(1)};
  const std::array hidden = {trace.Buffer(64), trace.Buffer(64)};
  const std::array caches = {trace.Buffer(launches), trace.Buffer(launches)};
  const auto write = [](Access& access, uint64_t buffer, uint64_t offset) {
    access.set_mode(Access::WRITE);
    access.set_buffer(buffer);
    access.set_offset(offset);
    access.set_size(1);
  };
  for (const int rank : {0, 1}) {
    v1::Graph graph;
    graph.set_id(rank + 1);
    for (uint64_t i = 0; i < kOps; ++i) {
      v1::Op& op = *graph.add_op();
      op.set_id(i + 1);
      op.set_site(site);
      op.set_round(i / 12);
      if (i > 0) op.add_after(i);
      if (i % 12 < 10)
        write(*op.add_access(), i == 0 ? caches[rank] : hidden[(rank + i / 12) % 2], 0);
      if (i % 12 == 10) op.set_signal("barrier");
      if (i % 12 == 11) op.mutable_await()->set_key("barrier");
      if (i % 12 == 11) op.mutable_await()->set_count(2);
    }
    trace.Declare(graph);
  }
  for (uint64_t i = 0; i < 2 * launches; ++i) {
    v1::Op& launch = trace.Op(site, streams[i % 2]);
    launch.set_launch(i % 2 + 1);
    launch.set_round(i / 2 * kOps);
    launch.add_patch()->set_op(1);
    write(*launch.mutable_patch(0)->add_access(), caches[i % 2], i / 2);
  }
}

TEST(Scaling, GraphsWithPatchesAndSignalsAreCheckedOpByOpOnlyAtFirst) {
  const Result folded = Measure(DecodeByGraphs, 100);
  EXPECT_EQ(folded.findings, 0);
  EXPECT_LT(10 * folded.work, Measure(DecodeByGraphs, 100, false, {.fold_graphs = false}).work);
}

TEST(Scaling, AMillionOpsHeldInOneChainDoNotOverflowTheStack) {
  for (const bool closed : {false, true}) {
    const Write chain = [&](TraceBuilder& trace, uint64_t size) {
      const uint32_t site = trace.Site("link");
      for (uint64_t id = 1; id <= size; ++id) {
        v1::Op& op = trace.Op(site);
        op.set_id(id);
        if (id < size || closed) op.add_after(id % size + 1);
      }
    };
    EXPECT_EQ(Measure(chain, 1'000'000).findings, closed ? 1 : 0);
  }
}

}  // namespace
}  // namespace racecheck::checker
