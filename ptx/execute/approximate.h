// The functions that a GPU approximates. These are series in doubles, with no call of the host's
// libm, so every host gives the same bits. They are closer than PTX demands, and are not a GPU's.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace racecheck::execute::approximate {

// Adding it rounds a smaller double to a whole number, which its lowest bits then hold.
inline constexpr double kRounder = 0x1.8p52;

inline double Exp2(double x) {
  x = x < -200 ? -200 : x;
  x = x > 200 ? 200 : x;
  const double shifted = x + kRounder;
  const double rest = (x - (shifted - kRounder)) * std::numbers::ln2;
  double sum = 1;
#pragma GCC unroll 16
  for (int term = 10; term > 0; --term) sum = 1 + sum * (rest * (1.0 / term));
  return sum * std::bit_cast<double>((std::bit_cast<uint64_t>(shifted) + 1023) << 52);
}

// For a double that is not subnormal, as none that was a float is.
inline double Log2(double x) {
  // x = m * 2^e, with m within a factor of the root of 2 from 1.
  const auto bits = std::bit_cast<int64_t>(std::fabs(x));
  const int64_t exponent = (bits - std::bit_cast<int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto m = std::bit_cast<double>(bits - exponent * (int64_t{1} << 52));
  const double ratio = (m - 1) / (m + 1);
  double sum = 0;
#pragma GCC unroll 16
  for (int power = 15; power > 0; power -= 2) sum = 1.0 / power + sum * (ratio * ratio);
  const double result = static_cast<int32_t>(exponent) + 2 * std::numbers::log2e * ratio * sum;
  if (x > 0) return x == HUGE_VAL ? x : result;
  return x == 0 ? -HUGE_VAL : NAN;
}

// The series of the sine if `kFirstPower` is 1, and of the cosine if it is 0.
template <int kFirstPower>
double Wave(double x) {
  constexpr double kTurn = 2 * std::numbers::pi;
  x -= (x / kTurn + kRounder - kRounder) * kTurn;
  x = std::fabs(x) > kTurn ? 0 : x;  // It was too large to have a phase.
  double sum = 1;
#pragma GCC unroll 16
  for (int power = 24 + kFirstPower; power > 1; power -= 2) {
    sum = 1 - sum * (x * x * (1.0 / (power * (power - 1))));
  }
  return kFirstPower == 1 ? x * sum : sum;
}

inline double Tanh(double x) {
  const double grown = Exp2(2 * std::numbers::log2e * x);
  return std::fabs(x) < 0x1p-14 ? x : (grown - 1) / (grown + 1);
}

}  // namespace racecheck::execute::approximate
