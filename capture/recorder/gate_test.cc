#include "capture/recorder/gate.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <functional>
#include <set>
#include <string>

#include "capture/recorder/read_back.h"
#include "trace/trace.pb.h"

namespace racecheck::capture {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A program whose work is to note each op's initial.
struct Program {
  explicit Program(const GateOptions& options) : gate(recorder, options) {}

  void Add(const Op& op) {
    gate.Record(op,
                [this, initial = op.site.name[0]](OpId, std::span<Access>) { order += initial; });
  }

  std::string trace;
  Recorder recorder{{.memory = &trace}};
  Gate gate;
  const QueueId left = recorder.AddQueue("left", 0);
  const QueueId right = recorder.AddQueue("right", 0);
  std::string order;
};

std::set<std::string> OrdersOf(const std::function<void(Program&)>& submit) {
  std::set<std::string> orders;
  for (uint64_t seed = 0; seed < 64; ++seed) {
    Program program({.seed = seed});
    submit(program);
    EXPECT_TRUE(program.gate.Finish()) << program.gate.error();
    orders.insert(program.order);
  }
  return orders;
}

TEST(Gate, SeedsReachEveryLegalOrderAndNoOther) {
  EXPECT_THAT(OrdersOf([](Program& p) {
                p.Add({.site = "a", .queue = p.left});
                p.Add({.site = "b", .queue = p.left});
                p.Add({.site = "c", .queue = p.right});
              }),
              ElementsAre("abc", "acb", "cab"));
  EXPECT_THAT(OrdersOf([](Program& p) {
                const EventId event = p.recorder.NewEvent();
                p.Add({.site = "a", .queue = p.left, .action = RecordEvent{event}});
                p.Add({.site = "b", .queue = p.right, .action = WaitEvent{event}});
                p.Add({.site = "c", .action = Join{{&p.right, 1}}});
                p.Add({.site = "d", .queue = kNoQueue});
              }),
              ElementsAre("abcd"));
  EXPECT_THAT(OrdersOf([](Program& p) {
                const OpId later = p.recorder.NewOpId();
                p.Add({.site = "d", .queue = kNoQueue, .after = {&later, 1}});
                p.Add({.site = "c", .queue = kNoQueue, .action = Await{"k", 3, 2, 1}, .id = later});
                p.Add({.site = "a", .queue = p.left, .action = Signal{"k", 3}});
                p.Add({.site = "b", .queue = p.right, .action = Signal{"k", 3}});
              }),
              ElementsAre("abcd", "bacd"));
  EXPECT_THAT(OrdersOf([](Program& p) {
                const Call calls[] = {{.communicator = "c", .ranks = 2, .rank = 0},
                                      {.communicator = "c", .ranks = 2, .rank = 1}};
                p.Add({.site = "b", .queue = p.left, .action = Collective{{calls, 1}}});
                p.Add({.site = "a", .queue = p.right});
                p.Add({.site = "c", .queue = p.right, .action = Collective{{calls + 1, 1}}});
              }),
              ElementsAre("abc", "acb"));
}

// An upload races with the second op of a graph, whose digest says whether it came first.
void SubmitRace(Program& p) {
  const Access read[] = {{.mode = Mode::kRead, .offset_bytes = 64, .size_bytes = 8}};
  const GraphId graph = p.recorder.BeginGraph("decode");
  const OpId norm = p.gate.RecordInGraph(graph, {.site = "norm"});
  const Patch patch{p.gate.RecordInGraph(graph, {.site = "gemm", .after = {&norm, 1}}), read};
  p.recorder.EndGraph(graph);
  p.Add({.site = "upload", .queue = p.left});
  p.gate.Record({.site = "decode", .queue = p.right, .action = Launch{graph, 0, {&patch, 1}}},
                [&p](OpId id, std::span<Access> accesses) {
                  if (!accesses.empty()) accesses[0].digest = p.order.size();
                  if (id != OpId{}) p.order += id == OpId{1} ? 'n' : 'g';
                });
  p.Add({.site = "synchronize", .action = Join{{&p.right, 1}}});
}

TEST(Gate, FollowsTheSampleOfVersion1AndRecordsInTheOrderOfTheCalls) {
  Program p({.schedule = "capture/recorder/testdata/version_1.schedule"});
  SubmitRace(p);
  ASSERT_TRUE(p.gate.Finish()) << p.gate.error();
  EXPECT_EQ(p.order, "ngus");
  p.recorder.Finish();
  EXPECT_EQ(ReadBytes(p.trace), ReadBack{.ops = 4});
  v1::Trace trace;
  ASSERT_TRUE(trace.ParseFromString(p.trace));
  EXPECT_EQ(trace.op(1).patch(0).access(0).digest(), 1);
  EXPECT_EQ(trace.site(trace.site_size() - 1).name(), "schedule_followed");
}

TEST(Gate, SaysWhatIsWrongWithAScheduleAndRunsEverythingAnyway) {
  const std::string path = testing::TempDir() + "schedule";
  const std::string header = "racecheck schedule 1\n";
  std::string utf16;
  for (const char ascii : header + "0 upload\r1.2") utf16 += {'\0', ascii};
  const std::pair<std::string, const char*> cases[] = {
      {utf16, ""},
      {"\xFE\xFF" + utf16, ""},
      {"\xEF\xBB\xBFracecheck schedule 1\r\n\r\n 0\tupload \r\n1.2", ""},
      {"", "lacks the line"},
      {std::string(100'000, 'x'), "line 1: a schedule file begins with"},
      {"racecheck schedule 2\n", "line 1: it has version 2"},
      {header + "first\n", "line 2: expected an op's number"},
      {header + "1.\n", "line 2: expected an op's number"},
      {header + "0\n0\n", "line 3: this op is listed twice"},
      {header + "1:0\n", "several processes"},
      {header + "0 download\n", "is `upload`, not `download`"},
      {header + "1.2\n1.1\n", "line 2: that op waits for one that the schedule puts after it"},
      {header + "99\n", "line 2: the run cannot reach that op"},
  };
  for (const auto& [text, error] : cases) {
    std::ofstream(path) << text;
    Program p({.schedule = path});
    SubmitRace(p);
    EXPECT_EQ(p.gate.Finish(), *error == '\0') << error;
    EXPECT_THAT(p.gate.error(), HasSubstr(error));
    EXPECT_EQ(p.order.size(), 4) << error;
    p.recorder.Finish();
    EXPECT_EQ(ReadBytes(p.trace).ops, *error == '\0' ? 4 : 3) << error;
  }
  EXPECT_THAT(Program({.schedule = path + ".absent"}).gate.error(), HasSubstr("No such file"));
}

TEST(Gate, EndsAHangAndKeepsTheWholeTrace) {
  constexpr int kBehind = 50'000;  // Too many to free recursively.
  Program p({.seed = 1});
  p.Add({.site = "await", .queue = p.left, .action = Await{"never"}});
  for (int i = 0; i < kBehind; ++i) p.Add({.site = "behind", .queue = p.left});
  p.Add({.site = "synchronize", .action = Join{{&p.left, 1}}});
  p.Add({.site = "later", .queue = p.right});
  EXPECT_FALSE(p.gate.Finish());
  EXPECT_THAT(p.gate.error(), HasSubstr("hang: `synchronize` waits"));
  EXPECT_EQ(p.order, "");
  p.recorder.Finish();
  EXPECT_EQ(ReadBytes(p.trace), ReadBack{.ops = kBehind + 3});
}

}  // namespace
}  // namespace racecheck::capture
