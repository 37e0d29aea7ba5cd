// What a framework's adapter adds: cached blocks and the frames of scripts. tests/torch/ has the
// ops, whose kernels are real ones.
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/lower/program.h"

namespace racecheck::lower::test {
namespace {

using log::CachedBlock;
using ::testing::HasSubstr;

constexpr uint64_t kBlock = kSize / 4;

struct Pool {
  explicit Pool(Process& process) : p(process) {}

  uint64_t Take(uint64_t slot) {
    p.Log(CachedBlock{segment + slot * kBlock, kBlock, owner, CachedBlock::kAllocate, is_private});
    return segment + slot * kBlock;
  }
  void Give(uint64_t block) {
    p.Log(CachedBlock{block, kBlock, owner, CachedBlock::kFree, is_private});
  }

  Process& p;
  uint64_t segment = p.Malloc();
  Handle owner = p.Stream();
  Handle side = p.Stream();
  bool is_private = false;
};

TEST(CachedBlocks, Twins) {
  Expect(std::vector<Twins>{
      {"a free counts once the owner allocates, though it takes another block", "use-after-free",
       [](Program& p, bool mended) {
         Pool pool(p);
         const uint64_t x = pool.Take(0);
         p.Read(pool.side, x, kBlock);
         pool.Give(x);
         if (mended) p.Order(pool.side, pool.owner);
         pool.Take(1);
       }},
      {"a new block may be one that queued work uses", "use-before-alloc",
       [](Program& p, bool mended) {
         Pool pool(p);
         const uint64_t x = pool.Take(0);
         p.Write(pool.owner, x, kBlock);
         pool.Give(x);
         if (mended) p.Sync(pool.owner);
         p.Write(pool.side, pool.Take(1), kBlock);
       }},
      {"an event that nobody waits for does not make real reuse safe", "write-write",
       [](Program& p, bool mended) {
         Pool pool(p);
         const uint64_t x = pool.Take(0);
         const Handle event = p.Event();
         p.Write(pool.owner, x, kBlock);
         pool.Give(x);
         p.Record(pool.owner, event);
         if (mended) p.Wait(pool.side, event);
         p.Write(pool.side, pool.Take(0), kBlock);
       }},
      {"a graph's pool keeps its freed blocks", "use-after-free",
       [](Program& p, bool mended) {
         Pool pool(p);
         pool.is_private = mended;
         const uint64_t x = pool.Take(0);
         pool.Give(x);
         pool.Take(1);
         p.Write(pool.owner, x, kBlock);
       }},
      {"a kernel runs off a block, into the allocator's rounding", "out-of-bounds",
       [](Program& p, bool mended) {
         Pool pool(p);
         p.Write(pool.owner, pool.Take(0), mended ? kBlock : kBlock + 4);
       }},
      {"a block runs through two mappings", "use-after-free",
       [](Program& p, bool mended) {
         const Handle owner = p.Stream();
         const Handle side = p.Stream();
         const uint64_t base = p.NewHandle();
         for (const uint64_t address : {base, base + kSize}) {
           p.Log(log::Map{p.NewHandle(), address, kSize, 0, log::Map::kMap});
         }
         const uint64_t x = base + kSize - kBlock;
         p.Log(CachedBlock{x, 2 * kBlock, owner});
         p.Read(side, x, 2 * kBlock);
         if (mended) p.Order(side, owner);
         p.Log(CachedBlock{x, 2 * kBlock, owner, CachedBlock::kFree});
         p.Log(CachedBlock{base, kBlock, owner});
       }},
  });
}

// Thread 1 has allocated it. Then `dropper` perhaps waits for its use, and the other goes on.
void DropOnOneThread(Pool& pool, uint32_t dropper, bool waits) {
  Process& p = pool.p;
  const uint64_t x = pool.Take(0);
  p.Read(pool.side, x, kBlock);
  p.thread = dropper;
  if (waits) p.Sync(pool.side);
  pool.Give(x);
  p.thread = 3 - dropper;
}

TEST(CachedBlocks, OneThreadMayWaitForABlockAndDropItWhileAnotherAllocates) {
  for (const uint32_t dropper : {1, 2}) {
    for (const bool waits : {false, true}) {
      Program p;
      Pool pool(p);
      DropOnOneThread(pool, dropper, waits);
      pool.Take(1);
      p.Write(pool.owner, pool.Take(0), kBlock);
      EXPECT_EQ(p.Check().summary == "clean", waits) << dropper << p.Check().text;
      EXPECT_EQ(p.Check().text.find("error: use-after-free") == std::string::npos, waits);
    }
  }
}

TEST(CachedBlocks, AnotherThreadsDropOrdersNoOtherTensor) {
  Program p;
  Pool pool(p);
  const uint64_t y = pool.Take(2);
  p.Write(pool.side, y, kBlock);
  DropOnOneThread(pool, 2, /*waits=*/true);
  pool.Take(1);
  p.Read(pool.owner, y, kBlock);
  EXPECT_EQ(p.Check().summary, "read-write? incomplete");
}

// A graph that reads the pool's first block.
Handle CaptureRead(Pool& pool) {
  Process& p = pool.p;
  const uint64_t x = pool.Take(0);
  const Handle graph = p.Graph();
  p.Read(p.Node(graph), x, kBlock);
  const Handle exec = p.Instantiate(graph);
  p.Run(pool.owner, exec);
  return exec;
}

TEST(CapturedBlocks, AReplayUsesTheTensorThatWasCaptured) {
  Expect(std::vector<Case>{
      {"its block has gone to another tensor", "use-after-free",
       [](Program& p) {
         Pool pool(p);
         const Handle exec = CaptureRead(pool);
         pool.Give(pool.segment);
         pool.Take(0);
         p.Run(pool.owner, exec);
       }},
      {"a part of its block has", "use-after-free",
       [](Program& p) {
         Pool pool(p);
         const Handle exec = CaptureRead(pool);
         pool.Give(pool.segment);
         p.Log(CachedBlock{pool.segment, kBlock / 2, pool.owner});
         p.Run(pool.owner, exec);
       }},
      {"CUDA has taken its segment back, and given the address out again", "use-after-free",
       [](Program& p) {
         Pool pool(p);
         const Handle exec = CaptureRead(pool);
         pool.Give(pool.segment);
         p.Log(log::Free{pool.segment});
         p.Log(log::Allocate{pool.segment, kSize});
         p.Run(pool.owner, exec);
       }},
      {"the same line has made its like there, as a cache of graphs by address may check",
       "use-after-free? incomplete",
       [](Program& p) {
         Pool pool(p);
         p.Log(log::Site{1000}, "allocate");
         p.site = 1000;
         const Handle exec = CaptureRead(pool);
         pool.Give(pool.segment);
         pool.Take(0);
         p.site = 0;
         p.Run(pool.owner, exec);
       }},
      {"it is in a graph's pool", "clean",
       [](Program& p) {
         Pool pool(p);
         pool.is_private = true;
         const Handle exec = CaptureRead(pool);
         pool.Give(pool.segment);
         pool.Take(0);
         p.Run(pool.owner, exec);
       }},
      {"it is dropped after the last replay, and another graph takes its successor", "clean",
       [](Program& p) {
         Pool pool(p);
         CaptureRead(pool);
         pool.Give(pool.segment);
         CaptureRead(pool);
       }},
  });
}

TEST(CachedBlocks, ATensorGivesItsNameAndShape) {
  Program p;
  Pool pool(p);
  const uint64_t x = pool.Take(0);
  p.Log(log::Tensor{x, 4, 2}, Bytes<uint64_t>({4, 64}) + std::string("float32\0mlp.weight", 18));
  p.Write(pool.owner, x, kBlock);
  p.Write(pool.side, x + 256, 256);
  const std::string text = p.Check().text;
  EXPECT_THAT(text, HasSubstr("both touch [1, :]"));
  EXPECT_THAT(text, HasSubstr("`mlp.weight` is float32[4, 64]"));
}

TEST(StreamNames, EarlierWorkKeepsItsNameAndItsOrder) {
  Program p;
  const uint64_t x = p.Malloc();
  const uint64_t y = p.Malloc();
  const Handle pooled = p.Stream();
  p.Log(log::Stream{pooled, log::Stream::kName}, "producer");
  p.Write(pooled, x);
  p.Write(pooled, y);
  p.Read(p.Stream(), y);
  p.Log(log::Stream{pooled, log::Stream::kName}, "loader");
  p.Write(pooled, x);
  EXPECT_EQ(p.Check().summary, "read-write");
  EXPECT_THAT(p.Check().text, HasSubstr("stream producer"));
}

TEST(ScriptFrames, TheUsersOwnComeFirstAndAnyCharacterIsKept) {
  using Frame = log::ScriptFrame;
  Program p;
  const uint64_t x = p.Malloc();
  const Handle first = p.Stream();
  const Handle second = p.Stream();
  p.Log(Frame{1, 5, 1, Frame::kInstalled}, "fpackage.py");
  p.Log(Frame{2, 9, 1, Frame::kOwn, 1, 2}, "\xe9" + Bytes<char16_t>({u'模', u'.', u'p', u'y'}));
  p.Log(Frame{3, 0, 9, Frame::kOperation}, "aten::add");
  p.Log(Frame{4, 0, 7, Frame::kTest}, "test_é");
  std::vector<uint64_t> stack = {0x1000, 1, 2, 3, 4};
  for (size_t i = 1; i < stack.size(); ++i) stack[i] |= log::kScriptFrameTag;
  p.Log(log::Site{1000, 5}, Bytes(stack) + "call");
  p.site = 1000;
  p.Write(first, x);
  p.Write(second, x);
  EXPECT_THAT(p.Check().text, HasSubstr("aten::add  模.py:9"));
  EXPECT_THAT(p.Check().text, HasSubstr("with `wait_stream`"));
  EXPECT_THAT(p.Check().text, HasSubstr("in the test test_é"));
}

}  // namespace
}  // namespace racecheck::lower::test
