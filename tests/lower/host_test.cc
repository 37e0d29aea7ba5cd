// Host threads, and the host's memory. A case's name starts with the rules that it shows, as
// docs/capture.md numbers them.
#include <utility>

#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

constexpr const char* kRace = "read-write";
constexpr const char* kPossibleRace = "read-write? incomplete";
constexpr uint64_t kObject = 8;

void Start(Process& p, uint32_t thread) { p.Log(log::Thread{log::Thread::kCreate, thread}); }
void Join(Process& p, uint32_t thread) { p.Log(log::Thread{log::Thread::kJoin, thread}); }
void Unlock(Process& p) { p.Log(log::HostSync{.object = kObject, .mutex = 1}); }
void Lock(Process& p) {
  p.Log(log::HostSync{.object = kObject, .what = log::HostSync::kAcquire, .mutex = 1});
}
void Pair(Process& p) { p.Log(log::HostSync{kObject, log::HostSync::kPair}); }
void ReadElsewhere(Process& p, uint64_t x) { p.Read(p.Stream(), x); }
void Free(Process& p) { p.Log(log::HostMemory{kPageable, kSize, log::HostMemory::kFreed}); }

uint64_t Written(Process& p, Handle stream) {
  const uint64_t x = p.Malloc();
  p.Write(stream, x);
  return x;
}

void InFunction(Process& p, void (*body)(Process&)) {
  const uint32_t caller = std::exchange(p.thread, 9);
  p.Log(log::HostFunctionRun{5});
  body(p);
  p.Log(log::HostFunctionRun{5, 1});
  p.thread = caller;
}

// Thread 1 writes and waits, and then thread 2 reads. Each also does its part of a hand-over.
void HandOver(Process& p, void (*give)(Process&), void (*take)(Process&)) {
  Start(p, 2);
  const uint64_t x = Written(p, kPerThread);
  p.Sync(kPerThread);
  give(p);
  p.thread = 2;
  take(p);
  ReadElsewhere(p, x);
}

void Nothing(Process&) {}

// Downloads data and then a flag, which the host reads as `read` says before it reads the data.
void ReadFlagThenData(Process& p, log::HostAccess read) {
  const Handle a = p.Stream();
  const uint64_t data = p.Pinned();
  read.address = p.Pinned();
  read.size = 4;
  p.Copy(a, data, p.Malloc());
  p.Copy(a, read.address, p.Malloc(), 0, 4);
  p.Log(read);
  p.HostRead(data);
}

uint64_t Shared(Process& p, uint64_t x, Process& child) {
  const uint64_t imported = child.NewHandle();
  p.Log(log::Share{x}, "handle");
  child.Log(log::Share{.handle = imported, .imported = 1}, "handle");
  return imported;
}

// clang-format off
TEST(Lowering, HostThreads) {
  Expect(std::vector<Twins>{
      {"S13 creation passes on what a thread has waited for", kPossibleRace, [](Program& p, bool mended) {
         const Handle a = p.Stream();
         const uint64_t x = Written(p, a);
         if (mended) p.Sync(a);
         Start(p, 2);
         p.Sync(a);
         p.thread = 2;
         Start(p, 3);  // It makes no GPU call itself.
         p.thread = 3;
         ReadElsewhere(p, x);
       }},
      {"S13 and so does a join", kPossibleRace, [](Program& p, bool mended) {
         Start(p, 2);
         p.thread = 2;
         const uint64_t x = Written(p, kPerThread);
         p.Sync(kPerThread);
         p.thread = 1;
         if (mended) Join(p, 2);
         ReadElsewhere(p, x);
       }},
      {"F1 F2 a host function has its place in one stream", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream();
         const uint64_t host = p.Pinned();
         p.Write(a, host);
         p.Log(log::HostFunction{To(mended ? a : p.Stream()), 5});
         p.Write(a, host);
         p.thread = 9;  // As on hardware, it runs later.
         p.Log(log::HostFunctionRun{5});
         p.HostRead(host);
         p.Log(log::HostFunctionRun{5, 1});
       }},
      {"F3 a thread that a host function starts follows it", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream();
         const uint64_t x = Written(p, a);
         p.Log(log::HostFunction{To(mended ? a : p.Stream()), 5});
         InFunction(p, [](Process& p) { Start(p, 2); });
         p.thread = 2;
         ReadElsewhere(p, x);
       }},
  });
  Expect(std::vector<Case>{
      {"S13 which record a wait sees depends on the schedule", "clean", [](Program& p) {
         const Handle event = p.Event();
         Start(p, 2);
         const uint64_t x = Written(p, kPerThread);
         p.Record(kPerThread, event);
         p.thread = 2;
         p.Wait(kPerThread, event);
         p.Read(kPerThread, x);
       }, kRace},
      {"S13 unless the threads are ordered", "clean", [](Program& p) {
         const Handle event = p.Event();
         const uint64_t x = Written(p, kPerThread);
         p.Record(kPerThread, event);
         Start(p, 2);
         p.thread = 2;
         p.Wait(kPerThread, event);
         p.Read(kPerThread, x);
       }},
      {"two threads' own accesses are never reported", "clean", [](Program& p) {
         const uint64_t host = p.Pinned();
         Start(p, 2);
         for (const uint32_t thread : {1, 2, 1, 2}) {
           p.thread = thread;
           p.HostRead(host);
           p.HostWrite(host);
         }
       }},
  });
}

TEST(Lowering, HandOvers) {
  Expect(std::vector<Case>{
      {"S14 with nothing seen, a wait that came first leaves a race possible", kPossibleRace, [](Program& p) {
         HandOver(p, Nothing, Nothing);
       }},
      {"S14 but not one that came later", kRace, [](Program& p) {
         Start(p, 2);
         const uint64_t x = Written(p, kPerThread);
         p.thread = 2;
         ReadElsewhere(p, x);
         p.thread = 1;
         p.Sync(kPerThread);
       }},
      {"S14 or one that had only begun", kRace, [](Program& p) {
         Start(p, 2);
         p.HostWrite(p.Pinned());
         const uint64_t x = Written(p, kPerThread);
         p.Log(log::Synchronize{.handle = kPerThread, .entering = 1});
         p.thread = 2;
         ReadElsewhere(p, x);
         p.thread = 1;
         p.Sync(kPerThread);
       }},
      {"S14 a third thread's wait counts too", kPossibleRace, [](Program& p) {
         Start(p, 3);
         HandOver(p, [](Process& p) { p.thread = 3, p.HostWrite(p.Pinned()); }, Nothing);
       }},
      {"S14 a mutex by itself orders nothing", kPossibleRace, [](Program& p) { HandOver(p, Unlock, Lock); }},
      {"S13 one with a condition variable does, even if that shows later", "clean", [](Program& p) {
         HandOver(p, Unlock, Lock);
         Pair(p);
       }, kRace},
      {"S14 two threads' accesses of one word order nothing", kPossibleRace, [](Program& p) {
         static uint64_t word = 0;
         word = p.Pinned();
         HandOver(p, [](Process& p) { p.HostWrite(word); }, [](Process& p) { p.HostRead(word); });
       }},
      {"S14 a thread whose start was not seen", kPossibleRace, [](Program& p) {
         const uint64_t x = Written(p, kPerThread);
         p.Sync(kPerThread);
         p.thread = 2;
         ReadElsewhere(p, x);
       }},
      {"S14 between processes, whatever other pipe they have", kPossibleRace, [](Program& p) {
         Process& child = p.Child();
         p.Log(log::HostSync{.object = 77, .shared = 1});
         child.Log(log::HostSync{.object = 77, .what = log::HostSync::kAcquire, .shared = 1});
         const uint64_t x = Written(p, kLegacy);
         p.SyncDevice();
         child.Read(kLegacy, Shared(p, x, child));
       }},
      {"stated hand-overs pass through a process with no GPU call", "clean", [](Program& p) {
         Process& scheduler = p.Child();
         Process& worker = p.Child();
         const auto hand_over = [](Process& from, Process& to, uint64_t object) {
           log::HostSync sync = {.object = object, .shared = 1};
           sync.promised = 1;
           from.Log(sync);
           sync.what = log::HostSync::kAcquire;
           to.Log(sync);
         };
         const uint64_t x = Written(p, kLegacy);
         p.SyncDevice();
         hand_over(p, scheduler, 77);
         hand_over(scheduler, worker, 78);
         worker.Read(kLegacy, Shared(p, x, worker));
       }},
      {"F3 a host function signals a thread", "clean", [](Program& p) {
         const uint64_t x = Written(p, kPerThread);
         p.Log(log::HostFunction{To(kPerThread), 5});
         Pair(p);
         InFunction(p, Unlock);
         Lock(p);
         ReadElsewhere(p, x);
       }, kRace},
      {"S14 or may have set a flag", kPossibleRace, [](Program& p) {
         const uint64_t x = Written(p, kPerThread);
         p.Log(log::HostFunction{To(kPerThread), 5});
         InFunction(p, Nothing);
         ReadElsewhere(p, x);
       }},
  });
}

TEST(Lowering, HostMemory) {
  Expect(std::vector<Case>{
      {"W5 a spin on a flag follows its copy", "clean", [](Program& p) {
         ReadFlagThenData(p, {.flag = 1, .reads = log::HostAccess::kSpin});
       }, kRace},
      {"W5 a spin on a word that a kernel sets leaves a race possible", kPossibleRace, [](Program& p) {
         const uint64_t data = p.Pinned(), flag = p.Pinned();
         p.Write(kLegacy, data);
         p.Launch(kLegacy, kStore, flag);
         p.Log(log::HostAccess{.address = flag, .size = 4, .reads = log::HostAccess::kSpin});
         p.HostRead(data);
       }},
      {"W5 a read that did not wait for it is a race", kRace, [](Program& p) { ReadFlagThenData(p, {.flag = 1}); }},
      {"W5 and one that may have been either is possible", kPossibleRace, [](Program& p) { ReadFlagThenData(p, {}); }},
  });
  Expect(std::vector<Twins>{
      {"M9 unordered work on memory that is not watched", kPossibleRace, [](Program& p, bool mended) {
         p.Log(log::Probe{log::Probe::kCupti, log::Probe::kListed});
         const uint64_t x = p.Malloc(log::Memory::kManaged);
         if (mended) p.Log(log::HostMemory{x, kSize});
         p.Read(kLegacy, x);
       }},
      {"M9 a call that blocks leaves no doubt", kPossibleRace, [](Program& p, bool mended) {
         p.Log(log::Probe{log::Probe::kCupti, log::Probe::kListed});
         p.Copy(kLegacy, p.Malloc(), p.Pinned(), mended ? log::Copy::kBlocking : 0U);
       }},
      {"I4 two processes register one file", kRace, [](Program& p, bool mended) {
         const auto registered = [](Process& process, uint64_t file_offset) {
           const uint64_t x = process.NewHandle();
           process.Log(log::Allocate{x, kSize, 0, log::Memory::kPinned, 1});
           process.Log(log::HostMemory{.address = x, .size = kSize, .file = 3, .file_offset = file_offset});
           return x;
         };
         Process& child = p.Child();
         p.Write(kLegacy, registered(p, 0));
         child.HostRead(registered(child, mended ? kSize : kSize - 1));
       }},
      {"C14 two threads' copies share pageable memory until it is freed", kPossibleRace, [](Program& p, bool mended) {
         Start(p, 2);
         p.Copy(kPerThread, kPageable, p.Malloc());
         if (mended) Free(p);
         p.thread = 2;
         p.Copy(kPerThread, p.Malloc(), kPageable + 8, 0, 8);
       }},
      {"C14 a thread outlives its creator, which made no call", kPossibleRace, [](Program& p, bool mended) {
         if (mended) p.Memcpy(kPageable, p.Malloc());
         Start(p, 2);
         if (!mended) p.Memcpy(kPageable, p.Malloc());
         p.thread = 2;
         Start(p, 3);
         p.thread = 1;
         Join(p, 2);
         p.thread = 3;
         p.Copy(kPerThread, p.Malloc(), kPageable);
       }},
      {"C14 a thread whose creation was not seen reads what the first wrote", "incomplete", [](Program& p, bool mended) {
         p.Memcpy(kPageable, p.Malloc());
         if (mended) Start(p, 2);
         p.thread = 2;
         p.Copy(kPerThread, p.Malloc(), kPageable + 8, 0, 8);
       }},
      {"C14 or writes what it read", "incomplete", [](Program& p, bool mended) {
         p.Copy(kPerThread, p.Malloc(), kPageable);
         p.thread = 2;
         p.Copy(kPerThread, p.Malloc(), kPageable);
         p.Copy(kPerThread, kPageable + (mended ? kSize : kSize - 1), p.Malloc());
       }},
      {"C14 or reads it in a batch, with no free between", "incomplete", [](Program& p, bool mended) {
         p.Copy(kPerThread, kPageable, p.Malloc());
         if (mended) Free(p);
         p.thread = 2;
         p.Copy(p.Stream(), p.Malloc(), kPageable, log::Copy::kBatched | log::Copy::kLastOfBatch);
       }},
      {"C15 a batch reads its pageable source late", "use-after-free", [](Program& p, bool mended) {
         const uint32_t order = mended ? log::Copy::kSourceDuringCall : 0U;
         p.Copy(p.Stream(), p.Malloc(), kPageable, log::Copy::kBatched | log::Copy::kLastOfBatch | order);
         Free(p);
       }},
      {"C15 and so can race with a later download", kRace, [](Program& p, bool mended) {
         const Handle a = p.Stream();
         p.Copy(a, p.Malloc(), kPageable, log::Copy::kBatched | log::Copy::kLastOfBatch);
         if (mended) p.Sync(a);
         p.Memcpy(kPageable, p.Malloc());
       }},
      {"C15 a graph reads it at each launch", "use-after-free", [](Program& p, bool mended) {
         const Handle a = p.Stream();
         p.BeginCapture(a);
         p.Copy(a, p.Malloc(), kPageable);
         const Handle exec = p.Instantiate(p.EndCapture(a));
         if (!mended) Free(p);
         p.Run(a, exec);
         p.Sync(a);
         Free(p);
       }},
  });
}
// clang-format on

TEST(Lowering, AFreeThatFailsOnAGpuOrdersNothing) {
  Program p(log::Probe::kCupti);
  const uint64_t x = Written(p, p.Stream());
  const uint64_t other = p.Malloc();
  p.site = 1;
  p.Log(log::Free{other});
  p.Log(log::FailedCall{900});
  p.site = 0;
  ReadElsewhere(p, x);
  EXPECT_EQ(p.Check().summary, kRace);
}

TEST(Lowering, OnAVirtualDeviceAFailureUndoesAFreeOnlyIfItSaysSo) {
  for (const uint32_t after_entry : {0, 1}) {
    Program p;
    const uint64_t x = Written(p, p.Stream());
    const uint64_t other = p.Malloc();
    p.site = 1;
    p.Log(log::Free{other});
    p.Log(log::FailedCall{900, after_entry});
    p.site = 0;
    ReadElsewhere(p, x);
    EXPECT_EQ(p.Check().summary, after_entry ? kRace : "clean");
  }
}

TEST(Lowering, AHostFunctionThatIsNeverSeenToRunIsAGap) {
  Program p(log::Probe::kCupti);
  p.Log(log::HostFunction{To(kLegacy), 5});
  EXPECT_EQ(p.Check().summary, "clean");
  p.SyncDevice();
  EXPECT_EQ(p.Check().summary, "incomplete");
}

TEST(Lowering, OnAGpuOneReadOfAFlagMayHaveBeenASpin) {
  Program p(log::Probe::kCupti);
  ReadFlagThenData(p, {.flag = 1});
  EXPECT_EQ(p.Check().summary, kPossibleRace);
}

}  // namespace
}  // namespace racecheck::lower::test
