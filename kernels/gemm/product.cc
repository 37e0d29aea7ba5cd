#include "kernels/gemm/product.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "kernels/gemm/microkernel.h"
#include "kernels/integers.h"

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
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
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

// How far ahead of their use weights in place are prefetched. These distances measured best.
int64_t LeadBytes(int64_t rows, const Matrix& weight) {
  // Beyond a short slice of a row lies another workgroup's, so take this one's in the next row.
  if (!weight.contiguous() && weight.row_bytes() <= 4096) return weight.stride_bytes;
  return rows == 1 ? 1024 : kBlockDepth * SizeOf(weight.type) + 512;
}

// Multiplies a stretch of K that is short enough for its inputs to stay in L2. It takes the weights
// a panel of rows at a time, and reads each from memory once.
class Stretch {
 public:
  Stretch(Isa isa, const Matrix& in, const Matrix& weight)
      : kernels_(MicrokernelsOf(isa, weight.type)),
        weight_(weight),
        rows_(in.rows),
        steps_(CeilDiv(in.cols, kernels_.lanes)),
        panel_(Scratch(kMostColumns * kPanelStride + rows_ * steps_ * kernels_.lanes)),
        packed_(panel_ + kMostColumns * kPanelStride),
        lead_bytes_(LeadBytes(rows_, weight)),
        lead_step_bytes_(
            CeilDiv(kernels_.lanes * SizeOf(weight.type), CeilDiv(rows_, kernels_.rows))) {
    const auto copy = MicrokernelsOf(isa, DType::kF32).widen;
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t group = row / kernels_.rows * kernels_.rows;
      copy(in.Row<std::byte>(row), in.cols, PackedAt(group, 0) + (row - group) * kernels_.lanes,
           GroupRows(group) * kernels_.lanes);
    }
  }

  void AddTo(float* sums, int64_t stride) const {
    // A copy pays when many rows reuse it.
    if (rows_ < kernels_.rows * kernels_.columns) return AddInPlace(sums, stride);
    for (int64_t column = 0; column < weight_.rows; column += kernels_.columns) {
      const Panel panel = PanelAt(column, 1);
      for (int64_t k = 0; k < weight_.cols; k += kBlockDepth) {
        AddCopiedBlock(panel, k, sums + column, stride);
      }
    }
  }

 private:
  using Panel = std::array<const std::byte*, kMostColumns>;

  int64_t GroupRows(int64_t first_row) const {
    return std::min<int64_t>(kernels_.rows, rows_ - first_row);
  }
  float* PackedAt(int64_t first_row, int64_t k) const {
    return packed_ + first_row * steps_ * kernels_.lanes + k * GroupRows(first_row);
  }

  // A ragged panel repeats the last row, and those totals land in the padding.
  Panel PanelAt(int64_t first, int64_t spacing) const {
    Panel panel{};
    for (int j = 0; j < kernels_.columns; ++j) {
      panel[j] = weight_.Row<std::byte>(std::min(first + j * spacing, weight_.rows - 1));
    }
    return panel;
  }

  // With few inputs, memory sets the pace. A panel takes one row from each of several equal parts
  // of the weights, which makes each part one long ascending stream. Neighbouring rows would be
  // many short ones, which the processor's prefetcher follows a quarter more slowly.
  void AddInPlace(float* sums, int64_t stride) const {
    constexpr int64_t kStride = kMostColumns + kSumsPadding;
    const int64_t part = CeilDiv(weight_.rows, kernels_.columns);
    std::array<float, kMostRows * kMostColumns * kStride> totals{};
    StartStreams(PanelAt(0, part));
    for (int64_t first = 0; first < part; ++first) {
      const auto for_each_sum = [&](auto visit) {
        for (int64_t row = 0; row < rows_; ++row) {
          float* total = &totals[row * kStride];
          for (int64_t column = first; column < weight_.rows; column += part) {
            visit(sums[row * stride + column], *total++);
          }
        }
      };
      for_each_sum([](float sum, float& total) { total = sum; });
      const Panel panel = PanelAt(first, part);
      for (int64_t k = 0; k < weight_.cols; k += kBlockDepth) {
        AddBlockInPlace(panel, k, totals.data(), kStride);
      }
      for_each_sum([](float& sum, float total) { sum = total; });
    }
  }

  // Fetches what the microkernels' own prefetching starts beyond.
  void StartStreams(const Panel& first) const {
    const int64_t bytes = std::min<int64_t>(lead_bytes_, weight_.row_bytes());
    for (int64_t at = 0; at < bytes; at += kLineFloats * int64_t{sizeof(float)}) {
      for (int j = 0; j < kernels_.columns; ++j) __builtin_prefetch(first[j] + at, 0, 2);
    }
  }

  void AddBlockInPlace(const Panel& panel, int64_t k, float* sums, int64_t stride) const {
    const int64_t depth = std::min(kBlockDepth, weight_.cols - k);
    // Only a copy can pad a ragged last vector.
    if ((depth & (kernels_.lanes - 1)) != 0) return AddCopiedBlock(panel, k, sums, stride);
    MicroArguments arguments{.steps = depth >> std::countr_zero<unsigned>(kernels_.lanes),
                             .sums_stride = stride,
                             .ahead = lead_bytes_,
                             .ahead_step = lead_step_bytes_};
    for (int j = 0; j < kernels_.columns; ++j) {
      arguments.weight[j] = panel[j] + k * SizeOf(weight_.type);
    }
    for (int64_t row = 0; row < rows_; row += kernels_.rows) {
      arguments.in = PackedAt(row, k);
      arguments.sums = sums + row * stride;
      kernels_.in_place[GroupRows(row) - 1](arguments);
      arguments.ahead += arguments.steps * arguments.ahead_step;
    }
  }

  void AddCopiedBlock(const Panel& panel, int64_t k, float* sums, int64_t stride) const {
    const int64_t depth = std::min(kBlockDepth, weight_.cols - k);
    const int64_t offset_bytes = k * SizeOf(weight_.type);
    MicroArguments arguments{.steps = CeilDiv(depth, kernels_.lanes),
                             .sums_stride = stride,
                             .ahead_step = kernels_.lanes * sizeof(float)};
    for (int j = 0; j < kernels_.columns; ++j) {
      kernels_.widen(panel[j] + offset_bytes, depth, panel_ + j * kPanelStride, kernels_.lanes);
      arguments.weight[j] = reinterpret_cast<const std::byte*>(panel_ + j * kPanelStride);
    }
    int prefetched = 0;
    for (int64_t row = 0; row < rows_; row += kernels_.rows) {
      arguments.in = PackedAt(row, k);
      arguments.sums = sums + row * stride;
      // Each group of inputs fetches one row of the next panel, which spreads the loads out.
      arguments.ahead = reinterpret_cast<uintptr_t>(panel[prefetched]) + offset_bytes +
                        kernels_.columns * weight_.stride_bytes;
      prefetched = std::min(prefetched + 1, kernels_.columns - 1);
      kernels_.on_copied[GroupRows(row) - 1](arguments);
    }
  }

  const Microkernels& kernels_;
  const Matrix& weight_;
  int64_t rows_;
  int64_t steps_;
  float* panel_;
  float* packed_;
  uintptr_t lead_bytes_;
  // The groups of inputs share out the prefetching of a block, so that memory never idles.
  uintptr_t lead_step_bytes_;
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
