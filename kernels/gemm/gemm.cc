#include "kernels/gemm/gemm.h"

#include <algorithm>
#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "kernels/gemm/tile.h"

namespace racecheck::kernels {
namespace {

constexpr int64_t kShortestSlice = 16;
// Rows of `in` that stay in the second-level cache while the weights stream past once.
constexpr int64_t kBlockRows = 16 * kTileRows;

bool IsAtomic(const GemmConfig& config) {
  return config.reduction == GemmConfig::Reduction::kAtomic;
}

// Calls emit(row, column, value) with each element of one slice's product.
template <typename Emit>
void MultiplySlice(const Gemm& gemm, int slice, Emit emit) {
  const auto bound = [&](int index) {
    const int64_t vectors = (gemm.in.cols + kLanes - 1) / kLanes;
    return std::min(gemm.in.cols, vectors * index / gemm.config.splits * kLanes);
  };
  const Matrix in = gemm.in.Cols(bound(slice), bound(slice + 1) - bound(slice));
  const Matrix weight = gemm.weight.Cols(bound(slice), in.cols);
  const auto multiply = gemm.config.isa == Isa::kAvx2 ? MultiplyTileAvx2 : MultiplyTilePortable;
  Tile tile;
  for (int64_t block = 0; block < in.rows; block += kBlockRows) {
    const int64_t block_end = std::min(in.rows, block + kBlockRows);
    for (int64_t n = 0; n < weight.rows; n += kTileCols) {
      const Matrix outputs = weight.Rows(n, std::min<int64_t>(kTileCols, weight.rows - n));
      for (int64_t m = block; m < block_end; m += kTileRows) {
        const Matrix inputs = in.Rows(m, std::min<int64_t>(kTileRows, block_end - m));
        multiply(inputs, outputs, tile);
        for (int64_t i = 0; i < inputs.rows; ++i) {
          for (int64_t j = 0; j < outputs.rows; ++j) emit(m + i, n + j, tile[i][j]);
        }
      }
    }
  }
}

void Store(const Gemm& gemm, int64_t row, int64_t column, float value) {
  float& element = gemm.out.Row(row)[column];
  element = gemm.accumulate ? element + value : value;
}

// The used part of the workspace: each slice's result, one under another.
Matrix Partials(const Gemm& gemm) {
  return gemm.workspace.Cols(0, GemmWorkspaceSize(gemm.config, gemm.out.rows, gemm.out.cols))
      .Reshaped(gemm.out.cols);
}

void RunThroughWorkspace(const Gemm& gemm) {
  const Matrix partials = Partials(gemm);
  const int64_t rows = gemm.out.rows;
  for (int slice = 0; slice < gemm.config.splits; ++slice) {
    MultiplySlice(gemm, slice, [&](int64_t row, int64_t column, float value) {
      partials.Row(slice * rows + row)[column] = value;
    });
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < gemm.out.cols; ++column) {
      float sum = 0;
      for (int slice = 0; slice < gemm.config.splits; ++slice) {
        sum += partials.Row(slice * rows + row)[column];
      }
      Store(gemm, row, column, sum);
    }
  }
}

// A thread per slice stands in for the workgroups, so the order of additions really varies.
void RunWithAtomics(const Gemm& gemm) {
  std::vector<std::jthread> slices;
  slices.reserve(gemm.config.splits);
  for (int slice = 0; slice < gemm.config.splits; ++slice) {
    slices.emplace_back([&gemm, slice] {
      MultiplySlice(gemm, slice, [&](int64_t row, int64_t column, float value) {
        std::atomic_ref(gemm.out.Row(row)[column]).fetch_add(value, std::memory_order_relaxed);
      });
    });
  }
}

}  // namespace

Isa BestIsa() { return ProcessorHasAvx2() ? Isa::kAvx2 : Isa::kPortable; }

GemmConfig PlanGemm(int64_t n, int64_t k) {
  const bool split = n <= kMaxPlannedSplitOutputs && k >= GemmConfig::kMaxSplits * kShortestSlice;
  return {.splits = split ? GemmConfig::kMaxSplits : 1};
}

int64_t GemmWorkspaceSize(const GemmConfig& config, int64_t m, int64_t n) {
  return config.splits == 1 || IsAtomic(config) ? 0 : config.splits * m * n;
}

Declaration Gemm::Declare() const {
  std::vector<Access> accesses = {Access::Read("input", in), Access::Read("weight", weight)};
  std::string choices = config.isa == Isa::kAvx2 ? "avx2" : "portable";
  choices += " splits=" + std::to_string(config.splits);
  if (IsAtomic(config)) {
    choices += " atomic";
    accesses.push_back(Access::AtomicAdd("output", out, config.splits + 1));
  } else {
    accesses.push_back(accumulate ? Access::Update("output", out) : Access::Write("output", out));
    // It reads back only what it wrote, so to any other op this is a plain write.
    if (config.splits > 1) accesses.push_back(Access::Write("workspace", Partials(*this)));
  }
  return OnePhase("gemm", std::move(accesses), std::move(choices));
}

void Gemm::RunOnCpu(int /*phase*/) const {
  if (IsAtomic(config)) {
    RunWithAtomics(*this);
  } else if (config.splits > 1) {
    RunThroughWorkspace(*this);
  } else {
    MultiplySlice(*this, 0, [this](int64_t row, int64_t column, float value) {
      Store(*this, row, column, value);
    });
  }
}

}  // namespace racecheck::kernels
