#include "trace/read/reader.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trace/inspect/summary.h"
#include "trace/limits.h"
#include "trace/open/open.h"
#include "trace/read/id_table.h"
#include "trace/read/testing.h"

namespace racecheck::trace {
namespace {

using namespace std::string_literals;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string kNames = "queue { id: 1 } queue { id: 2 device: 0 } buffer { id: 1 size: 64 } ";
const std::string kRooted = "header { rooted: true } " + kNames + "queue { id: 3 } ";
const std::string kReadsBuffer =
    kNames + "graph { id: 1 op { id: 1 access { mode: READ buffer: 1 size: 4 } } } ";

// Graph n launches graph n + 1 `fan_out` times.
std::string NestedGraphs(int levels, int fan_out) {
  std::string text;
  for (int id = 1; id <= levels; ++id) {
    absl::StrAppend(&text, "graph { id: ", id);
    for (int i = 0; i < fan_out && id < levels; ++i) {
      absl::StrAppend(&text, " op { launch: ", id + 1, " }");
    }
    text += " }\n";
  }
  return text;
}

std::string AccessWithDimensions(size_t dimensions) {
  std::string text = "op { access { mode: READ size: 1";
  for (size_t i = 0; i < dimensions; ++i) text += " count: 1 stride: 1";
  return text + " } }";
}

TEST(Reader, RefusesEachKindOfInvalidTrace) {
  struct Case {
    std::string trace;
    std::string cause;
  };
  const std::vector<Case> cases = {
      {"header { version: 4 }", "version 4"},
      {"amendment { queue { id: 1 } }", "does not say `amended`"},
      {"op { access { mode: ATOMIC size: 4 atomic { device: 1000000 } } }", "past the limit"},
      {"op {} header {}", "must come first"},
      {"header {} header {}", "a second header"},
      {"header { process: 2 process_count: 2 }", "process 2 is out of range"},
      {"header { process_count: 2000000 }", "limit of 1048576 processes"},
      {"layer_plan { layer_count: 2000000 }", "limit of 1048576 layers"},
      {"op {} footer { op_count: 2 }", "counts 2 ops, but the file has 1"},
      {"footer {} footer {}", "a second footer"},
      // Ids.
      {"queue {}", "queue 0 is not allowed"},
      {"site {}", "site 0 is not allowed"},
      {"buffer {}", "buffer 0 is not allowed"},
      {"graph {}", "graph 0 is not allowed"},
      {"op { record: 0 }", "event 0 is not allowed"},
      {"op { after: 0 }", "op id 0 is not allowed"},
      {"op { site: 0 }", "site 0 is not allowed"},
      {"op { release { event: 0 } }", "event 0 is not allowed"},
      {kNames + "queue { id: 1 }", "queue 1 is declared twice"},
      {"site { id: 1 } site { id: 1 }", "site 1 is declared twice"},
      {"graph { id: 1 } graph { id: 1 }", "graph 1 is declared twice"},
      {kNames + "op { release { buffer: 1 } } buffer { id: 1 }", "buffer 1 is declared twice"},
      {"op { id: 1 } op { id: 1 }", "op id 1 is given to two ops"},
      {"op { after: 1 } op { id: 1 } op { id: 1 }", "op id 1 is given to two ops"},
      {"op { queue: 1 }", "queue 1 was never declared"},
      {"op { issuer: 1 }", "queue 1 was never declared"},
      {"op { join { queue: 1 } }", "queue 1 was never declared"},
      {"op { site: 1 }", "site 1 was never declared"},
      {"buffer { id: 1 site: 1 }", "site 1 was never declared"},
      {"op { free: 1 }", "buffer 1 was never declared"},
      {"op { launch: 1 }", "graph 1 was never declared"},
      {"op { release { buffer: 1 } }", "buffer 1 was never declared"},
      {"op {}\nop { after: [9, 7] }", "op 1 at line 2: `after` names op id 7"},
      // Releases.
      {kNames + "op { release { queue: 1 } } op { queue: 1 }", "queue 1 is used after"},
      {kNames + "op { release { buffer: 1 } } op { free: 1 }", "buffer 1 is used after"},
      {"op { release { event: 1 } } op { record: 1 }", "event 1 is used after"},
      {"op { release { event: 1 } } op { release { event: 1 } }", "event 1 is used after"},
      {"op { id: 1 release { op: 1 } } op { after: 1 }", "op id 1 is used after"},
      {"op { after: 1 release { op: 1 } }", "no op has had it"},
      {"graph { id: 1 } op { release { graph: 1 } } op { launch: 1 }", "graph 1 is used after"},
      // Accesses.
      {"op { access { size: 1 } }", "no mode"},
      {"op { access { mode: 9 } }", "unknown mode 9"},
      {"op { access { mode: READ count: 1 } }", "differ in length (1 and 0)"},
      {"op { access { mode: READ offset: 0xffffffffffffffff size: 2 } }", "2^64"},
      {"op { access { mode: READ size: 1 count: 5 stride: 0x4000000000000000 } }", "2^64"},
      {"op { access { mode: READ offset: 3 size: 1 count: 2 stride: -4 } }", "below address 0"},
      {kNames +
           "op { access { mode: READ buffer: 1 size: 1 count: 3 stride: -0x8000000000000000 }}",
       "reach back 2^64"},
      {"buffer { id: 1 size: 2 address: 0xffffffffffffffff }", "2^64"},
      {"buffer { id: 1 shared { offset: 0xffffffffffffff00 } }"
       "op { access { mode: READ buffer: 1 size: 257 } }",
       "through buffer 1 reaches a byte at or past 2^64"},
      {AccessWithDimensions(kMaxDimensions + 1), "limit of 64 dimensions"},
      {kNames + "op { alloc: 1 } op { alloc: 1 }", "more than one `alloc`"},
      {kNames + "op { free: 1 } op { free: 1 }", "more than one `free`"},
      // Collectives.
      {"op { collective { call { ranks: 1 } } }", "no kind"},
      {"op { collective { call { kind: 11 ranks: 1 } } }", "unknown kind 11"},
      {"op { collective { call { kind: ALL_REDUCE ranks: 2 rank: 2 } } }", "rank 2 is out of"},
      {"op { collective { call { kind: BROADCAST ranks: 2 peer: 2 } } }", "peer 2 is out of"},
      {"op { collective { call { kind: RECV ranks: 2 peer: 2 } } }", "peer 2 is out of"},
      {"op { collective { call { kind: SEND ranks: 2000000 } } }", "past the limit"},
      // The rooted promise.
      {kRooted + "op { queue: 2 }", "no issuer"},
      {kRooted + "op {}", "no issuer"},
      {kRooted + "op { issuer: 2 }", "is not a host queue"},
      {kRooted + "op { queue: 1 } op { queue: 3 }", "host queue 3 does not open"},
      {kRooted + "op { queue: 1 } op { queue: 2 issuer: 3 }", "host queue 3 does not open"},
      {kRooted + "op { queue: 1 } op { queue: 3 join { queue: [2, 3] } }", "3 does not open"},
      // Graphs.
      {kNames + "graph { id: 1 op { queue: 1 } }", "no queue or issuer"},
      {kNames + "graph { id: 1 op { issuer: 1 } }", "no queue or issuer"},
      {"graph { id: 1 op { id: 1 } op { id: 1 } }", "op 1 of graph 1: op id 1 is given to two"},
      {"op { id: 5 } graph { id: 1 op { after: 5 } }", "no op of graph 1 has"},
      {"graph { id: 1 op { after: 5 } } op { launch: 1 }", "no op of graph 1 has"},
      {"graph { id: 1 op { launch: 1 } }", "graph 1 launches itself"},
      {"graph { id: 1 op { launch: 2 } } graph { id: 2 op { launch: 1 } } op { launch: 1 }",
       "graph 1 launches itself"},
      {"graph { id: 1 op { launch: 2 } } op { release { graph: 1 } } graph { id: 2 op { launch: 1 "
       "}}",
       "graph 1 launches itself"},
      {"graph { id: 1 op { launch: 2 } } op { launch: 1 } graph { id: 2 }", "graph 2 was never"},
      {"\ngraph { id: 1 op { free: 7 } }", "graph at line 2: op 0 of graph 1: buffer 7 was never"},
      {"graph { id: 1 op { site: 7 } } op { release { graph: 1 } }", "site 7 was never"},
      {"graph { id: 1 } graph { id: 2 op { launch: 1 patch { op: 3 } } }", "a patch names op id 3"},
      {kReadsBuffer + "op { launch: 1 patch { op: 2 } }", "a patch names op id 2"},
      {kReadsBuffer + "op { launch: 1 patch { op: 1 } patch { op: 1 } }", "patched twice"},
      {"op { patch { op: 1 } }", "no `launch`"},
      {kReadsBuffer + "op { launch: 1 release { buffer: 1 } } op { launch: 1 }", "1 is used after"},
      {kReadsBuffer + "graph { id: 2 op { launch: 1 } } op { launch: 2 release { buffer: 1 } }"
                      "op { launch: 2 }",
       "op 0 of graph 2: op 0 of graph 1: buffer 1 is used after"},
      {"graph { id: 1 op { wait: 1 } } op { launch: 1 release { event: 1 } } op { launch: 1 }",
       "event 1 is used after"},
      {kNames + "graph { id: 1 op { join { queue: 2 } } } op { launch: 1 release { queue: 2 } }"
                "op { launch: 1 }",
       "queue 2 is used after"},
      {NestedGraphs(2, 1) + "op { launch: 1 release { graph: 2 } } op { launch: 1 }",
       "graph 2 is used after"},
      {kNames + "graph { id: 1 op { free: 1 } } op { launch: 1 } op { launch: 1 }", "one `free`"},
      {kNames + "graph { id: 1 op { alloc: 1 } } graph { id: 2 op { launch: 1 } op { launch: 1 } }"
                "op { launch: 2 }",
       "one `alloc`"},
      {NestedGraphs(kMaxGraphNesting + 1, 1) + "op { launch: 1 }", "limit of 64 levels"},
      {NestedGraphs(kMaxGraphNesting + 1, 1) + "op { launch: 9 } op { launch: 1 }", "64 levels"},
      {NestedGraphs(5000, 1), "limit of 64 levels"},
      {NestedGraphs(60, 2) + "op { launch: 1 }", "limit of 16777216 ops"},
      // Bytes that no text can give.
      {"\x3a\x02\x12\x00"s, "op 0 at byte 0: its bytes are malformed"},
      {"\x3a\x02\x3a\x05"s, "malformed"},
      {"\x3a\x02\x08\x80"s, "malformed"},
      {"\x3a\x02\x00\x00"s, "malformed"},
      {"\x3a\x03\x32\x01\xff"s, "not UTF-8"},
      {"\x12\x05\x08\x01\x12\x01\xff"s, "not UTF-8"},
  };
  for (const auto& [trace, cause] : cases) {
    EXPECT_THAT(ReadBytes(trace).error, HasSubstr(cause)) << trace.substr(0, 300);
  }
}

TEST(Reader, AcceptsWhatOnlyLooksInvalid) {
  const std::vector<std::string> traces = {
      "op { id: 1 after: 1 }",
      "footer { op_count: 1 checksum: 123 } op {}",
      "op { access { mode: READ offset: 0xffffffffffffffff size: 1 } }",
      "op { access { mode: READ size: 9 count: [9, 0] stride: [0x7000000000000000, 1] } }",
      "op { access { mode: READ count: 9 stride: -9 } }",
      "op { access { mode: READ offset: 4 size: 1 count: 2 stride: -4 } }",
      "op { access { mode: READ size: 1 count: 0xffffffffffffffff stride: 0 } }",
      kNames + "op { access { mode: READ buffer: 1 size: 1 count: 9 stride: -9 } }",
      "buffer { id: 1 size: 1 address: 0xffffffffffffffff }"s +
          "op { access { mode: READ buffer: 1 offset: 9 } }",
      AccessWithDimensions(kMaxDimensions),
      "op { collective { call { kind: ALL_TO_ALL ranks: 2 peer: 7 } } }",
      "op { access { mode: ATOMIC atomic { op: 99 type: 99 } } }",
      kNames + "op { free: 1 } op { alloc: 1 }",
      kRooted + "op { queue: 2 issuer: 3 } op { queue: 1 join { queue: 3 } } op { queue: 3 }",
      kRooted + "op { queue: 3 join { queue: 1 } } op { queue: 1 }",
      "graph { id: 1 op { launch: 2 } } graph { id: 2 } op { launch: 1 }",
      "graph { id: 1 op { launch: 2 } } op { release { graph: 1 } } graph { id: 2 }",
      kReadsBuffer + "op { release { buffer: 1 } }",
      kReadsBuffer + "op { release { buffer: 1 } } op { launch: 1 patch { op: 1 } }",
      kReadsBuffer + "op { launch: 1 release { buffer: 1 } } op { launch: 1 patch { op: 1 } }",
      kNames + "graph { id: 1 op { free: 1 } } op { free: 1 }",
      "graph { id: 1 op { release { op: 1 } } } op { id: 1 launch: 1 } op { after: 1 launch: 1 }",
      NestedGraphs(kMaxGraphNesting, 1) + "op { launch: 1 }",
      NestedGraphs(60, 2),
  };
  for (const std::string& trace : traces) {
    const Reading reading = ReadBytes(trace);
    EXPECT_EQ(reading.error, "") << trace;
    EXPECT_FALSE(reading.cut) << trace;
  }
}

TEST(Reader, ACutFileMayLackWhatItNamesAhead) {
  const Reading reading = ReadBytes("header { streamed: true } op { after: 7 }" +
                                    NestedGraphs(60, 2) + "graph { id: 60000 op { launch: 99 } }");
  EXPECT_EQ(reading.error, "");
  EXPECT_TRUE(reading.cut);
}

TEST(Reader, NamesTheFileThePlaceAndTheCause) {
  EXPECT_EQ(ReadBytes("\x3a\x00\x3a\x06\x3a\x04\x08\x01\x10\x07"s).error,
            "t: op 1 at byte 2: buffer 7 was never declared before this use");
}

TEST(Reader, UsesReleasedIndicesAgain) {
  EXPECT_THAT(ReadBytes(R"(op { id: 10 after: 20 record: 5 }
                           op { id: 20 record: 6 release { event: [5, 5, 9] op: [10, 99] } }
                           op { id: 30 after: 20 wait: 7 })")
                  .lines,
              ElementsAre("site 0 ", "0:record target=0 site=0 id=0 after=1",
                          "1:record target=1 site=0 id=1 release events=0 ids=0",
                          "2:wait target=0 site=0 id=0 after=1"));
}

TEST(Reader, HandsOutInnerGraphsFirstAndFoldsTheirReleasesIntoTheLaunch) {
  EXPECT_THAT(
      ReadBytes(R"(graph { id: 1 name: "outer"
                                   op { id: 8 after: 4 launch: 2 } op { id: 4 launch: 2 } }
                           graph { id: 2 name: "inner" op { record: 3 release { event: 3 } } }
                           op { launch: 1 patch { op: 4 } patch { op: 8 } release { graph: 1 } })")
          .lines,
      ElementsAre("site 0 ", "graph 1 inner", "  0:record target=0 site=0 release", "graph 0 outer",
                  "  0:launch target=1 site=0 after=1", "  1:launch target=1 site=0",
                  "0:launch target=0 site=0 patch(0) patch(1) release events=0 graphs=0"));
}

TEST(Reader, DecodesAsLibprotobufWould) {
  // Unpacked lists, fields out of order, and an unknown field (100).
  EXPECT_THAT(
      ReadBytes("\x3a\x11\xa0\x06\x01\x3a\x0c\x30\x03\x20\x08\x28\x02\x18\x04\x08\x01\x08\x02"s)
          .lines,
      Contains("0:task site=0 write(raw 4+8 2x-2)"));
  // The last member of a oneof wins: an await, then a record.
  EXPECT_THAT(ReadBytes("\x3a\x07\x62\x03\x0a\x01k\x40\x01"s).lines,
              Contains("0:record target=0 site=0"));
  // A message that is given twice is merged.
  EXPECT_THAT(ReadBytes("\x3a\x09\x62\x03\x0a\x01k\x62\x02\x10\x03"s).lines,
              Contains("0:await site=0 key=k count=3 waiters=0"));
}

TEST(Summarize, CountsAGraphAtEachLaunchAsPatched) {
  const auto summary = Summarize(*MemoryInput("t", kReadsBuffer + R"(
      op { queue: 2 name: "a" launch: 1 }
      op { queue: 2 name: "a" launch: 1 patch { op: 1 access { mode: WRITE approximate: true } } })"));
  ASSERT_TRUE(summary.ok()) << summary.status();
  EXPECT_EQ(summary->listed_ops, 2);
  EXPECT_EQ(summary->run.ops, 4);
  EXPECT_THAT(summary->run.accesses_by_mode, ElementsAre(0, 1, 1, 0, 0));
  EXPECT_EQ(summary->run.approximate_accesses, 1);
  EXPECT_EQ(summary->listed_ops_by_site_name.at("a"), 2);
  EXPECT_EQ(summary->listed_ops_by_queue_name.at("queue 2 (device 0)"), 2);
}

TEST(IntervalSet, MergesNeighboursInAnyOrder) {
  std::vector<uint64_t> values(1000);
  std::iota(values.begin(), values.end(), UINT64_MAX - 999);
  std::ranges::shuffle(values, std::mt19937(1));
  IntervalSet set;
  for (const uint64_t value : values) {
    EXPECT_FALSE(set.Contains(value));
    set.Insert(value);
    EXPECT_TRUE(set.Contains(value));
  }
  EXPECT_EQ(set.runs(), 1);
  EXPECT_FALSE(set.Contains(0));
}

TEST(IdTable, AgreesWithAMapAndGrowsOnlyWithWhatIsLive) {
  constexpr size_t kLive = 100;
  for (const uint64_t stride : {1, 3, 4096}) {
    std::mt19937 random(1);
    IdTable<EventIndex> table("event");
    std::map<uint64_t, EventIndex> live;
    for (uint64_t id = stride; id < 5000 * stride; id += stride) {
      live[id] = table.Declare(id);
      if (live.size() < kLive) continue;
      const auto victim = std::next(live.begin(), static_cast<int>(random() % kLive));
      ASSERT_EQ(table.Release(victim->first), victim->second);
      ASSERT_EQ(table.Find(victim->first), kNoEvent);
      ASSERT_TRUE(table.IsReleased(victim->first));
      live.erase(victim);
    }
    for (const auto& [id, index] : live) EXPECT_EQ(table.Find(id), index);
    EXPECT_EQ(table.size(), kLive);
  }
}

}  // namespace
}  // namespace racecheck::trace
