#include "tests/execute/forms/numbers.h"

#include <algorithm>
#include <cmath>

#include "tests/execute/forms/forms.h"

namespace racecheck::execute::forms {
namespace {

// As if no code were special.
Real Magnitude(const Format& format, uint64_t code) {
  const auto exponent = static_cast<int>(code >> format.fraction_bits);
  const uint64_t fraction = code & (format.least_normal() - 1);
  return std::ldexp(static_cast<Real>(exponent == 0 ? fraction : format.least_normal() + fraction),
                    std::max(exponent, 1) - format.bias() - format.fraction_bits);
}

// The last code that is no larger, up to the one past the largest.
uint64_t CodeBelow(const Format& format, Real magnitude) {
  const auto last_with = [&](uint64_t code, int first_bit, int last_bit, const auto& fits) {
    for (int bit = first_bit; bit >= last_bit; --bit) {
      if (fits(code | uint64_t{1} << bit)) code |= uint64_t{1} << bit;
    }
    return code;
  };
  const uint64_t binade =
      last_with(0, format.exponent_bits + format.fraction_bits - 1, format.fraction_bits,
                [&](uint64_t code) { return Magnitude(format, code) <= magnitude; });
  const Real start = Magnitude(format, binade);
  const Real step = Magnitude(format, binade + 1) - start;
  const uint64_t fraction = last_with(0, format.fraction_bits - 1, 0, [&](uint64_t steps) {
    return start + steps * step <= magnitude;
  });
  return std::min(binade | fraction, format.largest + 1);
}

}  // namespace

std::optional<Format> Format::Of(std::string_view type) {
  if (type.starts_with("f16")) return Format{5, 10, 0x7bff};
  if (type.starts_with("f32")) return Format{8, 23, 0x7f7fffff};
  if (type.starts_with("f64")) return Format{11, 52, 0x7fefffffffffffff};
  if (type.starts_with("bf16")) return Format{8, 7, 0x7f7f};
  if (type.starts_with("tf32")) return Format{8, 10, 0x3fbff};
  if (type.starts_with("e4m3")) return Format{4, 3, 0x7e};
  if (type.starts_with("e5m2")) return Format{5, 2, 0x7b};
  if (type.starts_with("e2m1")) return Format{2, 1, 0x7};
  if (type.starts_with("e2m3")) return Format{2, 3, 0x1f};
  if (type.starts_with("e3m2")) return Format{3, 2, 0x1f};
  return std::nullopt;
}

Real Format::Decode(uint64_t code) const {
  const uint64_t rest = code & nan();
  const Real special = rest == largest + 1 && rest != nan() ? HUGE_VALL : NAN;
  return std::copysign(rest <= largest ? Magnitude(*this, rest) : special,
                       (code & sign()) != 0 ? -1.0L : 1.0L);
}

uint64_t Format::Round(Real value, Toward toward) const {
  if (std::isnan(value)) return nan();
  const bool is_negative = std::signbit(value);
  const uint64_t own_sign = is_negative ? sign() : 0;
  const uint64_t infinity = std::min(largest + 1, nan());
  if (std::isinf(value)) return own_sign | infinity;
  const Real magnitude = std::fabs(value);
  const uint64_t below = std::min(CodeBelow(*this, magnitude), largest);
  const Real lower = Magnitude(*this, below);
  const Real middle = (lower + Magnitude(*this, below + 1)) / 2;
  bool goes_up = magnitude > lower && toward == (is_negative ? Toward::kBelow : Toward::kAbove);
  if (toward == Toward::kAway) goes_up = magnitude >= middle;
  if (toward == Toward::kEven)
    goes_up = magnitude > middle || (magnitude == middle && below % 2 != 0);
  return own_sign | std::min(below + goes_up, infinity);
}

Halves::Halves(std::string_view type)
    : count(type.ends_with("x2") ? 2 : 1), bits(BitsOf(type) / count) {}

}  // namespace racecheck::execute::forms
