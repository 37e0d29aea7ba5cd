#include "tests/execute/copy_bench.h"

namespace racecheck::execute {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Mode = AccessKind::Mode;
using BulkCopies = CopyBench;

const std::string kLoad = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
const std::string kReduce = "cp.reduce.async.bulk.global.shared::cta.bulk_group";

TEST_F(BulkCopies, LoadAndStore) {
  Run("cp.async.bulk.prefetch.L2.global [in + 64], 64;" + Expect(32) + kLoad +
      ".L2::cache_hint [tile + 16], [in + 16], 32, [bar], x;" + Wait() +
      "cp.async.bulk.global.shared::cta.bulk_group [out + 32], [tile + 32], 16;");
  EXPECT_THAT(TileOf(0, 13), ElementsAre(0, 0, 0, 0, 5, 6, 7, 8, 9, 10, 11, 12, 0));
  EXPECT_THAT(out_.subspan(7, 6), ElementsAre(0, 9, 10, 11, 12, 0));
  EXPECT_THAT(TouchedWords(in_, Mode::kRead), ElementsAre(4, 5, 6, 7, 8, 9, 10, 11));
  EXPECT_THAT(TouchedWords(out_, Mode::kWrite), ElementsAre(8, 9, 10, 11));
  EXPECT_FALSE(program_->needs_one_host_thread);
}

TEST_F(BulkCopies, ReachEachBlockOfAMask) {
  Run("@leads " + kLoad + ".multicast::cluster [tile], [in], 16, [bar], 10;" +
          "and.b32 a, rank, 1; setp.eq.u32 q, a, 0; @q bra done;" + Expect(16) + Wait() + "done:",
      1, 1, 4);
  ASSERT_EQ(outcome_.reason, "");
  for (const int rank : {1, 3}) {
    EXPECT_THAT(TileOf(rank, 5), ElementsAre(1, 2, 3, 4, 0));
    EXPECT_THAT(TileOf(rank - 1, 5), Each(0));
  }
}

TEST_F(BulkCopies, GoFromOneBlockToAnother) {
  Run(R"(
    xor.b32 c, rank, 1;
    mapa.shared::cluster.u32 a, tile, c;
    mapa.shared::cluster.u32 b, bar, c;
    st.shared.v4.u32 [draft], {rank, 5, 6, 7};
    cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [a], [draft], 16, [b];
    cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.u32
        [a], [draft], 16, [b];)" +
          Expect(32) + Wait(),
      1, 1, 2);
  EXPECT_THAT(TileOf(0, 4), ElementsAre(2, 10, 12, 14)) << outcome_.reason;
  EXPECT_THAT(TileOf(1, 4), ElementsAre(0, 10, 12, 14));
}

TEST_F(BulkCopies, ReduceIntoGlobalMemory) {
  std::ranges::fill(out_, 3);
  Run(FillTile() + kReduce + ".max.s32 [out], [tile], 16;");
  EXPECT_THAT(out_.first(5), ElementsAre(3, 3, 3, 4, 3));
  EXPECT_THAT(TouchedWords(out_, Mode::kAtomic), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(TouchedWords(out_, Mode::kWrite), IsEmpty());
  EXPECT_TRUE(program_->needs_one_host_thread);
}

TEST_F(BulkCopies, CountTheAddendsOfFloats) {
  in_[0] = 0x4000'3c00;  // The halves 1 and 2.
  const std::string add = kReduce + ".add.noftz.f16 [out], [tile], 16;";
  Run(FillTile() + add + add);
  EXPECT_EQ(out_[0], 0x4400'4000U);
  const auto sums = std::ranges::find(outcome_.touched, 2U, &Touched::addends);
  ASSERT_NE(sums, outcome_.touched.end());
  EXPECT_EQ(sums->kind.number, ptx::Type::Class::kFloat);
  EXPECT_EQ(sums->kind.element_bytes, 2);
}

TEST_F(BulkCopies, ClearSharedMemory) {
  Run(FillTile() + "st.bulk.weak.shared::cta [tile + 8], 8, 0;");
  EXPECT_THAT(TileOf(0, 5), ElementsAre(1, 2, 0, 0, 5));
}

TEST_F(BulkCopies, NoteThePartThatStrays) {
  Run(kLoad + " [tile], [in + 16368], 32, [bar];");
  EXPECT_THAT(TileOf(0, 5), ElementsAre(4093, 4094, 4095, 4096, 0));
  ASSERT_EQ(outcome_.strays.size(), 1U);
  EXPECT_EQ(outcome_.strays[0].address, AddressOf(in_) + 16384);
  EXPECT_EQ(outcome_.strays[0].size, 16U);
}

TEST_F(BulkCopies, StopAtWhatIsUndefinedOrUnknown) {
  EXPECT_EQ(Run(kLoad + " [tile], [in + 8], 16, [bar];").ending, Ending::kMisaligned);
  EXPECT_EQ(Run(kLoad + " [tile], [in], 8, [bar];").ending, Ending::kMisaligned);
  EXPECT_THAT(Run(kLoad + " [tile], [in], -16, [bar];").reason, HasSubstr("larger"));
  EXPECT_THAT(
      Run("cp.async.bulk.global.shared::cta.bulk_group.cp_mask [out], [tile], 16, 1;").reason,
      HasSubstr("cp_mask`"));
  device_.MarkUnknown(Range::Sized(AddressOf(in_) + 20, 4));
  EXPECT_EQ(Run(FillTile()).ending, Ending::kUnknownInput);
}

}  // namespace
}  // namespace racecheck::execute
