// Each GPU kernel against its CPU twin, from the same memory. Every byte is compared: the floats
// that a launch declares as written must be close, and all else equal.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <limits>
#include <thread>

#include "absl/strings/str_cat.h"
#include "kernels/attention/attention.h"
#include "kernels/collective/dispatch.h"
#include "kernels/executor.h"
#include "kernels/gdn/gdn.h"
#include "kernels/gemm/launcher.h"
#include "kernels/gpu/plan.h"
#include "kernels/moe/moe.h"
#include "kernels/testing.h"
#include "tests/backends/subject.h"

namespace racecheck::kernels {
namespace {

namespace device = runtime::gpu;
using enum DType;
using enum gemm::Reduction;
using Bytes = std::vector<std::byte>;
using Launches = std::vector<Launch>;
using Streams = std::vector<Launches>;

constexpr int kResidentBlocks = 2;

template <typename Kernel>
Launches LaunchesOf(const std::vector<Kernel>& kernels) {
  return {kernels.begin(), kernels.end()};
}

class GpuKernels : public testing::Test, public TestMemory {
 protected:
  // The memory as the streams leave it on a GPU. Here it stays as it was.
  Bytes OnGpu(const Streams& streams) {
    const std::unique_ptr<device::Driver> driver = device::NewSubject(limits_);
    driver->CountGpus(2 * kMaxRanks);
    driver->Use(0);
    const bool matrices = driver->Prepare().matrix_instructions;
    Bytes bytes(used().begin(), used().end());
    const int64_t size = std::ssize(bytes);
    char* memory = driver->Allocate(device::Memory::kDevice, size);
    char* alarm = driver->Allocate(device::Memory::kPinned, sizeof(int32_t));
    std::memset(alarm, 0, sizeof(int32_t));
    std::vector<device::Stream*> queues(streams.size());
    for (device::Stream*& queue : queues) queue = driver->NewStream();
    char* host = reinterpret_cast<char*>(bytes.data());
    driver->Move(queues[0], {.from = {host}, .to = {memory}, .rows = 1, .row_bytes = size});
    driver->Synchronize(queues[0]);
    for (size_t i = 0; i < streams.size(); ++i) {
      for (const Launch& launch : streams[i]) {
        gpu::Call call =
            gpu::Plan(launch, {matrices, kResidentBlocks, reinterpret_cast<int32_t*>(alarm)})
                .value();
        Relocate(call, memory);
        driver->Launch(queues[i], call);
      }
    }
    for (device::Stream* queue : queues) driver->Synchronize(queue);
    driver->Move(queues[0], {.from = {memory}, .to = {host}, .rows = 1, .row_bytes = size});
    driver->Synchronize(queues[0]);
    EXPECT_EQ(*alarm, 0) << "a wait outlasted the watchdog";
    for (device::Stream* queue : queues) driver->Destroy(queue);
    driver->Free(device::Memory::kDevice, memory);
    driver->Free(device::Memory::kPinned, alarm);
    EXPECT_STREQ(driver->failure(), nullptr);
    return bytes;
  }

  // Leaves the CPU's result in memory.
  void ExpectAgreement(const Streams& streams, float tolerance = 2e-5F) {
    Bytes actual = OnGpu(streams);
    OnCpu(streams);
    for (const Launch& launch : tolerance > 0 ? streams[0] : Launches{}) {
      for (const Access& access : launch.declaration().phases[0].accesses) {
        if (access.mode == Access::Mode::kRead || access.region.type != kF32) continue;
        Forgive(access.region, tolerance, actual);
      }
    }
    if (std::memcmp(actual.data(), used().data(), actual.size()) == 0) return;
    const int64_t at = (std::ranges::mismatch(actual, used()).in1 - actual.begin()) / 4;
    ADD_FAILURE() << streams[0].back().declaration().phases[0].name << ": word " << at << " is "
                  << reinterpret_cast<float*>(actual.data())[at] << ", and on the CPU "
                  << reinterpret_cast<float*>(used().data())[at];
  }

  gemm::Operands GemmOperands(int64_t m, int64_t n, int64_t k, DType type, bool aligned = true) {
    const int64_t padding = aligned ? 8 : 3;
    return {Dense(m, k + padding).Cols(0, k),
            Dense(n, k + padding, type).Cols(0, k),
            Random(m, n),
            false,
            Dense(1, 1 << 15),
            Make(1, 16, {}, kI32)};
  }

  static Launches Multiply(const gemm::Operands& operands, const gemm::Config& config,
                           gemm::Mistake mistake = gemm::Mistake::kNone) {
    return LaunchesOf(gemm::Prepare(operands, config, {.mistake = mistake}).value());
  }

  static Floats Read(Bytes& memory, Matrix matrix) {
    matrix.base = memory.data();
    return Widen(matrix);
  }

  device::Limits limits_;

 private:
  // Makes the addresses among the arguments point into the GPU's copy.
  void Relocate(gpu::Call& call, char* memory) {
    for (int at = 0; at < gpu::Call::kArgumentBytes; at += sizeof(uintptr_t)) {
      uintptr_t offset = 0;
      std::memcpy(&offset, call.arguments + at, sizeof offset);
      offset -= reinterpret_cast<uintptr_t>(used().data());
      if (offset >= used().size()) continue;
      const char* address = memory + offset;
      std::memcpy(call.arguments + at, static_cast<const void*>(&address), sizeof address);
    }
  }

  static void OnCpu(const Streams& streams) {
    Watchdog watchdog;
    watchdog.BeginWork(static_cast<int>(streams.size()));
    std::vector<std::jthread> threads;
    threads.reserve(streams.size());
    for (const Launches& launches : streams) {
      threads.emplace_back([&] {
        Executor executor(1, watchdog);
        for (const Launch& launch : launches) EXPECT_TRUE(executor.Run(launch));
        watchdog.EndWork();
      });
    }
  }

  // Makes the floats that are close to the CPU's equal to them.
  static void Forgive(const Matrix& expected, float tolerance, Bytes& memory) {
    Matrix actual = expected;
    actual.base = memory.data();
    for (int64_t row = 0; row < actual.rows; ++row) {
      float* own = actual.Row(row);
      const float* right = expected.Row(row);
      for (int64_t i = 0; i < actual.cols; ++i) {
        if (std::abs(own[i] - right[i]) <= tolerance * (1 + std::abs(right[i]))) own[i] = right[i];
      }
    }
  }
};

TEST_F(GpuKernels, SmallKernels) {
  const Matrix in_place = Random(3, 5);
  for (const Launch& launch : {
           Launch(Copy{Random(3, 5, kBF16), Random(3, 5, kBF16)}),
           Launch(Copy{Random(2, 300), Random(2, 300)}),
           Launch(Zero{Random(3, 5, kF16)}),
           Launch(Zero{Random(2, 300)}),
           Launch(Zero{Random(2, 0)}),
           Launch(Embed{Random(4, 300, kF16), Make(2, 1, {3, 0}, kI32), Random(2, 300)}),
           Launch(RmsNorm{Random(3, 700), Random(1, 700, kBF16), Random(3, 700), 1e-6F, 1}),
           Launch(RmsNorm{in_place, Random(1, 5), in_place, 1e-6F}),
           Launch(Gate{Random(3, 50), Random(3, 50)}),
           Launch(Gate{Random(3, 5), Random(3, 5), Gate::Activation::kSigmoid}),
           Launch(Add{Random(3, 270), Random(3, 270)}),
           Launch(Rope{Random(6, 100), Random(1, 40), 2, 70000}),
           Launch(Attention{Random(12, 5), Random(3, 10), Random(3, 10), Random(12, 5), 4}),
           Launch(Attention{Random(4, 256), Random(21, 256), Random(21, 256), Random(4, 256), 2}),
       }) {
    ExpectAgreement({{launch}});
  }
}

TEST_F(GpuKernels, Experts) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  ExpectAgreement({{Launch(Route{Random(3, 70), Random(3, 8, kI32), Random(3, 8)})}});
  const Route ties{Make(2, 5, {1, 2, 1, 1, 0, -200, 3, -300, 3, 3}), Random(2, 3, kI32),
                   Random(2, 3)};
  ExpectAgreement({{Launch(ties)}});
  Bytes spoilt = OnGpu({{Launch(
      Route{Make(1, 3, {nan, nan, nan}), ties.chosen.Cols(0, 2), ties.weights.Cols(0, 2)})}});
  EXPECT_EQ(reinterpret_cast<int32_t*>(&spoilt[ties.chosen.offset_bytes])[1], 1);

  const Matrix chosen = Make(4, 1, {0, 2, 1, 2}, kI32);
  ExpectAgreement(
      {{Launch(ExpertGemm{Random(2, 19), Random(15, 19, kF16), chosen, Random(4, 5)}),
        Launch(ExpertGemm{Dense(4, 264), Dense(111, 264, kBF16), chosen, Random(4, 37)}),
        Launch(CombineExperts{Random(4, 50), Random(2, 2), Random(2, 50), Random(2, 1),
                              Random(2, 50)})}});
}

TEST_F(GpuKernels, GdnAgreesAndEqualsOneRowAtATime) {
  const std::vector<int> destinations = {2, 3, 4, 5, 0};
  for (const GdnShape& shape : {GdnShape{2, 4, 3, 2, 2}, GdnShape{1, 2, 128, 40, 8}}) {
    const Matrix in = Random(8, shape.channels());
    const Matrix gates = Random(8, shape.gate_width());
    const Matrix taps = Random(shape.channels(), shape.taps, kBF16);
    const Matrix windows = Random(6, shape.window_size());
    const Matrix states = Random(6, shape.state_size());
    const Matrix convolved = Random(8, shape.channels());
    const Matrix out = Random(8, shape.value_width());
    const int64_t heads = shape.value_heads;
    ExpectAgreement({{Launch(GdnGates{Random(8, heads), Random(8, heads), Random(1, heads, kF16),
                                      Random(1, heads), gates})}});
    const auto add = [&](const GdnRun& run, Launches& launches) {
      launches.emplace_back(PlanGdnConv(shape, run, in, taps, windows, convolved).at(0));
      launches.emplace_back(PlanGdnDelta(shape, run, convolved, gates, states, out).at(0));
    };
    for (const bool separate : {false, true}) {
      const std::span<const int> kept = std::span(destinations).first(separate ? 5 : 0);
      Launches together;
      Launches apart;
      add({2, 5, 9, 1, kept}, together);
      for (int row = 0; row < 5; ++row) {
        add({2 + row, 1, 9 + row, separate && row > 0 ? kept[row - 1] : 1,
             separate ? kept.subspan(row, 1) : kept},
            apart);
      }
      EXPECT_TRUE(OnGpu({together}) == OnGpu({apart}));
      ExpectAgreement({together});
    }
  }
}

// Ragged in every direction. The tiles of 8 rows take the narrow product, and the others the wide.
TEST_F(GpuKernels, GemmWithEveryReduction) {
  const gemm::Stagger by_column{4, 1, gemm::Stagger::Axis::kColumn};
  const std::vector<gemm::Config> configs = {
      {{8, 32, 32}, 6},
      {{32, 16, 16}, 3, kNone, {}, by_column},
      {{32, 32, 16}, 6, kParallel},
      {{8, 64, 32}, 6, kAtomic},
      {{8, 16, 16}, 5, kFixup, {0, 0, 2}, {2, 0}},
      {{32, 16, 8}, 13, kFixup, {0, 8, -3}, by_column},
  };
  for (const auto& [type, aligned, matrices] : {std::tuple{kBF16, true, true},
                                                {kF16, true, true},
                                                {kF32, true, true},
                                                {kF16, true, false},
                                                {kBF16, false, true}}) {
    limits_.matrix_instructions = matrices;
    gemm::Operands operands = GemmOperands(19, 37, aligned ? 104 : 101, type, aligned);
    for (const gemm::Config& config : configs) {
      SCOPED_TRACE(absl::StrCat(ToString(config), " type ", static_cast<int>(type)));
      for (const bool accumulate : {false, true}) {
        operands.accumulate = accumulate;
        ExpectAgreement({Multiply(operands, config)}, 1e-4F);
      }
    }
  }
}

TEST_F(GpuKernels, AGemmElementDependsOnItsOwnRowsAlone) {
  for (const DType type : {kBF16, kF16, kF32}) {
    const gemm::Operands all = GemmOperands(70, 133, 296, type);
    const Launches whole = Multiply(all, {{128, 256, 64}, 1});
    Bytes together = OnGpu({whole});
    gemm::Operands one = all;
    one.in = all.in.Rows(67, 1);
    one.out = all.out.Rows(67, 1);
    Bytes alone = OnGpu({Multiply(one, {{16, 16, 32}, 9})});
    EXPECT_EQ(Read(alone, one.out), Read(together, one.out));
    ExpectAgreement({whole}, 2e-4F);
  }
}

TEST_F(GpuKernels, StreamKCanLeaveItsFlagsSet) {
  const gemm::Operands operands = GemmOperands(1, 8, 64, kF32);
  const gemm::Config config{{16, 16, 16}, 3, kFixup};
  ExpectAgreement({Multiply(operands, config, gemm::Mistake::kStaleFlags)});
  EXPECT_EQ(operands.flags.Row<int32_t>(0)[2], 1);
}

struct Queue : LaunchQueue {
  bool Enqueue(const Copy& copy) override {
    launches.emplace_back(copy);
    return true;
  }
  void Enqueue(const Collective& kernel) override {
    Collective own = kernel;
    if (kernel.algorithm != Algorithm::kRing) own.geometry = geometry;
    launches.emplace_back(own);
  }

  Geometry geometry;
  Launches launches;
};

TEST_F(GpuKernels, CollectivesAgreeBitForBit) {
  using enum CollectiveKind;
  using enum Algorithm;
  struct Case {
    CollectiveKind kind;
    Algorithm algorithm;
    int ranks;
    int64_t count;
    DType type;
    Geometry geometry = {3, 2};
    ReduceOp op = ReduceOp::kSum;
  };
  const std::vector<Case> cases = {
      {kAllReduce, kFlat, 8, 64, kF32},      {kAllReduce, kFlat, 2, 2800, kF32, {2, 320}},
      {kAllReduce, kFlat, 3, 77, kBF16},     {kAllReduce, kTree, 3, 240, kF16},
      {kAllReduce, kTree, 3, 101, kF32},     {kAllGather, kFlat, 3, 40, kF32},
      {kReduceScatter, kFlat, 4, 72, kBF16}, {kAllReduce, kRing, 3, 101, kF16},
      {kAllReduce, kRing, 2, 2, kI32},       {kAllReduce, kRing, 2, 32, kF64, {}, ReduceOp::kMax},
      {kAllGather, kRing, 3, 27, kF32},      {kReduceScatter, kRing, 3, 24, kF32},
  };
  for (size_t turn = 0; turn < 2 * cases.size(); ++turn) {
    SCOPED_TRACE(turn);
    const Case& c = cases[turn / 2];
    Communicator group =
        Group(c.ranks, c.algorithm == kRing ? c.ranks * 48 : c.ranks * c.count * 4);
    group.rank_order = turn % 2 == 1;
    Streams streams;
    for (int rank = 0; rank < c.ranks; ++rank) {
      const Matrix in = Dense(c.kind == kReduceScatter ? c.ranks : 1, c.count, c.type);
      if (c.type == kI32) in.Row<int32_t>(0)[1] = 5 - 9 * rank;
      const Matrix out =
          c.kind == kAllReduce ? in : Dense(c.kind == kAllGather ? c.ranks : 1, c.count, c.type);
      const CollectiveArguments call{c.kind, &group, rank, in, out, c.op};
      Queue queue;
      queue.geometry = c.geometry;
      // Twice, so that one call's barriers must keep it apart from the next.
      for (int repeat = 0; repeat < 2; ++repeat) {
        ASSERT_EQ(
            c.algorithm == kRing ? LaunchRing(call, queue) : LaunchDirect(call, queue, c.algorithm),
            LaunchResult::kOk);
      }
      streams.push_back(queue.launches);
    }
    ExpectAgreement(streams, 0);
  }
}

TEST_F(GpuKernels, RefusesWhatItCannotRun) {
  const auto refusal = [](const Launch& launch) {
    return std::string(gpu::Plan(launch, {}).status().message());
  };
  const Matrix head = Random(1, 257);
  EXPECT_THAT(refusal(Launch(Attention{head, head, head, head, 1})), testing::HasSubstr("257"));
  EXPECT_EQ(refusal(Launch(Zero{head.Cols(0, 1 << 30)})),
            "the output of zero is too large for a GPU");
}

}  // namespace
}  // namespace racecheck::kernels
