// Integers wide enough for the product of two 64-bit values in practice, and intervals of them.
//
// Nothing here overflows: a result beyond kUnbounded becomes it, and an interval that ends there
// has no end.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace racecheck::footprint {

using Int = __int128;

constexpr Int Pow2(uint32_t exponent) { return Int{1} << exponent; }
inline constexpr Int kUnbounded = Pow2(124);

constexpr Int Abs(Int x) { return x < 0 ? -x : x; }
constexpr Int Saturate(Int x) { return std::clamp(x, -kUnbounded, kUnbounded); }

constexpr uint32_t BitLength(Int x) {
  const auto high = static_cast<uint64_t>(Abs(x) >> 64);
  return high != 0 ? 64 + std::bit_width(high) : std::bit_width(static_cast<uint64_t>(Abs(x)));
}

constexpr Int Times(Int a, Int b) {
  if (BitLength(a) + BitLength(b) <= 126) return Saturate(a * b);
  return (a < 0) == (b < 0) ? kUnbounded : -kUnbounded;
}

// The divisor is positive.
constexpr Int FloorDiv(Int a, Int b) { return b == 1 ? a : a / b - (a % b < 0); }
constexpr Int CeilDiv(Int a, Int b) { return -FloorDiv(-a, b); }
constexpr Int FloorMod(Int a, Int b) { return a - b * FloorDiv(a, b); }
// The remainder nearest to zero, and the negative one of two.
constexpr Int CenteredMod(Int a, Int b) { return FloorMod(a + b / 2, b) - b / 2; }

constexpr Int Gcd(Int a, Int b) {
  for (a = Abs(a), b = Abs(b); b != 0 && a != 1;) a = std::exchange(b, a % b);
  return a;
}

// Both ends are included.
struct Range {
  Int lo = 0;
  Int hi = 0;

  static constexpr Range OfType(uint32_t bits, bool is_signed) {
    return is_signed ? Range{-Pow2(bits - 1), Pow2(bits - 1) - 1} : Range{0, Pow2(bits) - 1};
  }
  static constexpr Range All() { return {-kUnbounded, kUnbounded}; }

  bool bounded() const { return lo > -kUnbounded && hi < kUnbounded; }
  bool single() const { return lo == hi && bounded(); }
  bool empty() const { return lo > hi; }
  Int count() const { return hi - lo + 1; }
  bool Within(Range outer) const { return lo >= outer.lo && hi <= outer.hi; }

  Range Meet(Range other) const { return {std::max(lo, other.lo), std::min(hi, other.hi)}; }
  Range Join(Range other) const { return {std::min(lo, other.lo), std::max(hi, other.hi)}; }

  Range Scaled(Int factor) const {
    const Int a = Times(lo, factor);
    const Int b = Times(hi, factor);
    return {std::min(a, b), std::max(a, b)};
  }

  // Of the quotients, rounded down.
  Range Divided(Int divisor) const {
    return {lo <= -kUnbounded ? lo : FloorDiv(lo, divisor),
            hi >= kUnbounded ? hi : FloorDiv(hi, divisor)};
  }

  friend Range operator+(Range a, Range b) {
    return {std::min(a.lo, b.lo) <= -kUnbounded ? -kUnbounded : Saturate(a.lo + b.lo),
            std::max(a.hi, b.hi) >= kUnbounded ? kUnbounded : Saturate(a.hi + b.hi)};
  }
  friend bool operator==(Range, Range) = default;
};

}  // namespace racecheck::footprint
