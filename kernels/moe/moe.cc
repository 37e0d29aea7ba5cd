#include "kernels/moe/moe.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/gemm/product.h"
#include "kernels/numeric.h"

namespace racecheck::kernels {
namespace {

ExpertGemm OneChoice(const ExpertGemm& all, int choice) {
  return {all.in.Rows(choice / (all.out.rows / all.in.rows), 1), all.experts,
          all.chosen.Rows(choice, 1), all.out.Rows(choice, 1)};
}

std::vector<Access> AccessesOf(const ExpertGemm& gemm) {
  return {Access::Read("input", gemm.in), Access::Gather("weight", gemm.experts),
          Access::Read("experts", gemm.chosen), Access::Write("output", gemm.out)};
}

}  // namespace

Declaration Route::Declare() const {
  return OnePhase("route", {Access::Read("scores", scores), Access::Write("experts", chosen),
                            Access::Write("weights", weights)});
}

void Route::RunOnCpu() const {
  std::vector<int32_t> order(scores.cols);
  for (int64_t r = 0; r < scores.rows; ++r) {
    std::vector<float> probability = Widen(scores.Rows(r, 1));
    Softmax(probability);
    // Keeps the comparison below a strict order, so that any input chooses real experts.
    std::replace_if(
        probability.begin(), probability.end(), [](float p) { return std::isnan(p); }, 0);
    std::iota(order.begin(), order.end(), 0);
    const auto kept = order.begin() + chosen.cols;
    std::partial_sort(order.begin(), kept, order.end(), [&](int32_t a, int32_t b) {
      return probability[a] != probability[b] ? probability[a] > probability[b] : a < b;
    });
    std::sort(order.begin(), kept);
    float total = 0;
    for (int64_t j = 0; j < chosen.cols; ++j) total += probability[order[j]];
    for (int64_t j = 0; j < chosen.cols; ++j) {
      chosen.Row<int32_t>(r)[j] = order[j];
      weights.Row(r)[j] = probability[order[j]] / total;
    }
  }
}

Declaration ExpertGemm::Declare() const { return OnePhase("expert_gemm", AccessesOf(*this)); }

std::vector<Step> ExpertGemm::DeclareWorkgroup(int choice) const {
  return {{.name = "expert_gemm", .accesses = AccessesOf(OneChoice(*this, choice))}};
}

void ExpertGemm::RunStep(int choice, int /*step*/, LocalMemory& local) const {
  const ExpertGemm own = OneChoice(*this, choice);
  // An index that a race has spoilt gives a wrong result, but no stray read.
  const int64_t expert = *own.chosen.Row<uint32_t>(0) % (experts.rows / out.cols);
  local.assign(out.cols + gemm::kSumsPadding, 0.0F);
  gemm::AddProduct(gemm::BestIsa(), own.in, experts.Rows(expert * out.cols, out.cols), local.data(),
                   std::ssize(local));
  std::copy_n(local.begin(), out.cols, own.out.Row(0));
}

Declaration CombineExperts::Declare() const {
  return OnePhase("combine_experts",
                  {Access::Read("routed", routed), Access::Read("weights", weights),
                   Access::Read("shared", shared), Access::Read("gate", shared_gate),
                   Access::Write("output", out)});
}

void CombineExperts::RunOnCpu() const {
  for (int64_t r = 0; r < out.rows; ++r) {
    float* y = out.Row(r);
    const auto add = [&](float weight, const float* x) {
      for (int64_t i = 0; i < out.cols; ++i) y[i] += weight * x[i];
    };
    std::fill_n(y, out.cols, 0.0F);
    for (int64_t j = 0; j < weights.cols; ++j) {
      add(weights.Row(r)[j], routed.Row(r * weights.cols + j));
    }
    add(Sigmoid(*shared_gate.Row(r)), shared.Row(r));
  }
}

}  // namespace racecheck::kernels
