#include "ptx/infer/instructions/floats.h"

#include <bit>
#include <cmath>
#include <string>
#include <type_traits>

namespace racecheck::footprint {
namespace {

template <typename Float>
using Word = std::conditional_t<sizeof(Float) == 4, uint32_t, uint64_t>;

template <typename Float>
Float FromBits(Int bits, bool flush) {
  const auto x = std::bit_cast<Float>(static_cast<Word<Float>>(bits));
  return flush && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(Float{0}, x) : x;
}

template <typename Float>
std::optional<Int> ToBits(Float x) {
  if (std::isnan(x) || std::fpclassify(x) == FP_SUBNORMAL) return std::nullopt;
  return std::bit_cast<Word<Float>>(x);
}

double Widen(const Step& step, Int bits) {
  return step.source_type.bits == 32 ? FromBits<float>(bits, step.Has("ftz"))
                                     : FromBits<double>(bits, /*flush=*/false);
}

template <typename Float>
std::optional<Int> Calculate(const Step& step, std::span<const Int> operands) {
  const auto at = [&](size_t i) {
    return i < operands.size() ? FromBits<Float>(operands[i], step.Has("ftz")) : Float{NAN};
  };
  switch (step.op) {
    case Op::kAdd:
      return ToBits(at(0) + at(1));
    case Op::kSub:
      return ToBits(at(0) - at(1));
    case Op::kMul:
      return ToBits(at(0) * at(1));
    case Op::kMad:
      return ToBits(std::fma(at(0), at(1), at(2)));
    case Op::kDiv:
      return ToBits(at(0) / at(1));
    case Op::kRcp:
      return ToBits(1 / at(0));
    case Op::kSqrt:
      return ToBits(std::sqrt(at(0)));
    case Op::kNeg:
      return ToBits(-at(0));
    case Op::kAbs:
      return ToBits(std::fabs(at(0)));
    case Op::kMin:
    case Op::kMax:
      if (operands.size() != 2 || std::isunordered(at(0), at(1)) || step.Has("abs")) break;
      return ToBits((at(0) < at(1)) == (step.op == Op::kMin) ? at(0) : at(1));
    default:
      break;
  }
  return std::nullopt;
}

std::optional<Int> Convert(const Step& step, Int operand) {
  if (step.source_type.is_integer()) {
    if (step.type.of != Type::Class::kFloat) return std::nullopt;
    return step.type.bits == 32 ? ToBits(static_cast<float>(operand))
                                : ToBits(static_cast<double>(operand));
  }
  if (step.source_type.of != Type::Class::kFloat) return std::nullopt;
  double x = Widen(step, operand);
  if (step.Has("rzi")) x = std::trunc(x);
  if (step.Has("rmi")) x = std::floor(x);
  if (step.Has("rpi")) x = std::ceil(x);
  if (step.Has("rni")) x = std::nearbyint(x);
  if (step.type.of == Type::Class::kFloat) {
    return step.type.bits == 32 ? ToBits(static_cast<float>(x)) : ToBits(x);
  }
  if (!step.type.is_integer() || std::isnan(x)) return std::nullopt;
  const Range range = Range::OfType(step.type.bits, step.type.is_signed());
  return std::clamp(static_cast<Int>(std::clamp(x, -0x1p70, 0x1p70)), range.lo, range.hi);
}

}  // namespace

std::optional<Int> FoldFloats(const Step& step, std::span<const Int> operands) {
  for (const std::string_view inexact :
       {"approx", "full", "rz", "rm", "rp", "rna", "sat", "relu"}) {
    if (step.Has(inexact)) return std::nullopt;
  }
  if (step.op == Op::kCvt) return operands.size() == 1 ? Convert(step, operands[0]) : std::nullopt;
  if (step.type.of != Type::Class::kFloat) return std::nullopt;
  return step.type.bits == 32 ? Calculate<float>(step, operands)
                              : Calculate<double>(step, operands);
}

std::optional<bool> CompareFloats(const Step& step, Int a, Int b) {
  if (step.source_type.of != Type::Class::kFloat) return std::nullopt;
  const double x = Widen(step, a);
  const double y = Widen(step, b);
  const bool unordered = std::isunordered(x, y);
  const std::pair<std::string, bool> tests[] = {{"eq", x == y}, {"ne", x != y}, {"lt", x < y},
                                                {"le", x <= y}, {"gt", x > y},  {"ge", x >= y}};
  for (const auto& [name, holds] : tests) {
    if (step.Has(name)) return holds && !unordered;
    if (step.Has(name + "u")) return holds || unordered;
  }
  if (step.Has("num") || step.Has("nan")) return unordered == step.Has("nan");
  return std::nullopt;
}

}  // namespace racecheck::footprint
