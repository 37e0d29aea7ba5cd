// Proves what kernels declare. GEMM takes the same proof beside its own code.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "kernels/attention/attention.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/gdn/gdn.h"
#include "kernels/moe/moe.h"
#include "kernels/proof.h"
#include "kernels/testing.h"

namespace racecheck::kernels {
namespace {

using Accesses = std::vector<Access>;
using testing::HasSubstr;

class Declarations : public testing::Test, public TestMemory {
 protected:
  void Prove(const Launch& launch) { EXPECT_EQ(Disprove(launch, {used()}), ""); }
};

// A copy that sets one flag and awaits another, with whatever declaration it is given.
struct Liar {
  Declaration Declare() const { return OnePhase("liar", whole); }
  int Workgroups() const { return 1; }
  std::vector<Step> DeclareWorkgroup(int /*workgroup*/) const {
    return {{"step", FlagWait{flags.Cols(0, 1)}, step, flags.Cols(1, 1)}};
  }
  void RunStep(int /*workgroup*/, int /*step*/, LocalMemory& /*local*/) const { copy.RunOnCpu(); }

  Copy copy;
  Matrix flags;
  Accesses whole, step;
};

TEST_F(Declarations, TheProofCatchesEachKindOfLie) {
  const Copy copy{Random(2, 3), Random(2, 3)};
  const Matrix flags = Make(1, 3, {}, DType::kI32);
  const auto read = [&](int cols) { return Access::Read("", copy.from.Cols(0, cols)); };
  const auto write = [&](int cols) { return Access::Write("", copy.to.Cols(0, cols)); };
  const auto flag = [&](int first, int cols) { return Access::Flag("", flags.Cols(first, cols)); };
  const Accesses truth = {read(3), write(3), flag(0, 2)};
  Prove(Launch(Liar{copy, flags, truth, truth}));
  for (const auto& [lie, fault] : std::initializer_list<std::pair<Accesses, const char*>>{
           {{read(2), write(3), flag(0, 2)}, "reads undeclared"},
           {{read(3), write(2), flag(0, 2)}, "writes undeclared"},
           {{read(3), write(4), flag(0, 2)}, "unwritten"},
           {{read(3), write(3), flag(0, 1)}, "writes undeclared"},
           {{read(3), write(3), flag(1, 1)}, "awaits an undeclared flag"},
           {{read(3), write(3), flag(0, 3)}, "declares"},
           {{read(9999), write(3), flag(0, 2)}, "outside its memory"}}) {
    EXPECT_THAT(Disprove(Launch(Liar{copy, flags, lie, truth}), {used()}), HasSubstr(fault));
    EXPECT_THAT(Disprove(Launch(Liar{copy, flags, truth, lie}), {used()}), HasSubstr(fault));
  }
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
