// Races with copies and products that complete later.
#include "tests/execute/races/race_bench.h"

namespace racecheck::execute {
namespace {

class CopyRaces : public RaceBench {
 protected:
  static std::string Copy(int line, const std::string& to = "own") {
    return At(line, "cp.async.cg.shared.global [" + to + "], [in], 16;");
  }
  static std::string Read(int line, const std::string& from) {
    return At(line, "ld.shared.u32 a, [" + from + "];");
  }

  const std::string commit_ = "cp.async.commit_group;";
  const std::string wait_ = "cp.async.wait_group 0;";
};

TEST_F(CopyRaces, AThreadMustWaitForItsOwnCopy) {
  EXPECT_EQ(Races(Copy(1) + commit_ + Read(2, "own")), "1-2");
  EXPECT_TRUE(Detail().starts_with("a wait is missing")) << Detail();
  EXPECT_EQ(Races(Copy(1) + commit_ + wait_ + Read(2, "own")), "none");
}

TEST_F(CopyRaces, AWaitForGroupsLeavesOutWhatIsNotCommitted) {
  EXPECT_EQ(Races(Copy(1) + wait_ + Read(2, "own")), "1-2");
  EXPECT_EQ(Races(Copy(1) + "cp.async.wait_all;" + Read(2, "own")), "none");
}

TEST_F(CopyRaces, AWaitLeavesTheLastGroupsPending) {
  const std::string two = Copy(1) + commit_ + Copy(2, "own + 1024") + commit_;
  const std::string reads = Read(3, "own") + Read(4, "own + 1024");
  EXPECT_EQ(Races(two + "cp.async.wait_group 2;" + reads), "1-3 2-4");
  EXPECT_EQ(Races(two + "cp.async.wait_group 1;" + reads), "2-4");
  EXPECT_EQ(Races(two + commit_ + "cp.async.wait_group 1;" + reads), "none");
}

TEST_F(CopyRaces, AnotherWarpNeedsTheWaitAndThenABarrier) {
  EXPECT_EQ(Races(Copy(1) + commit_ + wait_ + Read(2, "other")), "1-2");
  EXPECT_EQ(Races(Copy(1) + commit_ + barrier_ + wait_ + Read(2, "other")), "1-2");
  EXPECT_EQ(Races(Copy(1) + commit_ + wait_ + barrier_ + Read(2, "other")), "none");
}

TEST_F(CopyRaces, TheNextCopyMustFollowTheReaders) {
  const std::string first = Copy(1) + commit_ + wait_ + barrier_ + Read(2, "other");
  const std::string next = At(3, "cp.async.cg.shared.global [own], [in + 16], 16;");
  EXPECT_EQ(Races(first + next), "2-3");
  EXPECT_EQ(Races(first + barrier_ + next), "none");
}

TEST_F(CopyRaces, AnMbarrierCoversCopiesOnlyIfTheyArriveOnIt) {
  const auto kernel = [](const std::string& arrive) {
    return Mbarriers(64) + Copy(1) + arrive + Wait("full") + Read(2, "other");
  };
  EXPECT_EQ(Races(kernel("mbarrier.arrive.shared.b64 _, [full];")), "1-2");
  EXPECT_EQ(Races(kernel("cp.async.mbarrier.arrive.noinc.shared.b64 [full];")), "none");
}

class BulkRaces : public RaceBench {
 protected:
  static std::string Load(int line, const std::string& from = "in") {
    return expect_ + At(line, copy_ + " [tile], [" + from + "], 1024, [full];");
  }
  static std::string Read(int line) { return At(line, "ld.shared.u32 a, [other];"); }

  inline static const std::string expect_ = "mbarrier.arrive.expect_tx.shared.b64 _, [full], 1024;";
  inline static const std::string copy_ =
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
};

TEST_F(BulkRaces, ALoadNeedsAWaitForItsMbarrier) {
  const std::string load = Mbarriers(1) + If("t", 0, Load(1));
  EXPECT_EQ(Races(load + barrier_ + Read(2)), "1-2");
  EXPECT_TRUE(Detail().starts_with("a wait is missing")) << Detail();
  EXPECT_EQ(Races(load + Wait("full") + Read(2)), "none");
  EXPECT_EQ(Races(load + If("t", 0, Wait("full")) + barrier_ + Read(2)), "none");
}

TEST_F(BulkRaces, AWaitWithTheWrongParityOrdersNothing) {
  const std::string first = Mbarriers(1) + If("t", 0, Load(1)) + Wait("full") + barrier_;
  // Phase 0 is over, and the second load's arrival is left to the end.
  const std::string second = If("t", 0,
                                "mbarrier.expect_tx.shared.b64 [full], 1024;" +
                                    At(2, copy_ + " [tile], [in + 16], 1024, [full];")) +
                             barrier_;
  const std::string arrive = If("t", 0, "mbarrier.arrive.shared.b64 _, [full];");
  EXPECT_EQ(Races(first + second + Wait("full", 0) + Read(3) + barrier_ + arrive), "2-3");
  EXPECT_EQ(Races(first + second + arrive + Wait("full", 1) + Read(3)), "none");
}

TEST_F(BulkRaces, ATensorLoadNeedsItsWaitToo) {
  map_ = {.address = reinterpret_cast<uintptr_t>(in_.data()),
          .extents = {32, 32},
          .stride_bytes = {128},
          .box = {16, 16},
          .last_axis = 1,
          .element = TensorMap::Element::kU32};
  const std::string load =
      Mbarriers(1) +
      If("t", 0,
         expect_ + At(1,
                      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                      "[tile], [map, {0, 0}], [full];"));
  EXPECT_EQ(Races(load + barrier_ + Read(2)), "1-2");
  EXPECT_EQ(Races(load + Wait("full") + Read(2)), "none");
}

TEST_F(BulkRaces, AProducerMustWaitUntilTheTileIsEmpty) {
  // The second load ends no phase, or the consumer could miss the first.
  const auto kernel = [](const std::string& awaited) {
    return Mbarriers(1, 32) +
           If("warp", 1, Wait("full") + Read(2) + "mbarrier.arrive.shared.b64 _, [empty];") +
           If("t", 0, Load(1) + Wait(awaited) + At(3, copy_ + " [tile], [in + 16], 1024, [full];"));
  };
  EXPECT_EQ(Races(kernel("full")), "2-3");
  EXPECT_EQ(Races(kernel("empty")), "none");
}

TEST_F(BulkRaces, AMulticastMustFollowTheReadersOfEachBlock) {
  Shape(2, 2, 2);
  const auto kernel = [](const std::string& between) {
    const std::string multicast =
        At(2, copy_ + ".multicast::cluster [tile], [in], 1024, [full], 3;");
    return Mbarriers(1) + If("t", 0, expect_) + Read(1) + between +
           If("block", 1, If("t", 0, multicast)) + Wait("full") + Read(3) + cluster_barrier_;
  };
  EXPECT_EQ(Races(kernel(barrier_)), "1-2");
  EXPECT_EQ(Races(kernel(cluster_barrier_)), "none");
}

TEST_F(BulkRaces, AStoreMustFollowTheWritersAndPrecedeTheNext) {
  const auto kernel = [](const std::string& before, const std::string& after) {
    const std::string store =
        At(2, "cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 1024;");
    return At(1, "st.shared.u32 [own], 1;") + before +
           If("t", 0, store + "cp.async.bulk.commit_group;" + after) + barrier_ +
           At(3, "st.shared.u32 [own], 2;");
  };
  const std::string wait = "cp.async.bulk.wait_group.read 0;";
  EXPECT_EQ(Races(kernel("", wait)), "1-2");
  EXPECT_EQ(Races(kernel(barrier_, "")), "2-3");
  EXPECT_EQ(Races(kernel(barrier_, "cp.async.wait_all;")), "2-3");
  EXPECT_EQ(Races(kernel(barrier_, wait)), "none");
}

TEST_F(BulkRaces, AFlagMustWaitUntilAStoreHasWritten) {
  const auto kernel = [](const std::string& wait) {
    return If("t", 0,
              "cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 512;"
              "cp.async.bulk.commit_group;" +
                  wait + "st.release.gpu.global.u32 [out + 512], 1;");
  };
  EXPECT_TRUE(Run(kernel("cp.async.bulk.wait_group.read 0;")).may_hide_races);
  EXPECT_FALSE(Run(kernel("cp.async.bulk.wait_group 0;")).may_hide_races);
}

TEST_F(BulkRaces, AnotherBlockReadsAStoreThatHasOnlyReadItsSource) {
  Shape(2, 1);
  const auto kernel = [](const std::string& wait) {
    return If("block", 0,
              If("t", 0,
                 At(1, "cp.async.bulk.global.shared::cta.bulk_group [out], [tile], 512;") +
                     "cp.async.bulk.commit_group;" + wait +
                     "st.release.gpu.global.u32 [out + 512], 1;")) +
           If("block", 1,
              "poll: ld.acquire.gpu.u32 a, [out + 512]; setp.eq.u32 p, a, 0; @p bra poll;" +
                  At(2, "ld.global.u32 b, [out];"));
  };
  Run(kernel("cp.async.bulk.wait_group.read 0;"));
  EXPECT_TRUE(Detail().starts_with("a wait is missing")) << Detail();
  EXPECT_EQ(Races(kernel("cp.async.bulk.wait_group 0;")), "none");
}

TEST_F(BulkRaces, StoresOfTwoBlocksMustNotOverlap) {
  Shape(2, 1);
  const auto kernel = [](const std::string& stride) {
    return "st.shared.v4.u32 [own], {block, block, block, block}; mad.wide.u32 x, block, " +
           stride + ", out;" +
           If("t", 0, At(1, "cp.async.bulk.global.shared::cta.bulk_group [x], [tile], 512;"));
  };
  EXPECT_EQ(Races(kernel("496")), "1-1");
  EXPECT_EQ(Races(kernel("512")), "none");
}

class ProductRaces : public RaceBench {
 protected:
  ProductRaces() { Shape(1, 4); }

  // B is the tile's first 256 bytes.
  const std::string product_ =
      "mov.u32 a, tile; shr.u32 a, a, 4; cvt.u64.u32 x, a; or.b64 x, x, 0x1000080000;"
      "mov.u32 b, 0; setp.ne.u32 p, b, 0; wgmma.fence.sync.aligned;" +
      At(2,
         "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {d0, d1, d2, d3}, {b, b, b, b}, x, p, "
         "1, 1, 0;") +
      "wgmma.commit_group.sync.aligned;";
  const std::string wait_ = "wgmma.wait_group.sync.aligned 0;";
};

TEST_F(ProductRaces, AProductMustFollowTheWritersAndPrecedeTheNext) {
  const std::string fill = At(1, "st.shared.u32 [own], 1;");
  const std::string refill = At(3, "st.shared.u32 [own], 2;");
  EXPECT_EQ(Races(fill + product_ + wait_ + barrier_ + refill), "1-2");
  EXPECT_EQ(Races(fill + barrier_ + product_ + barrier_ + refill + wait_), "2-3");
  EXPECT_EQ(Races(fill + barrier_ + product_ + wait_ + barrier_ + refill), "none");
}

// As in CUTLASS's pipelines.
TEST_F(ProductRaces, OneThreadFreesTheTileForItsWarpgroup) {
  Shape(1, 5);
  const auto kernel = [&](const std::string& before, const std::string& after) {
    return Mbarriers(1) +
           If("warp", 4, Wait("empty") + At(3, "st.shared.u32 [tile], 1;") + "exit;") + product_ +
           before + If("t", 0, "mbarrier.arrive.shared.b64 _, [empty];") + after;
  };
  EXPECT_EQ(Races(kernel("", wait_)), "2-3");
  EXPECT_EQ(Races(kernel(wait_, "")), "none");
}

}  // namespace
}  // namespace racecheck::execute
