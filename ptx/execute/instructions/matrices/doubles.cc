#include "ptx/execute/instructions/matrices/doubles.h"

#include <cmath>
#include <vector>

#include "ptx/execute/floats.h"
#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

// A register of A or B has 8 rows of 4 values, and one of C or D has 8 rows of every other column.
struct Operands {
  std::vector<Slot> d, a, b, c;
};

const Op* Multiply(Warp& warp, const Op* op) {
  const auto& [d, a, b, c] = op->details<Operands>();
  const size_t halves = c.size() / 2;
  std::array<std::array<uint64_t, kLanes>, 4> results;
  for (size_t i = 0; i < c.size(); ++i) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t column = lane % 4 * 2 + i % 2;
      double sum = Source<double>(warp, c[i])[lane];
      for (size_t k = 0; k < 4 * b.size(); ++k) {
        sum = std::fma(Source<double>(warp, a[k / 4 * halves + i / 2])[lane / 4 * 4 + k % 4],
                       Source<double>(warp, b[k / 4])[column * 4 + k % 4], sum);
      }
      results[i][lane] = ToLane(Canonical(sum));
    }
  }
  for (size_t i = 0; i < d.size(); ++i) Commit(warp, d[i], results[i]);
  warp.extra_steps += kLanes * c.size() * b.size();
  return op + 1;
}

}  // namespace

void EmitProductOfDoubles(Decoder& d, ptx::MatrixShape shape) {
  const auto [m, n, k] = shape;
  d.Require(n == 8 && d.operand_count() == 4);
  d.Require(m == 8 ? k == 4 : m == 16 && (k == 4 || k == 8 || k == 16));
  d.Take("rn");
  const Operands* operands =
      d.Keep(Operands{Results(d, 0, m / 4, 64), Sources(d, 1, m * k / 32, 64),
                      Sources(d, 2, k / 4, 64), Sources(d, 3, m / 4, 64)});
  d.Emit(Multiply).more = operands;
}

}  // namespace racecheck::execute
