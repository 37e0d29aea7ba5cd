// The lowering writes as it reads, and holds back only so many records.
#include <malloc.h>

#include <string>
#include <utility>

#include "capture/log/reader.h"
#include "capture/lower/lower.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

using ::testing::HasSubstr;

constexpr const char* kRace = "read-write";
constexpr const char* kPossibleRace = "read-write? incomplete";
constexpr size_t kBound = 40;

size_t HeapBytes() {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

// A server's loop. With a `stray_lock`, which nothing ever decides, the hold is always full.
void ExpectFlatStream(bool stray_lock) {
  constexpr int kSteps = 12000;
  Program p(log::Probe::kCupti);
  const Handle stream = p.Stream();
  const Handle event = p.Event();
  const uint64_t x = p.Malloc();
  const uint64_t host = p.Pinned();
  p.site = 1;
  for (uint64_t step = 1; step <= kSteps; ++step) {
    if (stray_lock) p.Log(log::HostSync{.object = 8, .mutex = 1});
    p.Write(stream, x);
    p.Copy(stream, host, x);
    p.Log(log::HostFunction{To(stream), step});
    p.Record(stream, event);
    p.Log(log::Synchronize{.handle = stream, .entering = 1});
    p.thread = 9;
    p.Log(log::HostFunctionRun{step});
    p.Log(log::HostFunctionRun{step, 1});
    p.thread = 1;
    p.Sync(stream);
    p.HostRead(host);
  }

  size_t written = 0;
  Options options = {.symbolize = false};
  if (stray_lock) options.max_held_records = 1000;
  Lowering lowering(options, [&](uint32_t) -> trace::Sink {
    return [&](std::string_view bytes) {
      written += bytes.size();
      return std::error_code();
    };
  });
  const uint32_t log = lowering.AddLog();
  log::Reader reader(p.bytes);
  const auto feed_quarters = [&](size_t quarters) {
    while (reader.offset() < p.bytes.size() * quarters / 4) lowering.Add(log, *reader.Next());
  };
  feed_quarters(1);
  const size_t written_early = written;
  const size_t heap_early = HeapBytes();
  feed_quarters(4);
  // Four bytes for each step in between would break this.
  EXPECT_LT(HeapBytes(), heap_early + kSteps * 3);
  ASSERT_TRUE(lowering.Finish({}).ok());
  EXPECT_GT(written_early, written / 6) << "of " << written;
}

TEST(Streaming, WritesAPrefixAtOnceInFlatMemory) { ExpectFlatStream(/*stray_lock=*/false); }
TEST(Streaming, AndSoItDoesBehindUndecidedRecords) { ExpectFlatStream(/*stray_lock=*/true); }

// `write` calls Delay between a record and the one that decides it.
struct LateCase {
  const char* name;
  const char* in_time;
  const char* too_late;
  void (*write)(Program&);
};

void Delay(Process& p) {
  const uint32_t thread = std::exchange(p.thread, 77);
  for (size_t i = 0; i < kBound; ++i) p.Log(log::Thread{log::Thread::kName, 77}, "idle");
  p.thread = thread;
}

// clang-format off
TEST(Streaming, AGuessAtTheBoundIsNeverAFalseClean) {
  const LateCase cases[] = {
      {"a wait that returns", "clean", "clean", [](Program& p) {
         const uint64_t x = p.Malloc();
         p.Write(kPerThread, x);
         p.Log(log::Synchronize{.handle = kPerThread, .entering = 1});
         Delay(p);
         p.Sync(kPerThread);
         p.Read(p.Stream(), x);
       }},
      {"a wait that fails", kRace, "incomplete", [](Program& p) {
         const uint64_t x = p.Malloc();
         p.Write(kPerThread, x);
         p.Log(log::Synchronize{.handle = kPerThread, .entering = 1});
         Delay(p);
         p.Log(log::FailedCall{900, 1});
         p.Read(p.Stream(), x);
       }},
      {"a free that fails", kRace, "incomplete", [](Program& p) {
         const uint64_t x = p.Malloc();
         const uint64_t other = p.Malloc();
         p.Write(kPerThread, x);
         p.site = 1;
         p.Log(log::Free{other});
         Delay(p);
         p.Log(log::FailedCall{900, 1});
         p.site = 0;
         p.Read(p.Stream(), x);
       }},
      {"a mutex that gets a condition variable", "clean", kPossibleRace, [](Program& p) {
         const uint64_t x = p.Malloc();
         p.Write(kPerThread, x);
         p.Sync(kPerThread);
         p.Log(log::HostSync{.object = 8, .mutex = 1});
         p.thread = 2;
         p.Log(log::HostSync{.object = 8, .what = log::HostSync::kAcquire, .mutex = 1});
         p.Read(p.Stream(), x);
         Delay(p);
         p.Log(log::HostSync{8, log::HostSync::kPair});
       }},
      {"a thread that makes a call", "clean", "clean", [](Program& p) {
         const uint64_t x = p.Malloc();
         p.Write(kPerThread, x);
         p.Sync(kPerThread);
         p.Log(log::Thread{log::Thread::kCreate, 2});
         Delay(p);
         p.thread = 2;
         p.Read(p.Stream(), x);
       }},
      {"a read that turns out to be a spin", "clean", kPossibleRace, [](Program& p) {
         const uint64_t flag = p.Pinned();
         p.Copy(kPerThread, flag, p.Malloc(), 0, 4);
         p.Log(log::HostAccess{.address = flag, .size = 4, .flag = 1});
         Delay(p);
         p.Log(log::HostAccess{.address = flag, .size = 4, .flag = 1, .reads = log::HostAccess::kSpin});
       }},
      {"a host function that runs", kRace, "incomplete", [](Program& p) {
         const uint64_t host = p.Pinned();
         p.Write(p.Stream(), host);
         p.Log(log::HostFunction{To(p.Stream()), 5});
         Delay(p);
         p.thread = 9;
         p.Log(log::HostFunctionRun{5});
         p.HostRead(host);
         p.Log(log::HostFunctionRun{5, 1});
       }},
      {"a pool's pointer that is exported", "clean", "incomplete", [](Program& p) {
         const uint64_t x = p.MallocAsync(kPerThread);
         Delay(p);
         p.Log(log::Share{x, 0, log::Share::kPoolMemory}, "handle");
       }},
      {"a plan for a copy's layer", "clean", "incomplete", [](Program& p) {
         p.Log(log::Range{}, "layer 0");
         p.Memcpy(p.Malloc(), kPageable);
         Delay(p);
         p.Log(log::LayerPlan{1, 1}, Bytes<log::Stage>({{1, 0, 1}}));
       }},
      {"a window that opens", "clean", "clean", [](Program& p) {
         p.options.profiler_window = true;
         const uint64_t x = p.Malloc();
         p.Write(p.Stream(), x);
         p.Read(p.Stream(), x);
         Delay(p);
         p.Log(log::Profiler{1});
       }},
      {"a window that never does", kRace, "incomplete", [](Program& p) {
         p.options.profiler_window = true;
         const uint64_t x = p.Malloc();
         p.Write(p.Stream(), x);
         p.Read(p.Stream(), x);
         Delay(p);
       }},
  };
  // clang-format on
  for (const LateCase& row : cases) {
    Program p;
    row.write(p);
    EXPECT_EQ(p.Check().summary, row.in_time) << row.name << "\n" << p.Check().text;
    p.options.max_held_records = kBound;
    EXPECT_EQ(p.Check().summary, row.too_late) << row.name << "\n" << p.Check().text;
  }
}

TEST(Streaming, ProcessesAreNumberedByTheirLogsAndAShellGetsNoTrace) {
  Program shell;
  shell.bytes.resize(log::kVersion1HeaderBytes);
  shell.Log(log::Process{1});
  Process& first = shell.Child();
  Process& second = shell.Child();
  first.Write(kLegacy, first.Malloc());
  const uint64_t x = second.Malloc();
  second.Write(second.Stream(), x);
  second.Read(second.Stream(), x);
  const Outcome outcome = shell.Check();
  EXPECT_EQ(outcome.summary, kRace);
  EXPECT_THAT(outcome.text, HasSubstr("process 1"));
}

}  // namespace
}  // namespace racecheck::lower::test
