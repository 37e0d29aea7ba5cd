// Proves what kernels declare. Each launch, phase and workgroup step runs twice, with every bit
// flipped that it does not declare as read. GEMM has the same proof beside its own code.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <string>

#include "kernels/attention/attention.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gdn/gdn.h"
#include "kernels/moe/moe.h"
#include "kernels/testing.h"

namespace racecheck::kernels {
namespace {

class Declarations : public testing::Test, public TestMemory {
 protected:
  // What is wrong with the declaration; empty if nothing is.
  std::string Disprove(const std::vector<Access>& accesses, const std::function<void()>& run) {
    constexpr uint8_t kRead = 1;
    constexpr uint8_t kWritten = 2;
    const size_t size = used().size();
    auto* const memory = reinterpret_cast<uint8_t*>(used().data());
    std::vector<uint8_t> marks(size);
    uint8_t* const use = marks.data();
    for (const Access& access : accesses) {
      const Matrix& at = access.region;
      const int mark = (access.mode != Access::Mode::kWrite ? kRead : 0) |
                       (access.mode != Access::Mode::kRead ? kWritten : 0);
      for (int64_t i = 0, width = at.row_bytes(); i < at.rows * width; ++i) {
        marks.at(at.offset_bytes + i / width * at.stride_bytes + i % width) |= mark;
      }
    }
    const std::vector<uint8_t> valid(memory, memory + size);
    std::vector<std::vector<uint8_t>> results;
    std::string fault;
    for (const int flip : {0, 0xFF}) {
      uint32_t noise = 1;
      std::ranges::copy(valid, memory);
      for (size_t i = 0; i < size; ++i) {
        noise = noise * 1664525 + 1013904223;
        if ((use[i] & kRead) == 0) memory[i] = (noise >> 24) ^ flip;
      }
      const std::vector<uint8_t> copy(memory, memory + size);
      const uint8_t* const before = copy.data();
      run();
      for (size_t i = 0; i < size; ++i) {
        if ((use[i] & kWritten) == 0 && memory[i] != before[i]) fault = "undeclared write";
      }
      results.emplace_back(memory, memory + size);
    }
    for (size_t i = 0; i < size; ++i) {
      if ((use[i] & kWritten) != 0 && results[0][i] != results[1][i]) {
        fault = "undeclared read, or missing write";
      }
    }
    std::ranges::copy(valid, memory);
    return fault;
  }

  // In these kernels, phase i is step i of every workgroup, and no step leaves anything local.
  void Prove(const Launch& launch) {
    const int workgroups = launch.workgroups().value_or(0);
    int index = 0;
    for (const Phase& phase : launch.declaration().phases) {
      const auto run_step = [&](int workgroup) {
        LocalMemory local;
        launch.RunStep(workgroup, index, local);
      };
      const auto run_phase = [&] {
        if (!launch.workgroups()) launch.RunOnCpu();
        for (int workgroup = 0; workgroup < workgroups; ++workgroup) run_step(workgroup);
      };
      EXPECT_EQ(Disprove(phase.accesses, run_phase), "") << phase.name;
      for (int workgroup = 0; workgroup < workgroups; ++workgroup) {
        const std::vector<Step> steps = launch.DeclareWorkgroup(workgroup);
        ASSERT_EQ(steps.size(), launch.declaration().phases.size());
        EXPECT_EQ(Disprove(steps[index].accesses, [&] { run_step(workgroup); }), "")
            << phase.name << ", workgroup " << workgroup;
      }
      ++index;
    }
  }
};

TEST_F(Declarations, TheProofCatchesEachKindOfLie) {
  const Copy copy{Random(2, 3), Random(2, 3)};
  const auto run = [&] { copy.RunOnCpu(); };
  const Access read = Access::Read("", copy.from);
  const Access write = Access::Write("", copy.to);
  EXPECT_EQ(Disprove({read, write}, run), "");
  EXPECT_NE(Disprove({Access::Read("", copy.from.Cols(0, 2)), write}, run), "");
  EXPECT_NE(Disprove({read, Access::Write("", copy.to.Rows(0, 1))}, run), "");
  EXPECT_NE(Disprove({read, Access::Write("", copy.to.Cols(0, 4))}, run), "");
}

TEST_F(Declarations, SmallKernels) {
  const Matrix in_place = Random(3, 5);
  for (const Launch& launch : {
           Launch(Copy{Random(3, 5, DType::kBF16), Random(3, 5, DType::kBF16)}),
           Launch(Zero{Random(3, 5)}),
           Launch(Embed{Random(4, 5, DType::kF16), Make(2, 1, {3, 0}, DType::kI32), Random(2, 5)}),
           Launch(RmsNorm{Random(3, 11), Random(1, 11, DType::kBF16), Random(3, 11), 1e-6F}),
           Launch(RmsNorm{in_place, Random(1, 5), in_place, 1e-6F}),
           Launch(Gate{Random(3, 5), Random(3, 5)}),
           Launch(Add{Random(3, 5), Random(3, 5)}),
           Launch(Rope{Random(6, 10), Random(1, 3), 2, 7}),
           Launch(Attention{Random(12, 5), Random(7, 10), Random(7, 10), Random(12, 5), 4}),
       }) {
    Prove(launch);
  }
}

TEST_F(Declarations, Experts) {
  const Matrix chosen = Make(4, 1, {0, 2, 1, 2}, DType::kI32);
  Prove(Launch(Route{Random(2, 5), Random(2, 2, DType::kI32), Random(2, 2)}));
  for (const int64_t inputs : {2, 4}) {
    Prove(
        Launch(ExpertGemm{Random(inputs, 19), Random(15, 19, DType::kBF16), chosen, Random(4, 5)}));
  }
  Prove(
      Launch(CombineExperts{Random(4, 5), Random(2, 2), Random(2, 5), Random(2, 1), Random(2, 5)}));
}

TEST_F(Declarations, Gdn) {
  const GdnShape shape{2, 4, 3, 2, 4};
  const Matrix in = Random(8, shape.channels());
  const Matrix gates = Random(8, shape.gate_width());
  const Matrix taps = Random(shape.channels(), 4, DType::kBF16);
  const Matrix windows = Random(6, shape.window_size());
  const Matrix states = Random(6, shape.state_size());
  const Matrix convolved = Random(8, shape.channels());
  const Matrix out = Random(8, shape.value_width());
  Prove(Launch(GdnGates{Random(8, 4), Random(8, 4), Random(1, 4), Random(1, 4), gates}));
  const std::vector<int> destinations = {2, 3, 4, 5, 0};
  for (const int64_t rows : {1, 2, 5}) {
    for (const int64_t kept : {int64_t{0}, rows}) {
      const GdnRun run{2, rows, 9, 1, std::span(destinations).first(kept)};
      Prove(Launch(PlanGdnConv(shape, run, in, taps, windows, convolved).at(0)));
      GdnDelta delta = PlanGdnDelta(shape, run, in, gates, states, out).at(0);
      Prove(Launch(delta));
      delta.request.words[14] |= gdn::kReuseFirstRow;
      Prove(Launch(delta));
    }
  }
}

TEST_F(Declarations, Collectives) {
  constexpr int kRanks = 3;
  Communicator group = Group(kRanks, 0);
  const Matrix slice = Dense(1, 38);
  const Matrix other = Dense(1, 38);
  const Matrix all = Dense(kRanks, 38);
  for (const Algorithm algorithm : {Algorithm::kFlat, Algorithm::kTree, Algorithm::kRing}) {
    // The ring needs two pieces for the larger calls.
    for (Matrix& scratch : group.scratch)
      scratch = Dense(1, algorithm == Algorithm::kRing ? 60 : 120);
    for (const int rank : {0, 2}) {
      group.rank_order = rank == 2;
      const auto prove = [&](CollectiveKind kind, const Matrix& in, const Matrix& out) {
        Prove(Launch(Collective{{kind, &group, rank, in, out}, algorithm, {2, 2}}));
      };
      prove(CollectiveKind::kAllReduce, slice, other);
      prove(CollectiveKind::kAllReduce, all, all);
      if (algorithm == Algorithm::kTree) continue;
      prove(CollectiveKind::kAllGather, slice, all);
      prove(CollectiveKind::kReduceScatter, all, slice);
    }
  }
}

}  // namespace
}  // namespace racecheck::kernels
