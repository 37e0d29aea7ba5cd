// What the recorder writes, as libprotobuf parses it and the trace reader validates it.
#include "capture/recorder/recorder.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <map>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "capture/recorder/launcher.h"
#include "capture/recorder/read_back.h"
#include "trace/trace.pb.h"

namespace racecheck::capture {
namespace {

using ::google::protobuf::Descriptor;
using ::google::protobuf::FieldDescriptor;
using ::google::protobuf::Message;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class RecorderTest : public testing::Test {
 protected:
  // Finishes the trace, which must be whole and valid, and parses it.
  v1::Trace Finish() {
    EXPECT_TRUE(recorder_.Finish());
    const ReadBack read = ReadBytes(bytes_);
    EXPECT_EQ(read.error, "");
    EXPECT_FALSE(read.cut);
    v1::Trace trace;
    EXPECT_TRUE(trace.ParseFromString(bytes_));
    return trace;
  }

  std::string bytes_;
  std::vector<std::string> errors_;
  Recorder recorder_{{.memory = &bytes_,
                      .producer = "test",
                      .place = JobPlace{1, 2, "job"},
                      .on_error = [this](std::string_view line) { errors_.emplace_back(line); }}};
};

void CollectSchema(const Descriptor& type, std::set<std::string>& fields) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (fields.insert(field.full_name()).second && field.message_type() != nullptr) {
      CollectSchema(*field.message_type(), fields);
    }
  }
}

void EraseUsed(const Message& message, std::set<std::string>& fields) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> used;
  reflection.ListFields(message, &used);
  for (const FieldDescriptor* field : used) {
    fields.erase(field->full_name());
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) EraseUsed(reflection.GetMessage(message, field), fields);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i) {
      EraseUsed(reflection.GetRepeatedMessage(message, field, i), fields);
    }
  }
}

void RecordEverything(Recorder& recorder) {
  const Frame stack[] = {{"inner", "a.cc", 3}, {"outer", "b.cc", 4}};
  const Site site("site", stack);
  recorder.AddDevice({.number = 2, .name = "H100", .host = "node", .uuid = "u"});
  recorder.AddLayerPlan({"upload", 4, {{{0, 2}, 0, 1}, {{}, 1, 4}, {}}});
  recorder.AddGap("why");
  const QueueId stream = recorder.AddQueue("stream", 0);
  const BufferId x = recorder.AddBuffer({.name = "x",
                                         .size_bytes = 4096,
                                         .place = Address{0},
                                         .device = 0,
                                         .layer = 0,
                                         .uninitialized = true,
                                         .site = site});
  recorder.AddBuffer({.place = Shared{"ipc", 8}});
  const Access accesses[] = {{.mode = Mode::kAtomic,
                              .buffer = x,
                              .offset_bytes = 512,
                              .size_bytes = 4,
                              .dimensions = {{2, -128}, {3, 0}},
                              .approximate = true,
                              .atomic = {Operator::kAvg, DataType::kF8E5M2, true, 3},
                              .tag = 7,
                              .digest = 0,
                              .role = "query",
                              .request = 9,
                              .position = 0},
                             {.mode = Mode::kReadWrite, .offset_bytes = UINT64_MAX}};
  const GraphId graph = recorder.BeginGraph("graph");
  const OpId node = recorder.RecordInGraph(graph, {.site = site, .queue = stream});
  recorder.RecordInGraph(graph, {.after = {&node, 1}});
  recorder.EndGraph(graph);

  const OpId id = recorder.NewOpId();
  const EventId event = recorder.NewEvent();
  const Call calls[] = {
      {CollectiveKind::kRecv, "world", 4, 1, 3, 5, DataType::kF16, Operator::kAdd}};
  const Patch patches[] = {{node, {&accesses[1], 1}}};
  recorder.Record({.queue = stream, .action = Alloc{x}, .id = id});
  recorder.Record({.site = site,
                   .queue = kNoQueue,
                   .accesses = accesses,
                   .after = {&id, 1},
                   .layer = 0,
                   .step = 0,
                   .config = "split=2",
                   .opaque = true});
  recorder.Record({.action = RecordEvent{event}});
  recorder.Record({.action = WaitEvent{event}, .incidental = true});
  recorder.Record({.action = Join{{&stream, 1}}});
  recorder.Record({.action = Join{}});
  recorder.Record({.action = Signal{"flag", 5}});
  recorder.Record({.action = Signal{}});
  recorder.Record({.action = Await{.key = "flag", .round = 5, .count = 2, .waiters = 3}});
  recorder.Record({.action = Collective{calls}});
  recorder.Record({.action = Launch{graph, 6, patches}});
  recorder.Record(
      {.action = Free{x}, .release = {{&stream, 1}, {&event, 1}, {&x, 1}, {&graph, 1}, {&id, 1}}});
}

constexpr char kEverything[] = R"pb(
  header {
    version: 2
    producer: "test"
    process: 1
    process_count: 2
    streamed: true
    job: "job"
    rooted: true
  }
  device { number: 2 name: "H100" host: "node" uuid: "u" }
  layer_plan {
    source: "upload"
    layer_count: 4
    stage {
      device: [ 0, 2 ]
      end: 1
    }
    stage { begin: 1 end: 4 }
    stage {}
  }
  gap { reason: "why" }
  queue { id: 1 name: "main" }
  queue { id: 2 name: "stream" device: 0 }
  site {
    id: 1
    name: "site"
    frame { function: "inner" file: "a.cc" line: 3 }
    frame { function: "outer" file: "b.cc" line: 4 }
  }
  buffer { id: 1 name: "x" size: 4096 address: 0 device: 0 layer: 0 uninitialized: true site: 1 }
  buffer {
    id: 2
    shared { key: "ipc" offset: 8 }
  }
  graph {
    id: 1
    name: "graph"
    op { id: 1 site: 1 }
    op { id: 2 after: 1 }
  }
  op { id: 1 queue: 2 issuer: 1 alloc: 1 }
  op {
    issuer: 1
    after: 1
    site: 1
    layer: 0
    step: 0
    config: "split=2"
    opaque: true
    access {
      mode: ATOMIC
      buffer: 1
      offset: 512
      size: 4
      count: [ 2, 3 ]
      stride: [ -128, 0 ]
      approximate: true
      atomic { op: AVG type: F8_E5M2 returns: true addends: 3 }
      tag: 7
      digest: 0
      role: "query"
      request: 9
      position: 0
    }
    access { mode: READ_WRITE offset: 18446744073709551615 }
  }
  op { queue: 1 record: 1 }
  op { queue: 1 wait: 1 incidental: true }
  op {
    queue: 1
    join { queue: 2 }
  }
  op {
    queue: 1
    join {}
  }
  op { queue: 1 signal: "flag" round: 5 }
  op { queue: 1 signal: "" }
  op {
    queue: 1
    await { key: "flag" count: 2 waiters: 3 }
    round: 5
  }
  op {
    queue: 1
    collective {
      call {
        kind: RECV
        communicator: "world"
        ranks: 4
        rank: 1
        peer: 3
        count: 5
        type: F16
        reduce: ADD
      }
    }
  }
  op {
    queue: 1
    launch: 1
    round: 6
    patch {
      op: 1
      access { mode: READ_WRITE offset: 18446744073709551615 }
    }
  }
  op {
    queue: 1
    free: 1
    release { queue: 2 event: 1 buffer: 1 graph: 1 op: 1 }
  }
  footer { op_count: 12 }
)pb";

TEST_F(RecorderTest, WritesEveryFieldOfTheSchema) {
  RecordEverything(recorder_);
  v1::Trace trace = Finish();

  std::set<std::string> unused;
  CollectSchema(*v1::Trace::descriptor(), unused);
  EraseUsed(trace, unused);
  std::erase_if(unused, [](const std::string& field) {  // These are for the importers.
    return field.starts_with("racecheck.v1.Terms.") || field == "racecheck.v1.Site.terms" ||
           field.starts_with("racecheck.v1.Buffer.unit");
  });
  // These are for `racecheck run`, and the C API's test writes Atomic.device.
  std::erase_if(unused, [](const std::string& field) {
    return field.starts_with("racecheck.v1.Hazard.") || field.starts_with("racecheck.v1.Effect.") ||
           field.starts_with("racecheck.v1.Value.");
  });
  for (const char* field :
       {"Atomic.device", "Op.observed", "Site.host_access", "Header.amended", "Trace.note",
        "Note.text", "Trace.amendment", "Amendment.header", "Amendment.queue", "Amendment.site",
        "Amendment.buffer", "Amendment.index", "Buffer.shape", "Site.test", "Trace.hazard",
        "Op.part_of", "Op.part", "Op.effect", "LayerPlan.inferred"}) {
    unused.erase(std::string("racecheck.v1.") + field);
  }
  EXPECT_THAT(unused, ElementsAre("racecheck.v1.Op.name"));  // A site says the same.

  v1::Trace expected;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(kEverything, &expected));
  trace.mutable_footer()->clear_checksum();  // The reader has verified it.
  EXPECT_EQ(trace.DebugString(), expected.DebugString());
}

TEST_F(RecorderTest, IsReadableAndIncompleteWhenCutAtAnyByte) {
  RecordEverything(recorder_);
  Finish();
  for (size_t size = 1; size < bytes_.size(); ++size) {
    const ReadBack read = ReadBytes(bytes_.substr(0, size));
    ASSERT_EQ(read.error, "") << size;
    ASSERT_TRUE(read.cut) << size;
  }
}

TEST_F(RecorderTest, SitesHoldTheCallersLineAndAreDeclaredOnce) {
  const uint32_t line = std::source_location::current().line();
  for (const char* name : {"a", "b", "a"}) recorder_.Record({.site = name});
  recorder_.Record({.site = "a"});

  const v1::Trace trace = Finish();
  std::vector<uint32_t> sites;
  for (const v1::Op& op : trace.op()) sites.push_back(op.site());
  EXPECT_THAT(sites, ElementsAre(1, 2, 1, 3));
  ASSERT_EQ(trace.site_size(), 3);
  EXPECT_THAT(trace.site(0).frame(0).file(), testing::EndsWith("recorder_test.cc"));
  EXPECT_EQ(trace.site(0).frame(0).line(), line + 1);
  EXPECT_EQ(trace.site(2).frame(0).line(), line + 2);
}

TEST_F(RecorderTest, WritesFieldsOfEveryLength) {
  const std::vector<size_t> sizes = {126, 127, 128, 129, 16'383, 16'384, 3'000'000};
  for (const size_t size : sizes) {
    const std::string role(size, 'r');
    const Access access{.mode = Mode::kRead, .role = role};
    recorder_.Record({.accesses = {&access, 1}});
  }
  const v1::Trace trace = Finish();
  std::vector<size_t> found;
  for (const v1::Op& op : trace.op()) found.push_back(op.access(0).role().size());
  EXPECT_EQ(found, sizes);
}

TEST_F(RecorderTest, EscapesBytesThatAreNotUtf8) {
  const std::pair<std::string, std::string> cases[] = {
      {"é€\U0010FFFF", "é€\U0010FFFF"},
      {"caf\xe9!", "caf\\xe9!"},                     // Latin-1.
      {"\xc0\x80", "\\xc0\\x80"},                    // Overlong.
      {"\xe0\x9f\xbf", "\\xe0\\x9f\\xbf"},           // Overlong.
      {"\xf0\x8f\xbf\xbf", "\\xf0\\x8f\\xbf\\xbf"},  // Overlong.
      {"\xed\xa0\x80", "\\xed\\xa0\\x80"},           // A surrogate.
      {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"},  // Past U+10FFFF.
      {"\xe2\x82", "\\xe2\\x82"},                    // Cut short.
  };
  for (const auto& [given, _] : cases) recorder_.Record({.action = Signal{given}});
  const v1::Trace trace = Finish();
  ASSERT_EQ(trace.op_size(), std::ssize(cases));
  for (int i = 0; i < trace.op_size(); ++i) EXPECT_EQ(trace.op(i).signal(), cases[i].second);
}

TEST_F(RecorderTest, KeepsEachThreadsOpsInOrderUnderItsOwnIssuer) {
  constexpr uint64_t kSteps = 2000;
  const QueueId stream = recorder_.AddQueue("stream", 0);
  std::vector<std::thread> threads(4);
  for (std::thread& thread : threads) {
    thread = std::thread([&, queue = recorder_.AddThread("worker")] {
      recorder_.BindThread(queue);
      for (uint64_t step = 0; step < kSteps; ++step) {
        recorder_.Record({.site = "work", .queue = stream, .step = step});
      }
    });
  }
  for (std::thread& thread : threads) thread.join();

  const v1::Trace trace = Finish();
  std::map<uint32_t, uint64_t> steps;
  for (const v1::Op& op : trace.op()) {
    if (op.has_join()) {
      EXPECT_THAT(op.join().queue(), ElementsAre(1));
    } else {
      ASSERT_EQ(op.step(), steps[op.issuer()]++);
    }
  }
  EXPECT_EQ(steps, (decltype(steps){{3, kSteps}, {4, kSteps}, {5, kSteps}, {6, kSteps}}));
  EXPECT_THAT(trace.gap(), IsEmpty());
}

TEST_F(RecorderTest, GivesEachUnboundThreadAQueueAndAGap) {
  // One after the other, so that both are likely to get the same std::thread::id.
  for (int i = 0; i < 2; ++i) std::thread([&] { recorder_.Record({.site = "stray"}); }).join();
  const v1::Trace trace = Finish();
  EXPECT_EQ(trace.queue_size(), 3);
  ASSERT_EQ(trace.gap_size(), 2);
  EXPECT_THAT(trace.gap(0).reason(), HasSubstr("without BindThread"));
}

TEST_F(RecorderTest, NeverNamesAThreadsQueueAfterItsRelease) {
  const QueueId thread = recorder_.AddThread("worker");
  std::thread([&] {
    recorder_.BindThread(thread);
    recorder_.Record({.release = {.queues = {&thread, 1}}});
    recorder_.Record({.site = "late"});
  }).join();
  EXPECT_EQ(Finish().gap_size(), 1);
}

TEST_F(RecorderTest, ReportsMisuseOnceAndLeavesTheTraceIncomplete) {
  recorder_.Record({.site = "before"});
  recorder_.BindThread(recorder_.AddQueue("stream", 0));
  recorder_.EndGraph(GraphId{9});
  recorder_.Record({.site = "after"});
  EXPECT_FALSE(recorder_.Finish());
  EXPECT_THAT(errors_, ElementsAre("trace in memory: BindThread was given no host queue"));
  EXPECT_EQ(ReadBytes(bytes_), (ReadBack{.ops = 1, .cut = true}));
}

TEST_F(RecorderTest, FlushesAtEveryKindOfHostWait) {
  const QueueId stream = recorder_.AddQueue("stream", 0);
  const GraphId graph = recorder_.BeginGraph("empty");
  recorder_.EndGraph(graph);
  const OpId id = recorder_.NewOpId();
  const Call call{.communicator = "world", .ranks = 1};
  const Op waits[] = {{.action = WaitEvent{recorder_.NewEvent()}},
                      {.action = Join{{&stream, 1}}},
                      {.action = Await{"flag"}},
                      {.action = Collective{{&call, 1}}},
                      {.action = Launch{graph}},
                      {.after = {&id, 1}}};
  uint64_t ops = 0;
  for (const Op& wait : waits) {
    Op on_stream = wait;
    on_stream.queue = stream;
    recorder_.Record(on_stream);
    EXPECT_EQ(ReadBytes(bytes_), (ReadBack{.ops = ops, .cut = true}));
    recorder_.Record(wait);
    ops += 2;
    EXPECT_EQ(ReadBytes(bytes_), (ReadBack{.ops = ops, .cut = true}));
  }
}

TEST_F(RecorderTest, WritesNothingAfterTheFooter) {
  Finish();
  const std::string finished = bytes_;
  recorder_.Record({.action = Join{}});
  recorder_.Flush();
  EXPECT_TRUE(recorder_.Finish());
  EXPECT_EQ(bytes_, finished);
}

TEST(LauncherTest, FindsTheInnermostLauncher) {
  using Variables = std::map<std::string, std::string>;
  const auto with = [](Variables outer, Variables inner) {
    inner.merge(outer);
    return inner;
  };
  const Variables sbatch = {{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "77"}};
  const Variables srun =
      with(sbatch, {{"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"SLURM_STEP_ID", "3"}});
  const Variables torch = {{"RANK", "5"}, {"WORLD_SIZE", "8"}};
  const Variables pmix = {{"PMIX_RANK", "6"}, {"PMIX_NAMESPACE", "ns"}};
  const Variables open_mpi =
      with(pmix, {{"OMPI_COMM_WORLD_RANK", "6"}, {"OMPI_COMM_WORLD_SIZE", "7"}});
  const std::pair<Variables, std::string> cases[] = {
      {{}, "0/0 "},
      {sbatch, "0/0 "},
      {srun, "1/2 77.3"},
      {with(srun, {{"PMIX_RANK", "1"}, {"PMIX_NAMESPACE", "slurm.pmix.77.3"}}), "1/2 77.3"},
      {with(srun, pmix), "6/0 ns"},
      {with(srun, open_mpi), "6/7 ns"},
      {with(srun, {{"PMI_RANK", "2"}, {"PMI_SIZE", "4"}}), "2/4 "},
      {with(with(srun, torch), {{"TORCHELASTIC_RUN_ID", "run"}}), "5/8 run"},
      {with(torch, {{"TORCHELASTIC_RUN_ID", "none"}}), "5/8 "},
      {with(torch, open_mpi), "6/7 ns"},
      {torch, "5/8 "},
      {with(torch, {{"RANK", "-1"}}), "0/0 "},
      {with(torch, {{"RANK", "8"}}), "0/0 "},
      {with(torch, {{"RANK", "5th"}}), "0/0 "},
  };
  for (auto [variables, expected] : cases) {
    const JobPlace place = PlaceFromLauncher(
        [&set = variables](const char* name) -> std::string_view { return set[name]; });
    EXPECT_EQ(
        std::to_string(place.process) + "/" + std::to_string(place.process_count) + " " + place.job,
        expected);
  }
}

TEST(LauncherTest, ExpandsPaths) {
  EXPECT_EQ(ExpandPath("job/%r-%p.100%%r", 123, 4), "job/4-123.100%r");
  EXPECT_EQ(ExpandPath("job/%h", 123, 4), std::nullopt);
  EXPECT_EQ(ExpandPath("100%", 123, 4), std::nullopt);
}

}  // namespace
}  // namespace racecheck::capture
