#include "tests/execute/copy_bench.h"

namespace racecheck::execute {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Mbarriers : public CopyBench {
 protected:
  // Whether the phase of `bar` is odd, after each of the steps of one thread.
  std::vector<uint32_t> Parities(uint32_t arrivals, const std::vector<std::string>& steps) {
    std::string body;
    for (size_t i = 0; i < steps.size(); ++i) {
      body += steps[i] + "; mbarrier.test_wait.parity.shared.b64 p, [bar], 0; selp.u32 a, 1, 0, p;";
      body += "st.global.u32 [out + " + std::to_string(4 * i) + "], a;";
    }
    EXPECT_EQ(Run(body, 1, arrivals).reason, "");
    return {out_.begin(), out_.begin() + std::ssize(steps)};
  }

  const std::string arrive_ = "mbarrier.arrive.shared.b64 state, [bar]";
};

TEST_F(Mbarriers, CompleteAPhaseWithItsLastArrival) {
  EXPECT_THAT(Parities(3, {arrive_, arrive_, arrive_, arrive_ + ", 2", arrive_}),
              ElementsAre(0, 0, 1, 1, 0));
}

TEST_F(Mbarriers, ExpectNoMoreOfThoseWhoDrop) {
  EXPECT_THAT(Parities(3, {"mbarrier.arrive_drop.shared.b64 _, [bar], 2", arrive_, arrive_}),
              ElementsAre(0, 1, 0));
}

TEST_F(Mbarriers, WaitForBytesThatComeEarlyOrLate) {
  const std::string complete = "mbarrier.complete_tx.relaxed.cta.shared.b64 [bar], 16";
  EXPECT_THAT(Parities(1, {"mbarrier.arrive.expect_tx.shared.b64 _, [bar], 32", complete, complete,
                           complete, arrive_, "mbarrier.expect_tx.shared.b64 [bar], 16"}),
              ElementsAre(0, 0, 1, 1, 1, 0));
}

TEST_F(Mbarriers, CountTheCopiesOfAThreadOnlyWithNoinc) {
  EXPECT_THAT(Parities(1, {"cp.async.mbarrier.arrive.shared.b64 [bar]",
                           "cp.async.mbarrier.arrive.noinc.shared.b64 [bar]"}),
              ElementsAre(0, 1));
}

TEST_F(Mbarriers, GiveAStateOfBeforeTheArrival) {
  Run(R"(
    cvta.shared.u64 x, bar;
    mbarrier.arrive.noComplete.b64 state, [x], 2;
    mbarrier.pending_count.b64 a, state;
    mbarrier.test_wait.b64 p, [x], state;
    mbarrier.arrive.release.cta.b64 state, [x], 3;
    mbarrier.try_wait.acquire.cta.b64 q, [x], state, 1000;
    selp.u32 b, 1, 0, p;
    selp.u32 c, 1, 0, q;
    st.global.v4.u32 [out], {a, b, c, 0};
    mbarrier.inval.b64 [x];)",
      1, 5);
  EXPECT_THAT(out_.first(3), ElementsAre(5, 0, 1));
}

TEST_F(Mbarriers, PassValuesFromAProducerInTheSameWarpOrAnother) {
  for (const std::string producer : {"1", "32"}) {
    Run("mov.u32 i, 0; mov.u32 b, 0; setp.eq.u32 q, t, " + producer + R"(;
      @q bra produce;
      @!first bra done;
    consume:
      and.b32 c, i, 1;)" +
            Wait("bar", "c") + R"(
      ld.shared.u32 a, [tile];
      mad.lo.u32 b, b, 10, a;
      mbarrier.arrive.shared.b64 _, [other];
      add.u32 i, i, 1;
      setp.lt.u32 q, i, 5;
      @q bra consume;
      st.global.u32 [out], b;
      bra done;
    produce:
      add.u32 i, i, 1;
      and.b32 c, i, 1;)" +
            Wait("other", "c") + R"(
      st.shared.u32 [tile], i;
      mbarrier.arrive.shared.b64 _, [bar];
      setp.lt.u32 q, i, 5;
      @q bra produce;
    done:)",
        64);
    EXPECT_EQ(std::exchange(out_[0], 0), 12345U) << outcome_.reason;
    EXPECT_LT(outcome_.steps, 2000U);
  }
}

TEST_F(Mbarriers, TakeArrivalsFromOtherBlocks) {
  Run(R"(
    mapa.shared::cluster.u32 a, tile, 0;
    red.shared::cluster.add.u32 [a], 1;
    mapa.shared::cluster.u32 a, bar, 0;
    mbarrier.arrive.release.cluster.shared::cluster.b64 _, [a];
    @!leads bra done;)" +
          Wait() + "ld.shared.u32 a, [tile]; st.global.u32 [out], a; done:",
      40, 120, 3);
  EXPECT_EQ(out_[0], 120U) << outcome_.reason;
}

TEST_F(Mbarriers, CountTheBytesOfAsynchronousWrites) {
  Run(R"(
    xor.b32 c, rank, 1;
    mapa.shared::cluster.u32 a, tile, c;
    mapa.shared::cluster.u32 b, bar, c;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [a], {rank, 7, 8, 9}, [b];
    red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [a + 4], 3, [b];
    )" + Expect(20) +
          Wait(),
      1, 1, 2);
  EXPECT_THAT(TileOf(0, 4), ElementsAre(1, 10, 8, 9)) << outcome_.reason;
  EXPECT_THAT(TileOf(1, 4), ElementsAre(0, 10, 8, 9));
}

TEST_F(Mbarriers, EndAWaitThatNothingCompletes) {
  EXPECT_EQ(Run("@!first bra done;" + Wait() + "done: bar.sync 0;", 64).ending,
            Ending::kWaitedInVain);
  EXPECT_THAT(outcome_.reason, HasSubstr("mbarrier"));
}

TEST_F(Mbarriers, WaitForAsLongAsAnotherWarpWorks) {
  Run(R"(
    setp.lt.u32 q, t, 32;
    @q bra wait;
    mov.u32 i, 0;
  work:
    add.u32 i, i, 1;
    setp.lt.u32 q, i, 3000000;
    @q bra work;
    mbarrier.arrive.shared.b64 _, [bar];
  wait:)" +
          Wait(),
      33);
  EXPECT_EQ(outcome_.ending, Ending::kFinished) << outcome_.reason;
}

TEST_F(Mbarriers, StopAtWhatIsUndefined) {
  EXPECT_THAT(Run(Wait("tile")).reason, HasSubstr("not set up"));
  EXPECT_THAT(Run(arrive_ + ", 2;").reason, HasSubstr("more arrivals"));
  EXPECT_THAT(Run(Expect(1 << 20)).reason, HasSubstr("overflowed"));
  EXPECT_THAT(Run("", 1, 0).reason, HasSubstr("out of range"));
  EXPECT_THAT(Run("mbarrier.init.b64 [out], 1;").reason, HasSubstr("outside shared memory"));
  EXPECT_THAT(Run("mbarrier.reset.b64 [out];").reason, HasSubstr("`mbarrier.reset.b64`"));
  EXPECT_THAT(out_, Each(0));
}

}  // namespace
}  // namespace racecheck::execute
