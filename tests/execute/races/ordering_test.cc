// Barriers of each kind, and what a report says is missing.
#include "tests/execute/races/race_bench.h"

namespace racecheck::execute {
namespace {

class BarrierRaces : public RaceBench {
 protected:
  const std::string write_ = At(1, "st.shared.u32 [tile], 1;");
  const std::string read_ = At(2, "ld.shared.u32 a, [tile];");
  const std::string read_remote_ =
      "mapa.shared::cluster.u32 b, tile, 0;" + At(2, "ld.shared::cluster.u32 a, [b];");
};

TEST_F(BarrierRaces, AnArrivalOrdersOnlyWhatCameBeforeIt) {
  const std::string arrive = "bar.arrive 1, 64;";
  const std::string sync = "bar.sync 1, 64;";
  for (const uint32_t warps : {2, 3}) {
    Shape(1, warps);
    EXPECT_EQ(Races(If("warp", 0, arrive + write_) + If("warp", 1, sync + read_)), "1-2");
    EXPECT_EQ(Races(If("warp", 0, write_ + sync) + If("warp", 1, arrive + read_)), "1-2");
    EXPECT_EQ(Races(If("warp", 0, write_ + arrive) + If("warp", 1, sync + read_)), "none");
  }
}

TEST_F(BarrierRaces, AWarpThatArrivesAndEndsCountsOnce) {
  Shape(1, 3);
  const std::string sync = "bar.sync 1, 96;";
  const std::string others = If("warp", 0, "bar.arrive 1, 96;") + If("warp", 1, sync + read_);
  EXPECT_EQ(Races(others + If("warp", 2, sync + write_)), "1-2");
  EXPECT_EQ(Races(others + If("warp", 2, write_ + sync)), "none");
}

TEST_F(BarrierRaces, ANamedBarrierOrdersOnlyItsOwnWarps) {
  Shape(1, 4);
  const std::string halves = If("warp", 0, write_) + "shr.u32 b, warp, 1; bar.sync b, 64;";
  EXPECT_EQ(Races(halves + If("warp", 2, read_)), "1-2");
  EXPECT_EQ(Races(halves + If("warp", 1, read_)), "none");
}

TEST_F(BarrierRaces, ANamedBarrierForgetsItsLastRound) {
  Shape(1, 3);
  // Warp 2 waits for the first round to end by a flag, which orders nothing.
  const auto kernel = [&](const std::string& second) {
    return If("warp", 0, write_ + "bar.arrive 1, 64;") +
           If("warp", 1, "bar.sync 1, 64; st.volatile.shared.u32 [tile + 4], 1;" + second) +
           If("warp", 2,
              "poll: ld.volatile.shared.u32 a, [tile + 4]; setp.eq.u32 p, a, 0; @p bra poll;" +
                  (second.empty() ? "bar.sync 1, 32;" : second) + read_);
  };
  EXPECT_EQ(Races(kernel("")), "1-2");
  EXPECT_EQ(Races(kernel("bar.sync 1, 64;")), "none");
}

TEST_F(BarrierRaces, AWarpThatHasEndedHasArrived) {
  EXPECT_EQ(Races(If("warp", 0, write_ + "exit;") + read_ + barrier_), "1-2");
  EXPECT_EQ(Races(If("warp", 0, write_ + "exit;") + barrier_ + read_), "none");
}

TEST_F(BarrierRaces, AnotherBlocksSharedMemoryNeedsTheClustersBarrier) {
  Shape(2, 1, 2);
  const auto kernel = [&](const std::string& between) {
    return If("block", 0, write_) + between + If("block", 1, read_remote_) + cluster_barrier_;
  };
  EXPECT_EQ(Races(kernel(barrier_)), "1-2");
  EXPECT_EQ(outcome_.hazards.at(0).space, ptx::Space::kShared);
  EXPECT_EQ(Races(kernel(cluster_barrier_)), "none");
}

TEST_F(BarrierRaces, ABlockMustOutliveTheUsesOfItsSharedMemory) {
  Shape(2, 1, 2);
  const std::string visit = cluster_barrier_ + If("block", 1, read_remote_);
  EXPECT_EQ(Races(visit + At(3, "exit;")), "2-3");
  EXPECT_NE(Detail().find("may have ended"), std::string::npos) << Detail();
  EXPECT_EQ(Races(visit + cluster_barrier_), "none");
}

TEST_F(BarrierRaces, ABarrierForMoreThreadsThanTheBlockHasNeverOpens) {
  EXPECT_TRUE(Run("bar.sync 1, 96;").hang);
  EXPECT_EQ(Run("bar.sync 1, 64;").ending, Ending::kFinished);
}

TEST_F(BarrierRaces, TheFirstGuessOfACompareAndSwapIsNoRace) {
  Shape(2, 2);
  const auto loop = [](const std::string& word, const std::string& use = "") {
    return "{" + At(1, "ld.u32 a, " + word + ";") + "again:" + use + "add.u32 i, a, 1;" +
           At(2, "atom.cas.b32 b, " + word + ", a, i;") +
           "setp.ne.u32 p, a, b; mov.u32 a, b; @p bra again; done: }";
  };
  const std::string keep = "st.shared.u32 [own], a;";
  EXPECT_EQ(Races(loop("[out]")), "none");
  EXPECT_EQ(Races(loop("[out]", "setp.gt.u32 p, a, 99; @p bra done;") + keep), "none");
  EXPECT_EQ(Races(loop("[out]") + loop("[out]") + "red.add.u32 [out], 1;"), "none");
  EXPECT_EQ(Races("cvta.shared.u64 x, tile;" + loop("[x + 2048]")), "none");
  EXPECT_NE(Races(loop("[out]") + If("t", 0, At(3, "st.u32 [out], 0;"))), "none");
}

TEST_F(BarrierRaces, NorIsATestBeforeOne) {
  Shape(2, 2);
  const auto kernel = [](const std::string& word) {
    return At(1, "ld.global.u32 a, [out];") +
           If("a", 0, At(2, "atom.global.cas.b32 b, " + word + ", 0, 5;"));
  };
  EXPECT_EQ(Races(kernel("[out]")), "none");
  EXPECT_EQ(Races(kernel("[out + 4]") + At(3, "red.global.add.u32 [out], 1;")), "1-3");
}

TEST_F(BarrierRaces, AClustersBarrierOrdersNothingBetweenItsHalves) {
  Shape(2, 1, 2);
  const std::string write = If("block", 0, write_);
  const std::string read = If("block", 1, read_remote_);
  const std::string arrive = "barrier.cluster.arrive;";
  const std::string wait = "barrier.cluster.wait;";
  EXPECT_EQ(Races(arrive + write + wait + read + cluster_barrier_), "1-2");
  EXPECT_EQ(Races(write + arrive + read + wait + cluster_barrier_), "1-2");
  EXPECT_EQ(Races(write + arrive + wait + read + cluster_barrier_), "none");
}

TEST_F(BarrierRaces, ABlockThatArrivesAndEndsPublishesNothingMore) {
  Shape(2, 1, 2);
  const std::string write = At(1, "st.global.u32 [out + 4], 1;");
  const std::string arrive = "barrier.cluster.arrive;";
  // The poll keeps the barrier from opening before the writer is done.
  const std::string read = If("block", 1,
                              "poll: ld.volatile.u32 a, [out]; setp.eq.u32 p, a, 0; @p bra poll;" +
                                  cluster_barrier_ + At(2, "ld.global.u32 a, [out + 4];"));
  const std::string done = "st.volatile.u32 [out], 1;";
  EXPECT_EQ(Races(If("block", 0, arrive + write + done) + read), "1-2");
  EXPECT_EQ(Races(If("block", 0, write + arrive + done) + read), "none");
}

TEST_F(BarrierRaces, AClustersBarrierDoesNotReachAnotherCluster) {
  Shape(4, 1, 2);
  const std::string write = If("block", 0, At(1, "st.global.u32 [out], 1;")) + cluster_barrier_;
  const std::string read = At(2, "ld.global.u32 a, [out];");
  EXPECT_EQ(Races(write + If("block", 2, read)), "1-2");
  EXPECT_EQ(Races(write + If("block", 1, read)), "none");
}

TEST_F(BarrierRaces, AnMbarrierTakesArrivalsFromAnotherBlock) {
  Shape(2, 1, 2);
  const std::string write =
      "mapa.shared::cluster.u32 b, tile, 0;" + At(1, "st.shared::cluster.u32 [b], 1;");
  const std::string arrive =
      "mapa.shared::cluster.u32 b, full, 0;"
      "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [b];";
  const std::string read = If("block", 0, Wait("full") + read_) + cluster_barrier_;
  EXPECT_EQ(Races(Mbarriers(32) + If("block", 1, arrive + write) + read), "1-2");
  EXPECT_EQ(Races(Mbarriers(32) + If("block", 1, write + arrive) + read), "none");
}

class Lacks : public RaceBench {
 protected:
  Lacks() { Shape(2, 1); }

  // Block 0 writes a word and sets a flag to 2. Block 1 waits until the flag is not 0, and reads.
  static std::string Message(const std::string& store, const std::string& load,
                             const std::string& flag = "out + 4") {
    return If("block", 0, At(1, "st.global.u32 [out], 1;") + store + ".u32 [" + flag + "], 2;") +
           If("block", 1,
              "{ .reg .b32 seen; .reg .pred unset; poll: " + load + ".u32 seen, [" + flag +
                  "]; setp.eq.u32 unset, seen, 0; @unset bra poll; }" +
                  At(2, "ld.global.u32 b, [out];"));
  }

  void ExpectLack(const std::string& body, const std::string& words) {
    EXPECT_EQ(Races(body), "1-2");
    EXPECT_NE(Detail().find(words), std::string::npos) << Detail();
    EXPECT_NE(outcome_.hazards.at(0).advice, "");
  }
};

TEST_F(Lacks, NoneInAMessageThatIsReleasedAndAcquired) {
  EXPECT_EQ(Races(Message("st.release.gpu", "ld.acquire.gpu")), "none");
  EXPECT_EQ(Races(Message("membar.gl; st.volatile", "ld.acquire.gpu")), "none");
}

TEST_F(Lacks, AnyOrder) {
  ExpectLack(If("block", 0, At(1, "st.u32 [out], 1;")) + At(2, "ld.u32 a, [out];"),
             "nothing orders the two blocks");
}

TEST_F(Lacks, ABarrier) {
  Shape(1, 2);
  ExpectLack(If("warp", 0, At(1, "st.u32 [out], 1;")) + At(2, "ld.u32 a, [out];"),
             "a barrier is missing");
}

TEST_F(Lacks, AnAcquire) {
  ExpectLack(Message("st.release.gpu", "ld.relaxed.gpu"), "has not acquired it");
}

TEST_F(Lacks, ARelease) {
  ExpectLack(Message("st.relaxed.gpu", "ld.acquire.gpu"), "does not release it");
}

TEST_F(Lacks, BothFences) {
  ExpectLack(Message("st.volatile", "ld.volatile"), "a fence is missing");
}

TEST_F(Lacks, AWiderFence) {
  ExpectLack(Message("membar.cta; st.volatile", "ld.acquire.gpu"), "the scope is too narrow");
}

TEST_F(Lacks, AWiderLoad) {
  Run(Message("st.release.gpu", "ld.acquire.cta"));
  ASSERT_EQ(outcome_.hazards.size(), 2U) << "the flag races too";
  for (const Hazard& hazard : outcome_.hazards) {
    EXPECT_TRUE(hazard.detail.starts_with("the scope is too narrow")) << hazard.detail;
  }
}

TEST_F(Lacks, AWiderAtomic) {
  ExpectLack(If("block", 0, At(1, "red.cta.add.u32 [out], 1;")) +
                 If("block", 1, At(2, "red.gpu.add.u32 [out], 1;")),
             "the scope is too narrow");
}

TEST_F(Lacks, AWiderAtomicAfterOneThatHasAcquired) {
  Shape(2, 2);
  const auto poll = [](const std::string& load) {
    return "{ poll: " + load + "; setp.eq.u32 p, a, 0; @p bra poll; }";
  };
  // The flag in shared memory makes warp 1 come last, and orders nothing.
  const std::string first = poll("ld.acquire.gpu.u32 a, [out + 4]") +
                            "red.gpu.add.u32 [out], 1; st.volatile.shared.u32 [tile], 1;";
  const std::string last =
      poll("ld.volatile.shared.u32 a, [tile]") + At(2, "red.cta.add.u32 [out], 1;");
  ExpectLack(
      If("block", 0,
         If("t", 0, At(1, "red.gpu.add.u32 [out], 1;") + "st.release.gpu.u32 [out + 4], 1;")) +
          If("block", 1, If("t", 0, first) + If("t", 32, last)),
      "the scope is too narrow");
}

TEST_F(Lacks, AReset) {
  // The input's first word is 1, as if the last launch had left it so.
  ExpectLack(Message("st.release.gpu", "ld.acquire.gpu", "in"), "a reset may be missing");
}

}  // namespace
}  // namespace racecheck::execute
