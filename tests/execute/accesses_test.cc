// What is checked and recorded of accesses to memory.
#include <bit>
#include <cstring>
#include <functional>
#include <random>
#include <set>

#include "ptx/execute/fold.h"
#include "tests/execute/kernel_test.h"

namespace racecheck::execute {
namespace {

using ptx::Space;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Mode = AccessKind::Mode;

std::vector<Strided> RegionsOf(const Outcome& outcome, Mode mode) {
  std::vector<Strided> regions;
  for (const Touched& touched : outcome.touched) {
    if (touched.kind.mode == mode)
      regions.insert(regions.end(), touched.regions.begin(), touched.regions.end());
  }
  return regions;
}

// In order, and with any that two regions share twice.
std::vector<uint64_t> BytesOf(const std::vector<Strided>& regions) {
  std::vector<uint64_t> bytes;
  for (const auto& [start, run_bytes, counts, strides] : regions) {
    for (uint64_t i = 0; i < counts[0] * counts[1] * run_bytes; ++i) {
      const uint64_t run = i / run_bytes;
      bytes.push_back(start + run % counts[0] * strides[0] + run / counts[0] * strides[1] +
                      i % run_bytes);
    }
  }
  std::ranges::sort(bytes);
  return bytes;
}

using StrayTest = KernelTest;

TEST_F(StrayTest, InGlobalMemoryIsNotMadeAndNamesItsThreadAndLine) {
  std::ranges::fill(data_, 5);
  const Outcome outcome = Run(Kernel(R"(
    mad.wide.u32 %rd0, %id, 4, %data;
    .loc 1 12 0
    ld.global.u32 %r0, [%rd0+3816];
    .loc 1 13 0
    st.u32 [%rd0+-4], 6;)",
                                     ".file 1 \"edge.cu\"\n"),
                              Shape(2, 40));
  ASSERT_EQ(outcome.ending, Ending::kFinished);
  ASSERT_EQ(outcome.strays.size(), 2);
  const Stray& load = outcome.strays[0];
  EXPECT_EQ(std::tie(load.by.block[0], load.by.thread[0], load.by.file, load.by.line),
            std::tuple(1, 30, "edge.cu", 12));
  EXPECT_EQ(std::tie(load.address, load.size, load.writes),
            std::tuple(AddressOf(data_[0]) + 4096, 4, false));
  const Stray& store = outcome.strays[1];
  EXPECT_EQ(std::tie(store.by.thread[0], store.by.line, store.writes), std::tuple(0, 13, true));
  EXPECT_EQ(data_.data()[-1], 0);
  EXPECT_THAT(out_.subspan(69, 2), ElementsAre(5, 0));
  EXPECT_THAT(RegionsOf(outcome, Mode::kRead), ElementsAre(Strided{AddressOf(data_[954]), 280}));
}

TEST_F(StrayTest, ThatIsPartlyInsideChangesNothing) {
  const std::span<uint32_t> odd = device_.Allocate<uint32_t>(3);
  LaunchConfig config = Shape(1, 1);
  config.arguments = Arguments(out_, odd);
  EXPECT_EQ(Run(Kernel("st.global.v4.u32 [%data], {1, 2, 3, 4};"), config).strays.size(), 1);
  EXPECT_THAT(std::span(odd.data(), 4), Each(0));
}

TEST_F(StrayTest, InEachOtherSpaceGivesItsOffset) {
  struct Case {
    std::string_view body;
    Space space;
    uint64_t space_bytes;
    bool writes;
  };
  const Case cases[] = {
      {".shared .u32 s[16]; mov.u32 %r1, s; mad.lo.u32 %r1, %t, 4, %r1; st.shared.u32 [%r1], 1;",
       Space::kShared, 64, true},
      {".shared .u32 s[16]; cvta.shared.u64 %rd0, s; mad.wide.u32 %rd0, %t, 4, %rd0; atom.add.u32 "
       "%r0, [%rd0], 1;",
       Space::kShared, 64, true},
      {".local .u32 l[16]; mov.u64 %rd0, l; mad.wide.u32 %rd0, %t, 4, %rd0; ld.local.u32 %r0, "
       "[%rd0];",
       Space::kLocal, 64, false},
      {"mov.u64 %rd0, out; cvt.u64.u32 %rd1, %t; add.u64 %rd0, %rd0, %rd1; ld.param.u8 %r0, "
       "[%rd0];",
       Space::kParam, 16, false},
  };
  for (const auto& [body, space, space_bytes, writes] : cases) {
    SCOPED_TRACE(body);
    EXPECT_THAT(Run(Kernel(body), Shape(1, 16)).strays, IsEmpty());
    const Outcome outcome = Run(Kernel(body), Shape(1, 20));
    ASSERT_EQ(outcome.strays.size(), 1);
    const Stray& stray = outcome.strays[0];
    EXPECT_EQ(std::tie(stray.space, stray.address, stray.space_bytes, stray.writes),
              std::tie(space, space_bytes, space_bytes, writes));
    EXPECT_EQ(std::tie(stray.by.thread[0], stray.by.line), std::tuple(16, 6));
  }
}

using AccessTest = KernelTest;

TEST_F(AccessTest, AMisalignedOneStopsTheLaunch) {
  for (const std::string access :
       {"add.u64 %rd0, %rd0, %data; ld.global.v2.u32 {%r0, %r1}, [%rd0];",
        "add.u64 %rd0, %rd0, %data; red.add.u64 [%rd0], 1;",
        "mov.u64 %rd1, s; add.u64 %rd0, %rd0, %rd1; st.shared.u64 [%rd0], 1;",
        "mov.u64 %rd1, l; add.u64 %rd0, %rd0, %rd1; st.local.u64 [%rd0], 1;"}) {
    const Outcome outcome = Run(Kernel(R"(.shared .u64 s[2]; .local .u64 l[2];
      setp.eq.u32 %p0, %t, 37; selp.u64 %rd0, 4, 8, %p0;)" +
                                       access),
                                Shape(1, 64));
    EXPECT_EQ(outcome.ending, Ending::kMisaligned) << access;
    EXPECT_THAT(outcome.reason, HasSubstr("8 bytes"));
    EXPECT_EQ(outcome.stopped_at.thread[0], 37);
  }
}

TEST_F(AccessTest, UnknownBytesMayBeWrittenButNotRead) {
  device_.MarkUnknown(Range::Sized(AddressOf(data_[40]) + 3, 1));
  const auto ending = [&](const std::string& access, uint32_t threads) {
    return Run(Kernel("mad.wide.u32 %rd0, %t, 4, %data;" + access), Shape(1, threads)).ending;
  };
  EXPECT_EQ(ending("ld.global.u32 %r0, [%rd0];", 40), Ending::kFinished);
  EXPECT_EQ(ending("ld.global.u32 %r0, [%rd0];", 41), Ending::kUnknownInput);
  EXPECT_EQ(ending("ld.global.u16 %r0, [%rd0];", 64), Ending::kFinished);
  EXPECT_EQ(ending("red.global.add.u32 [%rd0], 1;", 64), Ending::kUnknownInput);
  EXPECT_EQ(ending("st.global.u32 [%rd0], 1;", 64), Ending::kFinished);
}

TEST_F(AccessTest, NarrowLoadsAreExtendedAndPartsArePacked) {
  data_[0] = 0x8182f3f4;
  Results(Kernel(R"(
    ld.global.s8 %rd0, [%data]; ld.global.u16 %rd1, [%data+2]; st.global.v2.u64 [%data+16], {%rd0, %rd1};
    ld.global.v4.s8 {%h0, %h1, %h2, %h3}, [%data];
    mov.b64 %rd0, {%h3, %h2, %h1, %h0}; mov.b64 {%r1, %r2}, %rd0; st.global.v2.u32 [%data+32], {%r2, %r1};)"),
          Shape(1, 1));
  EXPECT_THAT(data_.subspan(4, 6),
              ElementsAre(0xfffffff4, 0xffffffff, 0x8182, 0, 0xfff4fff3, 0xff82ff81));
}

// A load takes its shortcut from the third time that it has one shape.
TEST_F(AccessTest, ALoadThatKeepsItsShapeGivesAndRecordsTheSame) {
  for (uint32_t i = 0; i < kWords; ++i) data_[i] = i * 0x0101'0307 + 1;
  const auto* const bytes = reinterpret_cast<const char*>(data_.data());
  constexpr uint32_t kThreads = 50;
  constexpr uint32_t kPasses = 6;
  constexpr uint32_t kPassBytes = 404;
  for (const Simd simd : UsableSimds()) {
    for (const uint32_t size : {2, 4}) {
      for (const uint32_t stride : {0, 1, 3, 7}) {
        const std::string text =
            Kernel("xor.b32 %r1, %t, 5; mad.wide.u32 %rd0, %r1, " + std::to_string(stride * size) +
                   ", %data; mov.u32 %r2, 0; pass: ld.global.u" + std::to_string(8 * size) +
                   " %r3, [%rd0]; mad.lo.u32 %r0, %r0, 3, %r3; add.u64 %rd0, %rd0, " +
                   std::to_string(kPassBytes) + "; add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, " +
                   std::to_string(kPasses) + "; @%p0 bra pass;");
        const Outcome outcome = device_.Run(device_.Decode(text, "k", simd), Shape(1, kThreads));
        std::set<uint64_t> read;
        for (uint32_t thread = 0; thread < kThreads; ++thread) {
          uint32_t sum = 0;
          for (uint32_t pass = 0; pass < kPasses; ++pass) {
            const uint32_t offset = (thread ^ 5) * stride * size + pass * kPassBytes;
            uint32_t value = 0;
            std::memcpy(&value, bytes + offset, size);
            sum = 3 * sum + value;
            for (uint32_t i = 0; i < size; ++i) read.insert(AddressOf(data_[0]) + offset + i);
          }
          ASSERT_EQ(out_[thread], sum) << size << " bytes, stride " << stride;
        }
        EXPECT_EQ(BytesOf(RegionsOf(outcome, Mode::kRead)), std::vector(read.begin(), read.end()));
      }
    }
  }
}

TEST_F(AccessTest, AVectorAtomicReadsAllItsOperandsFirst) {
  data_[0] = std::bit_cast<uint32_t>(1.0f);
  data_[1] = std::bit_cast<uint32_t>(2.0f);
  Results(Kernel("mov.f32 %r1, 10.0; mov.f32 %r2, 20.0; atom.global.add.v2.f32 {%r1, %r2}, "
                 "[%data], {%r2, %r1};"),
          Shape(1, 1));
  EXPECT_THAT(data_.first(2),
              ElementsAre(std::bit_cast<uint32_t>(21.0f), std::bit_cast<uint32_t>(12.0f)));
}

TEST_F(AccessTest, AtomicsCountTheAddendsOfAnElement) {
  const auto addends = [&](uint32_t blocks) {
    return Run(Kernel("mad.wide.u32 %rd0, %t, 4, %data; red.global.add.f32 [%rd0], 1.0; exit;"),
               Shape(blocks, 32))
        .touched.at(0)
        .addends;
  };
  EXPECT_THAT((std::vector{addends(1), addends(2), addends(3), addends(9)}),
              ElementsAre(1, 2, 3, 3));
}

using FoldTest = KernelTest;

TEST_F(FoldTest, ATileOfEachPlaneIsOneRegion) {
  const Outcome outcome = Run(Kernel(R"(
    rem.u32 %r1, %t, 5; div.u32 %r2, %t, 5; mad.lo.u32 %r1, %r2, 16, %r1;
    mov.u32 %r2, %ctaid.x; mad.lo.u32 %r1, %r2, 200, %r1; mad.wide.u32 %own, %r1, 4, %out;)"),
                              Shape(3, 40));
  EXPECT_THAT(RegionsOf(outcome, Mode::kWrite),
              ElementsAre(Strided{AddressOf(out_[0]), 20, {8, 3}, {64, 800}}));
}

// Each thread stores to the offset that it is given, if that is not negative.
std::string Scatter(uint32_t size) {
  const std::string store =
      size == 16 ? "v2.u64 [%rd0], {1, 1};" : "u" + std::to_string(8 * size) + " [%rd0], 1;";
  return R"(mad.wide.u32 %rd0, %id, 4, %data; ld.global.s32 %rd0, [%rd0]; setp.lt.s64 %p0, %rd0, 0;
    add.u64 %rd0, %rd0, %out; @!%p0 st.global.)" +
         store + "exit;";
}

TEST_F(FoldTest, RegionsHoldEachTouchedByteOnceAndNoOther) {
  constexpr uint32_t kTargetBytes = 200'000;  // It spans chunks.
  const std::span<char> target = device_.Allocate<char>(kTargetBytes);
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    const uint32_t size = 1 << round % 5;
    const uint32_t run = 1 + random() % 70;
    const uint32_t rows = 1 + random() % 5;
    const uint32_t pitch = run + random() % 3 * (random() % 50);
    const uint32_t plane = rows * pitch + random() % 2 * (random() % 3000);
    const uint32_t first = random() % kTargetBytes;
    const uint32_t noise = random() % 3;
    std::set<uint64_t> wanted;
    for (uint32_t i = 0; i < kWords; ++i) {
      uint32_t element = first + i % run + i / run % rows * pitch + i / run / rows * plane;
      if (noise == 1 && random() % 50 == 0) element = random();
      const bool is_idle = noise == 2 && random() % 10 == 0;
      data_[i] = is_idle ? UINT32_MAX : element % (kTargetBytes / size) * size;
      for (uint32_t byte = 0; byte < size && !is_idle; ++byte)
        wanted.insert(reinterpret_cast<uintptr_t>(&target[data_[i] + byte]));
    }
    LaunchConfig config = Shape(kWords / 128, 128);
    config.arguments = Arguments(target, data_);
    const Outcome outcome = Run(Kernel(Scatter(size)), config);
    ASSERT_TRUE(std::ranges::equal(BytesOf(RegionsOf(outcome, Mode::kWrite)), wanted))
        << "round " << round;
    ASSERT_TRUE(std::ranges::all_of(outcome.touched, &Touched::is_exact));
  }
}

TEST_F(FoldTest, TooManyRegionsBecomeABoundThatSaysSo) {
  constexpr uint32_t kStores = 8 * kMostRegions;
  const std::span<char> target = device_.Allocate<char>(16 * kStores);
  const std::span<uint32_t> offsets = device_.Allocate<uint32_t>(kStores);
  std::mt19937 random(1);
  std::vector<uint64_t> wanted;
  for (uint32_t i = 0; i < kStores; ++i) {
    offsets[i] = 16 * i + random() % 16;
    wanted.push_back(reinterpret_cast<uintptr_t>(&target[offsets[i]]));
  }
  LaunchConfig config = Shape(kStores / 128, 128);
  config.arguments = Arguments(target, offsets);
  const Outcome outcome = Run(Kernel(Scatter(1)), config);
  const auto written = std::ranges::find(outcome.touched, Mode::kWrite,
                                         [](const Touched& one) { return one.kind.mode; });
  ASSERT_NE(written, outcome.touched.end());
  EXPECT_FALSE(written->is_exact);
  EXPECT_THAT(written->regions,
              ElementsAre(Strided{wanted.front(), wanted.back() + 1 - wanted.front()}));
}

using HostThreadsTest = KernelTest;

// Each block sums rounded floats through shared memory, after reading what it has not written. Some
// threads stray.
TEST_F(HostThreadsTest, ChangeNeitherBitsNorFootprints) {
  constexpr uint32_t kBlocks = 600;
  const std::span<uint32_t> sums = device_.Allocate<uint32_t>(kBlocks * 64 - 1000);
  const auto program = device_.Decode(Kernel(R"(
    .shared .u32 cells[64];
    mov.u32 %r1, cells; mad.lo.u32 %r2, %t, 4, %r1; ld.shared.f32 %r3, [%r2];
    cvt.rn.f32.u32 %r4, %id; sqrt.rp.f32 %r4, %r4; add.f32 %r4, %r4, %r3; add.f32 %r4, %r4, %r7;
    st.shared.f32 [%r2], %r4; bar.sync 0;
    mul.lo.u32 %r5, %id, %id; rem.u32 %r5, %r5, 1021; mad.wide.u32 %rd0, %r5, 4, %data; ld.global.f32 %r0, [%rd0];
    xor.b32 %r2, %r2, 128; ld.shared.f32 %r7, [%r2]; fma.rn.f32 %r0, %r7, %r4, %r0;)"));
  ASSERT_FALSE(program->needs_one_host_thread);
  const auto run = [&](uint32_t host_threads) {
    std::ranges::fill(sums, 0);
    LaunchConfig config = Shape(kBlocks, 64);
    config.arguments = Arguments(sums, data_);
    config.host_threads = host_threads;
    const Outcome outcome = device_.Run(program, config);
    const Position& stray = outcome.strays.at(0).by;
    return std::tuple(std::vector(sums.begin(), sums.end()), RegionsOf(outcome, Mode::kRead),
                      RegionsOf(outcome, Mode::kWrite), outcome.steps, stray.block, stray.thread);
  };
  const auto alone = run(1);
  EXPECT_NE(sums.back(), 0);
  for (int repeat = 0; repeat < 5; ++repeat) EXPECT_TRUE(run(4) == alone);
}

TEST_F(HostThreadsTest, DoNotReorderAtomics) {
  LaunchConfig config = Shape(kWords, 1);
  config.host_threads = 4;
  EXPECT_EQ(Results(Kernel("atom.global.add.u32 %r0, [%data], 1;"), config),
            ForThreads(kWords, std::identity()));
}

}  // namespace
}  // namespace racecheck::execute
