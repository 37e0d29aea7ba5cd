#include "ptx/execute/floats.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace racecheck::execute {
namespace {

using Specials = FloatFormat::Specials;

static_assert(std::numeric_limits<long double>::digits >= 64);

uint64_t MagnitudeMask(FloatFormat format) { return ~uint64_t{0} >> (65 - format.bits()); }

// The bits of the largest finite value.
uint64_t Largest(FloatFormat format) {
  const uint64_t all = MagnitudeMask(format);
  if (format.specials == Specials::kNone) return all;
  return all - (format.specials == Specials::kNan ? 1 : uint64_t{1} << format.fraction_bits);
}

// That of the last bit of a subnormal.
int LeastExponent(FloatFormat format) {
  return 2 - (1 << (format.exponent_bits - 1)) - static_cast<int>(format.fraction_bits);
}

}  // namespace

std::optional<FloatFormat> FormatOf(std::string_view type) {
  using Named = std::pair<std::string_view, FloatFormat>;
  constexpr Named kFormats[] = {{"f16", kF16},
                                {"bf16", kBf16},
                                {"tf32", kTf32},
                                {"f32", kF32},
                                {"f64", kF64},
                                {"e4m3", kE4m3},
                                {"e5m2", kE5m2},
                                {"e2m1", {2, 1, Specials::kNone}},
                                {"e2m3", {2, 3, Specials::kNone}},
                                {"e3m2", {3, 2, Specials::kNone}}};
  if (type.ends_with("x2")) type.remove_suffix(2);
  const auto* found = std::ranges::find(kFormats, type, &Named::first);
  return found == std::end(kFormats) ? std::nullopt : std::optional(found->second);
}

long double ValueOf(uint64_t bits, FloatFormat format) {
  const uint64_t magnitude = bits & MagnitudeMask(format);
  const long double sign = (bits >> (format.bits() - 1) & 1) != 0 ? -1 : 1;
  if (magnitude > Largest(format)) {
    const bool is_infinite =
        format.specials == Specials::kInfinityAndNan && magnitude == Largest(format) + 1;
    return is_infinite ? sign * HUGE_VALL : NAN;
  }
  const uint64_t binade = std::max<uint64_t>(magnitude >> format.fraction_bits, 1) - 1;
  const uint64_t significand = magnitude - (binade << format.fraction_bits);
  return std::ldexp(sign * significand, LeastExponent(format) + static_cast<int>(binade));
}

long double RoundToWhole(long double value, Rounding rounding) {
  if (rounding == Rounding::kNearestAway) return std::round(value);
  if (rounding == Rounding::kTowardZero) return std::trunc(value);
  if (rounding == Rounding::kDown) return std::floor(value);
  return rounding == Rounding::kUp ? std::ceil(value) : std::rint(value);
}

uint64_t Encode(long double value, FloatFormat format, Rounding rounding, bool saturates) {
  if (std::isnan(value)) return MagnitudeMask(format);
  const uint64_t sign = std::signbit(value) ? MagnitudeMask(format) + 1 : 0;
  const uint64_t beyond =
      Largest(format) + (saturates || format.specials == Specials::kNone ? 0 : 1);
  if (std::isinf(value)) return sign | beyond;
  if (value == 0) return sign;
  // A significand that rounds up to the next binade carries into the exponent by itself.
  const int least = LeastExponent(format);
  const int exponent = std::max(std::ilogb(value) - static_cast<int>(format.fraction_bits), least);
  const auto significand =
      static_cast<uint64_t>(std::fabs(RoundToWhole(std::ldexp(value, -exponent), rounding)));
  const uint64_t binade = std::min(exponent - least, 1 << format.exponent_bits);
  const uint64_t magnitude = (binade << format.fraction_bits) + significand;
  if (magnitude <= Largest(format)) return sign | magnitude;
  const bool stays_finite = rounding == Rounding::kTowardZero ||
                            rounding == (sign != 0 ? Rounding::kUp : Rounding::kDown);
  return sign | (stays_finite ? Largest(format) : beyond);
}

}  // namespace racecheck::execute
