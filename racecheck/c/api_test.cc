// examples/ has a program that a C compiler builds. This one compares the C API with the C++ one.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "racecheck/c/check.h"
#include "racecheck/c/recorder.h"
#include "racecheck/check.h"
#include "racecheck/recorder.h"

namespace racecheck::capture {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Every value differs from its neighbours, so a field that is dropped or swapped changes the bytes.
void RecordEverythingInC(racecheck_recorder* r) {
  const racecheck_device device = {1, "gpu", "host", "uuid"};
  racecheck_add_device(r, &device);
  const uint32_t devices[] = {1, 2};
  const racecheck_stage stage = {devices, 2, 3, 4};
  const racecheck_layer_plan plan = {"upload", 5, &stage, 1};
  racecheck_add_layer_plan(r, &plan);
  racecheck_add_gap(r, "gap");
  const racecheck_queue_id queue = racecheck_add_queue(r, "stream", 1);
  const racecheck_queue_id thread = racecheck_add_thread(r, "worker");
  const racecheck_buffer buffers[] = {
      {"x", 64, {0, true}, nullptr, 0, {1, true}, {2, true}, true, {"made", "f", "a.c", 3}},
      {.name = "y", .size_bytes = 32, .shared_key = "ipc", .shared_offset = 16}};
  const racecheck_buffer_id x = racecheck_add_buffer(r, &buffers[0]);
  const racecheck_buffer_id y = racecheck_add_buffer(r, &buffers[1]);
  const racecheck_event_id event = racecheck_new_event(r);
  const racecheck_op_id id = racecheck_new_op_id(r);
  const racecheck_dimension dimension = {2, -8};
  const racecheck_access access = {
      RACECHECK_ATOMIC, y,    8, 4, &dimension, 1,      true, RACECHECK_MAX,
      RACECHECK_I32,    true, 3, 5, {6, true},  "role", 7,    {9, true}};
  const racecheck_graph_id graph = racecheck_begin_graph(r, "graph");
  const racecheck_op node = {.site = {"node"}};
  const racecheck_patch patch = {racecheck_record_in_graph(r, graph, &node), &access, 1};
  racecheck_end_graph(r, graph);
  const racecheck_call call = {RACECHECK_REDUCE, "tp", 4, 3, 2, 9, RACECHECK_BF16, RACECHECK_ADD};
  const racecheck_op ops[] = {
      {.site = {"op", "g", "b.c", 4},
       .queue = queue,
       .issuer = thread,
       .accesses = &access,
       .access_count = 1,
       .record_event = event,
       .id = id,
       .layer = {0, true},
       .step = {2},
       .config = "tile",
       .opaque = true},
      {.queue = RACECHECK_NO_QUEUE,
       .wait_event = event,
       .after = &id,
       .after_count = 1,
       .incidental = true},
      {.join = &queue, .join_count = 1},
      {.signal_key = "key", .round = 3},
      {.await_key = "key", .await_count = 2, .await_waiters = 4, .round = 3},
      {.calls = &call, .call_count = 1},
      {.launch = graph, .patches = &patch, .patch_count = 1, .round = 5},
      {.alloc_buffer = x},
      {.free_buffer = y, .release = {&queue, 1, &event, 1, &y, 1, &graph, 1, &id, 1}}};
  for (const racecheck_op& op : ops) racecheck_record(r, &op);
}

void RecordEverything(Recorder& r) {
  r.AddDevice({1, "gpu", "host", "uuid"});
  r.AddLayerPlan({"upload", 5, {{{1, 2}, 3, 4}}});
  r.AddGap("gap");
  const QueueId queue = r.AddQueue("stream", 1);
  const QueueId thread = r.AddThread("worker", {});
  const Frame frames[] = {{"f", "a.c", 3}, {"g", "b.c", 4}};
  const BufferId x = r.AddBuffer({"x", 64, Address{0}, 1, 2, true, {"made", {&frames[0], 1}}});
  const BufferId y = r.AddBuffer({"y", 32, Shared{"ipc", 16}});
  const EventId event = r.NewEvent();
  const OpId id = r.NewOpId();
  const Access access[] = {{Mode::kAtomic,
                            y,
                            8,
                            4,
                            {{2, -8}},
                            true,
                            {Operator::kMax, DataType::kI32, true, 3},
                            5,
                            6,
                            "role",
                            7,
                            9}};
  const GraphId graph = r.BeginGraph("graph");
  const Patch patch[] = {
      {r.RecordInGraph(graph, {.site = {"node", std::source_location()}}), access}};
  r.EndGraph(graph);
  const Call call[] = {
      {CollectiveKind::kReduce, "tp", 4, 3, 2, 9, DataType::kBf16, Operator::kAdd}};
  r.Record({.site = {"op", {&frames[1], 1}},
            .queue = queue,
            .issuer = thread,
            .accesses = access,
            .action = RecordEvent{event},
            .id = id,
            .layer = 0,
            .step = 2,
            .config = "tile",
            .opaque = true});
  r.Record({.queue = kNoQueue, .action = WaitEvent{event}, .after = {&id, 1}, .incidental = true});
  r.Record({.action = Join{{&queue, 1}}});
  r.Record({.action = Signal{"key", 3}});
  r.Record({.action = Await{"key", 3, 2, 4}});
  r.Record({.action = Collective{call}});
  r.Record({.action = Launch{graph, 5, patch}});
  r.Record({.action = Alloc{x}});
  r.Record(
      {.action = Free{y}, .release = {{&queue, 1}, {&event, 1}, {&y, 1}, {&graph, 1}, {&id, 1}}});
}

class CApi : public testing::Test {
 protected:
  racecheck_recorder* New(racecheck_recorder_options options = {.in_memory = true}) {
    options.context = &errors_;
    options.on_error = [](void* errors, const char* message) {
      static_cast<std::vector<std::string>*>(errors)->emplace_back(message);
    };
    return racecheck_recorder_new(&options);
  }

  static std::string BytesOf(racecheck_recorder* recorder) {
    size_t size = 0;
    const void* data = racecheck_recorder_bytes(recorder, &size);
    std::string bytes(static_cast<const char*>(data), size);
    racecheck_recorder_free(recorder);
    return bytes;
  }

  // The verdict's number, and the kinds of the findings.
  static std::string Outcome(const racecheck_report* report) {
    std::string outcome = std::to_string(report->verdict);
    for (size_t i = 0; i < report->finding_count; ++i) {
      outcome.append(" ").append(report->findings[i].kind);
    }
    racecheck_report_free(report);
    return outcome;
  }

  static std::string Outcome(const std::string& bytes, racecheck_check_options options = {}) {
    return Outcome(racecheck_check_bytes(bytes.data(), bytes.size(), &options));
  }

  std::vector<std::string> errors_;
};

TEST_F(CApi, WritesTheSameBytesAsCpp) {
  racecheck_recorder* recorder =
      New({.in_memory = true, .producer = "me", .process = 1, .process_count = 2, .job = "job"});
  RecordEverythingInC(recorder);
  EXPECT_TRUE(racecheck_recorder_finish(recorder));
  std::string expected;
  Recorder twin({.memory = &expected, .producer = "me", .place = JobPlace{1, 2, "job"}});
  RecordEverything(twin);
  ASSERT_TRUE(twin.Finish());
  EXPECT_EQ(BytesOf(recorder), expected);
}

TEST_F(CApi, TakesDigestsLateFromAnyThread) {
  const auto record = [&](bool gives_digests) {
    racecheck_recorder* recorder = New();
    const racecheck_access accesses[] = {
        {.mode = RACECHECK_READ, .size_bytes = 8},
        {.mode = RACECHECK_WRITE, .offset_bytes = 8, .size_bytes = 8, .digest = {5}}};
    const racecheck_op op = {.site = {"scale"}, .accesses = accesses, .access_count = 2};
    const racecheck_pending_id id = racecheck_record_pending(recorder, &op);
    const racecheck_optional digests[] = {{0, true}, {}};
    if (gives_digests) std::thread([&] { racecheck_set_digests(recorder, id, digests, 2); }).join();
    return Trace::FromBytes(BytesOf(recorder));
  };
  EXPECT_EQ(Diff({record(true), record(true)}).verdict, Verdict::kClean);
  // Only a read lacks its digest.
  EXPECT_EQ(Diff({record(true), record(false)}).verdict, Verdict::kIncomplete);

  racecheck_recorder* recorder = New();
  racecheck_set_digests(recorder, 1, nullptr, 1);
  EXPECT_THAT(errors_, ElementsAre(HasSubstr("`digests` is NULL")));
  racecheck_recorder_free(recorder);
}

TEST_F(CApi, RecordsThreadsToAFile) {
  const std::string path = testing::TempDir() + "threads.pb";
  racecheck_recorder* recorder = New({.path = path.c_str()});
  const racecheck_access write = {.mode = RACECHECK_WRITE, .size_bytes = 8};
  const racecheck_op op = {.site = RACECHECK_SITE("store"), .accesses = &write, .access_count = 1};
  const racecheck_queue_id worker = racecheck_add_thread(recorder, "worker");
  std::thread([&] {
    racecheck_bind_thread(recorder, worker);
    EXPECT_EQ(racecheck_this_thread(recorder), worker);
    racecheck_record(recorder, &op);
  }).join();
  racecheck_record(recorder, &op);
  const char* paths[] = {path.c_str()};
  EXPECT_EQ(Outcome(racecheck_check_files(paths, 1, nullptr)), "3 incomplete");
  racecheck_recorder_flush(recorder);
  EXPECT_EQ(Outcome(racecheck_check_files(paths, 1, nullptr)), "1 write-write");
  size_t size = 1;
  EXPECT_EQ(racecheck_recorder_bytes(recorder, &size), nullptr);
  racecheck_recorder_free(recorder);

  const racecheck_report* report = racecheck_check_files(paths, 1, nullptr);
  ASSERT_EQ(report->finding_count, 1);
  ASSERT_EQ(report->findings[0].op_count, 2);
  EXPECT_STREQ(report->findings[0].ops[1].name, "store");
  EXPECT_STREQ(report->findings[0].ops[1].file, __FILE__);
  EXPECT_EQ(report->findings[0].ops[1].line, op.site.line);
  EXPECT_THAT(report->text, HasSubstr(report->findings[0].message));
  EXPECT_THAT(report->json, HasSubstr(report->findings[0].fingerprint));
  racecheck_report_free(report);
}

TEST_F(CApi, MisuseIsReportedOnceAndLeavesTheTraceIncomplete) {
  const racecheck_op fine = {};
  const racecheck_op two_actions = {.record_event = 1, .signal_key = "key"};
  const racecheck_op no_array = {.access_count = 1};
  const racecheck_op wide_layer = {.layer = {uint64_t{1} << 32, true}};
  const racecheck_dimension rows = {2, 8};
  const racecheck_access uncounted_rows = {.mode = RACECHECK_READ, .dimensions = &rows};
  const racecheck_call call = {};
  const racecheck_patch uncounted_patch = {.accesses = &uncounted_rows};
  const racecheck_op uncounted[] = {{.accesses = &uncounted_rows},
                                    {.accesses = &uncounted_rows, .access_count = 1},
                                    {.calls = &call},
                                    {.patches = &uncounted_patch},
                                    {.patches = &uncounted_patch, .patch_count = 1}};
  const std::pair<const racecheck_op*, const char*> cases[] = {
      {&two_actions, "two actions"},
      {&uncounted[0], "`access_count` is 0"},
      {&uncounted[1], "`dimension_count` is 0"},
      {&uncounted[2], "`call_count` is 0"},
      {&uncounted[3], "`patch_count` is 0"},
      {&uncounted[4], "`access_count` is 0"},
      {&no_array, "NULL"},
      {&wide_layer, "32 bits"},
      {nullptr, "NULL"}};
  for (const auto& [op, cause] : cases) {
    errors_.clear();
    racecheck_recorder* recorder = New();
    for (const racecheck_op* next : {&fine, op, op}) racecheck_record(recorder, next);
    EXPECT_FALSE(racecheck_recorder_enabled(recorder));
    EXPECT_FALSE(racecheck_recorder_finish(recorder));
    EXPECT_EQ(Outcome(BytesOf(recorder)), "3 incomplete");
    EXPECT_THAT(errors_, ElementsAre(HasSubstr(cause)));
  }
}

TEST_F(CApi, AnArrayOfIdsMayBeEmpty) {
  const racecheck_op_id none[1] = {};
  const racecheck_op root = {.after = none, .after_count = 0};
  racecheck_recorder* recorder = New();
  racecheck_record(recorder, &root);
  EXPECT_TRUE(racecheck_recorder_finish(recorder));
  racecheck_recorder_free(recorder);
}

TEST_F(CApi, AnAtomicHasItsScope) {
  for (const uint64_t other : {0, 1}) {
    racecheck_recorder* recorder = New();
    for (const uint64_t device : {uint64_t{0}, other}) {
      const racecheck_access add = {.mode = RACECHECK_ATOMIC,
                                    .size_bytes = 4,
                                    .atomic_operator = RACECHECK_ADD,
                                    .atomic_type = RACECHECK_I32,
                                    .atomic_device = {device, true}};
      const racecheck_op op = {
          .queue = racecheck_add_queue(recorder, "stream", 0), .accesses = &add, .access_count = 1};
      racecheck_record(recorder, &op);
    }
    EXPECT_EQ(Outcome(BytesOf(recorder)), other == 0 ? "0" : "1 write-write");
  }
}

TEST_F(CApi, ARecorderThatIsMissingOrCannotWriteDoesNothing) {
  racecheck_recorder* const recorders[] = {New({.path = "no/such/folder.pb"}), nullptr};
  for (racecheck_recorder* recorder : recorders) {
    RecordEverythingInC(recorder);
    EXPECT_FALSE(racecheck_recorder_finish(recorder));
    racecheck_recorder_free(recorder);
  }
  EXPECT_THAT(errors_, ElementsAre(HasSubstr("no/such/folder.pb")));
}

TEST_F(CApi, ChecksWithOptionsAndRefusesBadInput) {
  EXPECT_EQ(Outcome("op { wait: 1 }"), "0 unrecorded-event");
  EXPECT_EQ(Outcome("op { wait: 1 }", {.fail_on_warning = true}), "1 unrecorded-event");
  EXPECT_EQ(Outcome("op {}", {.suppressions = "no/file"}), "2 invalid");
  EXPECT_EQ(Outcome("op {}", {.baseline = "no/file"}), "2 invalid");
  EXPECT_EQ(Outcome("op { access { size: 1 } }"), "2 invalid");
  const char* no_path = nullptr;
  EXPECT_EQ(Outcome(racecheck_check_files(&no_path, 1, nullptr)), "2 invalid");
  EXPECT_EQ(Outcome(racecheck_check_files(nullptr, 0, nullptr)), "2 invalid");
  EXPECT_EQ(Outcome(racecheck_check_bytes(nullptr, 0, nullptr)), "2 invalid");
  racecheck_report_free(nullptr);
}

}  // namespace
}  // namespace racecheck::capture
