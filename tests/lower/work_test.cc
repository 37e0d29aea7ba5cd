// The rules for graphs, early launches and libraries. A case's name starts with the rules that it
// shows, as docs/capture.md numbers them.
#include "capture/log/gemm.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

using Call = log::Collective;
using Value = log::StreamValue;

constexpr const char* kRace = "read-write";
constexpr bool kIncidental = true;
constexpr log::Launch kProgrammatic = {.flags = log::Launch::kProgrammatic};

void RunOnce(Process& p, Handle graph) { p.Run(p.Stream(), p.Instantiate(graph)); }

std::vector<Handle> StreamOnEach(Process& p, uint16_t devices) {
  std::vector<Handle> streams;
  for (p.device = 0; p.device < devices; ++p.device) streams.push_back(p.Stream());
  p.device = 0;
  return streams;
}

void Multiply(Process& p, const log::Gemm& gemm) {
  const auto operands = log::Operands(gemm);
  p.Log(log::LibraryCall{To(p.Stream())}, Bytes(std::vector(operands.begin(), operands.end())),
        "gemm");
}

log::GemmMatrix Matrix(uint64_t address, int64_t leading = 16) {
  return {reinterpret_cast<const void*>(address), 4, leading};
}

void Upload(Process& p, uint64_t to, const std::vector<uint64_t>& words) {
  p.Log(log::Copy{To(kLegacy), {to}, {kPageable}, words.size() * 8}, Bytes(words));
  p.SyncDevice();
}

// clang-format off
TEST(Lowering, Graphs) {
  Expect(std::vector<Twins>{
      {"G1 captured work runs only when launched", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream();
         const uint64_t x = p.Malloc();
         p.BeginCapture(a);
         p.Write(a, x);
         const Handle graph = p.EndCapture(a);
         if (!mended) RunOnce(p, graph);
         p.Read(p.Stream(), x);
       }},
      {"G2 a capture forks and joins", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), b = p.Stream();
         const uint64_t x = p.Malloc();
         p.BeginCapture(a);
         p.Read(a, x);
         p.Order(a, b);
         p.Write(b, x);
         if (mended) p.Order(b, a);
         p.Read(a, x);
         p.Order(b, a);
         RunOnce(p, p.EndCapture(a));
       }},
      {"G4 dependencies can be replaced", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream();
         const uint64_t x = p.Malloc();
         p.BeginCapture(a);
         const Handle writer = p.Write({a, p.NewHandle(), To::kStream}, x);
         p.Log(log::Capture{a, 0, log::Capture::kSetDependencies});
         if (mended) p.Log(log::Capture{a, 0, log::Capture::kAddDependencies}, Bytes<Handle>({writer}));
         p.Read(a, x);
         RunOnce(p, p.EndCapture(a));
       }},
      {"G5 only edges order nodes, a child graph's too", kRace, [](Program& p, bool mended) {
         const Handle graph = p.Graph(), child = p.Graph();
         const uint64_t x = p.Malloc();
         const Handle reader = p.Read(p.Node(graph), x);
         p.Write(p.Node(child), x);
         const To holder = p.Node(graph);
         p.Log(log::GraphLaunch{holder, child});
         p.Edge(holder.node, reader);
         if (!mended) p.Log(log::GraphEdge{.from = holder.node, .to = reader, .removed = 1});
         RunOnce(p, graph);
       }},
      {"G6 launches of one exec are ordered, those of two are not", "write-write", [](Program& p, bool mended) {
         const Handle graph = p.Graph();
         p.Write(p.Node(graph), p.Malloc());
         const Handle exec = p.Instantiate(graph);
         p.Run(p.Stream(), exec);
         p.Run(p.Stream(), mended ? exec : p.Instantiate(graph));
       }},
      {"G7 memory is looked up at each launch", "use-after-free", [](Program& p, bool mended) {
         const Handle graph = p.Graph();
         const uint64_t x = p.Malloc();
         p.Write(p.Node(graph), x);
         const Handle exec = p.Instantiate(graph);
         p.Run(kLegacy, exec);
         p.SyncDevice();
         p.Log(log::Free{x});
         if (mended) p.Log(log::Allocate{x, kSize});
         p.Run(kLegacy, exec);
       }},
      {"G8 an update of an exec's node counts, one of its graph's does not", kRace, [](Program& p, bool mended) {
         const Handle graph = p.Graph();
         const uint64_t x = p.Malloc();
         const Handle node = p.Write(p.Node(graph), x), exec = p.Instantiate(graph);
         p.Run(kLegacy, exec);
         p.SyncDevice();
         p.Write({exec, node, mended ? To::kSetExecNode : To::kSetNode}, p.Malloc());
         p.Run(kLegacy, exec);
         p.Read(p.Stream(), x);
       }},
      {"G8 a disabled node keeps its edges", kRace, [](Program& p, bool mended) {
         const Handle graph = p.Graph();
         const uint64_t x = p.Malloc(), y = p.Malloc();
         const Handle middle = p.Write(p.Node(graph), y);
         p.Edge(p.Write(p.Node(graph), x), middle);
         p.Edge(middle, p.Read(p.Node(graph), x));
         p.Read(p.Node(graph), y);
         const Handle exec = p.Instantiate(graph);
         if (mended) p.Log(log::Graph{exec, 0, middle, log::Graph::kDisableNode});
         p.Run(kLegacy, exec);
       }},
      {"G9 an exec takes the parameters of another graph", kRace, [](Program& p, bool mended) {
         const Handle graph = p.Graph(), clone = p.NewHandle(), copy = p.NewHandle();
         const uint64_t x = p.Malloc();
         const Handle node = p.Write(p.Node(graph), x), exec = p.Instantiate(graph);
         p.Log(log::Graph{clone, graph, 0, log::Graph::kClone});
         p.Log(log::Graph{clone, node, copy, log::Graph::kNameNode});
         p.Write({0, copy, To::kSetNode}, p.Malloc());
         p.Log(log::Graph{exec, mended ? clone : graph, 0, log::Graph::kUpdate});
         p.Run(kLegacy, exec);
         p.Read(p.Stream(), x);
       }},
      {"G10 event nodes link a graph with other work", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), b = p.Stream(), before = p.Event(), after = p.Event();
         const uint64_t x = p.Malloc();
         p.BeginCapture(a);
         p.Log(log::EventWait{To(a), before, 1});
         p.Write(a, x);
         p.Log(log::EventRecord{To(a), after, 1});
         const Handle graph = p.EndCapture(a);
         p.Read(b, x);
         p.Record(b, before);
         RunOnce(p, graph);
         if (mended) p.Wait(b, after);
         p.Read(b, x);
       }},
      {"G11 memory nodes, at every launch", "use-after-free", [](Program& p, bool mended) {
         const Handle graph = p.Graph();
         const To allocation = p.Node(graph), free = p.Node(graph);
         const uint64_t x = p.MallocAsync(allocation);
         const Handle use = p.Write(p.Node(graph), x);
         p.Log(log::FreeAsync{free, x});
         p.Edge(allocation.node, use);
         p.Edge(mended ? use : allocation.node, free.node);
         const Handle exec = p.Instantiate(graph);
         for (int i = 0; i < 3; ++i) p.Run(kLegacy, exec);
       }},
      {"G11 what a launch leaves is freed by the next", "use-after-free", [](Program& p, bool mended) {
         const Handle graph = p.Graph(), a = p.Stream(), b = p.Stream();
         const uint64_t x = p.MallocAsync(p.Node(graph));
         const Handle exec = p.Instantiate(graph, log::Graph::kAutoFree);
         p.Run(a, exec);
         p.Order(a, b);
         p.Write(b, x);
         if (mended) p.Order(b, a);
         p.Run(a, exec);
       }},
      {"G12 every body is checked, but not against another", kRace, [](Program& p, bool mended) {
         const Handle graph = p.Graph(), yes = p.NewHandle(), no = p.NewHandle();
         const uint64_t x = p.Malloc();
         p.Log(log::Conditional{p.Node(graph)}, Bytes<Handle>({yes, no}));
         p.Write(p.Node(yes), x);
         p.Write(p.Node(no), x);
         if (!mended) p.Read(p.Node(no), x);
         RunOnce(p, graph);
       }},
      {"G13 a launch from the device is not covered", "incomplete", [](Program& p, bool mended) {
         p.Run(kLegacy, p.Instantiate(p.Graph(), mended ? 0U : log::Graph::kDeviceLaunch));
       }},
  });
}

TEST(Lowering, EarlyLaunches) {
  Expect(std::vector<Twins>{
      {"P1 P2 P3 only what follows the dependency wait is ordered", kRace, [](Program& p, bool mended) {
         const uint64_t x = p.Malloc();
         p.Launch(kLegacy, kTriggerThenStore, x);
         p.Launch(kLegacy, mended ? kWaitThenLoad : kLoadThenWait, x, kProgrammatic);
       }},
      {"P1 it overlaps one kernel, and no copy", kRace, [](Program& p, bool mended) {
         const uint64_t x = p.Malloc(), y = p.Malloc();
         p.Launch(kLegacy, kStore, x);
         if (mended) p.Launch(kLegacy, kStore, y);
         p.Launch(kLegacy, kLoadThenWait, x, kProgrammatic);
         p.Memset(y);
         p.Launch(kLegacy, kLoadThenWait, y, kProgrammatic);
       }},
      {"P3 P4 or two, if the middle one triggers before it waits", kRace, [](Program& p, bool mended) {
         const uint64_t x = p.Malloc();
         p.Launch(kLegacy, kStore, x);
         p.Launch(kLegacy, mended ? kWaitThenTrigger : kTriggerThenWait, x, kProgrammatic);
         p.Launch(kLegacy, kLoadThenWait, x, kProgrammatic);
       }},
      {"P5 in a capture", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream();
         const uint64_t x = p.Malloc();
         p.BeginCapture(a);
         p.Launch(a, kStore, x);
         p.Launch(a, mended ? kWaitThenLoad : kLoadThenWait, x, kProgrammatic);
         RunOnce(p, p.EndCapture(a));
       }},
      {"P5 through an event", kRace, [](Program& p, bool mended) {
         const Handle b = p.Stream(), event = p.Event();
         const uint64_t x = p.Malloc();
         p.Launch(p.Stream(), kStore, x, {.programmatic_event = event});
         p.Wait(b, event);
         p.Launch(b, mended ? kWaitThenLoad : kLoadThenWait, x);
       }},
      {"P6 a launch-completion event follows only earlier work", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), b = p.Stream(), event = p.Event();
         const uint64_t x = p.Malloc(), y = p.Malloc();
         p.Write(a, x);
         p.Launch(a, kStore, y, {.launch_completion_event = event});
         p.Wait(b, event);
         p.Launch(b, kWaitThenLoad, mended ? x : y);
       }},
      {"P6 and so does such a port", kRace, [](Program& p, bool mended) {
         const Handle graph = p.Graph();
         const uint64_t x = p.Malloc();
         const Handle first = p.Launch(p.Node(graph), kStore, x);
         p.Edge(first, p.Launch(p.Node(graph), kWaitThenLoad, x),
                mended ? log::GraphEdge::kProgrammatic : log::GraphEdge::kLaunchCompletion);
         RunOnce(p, graph);
       }},
  });
}

TEST(Lowering, StreamValues) {
  Expect(std::vector<Twins>{
      {"W1 W2 W4 a wait follows the first write that satisfies it", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), b = p.Stream();
         const uint64_t x = p.Malloc(), flag = p.Malloc();
         p.Log(Value{To(a), flag, UINT32_MAX});
         p.Write(a, x);
         p.Log(Value{To(a), flag, 0});  // The counter wraps.
         p.Log(Value{To(b), flag, mended ? 0 : UINT32_MAX, Value::kWaitAtLeast});
         p.Read(b, x);
       }},
      {"W3 that write may be enqueued later", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), b = p.Stream();
         const uint64_t x = p.Malloc(), flag = p.Malloc();
         p.Log(Value{To(b), flag, 2, Value::kWaitEqual});
         p.Read(b, x);
         p.Log(Value{To(a), flag, mended ? 1U : 2U});
         p.Write(a, x);
         p.Log(Value{To(a), flag, 2});
       }},
      {"W3 or be nowhere", "incomplete", [](Program& p, bool mended) {
         const uint64_t flag = p.Malloc();
         p.Memset(flag);
         p.Log(Value{To(kLegacy), flag, mended ? 0U : 1U, Value::kWaitAtLeast});
       }},
  });
  Expect(std::vector<Case>{
      {"W3 another stream's write could satisfy it too", "clean", [](Program& p) {
         const Handle a = p.Stream(), b = p.Stream();
         const uint64_t x = p.Malloc(), flag = p.Malloc();
         p.Write(a, x);
         p.Log(Value{To(a), flag, 1});
         p.Log(Value{To(p.Stream()), flag, 1});
         p.Log(Value{To(b), flag, 1, Value::kWaitAnd});
         p.Read(b, x);
       }, kRace},
      {"W2 a wait ahead of its own write", "deadlock incomplete", [](Program& p) {
         const uint64_t flag = p.Malloc();
         p.Log(Value{To(kLegacy), flag, 1, Value::kWaitEqual});
         p.Log(Value{To(kLegacy), flag, 1});
       }},
  });
}

TEST(Lowering, CollectivesOrderRanksAsTheirDataFlows) {
  for (uint32_t number = Call::kAllReduce; number <= Call::kSend; ++number) {
    const auto kind = static_cast<Call::Kind>(number);
    for (const int writer : {0, 1}) {  // Rank 0 is the root or the sender.
      Program p;
      const auto streams = StreamOnEach(p, 2);
      const auto ranks = p.Communicators(2);
      const uint64_t x = p.Malloc();
      p.Write(streams[writer], x);
      p.Call(streams[0], ranks[0], kind, p.Malloc(), p.Malloc(), kind == Call::kSend ? 1 : 0);
      p.Call(streams[1], ranks[1], kind == Call::kSend ? Call::kReceive : kind, p.Malloc(), p.Malloc());
      p.Read(streams[1 - writer], x);
      const bool to_root = kind == Call::kReduce || kind == Call::kGather;
      const bool flows = kind <= Call::kAllToAll || writer == (to_root ? 1 : 0);
      EXPECT_EQ(p.Check().summary, flows ? "clean" : kRace) << kind << " from " << writer;
    }
  }
}

TEST(Lowering, Collectives) {
  Expect(std::vector<Twins>{
      {"N1 an all-gather fills a share for each rank, later", kRace, [](Program& p, bool mended) {
         const auto streams = StreamOnEach(p, 2);
         const auto ranks = p.Communicators(2);
         const uint64_t x = p.Malloc();
         p.Call(streams[0], ranks[0], Call::kAllGather, x, x);
         p.Call(streams[1], ranks[1], Call::kAllGather, p.Malloc(), p.Malloc());
         p.Read(p.Stream(), x, 16);  // In place, its own share is only read.
         p.Read(p.Stream(), x + (mended ? 32 : 31), 1);
       }},
      {"N2 a group is enqueued at its outermost end", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), b = p.Stream();
         const uint64_t x = p.Malloc();
         p.Log(log::Group{});
         p.Log(log::Group{});
         p.Call(a, p.Communicators(1)[0], Call::kAllReduce, x, x);
         p.Log(log::Group{1});
         if (!mended) p.Order(a, b);
         p.Log(log::Group{1});
         if (mended) p.Order(a, b);
         p.Read(b, x);
       }},
      {"N4 N6 a group joins the streams of one communicator", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), b = p.Stream(), one = p.Communicators(1)[0];
         const uint64_t x = p.Malloc(), y = p.Malloc(), z = p.Malloc();
         p.Write(b, x);
         p.Log(log::Group{});
         p.Call(a, one, Call::kAllReduce, x, y);
         p.Call(b, mended ? one : p.Communicators(1)[0], Call::kAllReduce, z, z);
         p.Log(log::Group{1});
         p.Read(b, y);
       }},
      {"N5 N6 one communicator's calls take turns", "write-write", [](Program& p, bool mended) {
         const auto first = p.Communicators(2), second = mended ? first : p.Communicators(2);
         const uint64_t x = p.Malloc();
         for (const auto& ranks : {first, second}) {
           const auto streams = StreamOnEach(p, 2);
           p.Call(streams[0], ranks[0], Call::kAllReduce, p.Malloc(), x);
           p.Call(streams[1], ranks[1], Call::kAllReduce, p.Malloc(), p.Malloc());
         }
       }, kIncidental},
      {"N7 an exchange must be grouped", "deadlock incomplete", [](Program& p, bool mended) {
         const auto streams = StreamOnEach(p, 2);
         const auto ranks = p.Communicators(2);
         if (mended) p.Log(log::Group{});
         for (const uint32_t r : {0, 1}) {
           p.Call(streams[r], ranks[r], Call::kSend, p.Malloc(), 0, 1 - r);
           p.Call(streams[r], ranks[r], Call::kReceive, 0, p.Malloc(), 1 - r);
         }
         if (mended) p.Log(log::Group{1});
       }},
      {"N7 ranks in two processes must agree", "collective-mismatch", [](Program& p, bool mended) {
         uint32_t rank = 0;
         for (Process* process : {static_cast<Process*>(&p), &p.Child()}) {
           process->Log(log::Communicator{.handle = 8, .ranks = 2, .rank = rank}, "id");
           process->Log(log::Communicator{9, 8, log::Communicator::kSplit, 2, rank});
           const uint64_t x = process->Malloc();
           process->Call(kLegacy, 9, Call::kAllReduce, x, x, 0, mended ? 16 : 16 + rank);
           ++rank;
         }
       }},
      {"N8 an empty collective is no barrier", kRace, [](Program& p, bool mended) {
         const auto streams = StreamOnEach(p, 2);
         const auto ranks = p.Communicators(2);
         const uint64_t x = p.Malloc();
         p.Write(streams[0], x);
         for (const int r : {0, 1}) p.Call(streams[r], ranks[r], Call::kAllReduce, p.Malloc(), p.Malloc(), 0, mended);
         p.Read(streams[1], x);
       }},
      {"N10 a non-blocking communicator enqueues once it is ready", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream(), one = p.Communicators(1, true)[0];
         const uint64_t x = p.Malloc();
         p.Call(a, one, Call::kAllReduce, x, x);
         if (!mended) p.Sync(a);
         p.Log(log::Communicator{.handle = one, .what = log::Communicator::kReady});
         if (mended) p.Sync(a);
         p.Read(p.Stream(), x);
       }},
  });
}

TEST(Lowering, Blas) {
  Expect(std::vector<Twins>{
      {"B1 B6 columns are strided by the leading dimension", kRace, [](Program& p, bool mended) {
         const uint64_t c = p.Malloc();
         Multiply(p, {8, 8, 8, Matrix(p.Malloc()), Matrix(p.Malloc()), Matrix(c)});
         p.Read(p.Stream(), c + (mended ? 32 : 31), 32);
       }},
      {"B2 a user's workspace is written by every call", "write-write", [](Program& p, bool mended) {
         const uint64_t workspace = p.Malloc();
         p.Log(log::LibraryCall{To(p.Stream()), 7, workspace, kSize});
         p.Log(log::LibraryCall{To(p.Stream()), 7, mended ? 0 : workspace, kSize});
       }},
      {"B5 a result for the host is waited for", kRace, [](Program& p, bool mended) {
         const uint64_t x = p.Malloc();
         p.Write(kLegacy, x);
         p.Log(log::LibraryCall{.target = To(kLegacy), .flags = mended ? log::LibraryCall::kHostResult : 0U});
         p.Read(p.Stream(), x);
       }},
      {"B6 a table of pointers is followed", kRace, [](Program& p, bool mended) {
         const uint64_t table = p.Malloc(), in = p.Malloc(), c = p.Malloc();
         Upload(p, table, {in, in, p.Malloc(), c});
         Multiply(p, {.m = 4, .n = 4, .k = 4, .a = Matrix(table), .b = Matrix(table),
                      .c = Matrix(table + 16), .batch = 2, .tables = true});
         p.Read(p.Stream(), mended ? in : c);
       }},
      {"B6 unless the device has written it since", "unchecked? incomplete", [](Program& p, bool mended) {
         const uint64_t table = p.Malloc();
         Upload(p, table, {p.Malloc(), p.Malloc()});
         p.Write(kLegacy, table + (mended ? 16 : 15), 1);
         p.SyncDevice();
         Multiply(p, {.m = 4, .n = 4, .k = 4, .a = Matrix(table), .b = Matrix(table),
                      .c = Matrix(table + 8), .tables = true});
         p.Read(p.Stream(), p.Malloc());
       }},
  });
}

TEST(Lowering, Annotations) {
  Expect(std::vector<Twins>{
      {"the profiler's window", kRace, [](Program& p, bool mended) {
         const uint64_t x = p.Malloc();
         p.options.profiler_window = true;
         if (!mended) p.Log(log::Profiler{1});
         p.Write(p.Stream(), x);
         p.Log(log::Profiler{1});
         p.Read(p.Stream(), x);
         p.Log(log::Profiler{0});
         p.Write(p.Stream(), x);
       }},
      {"reads of what nothing wrote, on request", "uninitialized-read", [](Program& p, bool mended) {
         p.options.uninitialized = true;
         const uint64_t x = p.Malloc();
         p.Copy(kLegacy, x, p.Pinned(), 0, mended ? kSize : kSize - 1);
         p.Read(kLegacy, x);
       }},
      {"blocks bound a kernel that loads its index", "read-write? write-write? incomplete", [](Program& p, bool mended) {
         const uint64_t pool = p.Malloc();
         for (const uint64_t block : {pool, pool + 64}) {
           if (mended) p.Log(log::Block{block, 64}, "block");
           p.Launch(p.Stream(), kScatter, block);
         }
       }},
      {"a block's successor aliases it", kRace, [](Program& p, bool mended) {
         const uint64_t pool = p.Malloc();
         p.Log(log::Block{pool + 64, 64}, "first");
         p.Write(p.Stream(), pool + 64, 64);
         p.Log(log::Block{.address = pool + 64, .ended = 1});
         p.Log(log::Block{pool, 128}, "second");
         p.Read(p.Stream(), pool, mended ? 64 : 65);
       }},
      {"ranges label the layers of a plan", "layer-placement", [](Program& p, bool mended) {
         const auto streams = StreamOnEach(p, 2);
         p.Log(log::LayerPlan{2, 2}, Bytes<log::Stage>({{0, 0, 1}, {1, 1, 2}}) + "plan");
         for (const int layer : {0, 1}) {
           p.Log(log::Range{}, "model.layers." + std::to_string(layer));
           p.Order(streams[0], streams[1]);
           p.Write(streams[mended ? layer : 0], p.Malloc());
           p.Log(log::Range{0, log::Range::kPop});
         }
       }},
  });
}
// clang-format on

}  // namespace
}  // namespace racecheck::lower::test
