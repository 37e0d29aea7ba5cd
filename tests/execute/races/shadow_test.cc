// Which bytes and values make a race, and whether large launches keep them.
#include "tests/execute/races/race_bench.h"

namespace racecheck::execute {
namespace {

// Each runs on global memory and on shared, at the generic address x.
class ByteRaces : public RaceBench, public testing::WithParamInterface<const char*> {
 protected:
  std::string Races(const std::string& body) { return RaceBench::Races(GetParam() + body); }
  std::string Between(const std::string& first, const std::string& second) {
    return Races(If("warp", 0, At(1, first)) + If("warp", 1, At(2, second)));
  }
};

TEST_P(ByteRaces, StoresOfOneValueDoNotRace) {
  EXPECT_EQ(Races(At(1, "st.u32 [x], warp;")), "1-1");
  EXPECT_EQ(Races(At(1, "st.u32 [x], 7;")), "none");
  EXPECT_EQ(Between("st.u32 [x], 7;", "st.volatile.u32 [x], 7;"), "none");
}

TEST_P(ByteRaces, AReaderMustFollowOneOfThoseStores) {
  Shape(1, 3);
  const std::string store = At(1, "st.u32 [x], 7;");
  const std::string load = At(2, "ld.u32 a, [x];");
  EXPECT_EQ(Races(If("warp", 2, load + "exit;") + store), "1-2");
  EXPECT_EQ(Races(store + load), "none");
}

TEST_P(ByteRaces, AnotherValueMustFollowAllOfThoseStores) {
  const std::string store = At(1, "st.u32 [x], 7;");
  const std::string other = If("warp", 1, At(2, "st.u32 [x], 8;"));
  EXPECT_EQ(Races(store + other), "1-2");
  EXPECT_EQ(Races(store + barrier_ + other), "none");
}

TEST_P(ByteRaces, AStoreOfOneValueRacesWithWhatCameBeforeTheOther) {
  const std::string store = At(2, "st.u32 [x], 7;");
  const auto after = [&](const std::string& first, const std::string& between = "") {
    return Races(If("warp", 0, At(1, first)) + between + If("warp", 0, "st.u32 [x], 7;") +
                 "membar.cta;" + If("warp", 1, store));
  };
  EXPECT_EQ(after("st.u32 [x], 1;").substr(0, 3), "1-2");
  EXPECT_EQ(outcome_.hazards.size(), 1U);
  EXPECT_EQ(after("st.volatile.u32 [x], 1;").substr(0, 3), "1-2");
  EXPECT_EQ(outcome_.hazards.size(), 1U);
  EXPECT_EQ(after("ld.u32 a, [x];"), "1-2");
  EXPECT_EQ(after("st.u32 [x], 7; ld.u32 a, [x];"), "none");
  EXPECT_EQ(after("st.u32 [x], 1; ld.u32 a, [x];", barrier_), "none");
}

TEST_P(ByteRaces, ButOnlyInTheBytesThatHaveChanged) {
  const std::string both = "st.v2.u32 [x], {7, 1}; st.v2.u32 [x], {7, 2};";
  EXPECT_EQ(Between(both, "st.u32 [x + 4], 2;"), "1-2");
  EXPECT_EQ(Between(both, "st.u32 [x], 7;"), "none");
}

TEST_P(ByteRaces, AVolatileReadOrdersItsWriteThoughItIsReadAgain) {
  Shape(1, 3);
  const std::string poll = "{ poll: ld.volatile.u32 a, [x]; setp.eq.u32 p, a, 0; @p bra poll; }";
  const auto kernel = [&](const std::string& between) {
    return If("warp", 0, At(1, "st.volatile.u32 [x], 1;")) + If("warp", 1, poll + between + poll) +
           If("warp", 2, between + At(2, "ld.u32 a, [x];"));
  };
  EXPECT_EQ(Races(kernel("")), "1-2");
  EXPECT_EQ(Races(kernel("bar.sync 1, 64;")), "none");
}

TEST_P(ByteRaces, OnlyBytesThatOverlapRace) {
  EXPECT_EQ(Between("st.u8 [x + 1], 1;", "st.u8 [x + 1], 2;"), "1-2");
  EXPECT_EQ(Between("st.u8 [x + 1], 1;", "st.u8 [x + 2], 2;"), "none");
  EXPECT_EQ(Between("st.u16 [x + 2], 1;", "ld.u8 a, [x + 3];"), "1-2");
  EXPECT_EQ(Between("st.u16 [x + 2], 1;", "ld.u16 a, [x];"), "none");
}

TEST_P(ByteRaces, AWideAccessRacesWithEachOfItsBytes) {
  const std::string wide = "st.v4.u32 [x + 16], {1, 2, 3, 4};";
  EXPECT_EQ(Between(wide, "ld.u8 a, [x + 31];"), "1-2");
  EXPECT_EQ(outcome_.hazards.at(0).address % 256, 31U);
  EXPECT_EQ(outcome_.hazards.at(0).size, 1U);
  EXPECT_EQ(Between(wide, "ld.u8 a, [x + 32];"), "none");
  EXPECT_EQ(Between(wide, "ld.u8 a, [x + 15];"), "none");
}

TEST_P(ByteRaces, StoresOfTwoSizesCompareTheBytesOfBoth) {
  EXPECT_EQ(Between("st.u32 [x], 0x04030201;", "st.u8 [x + 2], 4;"), "1-2");
  EXPECT_EQ(Between("st.u32 [x], 0x04030201;", "st.u8 [x + 2], 3;"), "none");
}

TEST_P(ByteRaces, LanesMayInterleaveWithThoseOfAnotherWarp) {
  const std::string lanes = "and.b32 b, t, 31; mad.wide.u32 x, b, 2, x;";
  EXPECT_EQ(Between(lanes + "st.u16 [x], 1;", lanes + "st.u8 [x + 1], 2;"), "1-2");
  EXPECT_EQ(Between(lanes + "st.u8 [x], 1;", lanes + "st.u8 [x + 1], 2;"), "none");
}

TEST_P(ByteRaces, AReportNamesBothLanes) {
  const std::string lanes = "mad.wide.u32 x, t, 4, x;";
  EXPECT_EQ(Between(lanes + "st.u32 [x], 1;", lanes + "ld.u32 a, [x + -4];"), "1-2");
  const std::vector<Hazard::Side>& sides = outcome_.hazards.at(0).sides;
  EXPECT_EQ(sides[0].at.thread[0], 31U);
  EXPECT_EQ(sides[0].mode, AccessKind::Mode::kWrite);
  EXPECT_EQ(sides[1].at.thread[0], 32U);
  EXPECT_EQ(sides[1].mode, AccessKind::Mode::kRead);
}

// Each pass leaves entries that no cell needs, and there are too many for the log of a block.
TEST_P(ByteRaces, ALongLaunchKeepsItsEarliestAccesses) {
  const std::string passes =
      "mad.wide.u32 y, t, 4, x; mov.u32 i, 0; pass: st.u32 [y + 256], i; ld.u32 a, [y + 256];"
      "membar.cta; add.u32 i, i, 1; setp.lt.u32 p, i, 40000; @p bra pass;";
  const std::string early = If("warp", 0, At(1, "st.u32 [x], 1;") + At(2, "ld.u32 a, [x + 4];"));
  const std::string late = If("warp", 1, At(3, "st.v2.u32 [x], {2, 2};"));
  schedules_ = 1;
  EXPECT_EQ(Races(early + passes + late), "1-3 2-3");
  EXPECT_EQ(Races(early + barrier_ + passes + late), "none");
}

INSTANTIATE_TEST_SUITE_P(Spaces, ByteRaces,
                         testing::Values("mov.u64 x, out;", "cvta.shared.u64 x, tile;"));

using RacesOfTwoBlocks = RaceBench;

// The flags make the blocks take turns, and order nothing.
TEST_F(RacesOfTwoBlocks, AStrongReadDoesNotStandForAPlainOne) {
  Shape(2, 1);
  const auto set = [](int turn) {
    return "st.volatile.u32 [out + 4], " + std::to_string(turn) + ";";
  };
  const auto await = [](int turn) {
    return "{ poll: ld.volatile.u32 b, [out + 4]; setp.ne.u32 p, b, " + std::to_string(turn) +
           "; @p bra poll; }";
  };
  const auto kernel = [&](const std::string& load) {
    return If("block", 0,
              await(1) + "ld.u32 a, [out];" + set(2) + await(3) +
                  At(2, "st.volatile.u32 [out], 1;")) +
           If("block", 1, At(1, load) + set(1) + await(2) + "ld.volatile.u32 a, [out];" + set(3));
  };
  EXPECT_EQ(Races(kernel("ld.u32 a, [out];")), "1-2");
  EXPECT_EQ(Races(kernel("ld.volatile.u32 a, [out];")), "none");
}

// Its grid is too large to start at once, and works long enough to be shared among host threads.
class RacesOfManyBlocks : public RaceBench, public testing::WithParamInterface<uint32_t> {
 protected:
  RacesOfManyBlocks() {
    Shape(600, 2);
    config_.resident_blocks = 8;
    config_.host_threads = GetParam();
    schedules_ = 3;
  }

  // Then y is the address of the thread's own word.
  std::string Races(const std::string& body) {
    return RaceBench::Races(
        "mov.u32 i, 0; work: add.u32 i, i, 1; setp.lt.u32 p, i, 200; @p bra work;"
        "mad.lo.u32 i, block, 64, t; mad.wide.u32 y, i, 4, out;" +
        body);
  }
};

TEST_P(RacesOfManyBlocks, NeighboursOverwriteTheirInput) {
  const std::string store = At(2, "st.global.u32 [y], i;");
  EXPECT_EQ(Races(At(1, "ld.global.u32 a, [y + 256];") + store), "1-2");
  EXPECT_EQ(Races(At(1, "ld.global.u32 a, [y];") + store), "none");
}

TEST_P(RacesOfManyBlocks, TwoBlocksFarApartCollide) {
  const std::string store = At(1, "st.global.u32 [out], 1;");
  for (const int block : {40, 77, 300, 599}) {
    const auto with = [&](const std::string& access) {
      return Races(If("block", 2, store) + If("block", block, At(2, access)));
    };
    EXPECT_EQ(with("ld.global.u8 a, [out + 3];"), "1-2");
    EXPECT_EQ(with("st.global.u32 [out], 2;"), "1-2");
    EXPECT_EQ(with("st.global.u32 [out], 1;"), "none");
  }
}

TEST_P(RacesOfManyBlocks, AllMayStoreOneValueAndReadIt) {
  const std::string store = At(1, "st.global.u32 [out], 7;");
  const std::string load = At(2, "ld.global.u32 a, [out];");
  EXPECT_EQ(Races(If("block", 300, load + "exit;") + store), "1-2");
  EXPECT_EQ(Races(store + load), "none");
  EXPECT_EQ(Races(If("t", 0, store) + barrier_ + load), "none");
}

TEST_P(RacesOfManyBlocks, AStoreOfOneValueRacesWithAnEarlierLoad) {
  const std::string store = At(2, "st.global.u32 [out], 7;");
  for (const int block : {40, 77, 300, 599}) {
    EXPECT_EQ(Races(If("block", 2, If("t", 0, At(1, "ld.global.u32 a, [out];") + store)) +
                    If("block", block, store)),
              "1-2");
  }
}

TEST_P(RacesOfManyBlocks, OneBlockLacksABarrier) {
  const auto kernel = [](const std::string& between) {
    return If("block", 300,
              At(1, "st.shared.u32 [own], t;") + between + At(2, "ld.shared.u32 a, [other];"));
  };
  EXPECT_EQ(Races(kernel("")), "1-2");
  EXPECT_EQ(outcome_.hazards.at(0).sides[0].at.block[0], 300U);
  EXPECT_EQ(Races(kernel(barrier_)), "none");
}

INSTANTIATE_TEST_SUITE_P(HostThreads, RacesOfManyBlocks, testing::Values(1, 2));

}  // namespace
}  // namespace racecheck::execute
