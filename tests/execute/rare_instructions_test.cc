// Video instructions, alloca, atomics of 128 bits, discard and reserved shared memory.
#include "tests/execute/copy_bench.h"

namespace racecheck::execute {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class RareInstructions : public CopyBench {
 protected:
  // What the instruction leaves in `i`.
  uint32_t Compute(const std::string& instruction, uint32_t a, uint32_t b, uint32_t c = 0) {
    std::ranges::copy(std::array{a, b, c}, in_.begin());
    Run("ld.global.v4.u32 {a, b, c, i}, [in];" + instruction + "; st.global.u32 [out], i;");
    EXPECT_EQ(outcome_.reason, "");
    return out_[0];
  }
};

TEST_F(RareInstructions, VideoOnAllBytesOrHalves) {
  constexpr uint32_t kA = 0x807f'10ff;
  constexpr uint32_t kB = 0x01ff'2002;
  EXPECT_EQ(Compute("vabsdiff4.u32.u32.u32 i, a, b, c", kA, kB), 0x7f80'10fdU);
  EXPECT_EQ(Compute("vabsdiff4.u32.u32.u32.add i, a, b, c", kA, kB, 1000), 1524U);
  EXPECT_EQ(Compute("vsub4.s32.s32.s32.sat i, a, b, c", kA, kB), 0x807f'f0fdU);
  EXPECT_EQ(Compute("vadd4.u32.u32.u32.sat i.b20, a, b, c", kA, kB, 0x1122'3344), 0x11ff'33ffU);
  EXPECT_EQ(Compute("vavrg4.s32.s32.s32 i, a, b, c", kA, kB), 0xc03f'1801U);
  EXPECT_EQ(Compute("vmax4.u32.u32.u32 i, a.b0123, b.b5555, c", kA, kB), 0xff20'7f80U);
  EXPECT_EQ(Compute("vset4.s32.u32.lt i, a, b, c", 0x8002'0100, 0x0001'0200), 0x0100'0100U);
  EXPECT_EQ(Compute("vmin2.s32.s32.s32 i, a, b, c", kA, kB), 0x807f'10ffU);
  EXPECT_EQ(Compute("vsub2.u32.u32.u32.sat i, a.h01, b, c", kA, kB), 0x0f00'607dU);
}

TEST_F(RareInstructions, VideoOnOnePart) {
  EXPECT_EQ(Compute("vadd.u32.u32.u32.add i, a, b, c", 1, 20, 300), 321U);
  EXPECT_EQ(Compute("vadd.s32.u32.s32.sat i, a, b", 0xffff'fff0, 1), 0x7fff'ffffU);
  EXPECT_EQ(Compute("vsub.s32.s32.u32.min i, a.b1, b.h1, c", 0xfe00, 0x3'0000, 7), -5U);
  EXPECT_EQ(Compute("vabsdiff.u32.u32.u32.sat i.b1, a, b, c", 1, 999, 0x1122'3344), 0x1122'ff44U);
  EXPECT_EQ(Compute("vshl.u32.u32.u32.clamp.add i, a, b, c", 3, 4, 1), 49U);
  EXPECT_EQ(Compute("vshr.u32.u32.u32.clamp.add i, a, b, c", -1, 33, 1), 1U);
  EXPECT_EQ(Compute("vshr.s32.s32.u32.wrap i, a, b", -8, 33), -4U);
  EXPECT_EQ(Compute("vset.s32.u32.lt i, a, b", -1, 0), 1U);
  for (const std::string text :
       {"vadd4.u32.u32.u32 i, a.b8210, b, c;", "vadd.u32.u32.u32 i.x, a, b;",
        "vshl.u32.u32.u32.sat.clamp i, a, b;"}) {
    EXPECT_THAT(Run(text).reason, HasSubstr("does not interpret `v"));
  }
}

TEST_F(RareInstructions, AtomicsOf128Bits) {
  Run(R"(
    .reg .b128 old, wanted, next;
    mov.b128 next, {5, 6};
    atom.global.exch.b128 old, [in], next;
    st.global.b128 [out], old;
    mov.b128 wanted, {5, 7};
    atom.cas.b128 next, [in], wanted, old;
    st.global.b128 [out + 16], next;
    ld.global.b128 old, [in];
    st.global.b128 [out + 32], old;
    atom.acq_rel.sys.cas.b128 old, [in], next, wanted;)");
  EXPECT_THAT(out_.first(12), ElementsAre(1, 2, 3, 4, 5, 0, 6, 0, 5, 0, 6, 0)) << outcome_.reason;
  EXPECT_THAT(in_.first(5), ElementsAre(5, 0, 7, 0, 5));
  EXPECT_THAT(TouchedWords(in_, AccessKind::Mode::kAtomic), ElementsAre(0, 1, 2, 3));
}

TEST_F(RareInstructions, AllocaKeepsItsBytesAcrossCalls) {
  const auto program = device_.Decode(R"(
    .func (.param .u32 sum) f(.param .u32 n_) {
      .reg .b32 n, below;
      .reg .b64 own;
      .reg .pred p;
      ld.param.u32 n, [n_];
      alloca.u64 own, 100, 16;
      st.local.u32 [own], n;
      mov.u32 below, 0;
      setp.eq.u32 p, n, 0;
      @p bra done;
      sub.u32 n, n, 1;
      { .param .u32 in, out; st.param.u32 [in], n; call (out), f, (in); ld.param.u32 below, [out]; }
    done:
      ld.local.u32 n, [own];
      add.u32 n, n, below;
      st.param.u32 [sum], n;
    }
    .entry k(.param .u64 out_) {
      .reg .b32 t, a, b;
      .reg .b64 own, out;
      mov.u32 t, %tid.x;
      alloca.u64 own, 4;
      st.local.u32 [own], 100;
      { .param .u32 in, result; st.param.u32 [in], t; call (result), f, (in); ld.param.u32 a, [result]; }
      ld.local.u32 b, [own];
      add.u32 a, a, b;
      ld.param.u64 out, [out_];
      mad.wide.u32 out, t, 4, out;
      st.global.u32 [out], a;
    })");
  EXPECT_EQ(device_.Run(program, {.block = {5, 1, 1}, .arguments = Arguments(out_)}).reason, "");
  EXPECT_THAT(out_.first(5), ElementsAre(100, 101, 103, 106, 110));
}

TEST_F(RareInstructions, TheStackHasRoomOnlyForWhatIsGivenBack) {
  const auto loop = [](const std::string& ending) {
    return "mov.u32 i, 0; next: stacksave.u64 state; alloca.u64 x, 1000;" + ending +
           "add.u32 i, i, 1; setp.lt.u32 q, i, 100; @q bra next;";
  };
  EXPECT_EQ(Run(loop("stackrestore.u64 state;")).reason, "");
  EXPECT_THAT(Run(loop("")).reason, HasSubstr("outgrew"));
  EXPECT_THAT(Run("stackrestore.u64 out;").reason, HasSubstr("no place"));
}

TEST_F(RareInstructions, DiscardIsAWrite) {
  EXPECT_EQ(Run("discard.global.L2 [out + 128], 128;").reason, "");
  const std::set<uint64_t> words = TouchedWords(out_, AccessKind::Mode::kWrite);
  ASSERT_EQ(words.size(), 32U);
  EXPECT_EQ(*words.begin(), 32U);
  EXPECT_TRUE(program_->written.arguments.contains({1, 0}));
}

TEST_F(RareInstructions, ReservedSharedMemoryIsApartFromVariables) {
  Run(FillTile() + R"(
    mov.u32 a, %reserved_smem_offset_1;
    ld.shared.u32 b, [a];
    st.shared.u32 [a + 284], 9;
    ld.shared.u32 c, [a + 284];
    st.global.v2.u32 [out], {b, c};)");
  EXPECT_THAT(out_.first(2), ElementsAre(0, 9)) << outcome_.reason;
  EXPECT_TRUE(outcome_.strays.empty());
  EXPECT_TRUE(std::ranges::equal(TileOf(0, kTileWords), in_.first(kTileWords)));
}

}  // namespace
}  // namespace racecheck::execute
