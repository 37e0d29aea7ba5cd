#include <algorithm>
#include <cfenv>
#include <cmath>
#include <numbers>

#include "tests/execute/forms/meaning.h"

namespace racecheck::execute::forms {
namespace {

using Reals = std::array<Real, 3>;

Toward RoundingOf(const Form& form) {
  if (form.Has("rna")) return Toward::kAway;
  if (form.Has("rz") || form.Has("rzi")) return Toward::kZero;
  if (form.Has("rm") || form.Has("rmi")) return Toward::kBelow;
  return form.Has("rp") || form.Has("rpi") ? Toward::kAbove : Toward::kEven;
}

// The host's own arithmetic on doubles. Nothing volatile moves past a change of the rounding.
double OnHost(std::string_view opcode, const Reals& in, int rounding) {
  const volatile auto a = static_cast<double>(in[0]);
  const volatile auto b = static_cast<double>(in[1]);
  const volatile auto c = static_cast<double>(in[2]);
  std::fesetround(rounding);
  const volatile double result = opcode == "add"    ? a + b
                                 : opcode == "sub"  ? a - b
                                 : opcode == "mul"  ? a * b
                                 : opcode == "div"  ? a / b
                                 : opcode == "rcp"  ? 1 / a
                                 : opcode == "sqrt" ? std::sqrt(a)
                                                    : std::fma(a, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

// A value that rounds into the result's format as the exact one does.
Real Exact(const Form& form, const Reals& in) {
  const Toward toward = RoundingOf(form);
  const int rounding = toward == Toward::kZero    ? FE_TOWARDZERO
                       : toward == Toward::kBelow ? FE_DOWNWARD
                       : toward == Toward::kAbove ? FE_UPWARD
                                                  : FE_TONEAREST;
  const Real below = OnHost(form.opcode(), in, FE_DOWNWARD);
  const Real above = OnHost(form.opcode(), in, FE_UPWARD);
  return form.result == "f64" || below == above ? OnHost(form.opcode(), in, rounding)
                                                : (below + above) / 2;
}

Real Extreme(const Form& form, const Reals& in) {
  Real best = NAN;
  for (size_t i = 0; i < form.sources.size(); ++i) {
    const Real next = form.Has("abs") ? std::fabs(in[i]) : in[i];
    if (std::isnan(next) && form.Has("NaN")) return NAN;
    const bool is_less = next == best ? std::signbit(next) : next < best;
    if (std::isnan(best) || (!std::isnan(next) && is_less == (form.opcode() == "min"))) best = next;
  }
  return form.Has("xorsign") && std::signbit(in[0]) != std::signbit(in[1]) ? -best : best;
}

struct Approximation {
  Real value = 0;
  Real error = 0;  // As the ISA bounds it. It is infinite where the ISA does not.
};

Approximation Approximate(const Form& form, const Reals& in) {
  const std::string_view opcode = form.opcode();
  const Real a = in[0];
  const auto relative = [](Real value, Real power) {
    return Approximation{value, std::fabs(value) * std::exp2(power)};
  };
  const bool is_f16 = form.result.starts_with("f16");
  const bool is_bf16 = form.result.starts_with("bf16");
  if (form.result == "f64")
    return relative(opcode == "rcp" ? 1 / a : 1 / std::sqrt(a), form.Has("ftz") ? -19 : -50);
  if (opcode == "rcp") return relative(1 / a, -23);
  if (opcode == "sqrt") return relative(std::sqrt(a), -23);
  if (opcode == "rsqrt") return relative(1 / std::sqrt(a), -22.9);
  if (opcode == "ex2") return relative(std::exp2(a), is_f16 ? -9.9 : is_bf16 ? -7 : -22);
  if (opcode == "lg2")
    return a > 0.5 && a < 2 ? Approximation{std::log2(a), 0x1p-22} : relative(std::log2(a), -22);
  if (opcode == "tanh" && (is_f16 || is_bf16))
    return {std::tanh(a), std::exp2(is_f16 ? -10.987L : -8)};
  if (opcode == "tanh") return relative(std::tanh(a), -11);
  if (opcode == "div") {
    const Real divisor = form.Has("approx") ? std::fabs(in[1]) : 1;
    if (divisor > 0x1p126) return {a * std::copysign(0.0L, in[1])};
    return divisor != 0 && divisor < 0x1p-126 ? Approximation{0, HUGE_VALL}
                                              : relative(a / in[1], -22);
  }
  const Real turns = std::fabs(a) / (2 * std::numbers::pi);
  return {opcode == "sin" ? std::sin(a) : std::cos(a),
          turns > 50 ? HUGE_VALL : std::exp2(turns > 1 ? -14.7L : -20.5L)};
}

// Rounds a result, and applies the modifiers.
uint64_t Finish(const Form& form, const Format& format, Real value, bool flushes,
                Expected& expected) {
  if (form.Has("sat")) value = value > 0 ? std::min(value, 1.0L) : 0;
  if (form.Has("relu") && value <= 0) value = 0;
  const Real largest = format.Decode(format.largest);
  if (form.Has("satfinite") && std::fabs(value) > largest) value = std::copysign(largest, value);
  const uint64_t code = format.Round(value, RoundingOf(form));
  if (!flushes) return code;
  // The ISA does not say whether a result is flushed before it is rounded.
  expected.is_open |= (code & format.nan()) == format.least_normal() &&
                      std::fabs(value) < std::fabs(format.Decode(code));
  return format.Flush(code);
}

Real Whole(Real value, Toward toward) {
  if (toward == Toward::kZero) return std::trunc(value);
  if (toward == Toward::kBelow) return std::floor(value);
  return toward == Toward::kAbove ? std::ceil(value) : std::nearbyint(value);
}

uint64_t Clamped(Real value, uint32_t bits, bool is_signed) {
  const Real count = std::ldexp(1.0L, static_cast<int>(bits));
  const Real least = is_signed ? -count / 2 : 0;
  return static_cast<__int128>(std::clamp(value, least, least + count - 1)) &
         (static_cast<__int128>(count) - 1);
}

uint64_t Pack(const Form& form, const Inputs& in) {
  const std::string type = form.mnemonic.substr(std::string_view("cvt.pack.sat.").size());
  const uint32_t bits = std::stoi(type.substr(1));
  const auto part = [&](uint64_t word) {
    return Clamped(static_cast<int32_t>(word), bits, type[0] == 's');
  };
  return in[2] << 2 * bits | part(in[0]) << bits | part(in[1]);
}

uint64_t Scale(const Form& form, Real value) {
  if (std::isnan(value)) return 255;
  uint64_t code = 0;
  for (Real power = 0x1p-127;
       code < 255 && (form.Has("rp") ? power < std::fabs(value) : 2 * power <= std::fabs(value));
       power *= 2)
    ++code;
  return std::min<uint64_t>(code, form.Has("satfinite") ? 254 : 255);
}

uint64_t Convert(const Form& form, uint64_t bits, Expected& expected) {
  const std::string& from = form.sources[0];
  const std::string& to = form.result;
  auto value = static_cast<Real>(NumberOf(bits, from));
  if (from == "ue8m0x2") value = bits == 255 ? NAN : std::ldexp(1.0L, static_cast<int>(bits) - 127);
  const std::optional<Format> source = Format::Of(from);
  if (source) value = source->Decode(form.Has("ftz") && from == "f32" ? source->Flush(bits) : bits);
  if (form.Has("rni") || form.Has("rzi") || form.Has("rmi") || form.Has("rpi"))
    value = Whole(value, RoundingOf(form));
  if (to == "ue8m0x2") return Scale(form, value);
  if (const std::optional<Format> format = Format::Of(to)) {
    return Finish(form, *format, value, form.Has("ftz") && to == "f32", expected)
           << (to == "tf32" ? 13 : 0);
  }
  if (std::isnan(value))
    return from == "f64" || BitsOf(to) == 64 ? uint64_t{1} << (BitsOf(to) - 1) : 0;
  return source || form.Has("sat") ? Clamped(value, BitsOf(to), to[0] == 's')
                                   : NumberOf(bits, from);
}

}  // namespace

Expected MeaningOnFloats(const Form& form, const Inputs& in) {
  const std::string_view opcode = form.opcode();
  const Halves halves(form.result);
  const bool flushes = form.Has("ftz");
  Expected expected;
  for (uint32_t half = 0; half < halves.count; ++half) {
    Reals reals = {};
    for (size_t i = 0; i < form.sources.size(); ++i) {
      const Format format = *Format::Of(form.sources[i]);
      // The approximations of doubles that flush ignore the lower word.
      const uint64_t code =
          halves.Get(in[i], half) & (flushes && halves.bits == 64 ? ~0ULL << 32 : ~0ULL);
      reals[i] = format.Decode(flushes ? format.Flush(code) : code);
    }
    Approximation result;
    if (form.Has("approx") || form.Has("full")) {
      result = Approximate(form, reals);
    } else if (opcode == "min" || opcode == "max") {
      result = {Extreme(form, reals)};
    } else if (opcode == "abs" || opcode == "neg") {
      result = {opcode == "abs" ? std::fabs(reals[0]) : -reals[0]};
    } else {
      result = {opcode == "copysign" ? std::copysign(reals[1], reals[0]) : Exact(form, reals)};
    }
    expected.is_open |= std::isinf(result.error) && std::isfinite(result.value);
    expected.error[half] = std::isfinite(result.value) ? result.error : 0;
    expected.outputs.value |=
        Finish(form, *Format::Of(form.result), result.value, flushes, expected)
        << half * halves.bits;
  }
  return expected;
}

Expected MeaningOfConversion(const Form& form, const Inputs& in) {
  if (form.Has("pack")) return {{Pack(form, in)}};
  const Halves to(form.result);
  const Halves from(form.sources[0]);
  Expected expected;
  for (uint32_t half = 0; half < to.count; ++half) {
    const uint64_t source = form.sources.size() == 2 ? in[1 - half] : from.Get(in[0], half);
    expected.outputs.value |= Convert(form, source, expected) << half * to.bits;
  }
  return expected;
}

}  // namespace racecheck::execute::forms
