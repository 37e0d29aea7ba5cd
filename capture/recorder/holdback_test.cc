// Digests that come after their op has been recorded.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "capture/recorder/read_back.h"
#include "capture/recorder/recorder.h"
#include "trace/trace.pb.h"

namespace racecheck::capture {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Digests = std::vector<std::optional<uint64_t>>;

const Site kSite("op", std::source_location());

std::vector<Access> AccessesWith(const Digests& digests) {
  std::vector<Access> accesses;
  for (const std::optional<uint64_t>& digest : digests) {
    accesses.push_back({.mode = Mode::kWrite, .size_bytes = 8, .digest = digest, .role = "out"});
  }
  return accesses;
}

struct Recording {
  explicit Recording(size_t max_pending_bytes = RecorderOptions().max_pending_bytes)
      : recorder({.memory = &bytes,
                  .on_error = [this](std::string_view line) { errors.emplace_back(line); },
                  .max_pending_bytes = max_pending_bytes}) {}

  PendingId RecordPending(size_t access_count = 1) {
    return recorder.RecordPending(
        {.site = kSite, .queue = stream, .accesses = AccessesWith(Digests(access_count))});
  }
  void Synchronize() { recorder.Record({.site = kSite, .action = Join{{&stream, 1}}}); }

  v1::Trace Finish() {
    EXPECT_TRUE(recorder.Finish());
    EXPECT_EQ(ReadBytes(bytes).error, "");
    v1::Trace trace;
    EXPECT_TRUE(trace.ParseFromString(bytes));
    return trace;
  }

  std::string bytes;
  std::vector<std::string> errors;
  Recorder recorder;
  const QueueId stream = recorder.AddQueue("stream", 0);
};

TEST(LateDigests, FromManyThreadsGiveTheTraceOfEarlyOnes) {
  constexpr uint64_t kOps = 2000;
  constexpr uint64_t kWorkers = 4;
  const auto digests_of = [](uint64_t op) { return Digests{op, std::nullopt, ~op}; };
  Recording early;
  Recording late;
  std::vector<std::promise<PendingId>> submitted(kOps);
  std::vector<std::future<PendingId>> ids;
  ids.reserve(submitted.size());
  for (auto& promise : submitted) ids.push_back(promise.get_future());
  std::vector<std::jthread> workers;
  workers.reserve(kWorkers);
  for (uint64_t worker = 0; worker < kWorkers; ++worker) {
    workers.emplace_back([&, worker] {
      for (uint64_t i = worker; i < kOps; i += kWorkers) {
        const uint64_t op = i ^ 12;  // Each takes its own out of order, too.
        late.recorder.SetDigests(ids[op].get(), digests_of(op));
      }
    });
  }
  for (uint64_t op = 0; op < kOps; ++op) {
    early.recorder.Record(
        {.site = kSite, .queue = early.stream, .accesses = AccessesWith(digests_of(op))});
    submitted[op].set_value(late.RecordPending(3));
    if (op % 100 != 0) continue;
    for (Recording* each : {&early, &late}) {
      each->recorder.AddBuffer({.name = "between", .site = kSite});
      each->Synchronize();
    }
  }
  workers.clear();
  v1::Trace traces[] = {early.Finish(), late.Finish()};
  for (v1::Trace& trace : traces) trace.clear_footer();
  EXPECT_EQ(traces[1].op_size(), kOps + kOps / 100);
  EXPECT_TRUE(traces[0].SerializeAsString() == traces[1].SerializeAsString());
}

TEST(LateDigests, ReachThePatchesOfALaunch) {
  Recording run;
  const GraphId graph = run.recorder.BeginGraph("graph");
  const std::vector<Access> patched = AccessesWith({5, 6});
  const Patch patch[] = {{run.recorder.RecordInGraph(graph, {.site = kSite}), patched}};
  run.recorder.EndGraph(graph);
  const PendingId launch = run.recorder.RecordPending({.queue = run.stream,
                                                       .accesses = AccessesWith(Digests(1)),
                                                       .action = Launch{graph, 0, patch},
                                                       .step = 9});
  run.recorder.SetDigests(launch, Digests{1, 2, std::nullopt});
  const v1::Op op = run.Finish().op(0);
  EXPECT_EQ(op.access(0).digest(), 1);
  EXPECT_EQ(op.patch(0).access(0).digest(), 2);
  EXPECT_EQ(op.patch(0).access(1).digest(), 6);
  EXPECT_EQ(op.step(), 9);
}

TEST(LateDigests, ThatNeverComeLeaveTheOpAndAGap) {
  Recording run;
  run.RecordPending();
  run.recorder.SetDigests(run.RecordPending(), Digests{7});
  const v1::Trace trace = run.Finish();
  ASSERT_EQ(trace.op_size(), 2);
  EXPECT_FALSE(trace.op(0).access(0).has_digest());
  EXPECT_EQ(trace.op(1).access(0).digest(), 7);
  ASSERT_EQ(trace.gap_size(), 1);
  EXPECT_THAT(trace.gap(0).reason(), HasSubstr("digests of 1 of its ops"));
}

TEST(LateDigests, HoldBackOnlySoMuch) {
  Recording run(/*max_pending_bytes=*/4096);
  const PendingId forgotten = run.RecordPending();
  for (int i = 0; i < 1000; ++i) run.Synchronize();
  EXPECT_EQ(ReadBytes(run.bytes).ops, 1001);
  run.recorder.SetDigests(forgotten, Digests{7});
  const v1::Trace trace = run.Finish();
  EXPECT_FALSE(trace.op(0).access(0).has_digest());
  EXPECT_EQ(trace.gap_size(), 1);
}

TEST(LateDigests, LetAHostWaitReachTheOutputWhenTheyComeOrAtAFlush) {
  Recording run;
  const PendingId first = run.RecordPending();
  run.Synchronize();
  EXPECT_EQ(ReadBytes(run.bytes).ops, 0);
  run.recorder.SetDigests(first, Digests{7});
  EXPECT_EQ(ReadBytes(run.bytes).ops, 2);
  run.RecordPending();
  run.recorder.Flush();
  EXPECT_EQ(ReadBytes(run.bytes).ops, 3);
  EXPECT_EQ(run.Finish().gap_size(), 1);
}

TEST(LateDigests, MustFitTheirOp) {
  Recording miscounted;
  miscounted.recorder.SetDigests(miscounted.RecordPending(2), Digests{7});
  EXPECT_THAT(miscounted.errors, ElementsAre(HasSubstr("one entry for each")));
  EXPECT_FALSE(miscounted.recorder.Finish());
  EXPECT_TRUE(ReadBytes(miscounted.bytes).cut);

  Recording unknown;
  unknown.recorder.SetDigests(PendingId{3}, Digests{7});
  EXPECT_THAT(unknown.errors, ElementsAre(HasSubstr("no op whose digests are due")));
}

}  // namespace
}  // namespace racecheck::capture
