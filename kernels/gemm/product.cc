#include "kernels/gemm/product.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/gemm/microkernel.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace racecheck::kernels::gemm {
namespace {

// A block of the weight rows in use and of the input rows passing by fill two thirds of L1.
constexpr int64_t kBlockDepth = 512;
// The packed inputs are read once for each panel of weight rows, so they must stay in L2.
constexpr int64_t kPackedInputFloats = 64 * 1024;
constexpr int64_t kLineFloats = 16;
// The extra line keeps the rows of a panel out of each other's cache sets.
constexpr int64_t kPanelStride = kBlockDepth + kLineFloats;

#ifdef __x86_64__

Isa DetectIsa() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (!avx2) return Isa::kPortable;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
}

const Microkernels& MicrokernelsOf(Isa isa, DType type) {
  if (isa == Isa::kAvx512) return Avx512Microkernels(type);
  return isa == Isa::kAvx2 ? Avx2Microkernels(type) : PortableMicrokernels(type);
}

#else

Isa DetectIsa() { return Isa::kPortable; }

const Microkernels& MicrokernelsOf(Isa /*isa*/, DType type) { return PortableMicrokernels(type); }

#endif

// This thread's scratch, starting on a cache line. It is valid until the next call.
float* Scratch(int64_t floats) {
  thread_local std::vector<float> storage;
  storage.resize(std::max<size_t>(storage.size(), floats + kLineFloats));
  void* start = storage.data();
  size_t room = storage.size() * sizeof(float);
  return static_cast<float*>(
      std::align(kLineFloats * sizeof(float), floats * sizeof(float), start, room));
}

// Multiplies a stretch of K that is short enough for its inputs to stay in L2. It takes the weights
// a panel of rows at a time, and reads each from memory once.
class Stretch {
 public:
  Stretch(Isa isa, const Matrix& in, const Matrix& weight)
      : kernels_(MicrokernelsOf(isa, weight.type)),
        weight_(weight),
        rows_(in.rows),
        steps_((in.cols + kernels_.lanes - 1) / kernels_.lanes),
        panel_(Scratch(kMostColumns * kPanelStride + rows_ * steps_ * kernels_.lanes)),
        packed_(panel_ + kMostColumns * kPanelStride) {
    const auto copy = MicrokernelsOf(isa, DType::kF32).widen;
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t group = row / kernels_.rows * kernels_.rows;
      copy(in.Row<std::byte>(row), in.cols, PackedAt(group, 0) + (row - group) * kernels_.lanes,
           GroupRows(group) * kernels_.lanes);
    }
  }

  void AddTo(float* sums, int64_t stride) const {
    for (int64_t column = 0; column < weight_.rows; column += kernels_.columns) {
      for (int64_t k = 0; k < weight_.cols; k += kBlockDepth) {
        AddBlock(column, k, sums + column, stride);
      }
    }
  }

 private:
  int64_t GroupRows(int64_t first_row) const {
    return std::min<int64_t>(kernels_.rows, rows_ - first_row);
  }
  float* PackedAt(int64_t first_row, int64_t k) const {
    return packed_ + first_row * steps_ * kernels_.lanes + k * GroupRows(first_row);
  }

  void AddBlock(int64_t column, int64_t k, float* sums, int64_t stride) const {
    const int64_t depth = std::min(kBlockDepth, weight_.cols - k);
    MicroArguments arguments{.steps = (depth + kernels_.lanes - 1) / kernels_.lanes,
                             .sums_stride = stride};
    // A ragged panel repeats its last row, and those totals land in the padding.
    for (int j = 0; j < kernels_.columns; ++j) {
      const int64_t row = std::min(column + j, weight_.rows - 1);
      arguments.weight[j] = weight_.Row<std::byte>(row) + k * SizeOf(weight_.type);
    }
    const uintptr_t to_next_panel = kernels_.columns * weight_.stride_bytes;
    const uintptr_t next_panel = reinterpret_cast<uintptr_t>(arguments.weight[0]) + to_next_panel;
    // A copy pays when many rows reuse it. It also pads a ragged last vector.
    const bool copied =
        rows_ >= kernels_.rows * kernels_.columns || depth != arguments.steps * kernels_.lanes;
    for (int j = 0; copied && j < kernels_.columns; ++j) {
      kernels_.widen(arguments.weight[j], depth, panel_ + j * kPanelStride, kernels_.lanes);
      arguments.weight[j] = reinterpret_cast<const std::byte*>(panel_ + j * kPanelStride);
    }
    const Microkernels::ByRows& by_rows = copied ? kernels_.on_copied : kernels_.in_place;
    int64_t prefetched = 0;
    for (int64_t row = 0; row < rows_; row += kernels_.rows) {
      arguments.in = PackedAt(row, k);
      arguments.sums = sums + row * stride;
      // Each group of inputs fetches one row of the next panel, which spreads the loads out.
      arguments.ahead = copied ? next_panel + prefetched * weight_.stride_bytes : to_next_panel;
      prefetched = std::min<int64_t>(prefetched + 1, kernels_.columns - 1);
      by_rows[GroupRows(row) - 1](arguments);
    }
  }

  const Microkernels& kernels_;
  const Matrix& weight_;
  int64_t rows_;
  int64_t steps_;
  float* panel_;
  float* packed_;
};

}  // namespace

Isa BestIsa() {
  static const Isa best = DetectIsa();
  return best;
}

const char* ToString(Isa isa) {
  if (isa == Isa::kAvx512) return "avx512";
  return isa == Isa::kAvx2 ? "avx2" : "portable";
}

void AddProduct(Isa isa, const Matrix& in, const Matrix& weight, float* sums, int64_t stride) {
  if (in.empty() || weight.empty()) return;
  const int64_t depth =
      std::max<int64_t>(1, kPackedInputFloats / (in.rows * kBlockDepth)) * kBlockDepth;
  for (int64_t k = 0; k < in.cols; k += depth) {
    const Matrix weights = weight.Cols(k, std::min(depth, in.cols - k));
    Stretch(isa, in.Cols(k, weights.cols), weights).AddTo(sums, stride);
  }
}

}  // namespace racecheck::kernels::gemm
