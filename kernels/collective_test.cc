#include <gtest/gtest.h>
#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <functional>
#include <string>
#include <thread>

#include "kernels/collective/dispatch.h"
#include "kernels/executor.h"
#include "kernels/testing.h"

namespace racecheck::kernels {
namespace {

using enum CollectiveKind;
using enum DType;

struct RecordingQueue : LaunchQueue {
  bool Enqueue(const Copy& copy) override {
    if (!fails_copies) launches.emplace_back(copy);
    return !fails_copies;
  }
  void Enqueue(const Collective& kernel) override { launches.emplace_back(kernel); }

  bool fails_copies = false;
  std::vector<Launch> launches;
};

// Dispatch reads no data, so these views have no memory behind them.
Matrix View(uint64_t buffer, int64_t count, DType type = kF32) {
  return Matrix::Dense(BufferId{buffer}, nullptr, type, 1, count);
}

Communicator Node(int ranks = 8, Architecture architecture = Architecture::kGfx950,
                  int64_t scratch_bytes = 256 << 20) {
  Communicator group{.name = "node", .ranks = ranks, .architecture = architecture};
  for (int rank = 0; rank < ranks; ++rank)
    group.scratch.push_back(View(10 + rank, scratch_bytes / 4));
  group.mailboxes.resize(ranks);
  return group;
}

CollectiveArguments Call(const Communicator& group, int64_t count, DType type = kF32,
                         CollectiveKind kind = kAllReduce) {
  return {kind, &group, 1, View(1, count * (kind == kReduceScatter ? group.ranks : 1), type),
          View(2, count * (kind == kAllGather ? group.ranks : 1), type)};
}

TEST(Dispatch, LaunchesTheExactKernel) {
  using enum Algorithm;
  struct Case {
    DType type;
    int64_t count;
    Algorithm algorithm;
    Geometry geometry;
  };
  const Communicator group = Node();
  for (const Case& expected : std::initializer_list<Case>{
           {kF32, 4, kFlat, {1, 64}},       {kBF16, 8, kFlat, {1, 64}},
           {kF32, 260, kFlat, {1, 128}},    {kF32, 2048, kFlat, {1, 512}},
           {kF32, 2052, kFlat, {2, 320}},   {kBF16, 4096, kFlat, {1, 512}},
           {kF16, 4096, kFlat, {1, 512}},   {kF32, 4096, kFlat, {2, 512}},
           {kF32, 47104, kFlat, {23, 512}}, {kF32, 47108, kFlat, {24, 512}},
           {kF32, 65536, kFlat, {24, 512}}, {kBF16, 131072, kFlat, {24, 512}},
           {kF32, 65568, kTree, {24, 512}}, {kF32, 2097152, kTree, {24, 512}},
           {kF32, 65540, kRing, {1, 512}},  {kF32, 65544, kRing, {1, 512}},
           {kF32, 3, kRing, {1, 64}},       {kBF16, 4, kRing, {1, 64}},
           {kI32, 4, kRing, {1, 64}},       {kF64, 4, kRing, {1, 64}}}) {
    SCOPED_TRACE(expected.count);
    const CollectiveArguments call = Call(group, expected.count, expected.type);
    RecordingQueue stream;
    ASSERT_EQ(LaunchCollective(call, stream), LaunchResult::kOk);
    ASSERT_EQ(stream.launches.size(), expected.algorithm == kTree ? 2 : 1);
    const Collective& kernel = *stream.launches.back().As<Collective>();
    EXPECT_EQ(kernel.algorithm, expected.algorithm);
    EXPECT_EQ(kernel.geometry, expected.geometry);
    EXPECT_TRUE(kernel.kind == kAllReduce && kernel.group == &group && kernel.rank == 1 &&
                kernel.in == call.in && kernel.out == call.out && kernel.op == ReduceOp::kSum &&
                kernel.omitted == BarrierKind::kNone);
    if (const Copy* copy = stream.launches.front().As<Copy>()) {
      EXPECT_EQ(copy->from, call.in);
      EXPECT_EQ(copy->to, group.scratch[1].Cols(0, expected.count));
    }
  }
  EXPECT_EQ(GeometryFor(Architecture::kH100, 16 * 1025), (Geometry{2, 544}));
}

TEST(Dispatch, Gates) {
  using enum Architecture;
  const auto admits = [](const Communicator& group, int64_t count = 4) {
    return PassesGates(Call(group, count));
  };
  EXPECT_TRUE(admits(Node(8, kGfx942), 2097152));
  EXPECT_FALSE(admits(Node(8, kGfx942), 2097152 + 32));
  EXPECT_TRUE(admits(Node(), 2097152 + 32));
  EXPECT_FALSE(admits(Node(), 0));
  for (int ranks = 2; ranks <= 16; ++ranks) {
    for (const Architecture amd : {kGfx942, kGfx950})
      EXPECT_EQ(admits(Node(ranks, amd)), ranks == 8);
    for (const Architecture other : {kCpu, kH100})
      EXPECT_EQ(admits(Node(ranks, other)), ranks <= 8);
  }
  Communicator group = Node();
  CollectiveArguments call = Call(group, 4);
  call.op = ReduceOp::kMax;
  EXPECT_FALSE(PassesGates(call));
  call = Call(group, 4);
  call.out.offset_bytes = 4;
  EXPECT_FALSE(PassesGates(call));
  group.nodes = 2;
  EXPECT_FALSE(admits(group));

  EXPECT_TRUE(PassesOuterGate({}, kGfx950, 8, 16));
  EXPECT_FALSE(PassesOuterGate({}, kGfx950, 7, 16));
  EXPECT_TRUE(PassesOuterGate({}, kGfx1250, 2, 16));
  EXPECT_FALSE(PassesOuterGate({}, kOther, 8, 16));
  for (const DirectSettings& closed :
       std::initializer_list<DirectSettings>{{.enabled = false},
                                             {.implicit_launch_order = 1},
                                             {.group_depth = 1},
                                             {.limit_bytes = 0}}) {
    EXPECT_FALSE(PassesOuterGate(closed, kGfx950, 8, 0));
  }
}

TEST(Dispatch, WhateverTheGateAdmitsTheLauncherAccepts) {
  const Communicator group = Node(8, Architecture::kGfx950, 1 << 20);
  EXPECT_TRUE(PassesGates(Call(group, 32768, kF32, kAllGather)));
  EXPECT_FALSE(PassesGates(Call(group, 32772, kF32, kAllGather)));
  for (const CollectiveKind kind : {kAllReduce, kAllGather, kReduceScatter}) {
    for (const DType type : {kF32, kBF16, kI32}) {
      for (const int64_t edge : {32, 32768, 65536, 262144, 524288}) {
        for (int64_t count = edge - 32; count <= edge + 32; count += 4) {
          const CollectiveArguments call = Call(group, count, type, kind);
          RecordingQueue stream;
          ASSERT_TRUE(!PassesGates(call) || LaunchDirect(call, stream) == LaunchResult::kOk);
          ASSERT_EQ(LaunchCollective(call, stream), LaunchResult::kOk);
        }
      }
    }
  }
}

TEST(Dispatch, TheLauncherAlone) {
  Communicator group = Node(8, Architecture::kGfx950, 1 << 20);
  RecordingQueue stream;
  stream.fails_copies = true;
  EXPECT_EQ(LaunchDirect(Call(group, 65568), stream), LaunchResult::kDeviceError);
  EXPECT_EQ(LaunchDirect(Call(group, 262148), stream), LaunchResult::kInvalidArgument);
  EXPECT_EQ(LaunchDirect(Call(group, 4, kI32), stream), LaunchResult::kInvalidArgument);
  EXPECT_TRUE(stream.launches.empty());
  ASSERT_EQ(LaunchDirect(Call(group, 65540), stream), LaunchResult::kOk);
  EXPECT_EQ(stream.launches.at(0).As<Collective>()->algorithm, Algorithm::kFlat);
  group.mailboxes.clear();
  EXPECT_EQ(LaunchDirect(Call(group, 4), stream), LaunchResult::kInvalidUsage);
}

TEST(Dispatch, EveryBlockMeetsAtEveryBarrier) {
  const Communicator group = Node();
  for (const auto& [count, barriers, with_data] :
       {std::tuple{65536, "full_barrier exit_barrier ", 24},
        std::tuple{65568, "entry_barrier full_barrier exit_barrier ", 5}}) {
    RecordingQueue stream;
    ASSERT_EQ(LaunchCollective(Call(group, count), stream), LaunchResult::kOk);
    int busy = 0;
    for (int block = 0; block < kMaxBlocks; ++block) {
      const std::vector<Step> steps = stream.launches.back().DeclareWorkgroup(block);
      std::string names;
      for (const Step& step : steps) names += std::string(step.then ? step.then->name : "") + " ";
      EXPECT_EQ(names, barriers);
      busy += steps.back().accesses.front().mode == Access::Mode::kFlag ? 0 : 1;
    }
    EXPECT_EQ(busy, with_data);
  }
}

class Collectives : public testing::Test, public TestMemory {
 protected:
  Collectives() : TestMemory(32 << 20) {}

  // Runs each rank on threads of its own, and returns their outputs.
  std::vector<Matrix> Run(const Communicator& group, Algorithm algorithm, CollectiveKind kind,
                          const std::vector<Matrix>& inputs, ReduceOp op = ReduceOp::kSum) {
    int64_t count = inputs[0].cols;
    if (kind == kAllGather) count *= group.ranks;
    if (kind == kReduceScatter) count /= group.ranks;
    std::vector<Matrix> outputs;
    // With no time of grace, a thread that was miscounted as idle could set it off.
    Watchdog watchdog(std::chrono::milliseconds(0));
    watchdog.BeginWork(group.ranks);
    std::vector<std::jthread> ranks;
    for (int rank = 0; rank < group.ranks; ++rank) {
      const Matrix out = outputs.emplace_back(Make(1, count, {}, inputs[0].type));
      const CollectiveArguments call{kind, &group, rank, inputs[rank], out, op};
      RecordingQueue stream;
      EXPECT_EQ(algorithm == Algorithm::kRing ? LaunchRing(call, stream)
                                              : LaunchDirect(call, stream, algorithm),
                LaunchResult::kOk);
      ranks.emplace_back([&watchdog, launches = stream.launches] {
        Executor executor(2, watchdog);
        for (const Launch& launch : launches) EXPECT_TRUE(executor.Run(launch));
        watchdog.EndWork();
      });
    }
    ranks.clear();
    for (const Matrix& mailbox : group.mailboxes) {
      const int32_t* flags = mailbox.Row<int32_t>(0);
      EXPECT_EQ(std::count(flags, flags + mailbox.rows * mailbox.cols, 1), 0);
    }
    return outputs;
  }
};

TEST_F(Collectives, SumsRoundToTheTypeInRankOrderFromPositiveZero) {
  struct Case {
    DType type;
    int rank;
    float value;  // That rank's.
    float others;
    float sum;
  };
  Communicator group = Group(8, 1024);
  group.rank_order = true;
  for (const Case& expected : std::initializer_list<Case>{{kF32, 0, 0x1p24F, 1, 16777216},
                                                          {kF32, 7, 0x1p24F, 1, 16777224},
                                                          {kBF16, 0, 256, 1, 256},
                                                          {kF16, 0, 2048, 1, 2048},
                                                          {kF16, 7, 2048, 1, 2056},
                                                          {kF32, 0, -0.0F, -0.0F, 0}}) {
    std::vector<Matrix> inputs(8, Make(1, 64, Floats(64, expected.others), expected.type));
    inputs[expected.rank] = Make(1, 64, Floats(64, expected.value), expected.type);
    for (const Algorithm algorithm : {Algorithm::kFlat, Algorithm::kTree, Algorithm::kRing}) {
      for (const Matrix& out : Run(group, algorithm, kAllReduce, inputs)) {
        EXPECT_EQ(Widen(out), Floats(64, expected.sum));
        EXPECT_FALSE(std::signbit(Widen(out)[0]));
      }
    }
  }
}

TEST_F(Collectives, EveryAlgorithmGivesTheBitsOfAPlainSum) {
  // The first takes several sweeps of 24 blocks; the others divide evenly into nothing.
  for (const auto& [ranks, slice] : {std::pair{2, 60000}, {3, 1001}, {8, 5}}) {
    const int64_t count = int64_t{ranks} * slice;
    std::vector<Matrix> inputs;
    std::vector<Matrix> slices;
    Floats sum(count);
    Floats gathered;
    for (int rank = 0; rank < ranks; ++rank) {
      const Floats values = Widen(inputs.emplace_back(Dense(1, count)));
      std::ranges::transform(sum, values, sum.begin(), std::plus<>());
      slices.push_back(inputs.back().Cols(0, slice));
      gathered.insert(gathered.end(), values.begin(), values.begin() + slice);
    }
    for (const Algorithm algorithm : {Algorithm::kFlat, Algorithm::kTree, Algorithm::kRing}) {
      Communicator group = Group(ranks, algorithm == Algorithm::kRing ? count * 2 : count * 4);
      group.rank_order = true;
      for (const Matrix& out : Run(group, algorithm, kAllReduce, inputs))
        EXPECT_TRUE(Widen(out) == sum);
      if (algorithm == Algorithm::kTree) continue;
      for (const Matrix& out : Run(group, algorithm, kAllGather, slices)) {
        EXPECT_TRUE(Widen(out) == gathered);
      }
      Floats scattered;
      for (const Matrix& out : Run(group, algorithm, kReduceScatter, inputs)) {
        scattered.insert(scattered.end(), out.Row(0), out.Row(0) + slice);
      }
      EXPECT_TRUE(scattered == sum);
    }
  }
}

TEST_F(Collectives, TheRingTakesWhatTheGatesRefuse) {
  const Communicator group = Group(9, 72);
  const auto inputs = [&](DType type, int64_t count) {
    std::vector<Matrix> all;
    for (float rank = 1; all.size() < 9; ++rank)
      all.push_back(Make(1, count, Floats(count, -rank), type));
    return all;
  };
  for (const Matrix& out : Run(group, Algorithm::kRing, kAllReduce, inputs(kI32, 3))) {
    EXPECT_EQ(out.Row<int32_t>(0)[2], -45);
  }
  for (const Matrix& out :
       Run(group, Algorithm::kRing, kAllReduce, inputs(kF64, 11), ReduceOp::kMax)) {
    EXPECT_EQ(std::count(out.Row<double>(0), out.Row<double>(1), -1), 11);
  }
  for (const Matrix& out : Run(group, Algorithm::kRing, kReduceScatter, inputs(kF32, 27))) {
    EXPECT_EQ(Widen(out), Floats(3, -45));
  }
  // Each slice starts its sum at another rank.
  std::vector<Matrix> uneven(9, Make(1, 9, Floats(9, 1)));
  uneven[0] = Make(1, 9, Floats(9, 0x1p24F));
  const Floats sums = Widen(Run(group, Algorithm::kRing, kAllReduce, uneven)[0]);
  EXPECT_NE(sums.front(), sums.back());
}

TEST_F(Collectives, TheWatchdogEndsAHangButOutwaitsABusyPartner) {
  const Communicator group = Group(2, 16);
  const Matrix data = Make(2, 4);
  const auto launch = [&](int rank) {
    return Launch(Collective{{kAllReduce, &group, rank, data.Rows(rank, 1), data.Rows(rank, 1)}});
  };
  Watchdog watchdog(std::chrono::milliseconds(20));
  watchdog.BeginWork(2);
  std::thread early([&] { EXPECT_TRUE(Executor(1, watchdog).Run(launch(0))); });
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_TRUE(Executor(1, watchdog).Run(launch(1)));
  early.join();
  watchdog.EndWork();
  EXPECT_FALSE(Executor(1, watchdog).Run(launch(0)));
}

// A signal handler that sleeps stands for a system that gives the thread no processor.
TEST(Watchdog, OutwaitsAThreadThatWasWokenButDoesNotRun) {
  const auto before = std::signal(SIGUSR1, [](int) { poll(nullptr, 0, 300); });
  Watchdog watchdog(std::chrono::milliseconds(20));
  watchdog.BeginWork(2);
  std::thread starved([&] {
    EXPECT_TRUE(watchdog.Wait(0));
    watchdog.Post();
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(25));
  pthread_kill(starved.native_handle(), SIGUSR1);
  std::this_thread::sleep_for(std::chrono::milliseconds(25));
  watchdog.Post();
  EXPECT_TRUE(watchdog.Wait(1));
  starved.join();
  std::signal(SIGUSR1, before);
}

}  // namespace
}  // namespace racecheck::kernels
