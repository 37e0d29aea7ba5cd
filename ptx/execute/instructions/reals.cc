// Arithmetic on floats of 32 and 64 bits.
#include <cfenv>
#include <cmath>

#include "ptx/execute/approximate.h"
#include "ptx/execute/instructions/extremes.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

// Each is a function of floats or of doubles.
constexpr auto kAdd = [](auto a, auto b) { return a + b; };
constexpr auto kSubtract = [](auto a, auto b) { return a - b; };
constexpr auto kMultiply = [](auto a, auto b) { return a * b; };
constexpr auto kDivide = [](auto a, auto b) { return a / b; };
constexpr auto kMultiplyAdd = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
constexpr auto kReciprocal = [](auto a) { return 1 / a; };
constexpr auto kRoot = [](auto a) { return std::sqrt(a); };
constexpr auto kLeast = [](auto a, auto b) { return Extreme<true>(a, b); };
constexpr auto kMost = [](auto a, auto b) { return Extreme<false>(a, b); };
constexpr auto kReciprocalRoot = [](double a) { return 1 / std::sqrt(a); };
// A divisor whose reciprocal is subnormal counts as infinite.
constexpr auto kDivideRoughly = [](float a, float b) {
  return a / (std::fabs(b) > 0x1p126f ? b * HUGE_VALF : b);
};

template <typename Function, typename Float, typename... Sources>
Float Compute(Sources... sources) {
  return Canonical(static_cast<Float>(Function()(sources...)));
}

template <typename Function, typename... Sources>
float ComputeFlushing(Sources... sources) {
  return Flushed(Compute<Function, float>(Flushed(sources)...));
}

template <typename Float, size_t>
using Each = Float;

uint32_t HalfOf(uint64_t pair, uint64_t shift) { return pair >> shift % 64; }
uint64_t PairOf(uint32_t lower, uint32_t upper) { return lower | uint64_t{upper} << 32; }

bool IsSum(const Decoder& d) {
  const std::string_view opcode = d.instruction().opcode;
  return opcode == "add" || opcode == "sub" || opcode == "fma";
}

// All but the last source of a sum may have 16 bits.
Slot FloatIn(Decoder& d, size_t index, std::string_view narrow_type) {
  const Slot source = d.In(index, 32);
  if (narrow_type.empty() || index + 1 == d.operand_count()) return source;
  return d.ApplyRare(narrow_type == "f16" ? FromF16 : FromBf16, {d.Temporary(32), source}).slots[0];
}

// `type` is f32 or f32x2.
template <typename Function, size_t... kSource>
Slot MapFloats(Decoder& d, std::string_view type, std::index_sequence<kSource...>) {
  d.Require(d.operand_count() == sizeof...(kSource) + 1);
  const bool flushes = d.Take("ftz");
  const auto apply = [&](std::initializer_list<Slot> slots) {
    if (flushes) return d.Apply<ComputeFlushing<Function, Each<float, kSource>...>>(slots).slots[0];
    return d.Apply<Compute<Function, float, Each<float, kSource>...>>(slots).slots[0];
  };
  if (type == "f32") {
    const std::string_view narrow_type = IsSum(d) ? d.TakeOneOf({"f16", "bf16"}) : "";
    return apply({d.Out(0, 32), FloatIn(d, kSource + 1, narrow_type)...});
  }
  const auto source = [&](size_t index, uint64_t shift) {
    return d.Apply<HalfOf>({d.Temporary(32), d.In(index, 64), d.Constant(shift, 64)}).slots[0];
  };
  const Slot lower = apply({d.Temporary(32), source(kSource + 1, 0)...});
  const Slot upper = apply({d.Temporary(32), source(kSource + 1, 32)...});
  return d.Apply<PairOf>({d.Out(0, 64), lower, upper}).slots[0];
}

template <typename Function, size_t... kSource>
Slot MapDoubles(Decoder& d, std::index_sequence<kSource...>) {
  return d.Map<Compute<Function, double, Each<double, kSource>...>>();
}

const Op* SetRounding(Warp& /*warp*/, const Op* op) {
  std::fesetround(static_cast<int>(op->immediate));
  return op + 1;
}

// The host rounds in the same four ways. No other lanes run between the ops of one instruction.
template <size_t kSources, typename Function>
void DecodeRounded(Decoder& d, std::string_view type, Function) {
  const std::string_view rounding = d.TakeOneOf({"rn", "rz", "rm", "rp"});
  const bool is_directed = !rounding.empty() && rounding != "rn";
  if (is_directed) {
    d.Emit(SetRounding, {},
           rounding == "rz"   ? FE_TOWARDZERO
           : rounding == "rm" ? FE_DOWNWARD
                              : FE_UPWARD);
  }
  const auto sources = std::make_index_sequence<kSources>();
  const Slot result =
      type == "f64" ? MapDoubles<Function>(d, sources) : MapFloats<Function>(d, type, sources);
  if (is_directed) d.Emit(SetRounding, {}, FE_TONEAREST);
  if (type == "f32" && d.Take("sat")) d.Apply<Saturated<float>>({result, result});
}

template <typename Function>
void DecodeApproximate(Decoder& d, std::string_view type, Function) {
  d.Require(d.Take("approx") && type == "f32");
  MapFloats<Function>(d, type, std::make_index_sequence<1>());
}

// The approximations of doubles that flush look only at the upper 32 bits, and give only those.
template <typename Function>
double OnUpperBits(double value) {
  const auto upper = [](double whole) {
    const uint64_t bits = ToLane(whole);
    return FromLane<double>(bits &
                            ((bits & uint64_t{0x7ff} << 52) == 0 ? 1ULL << 63 : ~0ULL << 32));
  };
  const double result = Function()(upper(value));
  return result == result ? upper(result) : FromLane<double>(0x7fff'ffff'0000'0000);
}

template <typename Function>
void DecodeReciprocal(Decoder& d, std::string_view type, Function function) {
  if (d.Take("approx") && type == "f64" && d.Take("ftz"))
    return void(d.MapRare(OnUpperBits<Function>));
  DecodeRounded<1>(d, type, function);
}

template <bool kIsLeast>
void DecodeExtreme(Decoder& d, std::string_view type) {
  const bool keeps_nan = d.Take("NaN");
  const bool joins_signs = d.Take("xorsign");
  const bool drops_signs = d.Take("abs") && !joins_signs;
  if (!keeps_nan && !joins_signs && !drops_signs && d.operand_count() == 3) {
    return kIsLeast ? DecodeRounded<2>(d, type, kLeast) : DecodeRounded<2>(d, type, kMost);
  }
  d.Require(type == "f32" && d.operand_count() >= 3 && d.operand_count() <= 4);
  d.Require(!joins_signs || d.instruction().Has(ptx::Modifier::kAbs));
  const bool flushes = d.Take("ftz");
  const auto source = [&](size_t index) {
    Slot slot = d.In(index, 32);
    if (drops_signs)
      slot = d.ApplyRare(+[](float a) { return std::fabs(a); }, {d.Temporary(32), slot}).slots[0];
    return flushes ? d.Apply<Flushed>({d.Temporary(32), slot}).slots[0] : slot;
  };
  Slot extreme = source(1);
  for (size_t index = 2; index < d.operand_count(); ++index) {
    extreme =
        d.ApplyRare(ExtremeWith<kIsLeast>, {d.Temporary(32), extreme, source(index),
                                            d.Constant(keeps_nan, 1), d.Constant(joins_signs, 1)})
            .slots[0];
  }
  d.Move(d.Out(0, 32), extreme, 32);
}

// These only change a bit, even of a NaN.
void DecodeSign(Decoder& d, std::string_view type) {
  const uint32_t bits = BitsOfType(type);
  const uint64_t sign = uint64_t{1} << (bits - 1);
  Slot source = d.In(1, bits);
  if (bits == 32 && d.Take("ftz")) source = d.Apply<Flushed>({d.Temporary(32), source}).slots[0];
  const bool negates = d.instruction().opcode == "neg";
  EmitLogic(d, negates ? "xor" : "and", d.Out(0, bits), source,
            d.Constant(negates ? sign : ~sign, bits), bits);
}

template <typename Float>
Float CopySign(Float from, Float to) {
  return std::copysign(to, from);
}

constexpr Row kRows[] = {
    {"fma", DecodeFloatArithmetic},  {"rcp", DecodeFloatArithmetic},
    {"sqrt", DecodeFloatArithmetic}, {"rsqrt", DecodeFloatArithmetic},
    {"ex2", DecodeFloatArithmetic},  {"lg2", DecodeFloatArithmetic},
    {"sin", DecodeFloatArithmetic},  {"cos", DecodeFloatArithmetic},
    {"tanh", DecodeFloatArithmetic}, {"copysign", DecodeFloatArithmetic},
};

}  // namespace

void DecodeFloatArithmetic(Decoder& d) {
  const std::string_view opcode = d.instruction().opcode;
  const std::string_view type = d.TakeType();
  const bool is_pair = type == "f32x2" && (IsSum(d) || opcode == "mul");
  if (type != "f32" && type != "f64" && !is_pair) return DecodeHalfArithmetic(d, type);
  if (opcode == "fma" || opcode == "mad") return DecodeRounded<3>(d, type, kMultiplyAdd);
  if (opcode == "add") return DecodeRounded<2>(d, type, kAdd);
  if (opcode == "sub") return DecodeRounded<2>(d, type, kSubtract);
  if (opcode == "mul") return DecodeRounded<2>(d, type, kMultiply);
  if (opcode == "min") return DecodeExtreme<true>(d, type);
  if (opcode == "max") return DecodeExtreme<false>(d, type);
  if (opcode == "abs" || opcode == "neg") return DecodeSign(d, type);
  if (opcode == "rcp") return DecodeReciprocal(d, type, kReciprocal);
  if (opcode == "rsqrt") return DecodeReciprocal(d, type, kReciprocalRoot);
  if (opcode == "ex2")
    return DecodeApproximate(d, type, [](double x) { return approximate::Exp2(x); });
  if (opcode == "lg2")
    return DecodeApproximate(d, type, [](double x) { return approximate::Log2(x); });
  if (opcode == "sin")
    return DecodeApproximate(d, type, [](double x) { return approximate::Wave<1>(x); });
  if (opcode == "cos")
    return DecodeApproximate(d, type, [](double x) { return approximate::Wave<0>(x); });
  if (opcode == "tanh")
    return DecodeApproximate(d, type, [](double x) { return approximate::Tanh(x); });
  if (opcode == "copysign")
    return void(type == "f32" ? d.Map<CopySign<float>>() : d.MapRare(CopySign<double>));
  const std::string_view accuracy = type == "f32" ? d.TakeOneOf({"approx", "full"}) : "";
  if (opcode == "sqrt") return DecodeRounded<1>(d, type, kRoot);
  d.Require(opcode == "div");
  if (accuracy != "approx") return DecodeRounded<2>(d, type, kDivide);
  MapFloats<decltype(kDivideRoughly)>(d, type, std::make_index_sequence<2>());
}

std::span<const Row> FloatInstructions() { return kRows; }

}  // namespace racecheck::execute
