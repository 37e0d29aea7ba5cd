#include "kernels/numeric.h"

#define RACECHECK_GEMM_TARGET
#include "kernels/gemm/microkernel_template.h"

namespace racecheck::kernels::gemm {
namespace {

// The compiler's own vectors, which become SSE2, NEON or scalar code.
struct Portable {
  using Vector = float __attribute__((vector_size(16)));
  static constexpr int kLanes = 4;
  static constexpr int kRegisters = 16;
  static constexpr int kRows = 3;
  static constexpr int kColumns = 3;

  template <DType kType>
  static Vector Load(const void* from) {
    if constexpr (kType == DType::kF32) {
      Vector values;
      std::memcpy(&values, from, sizeof values);
      return values;
    } else {
      std::array<uint16_t, kLanes> bits;
      std::memcpy(bits.data(), from, sizeof bits);
      constexpr auto kWiden = kType == DType::kF16 ? F16ToFloat : Bf16ToFloat;
      return Vector{kWiden(bits[0]), kWiden(bits[1]), kWiden(bits[2]), kWiden(bits[3])};
    }
  }

  static Vector MultiplyAdd(Vector a, Vector b, Vector sum) { return sum + a * b; }

  static void AddTotals(const Vector* sums, float* out) {
    for (int j = 0; j < kColumns; ++j) {
      out[j] += (sums[j][0] + sums[j][1]) + (sums[j][2] + sums[j][3]);
    }
  }
};

}  // namespace

const Microkernels& PortableMicrokernels(DType type) { return MicrokernelsFor<Portable>(type); }

}  // namespace racecheck::kernels::gemm
