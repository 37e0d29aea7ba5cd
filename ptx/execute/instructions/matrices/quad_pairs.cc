#include "ptx/execute/instructions/matrices/quad_pairs.h"

#include <utility>
#include <vector>

#include "ptx/execute/floats.h"
#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

// Eight sums take 4 registers as f16, and 8 as f32.
struct Operands {
  std::vector<Slot> d, a, b, c;
  bool a_is_by_rows;
  bool b_is_by_rows;
};

// By the product, the row of A or C or the column of B, and then k or the column of C.
using Matrices = std::array<std::array<std::array<float, 8>, 8>, 4>;

float HalfAt(const Warp& warp, const std::vector<Slot>& slots, size_t lane, size_t i) {
  return FromF16(warp.At<uint32_t>(slots[i / 2])[lane] >> i % 2 * 16);
}

Matrices MultiplicandOf(const Warp& warp, const std::vector<Slot>& slots, bool runs_along_k) {
  Matrices matrices = {};
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t i = 0; i < 4; ++i) {
      const auto [line, k] = runs_along_k ? std::pair(lane % 4, i) : std::pair(i, lane % 4);
      matrices[lane / 4 % 4][lane / 16 * 4 + line][k] = HalfAt(warp, slots, lane, i);
    }
  }
  return matrices;
}

float& SumOf(Matrices& sums, bool is_f16, size_t lane, size_t i) {
  const size_t row = is_f16 ? lane % 4 : (lane & 1) + (i & 2);
  const size_t column = is_f16 ? i : (i & 5) + (lane & 2);
  return sums[lane / 4 % 4][lane / 16 * 4 + row][column];
}

const Op* Multiply(Warp& warp, const Op* op) {
  const auto& operands = op->details<Operands>();
  const Matrices a = MultiplicandOf(warp, operands.a, operands.a_is_by_rows);
  const Matrices b = MultiplicandOf(warp, operands.b, !operands.b_is_by_rows);
  const bool reads_f16 = operands.c.size() == 4;
  const bool writes_f16 = operands.d.size() == 4;
  Matrices sums;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t i = 0; i < 8; ++i) {
      SumOf(sums, reads_f16, lane, i) =
          reads_f16 ? HalfAt(warp, operands.c, lane, i) : Source<float>(warp, operands.c[i])[lane];
    }
  }
  for (size_t product = 0; product < 4; ++product) {
    for (size_t i = 0; i < 64; ++i) {
      float& sum = sums[product][i / 8][i % 8];
      // Each product of two halves is exact.
      for (size_t k = 0; k < 4; ++k) sum += a[product][i / 8][k] * b[product][i % 8][k];
    }
  }
  std::array<Tile, 8> results = {};
  for (size_t lane = 0; lane < kLanes; ++lane) {
    for (size_t i = 0; i < 8; ++i) {
      const float sum = Canonical(SumOf(sums, writes_f16, lane, i));
      if (writes_f16) results[i / 2][lane] |= ToF16(sum) << i % 2 * 16;
      if (!writes_f16) results[i][lane] = ToLane(sum);
    }
  }
  for (size_t i = 0; i < operands.d.size(); ++i) Commit(warp, operands.d[i], results[i]);
  warp.extra_steps += 200;
  return op + 1;
}

}  // namespace

void EmitProductsOfQuadPairs(Decoder& d, bool a_is_by_rows, bool b_is_by_rows, Accumulator d_type,
                             Accumulator c_type) {
  d.Require(d.operand_count() == 4);
  const Operands* operands = d.Keep(
      Operands{Results(d, 0, 2 * size_t{RegistersOf(d_type)}), Sources(d, 1, 2), Sources(d, 2, 2),
               Sources(d, 3, 2 * size_t{RegistersOf(c_type)}), a_is_by_rows, b_is_by_rows});
  d.Emit(Multiply).more = operands;
}

}  // namespace racecheck::execute
