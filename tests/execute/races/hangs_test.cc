// Which waits are called hangs.
#include "tests/execute/races/race_bench.h"

namespace racecheck::execute {
namespace {

class Hangs : public RaceBench {
 protected:
  // The lines at which threads wait for ever.
  std::string Waiters(const std::string& body) {
    Run(body);
    if (outcome_.ending == Ending::kFinished) return "finished";
    EXPECT_EQ(outcome_.ending, Ending::kWaitedInVain) << outcome_.reason;
    if (!outcome_.hang) return "given up";
    std::string lines;
    for (const Hazard::Side& side : outcome_.hang->sides)
      lines += " " + std::to_string(side.at.line);
    return lines.substr(1);
  }

  bool Says(const std::string& words) const {
    return outcome_.hang && outcome_.hang->detail.find(words) != std::string::npos;
  }

  // A wait is given up after so many steps, and these take far less time than polls.
  static std::string Filler() {
    std::string code;
    for (int i = 0; i < 200; ++i) code += "and.b32 b, b, t;";
    return code;
  }

  // `each_pass` may branch to `over`.
  static std::string Poll(const std::string& flag, int bound, const std::string& each_pass = "") {
    return "{ poll:" + each_pass + Filler() + At(1, "ld.volatile.u32 a, [" + flag + "];") +
           "setp.lt.u32 p, a, " + std::to_string(bound) + "; @p bra poll; over: }";
  }
};

TEST_F(Hangs, AtTwoBarriers) {
  const std::string first = If("warp", 0, At(1, "bar.sync 1;"));
  EXPECT_EQ(Waiters(first + If("warp", 1, At(2, "bar.sync 2;"))), "1 2");
  EXPECT_TRUE(Says("barrier"));
  EXPECT_EQ(Waiters(first + If("warp", 1, At(2, "bar.sync 1;"))), "finished");
}

TEST_F(Hangs, InAnInlinedFunctionNameItsCalls) {
  const auto called_at = [](int line, const std::string& code) {
    return "\n.loc 1 7 0, function_name meet, inlined_at 1 " + std::to_string(line) + " 0\n" + code;
  };
  EXPECT_EQ(Waiters(If("warp", 0, called_at(20, "bar.sync 1;")) +
                    If("warp", 1, called_at(30, "bar.sync 2;"))),
            "7 7");
  EXPECT_TRUE(Says("the first wait is called from twin.cu:20"));
  EXPECT_TRUE(Says("the second wait is called from twin.cu:30"));
}

TEST_F(Hangs, AtAClustersBarrierAndABlocks) {
  Shape(2, 2, 2);
  const std::string first = If("warp", 0, At(1, cluster_barrier_) + barrier_);
  EXPECT_EQ(Waiters(first + If("warp", 1, At(2, barrier_) + cluster_barrier_)), "1 2");
  EXPECT_EQ(Waiters(first + If("warp", 1, cluster_barrier_ + barrier_)), "finished");
}

TEST_F(Hangs, AtAnMbarrierThatCountsTooMany) {
  const std::string meet = "mbarrier.arrive.shared.b64 _, [full];" + At(1, Wait("full"));
  EXPECT_EQ(Waiters(Mbarriers(65) + meet), "1");
  EXPECT_TRUE(Says("mbarrier"));
  EXPECT_EQ(Waiters(Mbarriers(64) + meet), "finished");
}

TEST_F(Hangs, AtAnMbarrierWhileTheClusterWaits) {
  Shape(2, 1, 2);
  const std::string rest =
      If("block", 0, "mbarrier.arrive.shared.b64 _, [full];" + At(1, Wait("full"))) +
      cluster_barrier_;
  EXPECT_EQ(Waiters(Mbarriers(33) + rest), "1");
  EXPECT_EQ(Waiters(Mbarriers(32) + rest), "finished");
}

TEST_F(Hangs, AtACounterThatFallsShort) {
  Shape(3, 1);
  const std::string arrive = If("t", 0, "red.add.u32 [out + 8], 1;");
  EXPECT_EQ(Waiters(arrive + Poll("out + 8", 4)), "1");
  EXPECT_TRUE(Says("it holds 3") && Says("3 blocks") && !Says("no room"));
  EXPECT_EQ(outcome_.hang.value_or(Hazard()).address, reinterpret_cast<uintptr_t>(&out_[2]));
  EXPECT_EQ(Waiters(arrive + Poll("out + 8", 3)), "finished");

  config_.resident_blocks = 2;
  EXPECT_EQ(Waiters(arrive + Poll("out + 8", 3)), "1");
  EXPECT_TRUE(Says("it holds 2") && Says("1 block for which the device has no room"));
}

TEST_F(Hangs, AtALockThatIsNeverFreed) {
  Shape(2, 1);
  const std::string take = "retry:" + Filler() + At(1, "atom.cas.b32 a, [out], 0, 1;") +
                           "setp.ne.u32 p, a, 0; @p bra retry;";
  EXPECT_EQ(Waiters(If("t", 0, take)), "1");
  EXPECT_EQ(Waiters(If("t", 0, take + "atom.exch.b32 a, [out], 0;")), "finished");
}

TEST_F(Hangs, InALoopThatBacksOffUpToALimit) {
  const std::string back_off = "nanosleep.u32 i; shl.b32 i, i, 1; min.u32 i, i, 256;";
  EXPECT_EQ(Waiters("mov.u32 i, 8;" + Poll("out", 1, back_off)), "1");
}

TEST_F(Hangs, NotInALoopThatCountsItsTries) {
  Shape(1, 1);
  const auto count_to = [](const std::string& tries) {
    return "add.u32 i, i, 1; setp.eq.u32 p, i, " + tries + "; @p bra over;";
  };
  EXPECT_EQ(Waiters("mov.u32 i, 0;" + Poll("out", 1, count_to("1000"))), "finished");
  EXPECT_EQ(Waiters("mov.u32 i, 0;" + Poll("out", 1, count_to("4000000000"))), "given up");
}

TEST_F(Hangs, NotInALoopThatCountsItsTriesInMemory) {
  Shape(1, 1);
  for (const std::string place :
       {"cvta.shared.u64 x, tile;", ".local .u32 tries; cvta.local.u64 x, tries;"}) {
    const std::string count =
        "ld.u32 i, [x]; add.u32 i, i, 1; st.u32 [x], i; setp.eq.u32 p, i, 4000000000;"
        "mov.u32 i, 0; @p bra over;";
    EXPECT_EQ(Waiters(place + "st.u32 [x], 0;" + Poll("out", 1, count)), "given up") << place;
  }
}

TEST_F(Hangs, NotInALoopThatWatchesTheClock) {
  Shape(1, 1);
  const std::string watch = "mov.u64 x, %globaltimer; setp.eq.u64 p, x, 1; @p bra over;";
  EXPECT_EQ(Waiters(Poll("out", 1, watch)), "given up");
}

TEST_F(Hangs, NotAtAnMbarrierWhoseTriesAreCounted) {
  // Warp 0 arrives once it has given up, and so ends the wait of warp 1.
  const auto kernel = [](const std::string& tries) {
    return Mbarriers(32) + If("warp", 1, Wait("full") + "exit;") +
           "mov.u32 i, 0; retry: add.u32 i, i, 1; mbarrier.try_wait.parity.shared.b64 p, [full], 0;"
           "setp.ne.u32 p, i, " +
           tries + "; @p bra retry; mbarrier.arrive.shared.b64 _, [full];";
  };
  EXPECT_EQ(Waiters(kernel("1000")), "finished");
  EXPECT_EQ(Waiters(kernel("4000000000")), "given up");
}

}  // namespace
}  // namespace racecheck::execute
