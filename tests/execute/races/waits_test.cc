// What a wait is credited with, and which volatile loads are no waits.
#include "tests/execute/races/race_bench.h"

namespace racecheck::execute {
namespace {

// The flag is the first word of `in`, which is 1, as if the last launch had left it so.
class StaleFlags : public RaceBench {
 protected:
  StaleFlags() { Shape(2, 2); }

  // Block 0 writes a word and sets the flag to 2. Block 1 waits for it to reach `bound`, and reads.
  std::string Races(int bound, const std::string& wait) {
    in_[0] = 1;
    schedules_ = 1;
    const std::string send = At(1, "st.global.u32 [out], 1;") + "st.release.gpu.u32 [in], 2;";
    return RaceBench::Races(
        ".reg .b32 seen, bound; .reg .pred early, all;" + If("block", 0, If("t", 0, send)) +
        If("block", 1,
           "mov.u32 i, " + std::to_string(bound) + "; mov.u32 seen, 0;" + wait + barrier_ +
               "st.global.u32 [out + 8], 1;" + At(2, "ld.global.u32 b, [out];")));
  }
  void ExpectFound(const std::string& wait) {
    // The store lets the other block go first.
    const std::string late = "st.global.u32 [out + 8], 1;" + wait;
    EXPECT_EQ(Races(1, late), "1-2");
    EXPECT_EQ(Races(2, late), "none");
  }

  const std::string load_ = "ld.acquire.gpu.u32 seen, [in];";
};

// So CUTLASS's Semaphore does. It fetches early, and works out its turn afterwards.
TEST_F(StaleFlags, OneThreadLoadsAndTheBlockVotes) {
  const std::string fetch = If("t", 0, load_);
  ExpectFound(fetch + ".reg .b32 id; mov.u32 id, %ctaid.x; mul.lo.u32 bound, id, i;" +
              "vote: setp.lt.u32 early, seen, bound; bar.red.and.pred all, 0, early;"
              "@!all bra done;" +
              fetch + "bra vote; done:");
}

TEST_F(StaleFlags, AWarpVotes) {
  ExpectFound("poll:" + load_ +
              "setp.lt.u32 early, seen, i; vote.sync.any.pred all, early, -1; @all bra poll;");
}

TEST_F(StaleFlags, AFenceComesBeforeTheComparison) {
  ExpectFound(
      "poll: ld.volatile.u32 seen, [in]; membar.gl; setp.lt.u32 early, seen, i; @early bra poll;");
}

TEST_F(StaleFlags, AnAtomicPolls) {
  ExpectFound(
      "poll: atom.acquire.gpu.add.u32 seen, [in], 0; setp.lt.u32 early, seen, i; @early bra poll;");
}

TEST_F(StaleFlags, ABoundThatChangesAfterTheLoadIsNotGuessedAt) {
  EXPECT_EQ(Races(1, "poll: mov.u32 i, 1;" + load_ +
                         "add.u32 i, i, 1; setp.lt.u32 early, seen, i; @early bra poll;"),
            "none");
}

TEST_F(StaleFlags, NoReadGoesBackBehindAnEarlierOne) {
  EXPECT_EQ(Races(2, "poll: ld.relaxed.gpu.u32 a, [in]; setp.lt.u32 p, a, i; @p bra poll;" + load_ +
                         "setp.eq.u32 early, seen, 0; @early bra poll;"),
            "none");
}

// The counter is the first word of `out`, and each producer has the word after its number.
class Counters : public RaceBench {
 protected:
  static std::string Await(int bound) {
    return "{ .reg .b32 seen; poll: ld.acquire.gpu.u32 seen, [out]; setp.lt.u32 p, seen, " +
           std::to_string(bound) + "; @p bra poll; }";
  }
  static std::string Read(int producer) {
    return At(2, "ld.global.u32 a, [out + " + std::to_string(4 + 4 * producer) + "];");
  }
  std::string Races(int consumer, const std::string& consume, const std::string& before = "") {
    return RaceBench::Races("setp.ne.u32 p, t, 0; @p exit;" +
                            If("block", consumer, consume + "exit;") + before + write_ + count_);
  }

  const std::string write_ = "mad.wide.u32 y, block, 4, out;" + At(1, "st.global.u32 [y + 4], 1;");
  const std::string count_ = "red.release.gpu.add.u32 [out], 1;";
};

TEST_F(Counters, AWaitForSomeProducersDoesNotChooseWhich) {
  Shape(3, 1);
  for (const int consumer : {1, 2}) {
    EXPECT_EQ(Races(consumer, Await(1) + Read(0)), "1-2");
    EXPECT_NE(Detail().find("other arrivals"), std::string::npos) << Detail();
    EXPECT_EQ(Races(consumer, Await(2) + Read(0)), "none");
  }
}

TEST_F(Counters, NorDoesItAmongMany) {
  Shape(201, 1);
  EXPECT_EQ(Races(200, Await(1) + Read(0)), "1-2");
  EXPECT_EQ(Races(200, Await(100) + Read(99)), "1-2");
  EXPECT_EQ(Races(200, Await(200) + Read(0) + Read(199)), "none");
}

TEST_F(Counters, ProducersMayTakeTurns) {
  Shape(3, 1);
  EXPECT_EQ(Races(2, Await(1) + Read(0), If("block", 1, Await(1))), "none");
  EXPECT_EQ(Races(2, Await(1) + Read(1), If("block", 1, Await(1))), "1-2");
}

TEST_F(Counters, AWaitForTwoThatStayShortHangs) {
  Run(If("t", 0,
         "red.release.cta.shared.add.u32 [tile], 1; red.release.cta.shared.add.u32 [tile + 4], "
         "1;") +
      "poll: ld.acquire.cta.shared.u32 a, [tile]; ld.acquire.cta.shared.u32 b, [tile + 4];"
      "add.u32 i, a, b; setp.lt.u32 p, i, 3; @p bra poll;");
  EXPECT_TRUE(outcome_.hang) << outcome_.reason;
}

TEST_F(Counters, AnyArrivalBringsWhatAllOfThemFollow) {
  Shape(2, 3);
  const auto kernel = [&](const std::string& between) {
    return If("block", 0,
              If("t", 32, write_) + between + "and.b32 a, t, 31;" + If("a", 0, count_)) +
           If("block", 1, Await(1) + Read(0));
  };
  EXPECT_EQ(RaceBench::Races(kernel("")), "1-2");
  EXPECT_EQ(RaceBench::Races(kernel(barrier_)), "none");
}

class VolatileData : public RaceBench {
 protected:
  VolatileData() { Shape(2, 1); }

  // Block 0 writes a word and sets a flag. Block 1 waits for that, and copies the word.
  std::string Message(const std::string& fence) {
    return Races(If("block", 0, write_ + fence + "st.volatile.global.u32 [out + 4], 1;") +
                 If("block", 1, poll_ + read_ + keep_));
  }

  const std::string write_ = At(1, "st.volatile.global.u32 [out], 7;");
  const std::string read_ = At(2, "ld.volatile.global.u32 b, [out];");
  const std::string keep_ = "st.global.u32 [out + 8], b;";
  const std::string poll_ =
      "{ poll: ld.volatile.global.u32 a, [out + 4]; setp.eq.u32 p, a, 0; @p bra poll; }";
};

// The reader needs none, as in the sample of CUDA's programming guide.
TEST_F(VolatileData, ItsFlagNeedsAFenceBeforeIt) {
  EXPECT_EQ(Message(""), "1-2");
  EXPECT_NE(Detail().find("does not release it"), std::string::npos) << Detail();
  EXPECT_EQ(Message("membar.cta;"), "1-2");
  EXPECT_EQ(Message("membar.gl;"), "none");
}

TEST_F(VolatileData, AnyFlagSaysThatItHasBeenRead) {
  const auto kernel = [&](const std::string& wait) {
    return If("block", 0, read_ + keep_ + "st.volatile.global.u32 [out + 4], 1;") +
           If("block", 1, wait + write_);
  };
  EXPECT_EQ(Races(kernel("")), "1-2");
  EXPECT_EQ(Races(kernel(poll_)), "none");
}

TEST_F(VolatileData, AReductionNeedsItsBarriers) {
  Shape(1, 2);
  const auto kernel = [&](const std::string& between) {
    return At(1, "st.volatile.shared.u32 [own], t;") + between +
           If("warp", 0,
              At(2, "ld.volatile.shared.u32 b, [other];") +
                  "add.u32 b, b, t; st.volatile.shared.u32 [own], b;");
  };
  EXPECT_EQ(Races(kernel("")), "1-2");
  EXPECT_NE(Detail().find("a barrier is missing"), std::string::npos) << Detail();
  EXPECT_EQ(Races(kernel(barrier_)), "none");
}

TEST_F(VolatileData, AllMayStoreOneValueAndReadIt) {
  Shape(3, 2);
  EXPECT_EQ(Races(write_ + read_ + keep_), "none");
  EXPECT_EQ(Races(If("block", 1, read_ + keep_ + "exit;") + write_), "1-2");
}

TEST_F(VolatileData, AValueThatSteersMayBeAPoll) {
  const auto with = [&](const std::string& use) {
    return Races(If("block", 0, write_) + If("block", 1, read_ + keep_ + use));
  };
  EXPECT_EQ(with(""), "1-2");
  EXPECT_EQ(with("setp.eq.u32 p, b, 0; @p exit;"), "none");
  EXPECT_EQ(with("mad.wide.u32 y, b, 4, in; ld.global.u32 a, [y];"), "none");
  EXPECT_EQ(with("st.shared.u32 [tile], b; ld.shared.u32 a, [tile]; setp.eq.u32 p, a, 0; @p exit;"),
            "none");
}

}  // namespace
}  // namespace racecheck::execute
