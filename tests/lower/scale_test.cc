// Many threads and many nodes.
#include <string>

#include "capture/log/mpi_records.h"
#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

constexpr log::HostSync kSend = {.object = 8, .shared = 1};
constexpr log::HostSync kReceive = {.object = 8, .what = log::HostSync::kAcquire, .shared = 1};

// Each request has a thread, which is joined, or else says through a pipe that it is done.
void Serve(Program& p, uint32_t requests, bool joins) {
  const uint64_t x = p.Malloc();
  const Handle streams[] = {p.Stream(), p.Stream()};
  p.site = 1;
  for (uint32_t thread = 2; thread < 2 + requests; ++thread) {
    p.Log(log::Thread{log::Thread::kCreate, thread});
    p.thread = thread;
    p.Write(streams[thread % 2], x);
    p.Sync(streams[thread % 2]);
    if (!joins) p.Log(kSend);
    p.thread = 1;
    joins ? p.Log(log::Thread{log::Thread::kJoin, thread}) : p.Log(kReceive);
  }
}

TEST(Threads, ARequestCostsTheSameHoweverManyCameBefore) {
  for (const bool joins : {false, true}) {
    Program few;
    Program many;
    Serve(few, 100, joins);
    Serve(many, 1000, joins);
    EXPECT_LT(many.TraceText().size(), 12 * few.TraceText().size());
    EXPECT_EQ(many.Check().summary, "clean");
    EXPECT_EQ(many.Check(/*strict=*/true).summary == "clean", joins);
  }
}

TEST(Threads, AnEventOfAThreadLongGoneIsStillKnownToBeRecorded) {
  Program p;
  const uint64_t x = p.Malloc();
  const Handle event = p.Event();
  const Handle first = p.Stream();
  const Handle second = p.Stream();
  p.Log(log::Thread{log::Thread::kCreate, 999});
  p.thread = 999;
  p.Write(first, x);
  p.Record(first, event);
  p.thread = 1;
  p.Log(log::Thread{log::Thread::kJoin, 999});
  Serve(p, 100, /*joins=*/true);
  p.site = 0;
  p.Wait(second, event);
  p.Read(second, x);
  EXPECT_EQ(p.Check(/*strict=*/true).summary, "clean");
}

// The child has no work when it reads the pipe, so it logs that read only with its first call.
TEST(Channels, AnAcquireThatIsLoggedLateFollowsNoLaterRelease) {
  for (const bool is_in_time : {false, true}) {
    Program p;
    Process& child = p.Child();
    const uint64_t x = p.Malloc();
    p.Log(log::Share{x}, "handle");
    const uint64_t before_write = p.NewHandle() >> 20;
    p.Write(kPerThread, x);
    p.Sync(kPerThread);
    p.Log(kSend);
    const uint64_t imported = child.NewHandle();
    child.Log(log::Share{.handle = imported, .imported = 1}, "handle");
    const uint64_t now = child.NewHandle() >> 20;
    if (!is_in_time) child.SetClock(before_write);
    child.Log(kReceive);
    child.SetClock(now + 1000);
    child.Read(child.Stream(), imported);
    EXPECT_EQ(p.Check().summary, is_in_time ? "clean" : "read-write? incomplete");
  }
}

void Send(Process& p, int32_t rank, int32_t to) {
  p.Log(log::Mpi{.operation = 1, .flags = log::Mpi::kSends, .rank = rank, .to = {to, 0}});
  p.Log(log::Mpi{.operation = 1, .what = log::Mpi::kComplete});
}

void Receive(Process& p, int32_t rank, int32_t from) {
  p.Log(log::Mpi{.operation = 2, .flags = log::Mpi::kReceives, .rank = rank, .from = {from, 0}});
  p.Log(log::Mpi{.operation = 2, .what = log::Mpi::kComplete, .from = {from, 0}});
}

TEST(Nodes, AMessageOrdersWhateverTheClocksSay) {
  for (const char* other_node : {"a", "z"}) {
    for (const int64_t skew : {-500'000, 500'000}) {
      Program p;
      Process& reader = p.Child();
      Process& relay = p.Child();
      p.nodes = {"m", "m", other_node};
      const uint64_t start = (p.NewHandle() >> 20) + 1'000'000;
      p.SetClock(start + skew);
      Receive(relay, 2, 0);
      Send(relay, 2, 1);
      p.SetClock(start);
      const uint64_t x = p.Malloc();
      p.Log(log::Share{x}, "handle");
      p.Write(kPerThread, x);
      p.Sync(kPerThread);
      Send(p, 0, 2);
      Receive(reader, 1, 2);
      const uint64_t imported = reader.NewHandle();
      reader.Log(log::Share{.handle = imported, .imported = 1}, "handle");
      reader.Read(reader.Stream(), imported);
      EXPECT_EQ(p.Check().summary, "clean") << p.Check().text;
    }
  }
}

TEST(Nodes, OnlyAFabricHandleNamesTheSameMemoryOnBoth) {
  for (const bool is_fabric : {false, true}) {
    Program p;
    Process& other = p.Child();
    p.nodes = {"z", "a"};
    const std::string handle(is_fabric ? 64 : 16, 'h');
    const uint64_t here = p.NewHandle();
    const uint64_t there = p.NewHandle();
    other.Log(log::Share{.handle = 5, .what = log::Share::kPhysical, .imported = 1}, handle);
    other.Log(log::Map{.handle = 5, .address = there, .size = kSize, .what = log::Map::kMap});
    other.Write(kPerThread, there);
    p.Log(log::Map{.handle = 5, .size = kSize});
    p.Log(log::Share{.handle = 5, .what = log::Share::kPhysical}, handle);
    p.Log(log::Map{.handle = 5, .address = here, .size = kSize, .what = log::Map::kMap});
    p.Write(kPerThread, here);
    EXPECT_EQ(p.Check().summary, is_fabric ? "write-write" : "incomplete") << p.Check().text;
  }
}

}  // namespace
}  // namespace racecheck::lower::test
