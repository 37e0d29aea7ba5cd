// Floating-point instructions on constants, for branches that a float argument decides.
#include <bit>
#include <cmath>
#include <tuple>
#include <type_traits>
#include <vector>

#include "ptx/infer/instructions/families.h"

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
  return step.source_type.bits == 32 ? FromBits<float>(bits, step.Has(Modifier::kFtz))
                                     : FromBits<double>(bits, /*flush=*/false);
}

// Whether the host rounds as the device does.
bool IsExact(const ptx::Instruction& text) {
  using enum Modifier;
  return !text.HasAny(kApprox, kFull, kRz, kRm, kRp, kRna, kSat, kRelu);
}

bool OnFloats(const ptx::Instruction& text) { return text.type.is_f32_or_f64() && IsExact(text); }

bool OnTwoFloats(const ptx::Instruction& text) {
  return OnFloats(text) && text.operands.size() == 3 && !text.Has(Modifier::kAbs);
}

bool ConvertsFloats(const ptx::Instruction& text) {
  return OnTwoTypes(text) && IsExact(text) && text.operands.size() == 2 &&
         (!text.type.is_integer() || !text.source_type.is_integer());
}

// A float is its bits, and an integer its value. Empty unless all are constant.
std::vector<Int> ConstantInputs(Execution& x) {
  if ((x.TraitsOfInputs() & kUnknown) != 0) return {};
  std::vector<Int> inputs;
  for (size_t i = 1; i < x.step.operands.size(); ++i) {
    const Expr input = x.algebra.Concrete(x.Value(i, x.step.source_type));
    if (!input->is_constant()) return {};
    inputs.push_back(input->value);
  }
  return inputs;
}

constexpr auto kSum = [](auto a, auto b, auto) { return a + b; };
constexpr auto kDifference = [](auto a, auto b, auto) { return a - b; };
constexpr auto kProduct = [](auto a, auto b, auto) { return a * b; };
constexpr auto kFused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
constexpr auto kRatio = [](auto a, auto b, auto) { return a / b; };
constexpr auto kReciprocal = [](auto a, auto, auto) { return 1 / a; };
constexpr auto kRoot = [](auto a, auto, auto) { return std::sqrt(a); };
constexpr auto kNegation = [](auto a, auto, auto) { return -a; };
constexpr auto kMagnitude = [](auto a, auto, auto) { return std::fabs(a); };
// These pass a NaN on, which leaves the result unknown.
constexpr auto kLesser = [](auto a, auto b, auto) { return a < b || std::isnan(a) ? a : b; };
constexpr auto kGreater = [](auto a, auto b, auto) { return a < b || std::isnan(b) ? b : a; };

template <const auto& kOperation>
void Folds(Execution& x) {
  const std::vector<Int> inputs = ConstantInputs(x);
  const auto fold = [&]<typename Float>(Float missing) {
    const auto at = [&](size_t i) {
      return i < inputs.size() ? FromBits<Float>(inputs[i], x.step.Has(Modifier::kFtz)) : missing;
    };
    return ToBits<Float>(kOperation(at(0), at(1), at(2)));
  };
  const std::optional<Int> result = x.step.type.bits == 32 ? fold(float{NAN}) : fold(double{NAN});
  x.Give(result ? x.algebra.Constant(*result) : nullptr);
}

std::optional<Int> Convert(const Step& step, Int operand) {
  if (step.source_type.is_integer()) {
    if (!step.type.is_f32_or_f64()) return std::nullopt;
    return step.type.bits == 32 ? ToBits(static_cast<float>(operand))
                                : ToBits(static_cast<double>(operand));
  }
  if (!step.source_type.is_f32_or_f64()) return std::nullopt;
  double x = Widen(step, operand);
  if (step.Has(Modifier::kRzi)) x = std::trunc(x);
  if (step.Has(Modifier::kRmi)) x = std::floor(x);
  if (step.Has(Modifier::kRpi)) x = std::ceil(x);
  if (step.Has(Modifier::kRni)) x = std::nearbyint(x);
  if (step.type.is_f32_or_f64()) {
    return step.type.bits == 32 ? ToBits(static_cast<float>(x)) : ToBits(x);
  }
  if (!step.type.is_integer() || std::isnan(x)) return std::nullopt;
  const Range range = Range::OfType(step.type.bits, step.type.is_signed());
  return std::clamp(static_cast<Int>(std::clamp(x, -0x1p70, 0x1p70)), range.lo, range.hi);
}

Expr Conversion(Execution& x) {
  const std::vector<Int> inputs = ConstantInputs(x);
  const std::optional<Int> result = inputs.empty() ? std::nullopt : Convert(x.step, inputs[0]);
  return result ? x.algebra.Constant(*result) : nullptr;
}

constexpr Meaning kTable[] = {
    {"add", OnFloats, Folds<kSum>},        {"sub", OnFloats, Folds<kDifference>},
    {"mul", OnFloats, Folds<kProduct>},    {"mad fma", OnFloats, Folds<kFused>},
    {"div", OnFloats, Folds<kRatio>},      {"rcp", OnFloats, Folds<kReciprocal>},
    {"sqrt", OnFloats, Folds<kRoot>},      {"neg", OnFloats, Folds<kNegation>},
    {"abs", OnFloats, Folds<kMagnitude>},  {"min", OnTwoFloats, Folds<kLesser>},
    {"max", OnTwoFloats, Folds<kGreater>}, {"cvt", ConvertsFloats, Gives<Conversion>},
};

}  // namespace

Family Floats() { return kTable; }

std::optional<bool> CompareFloats(const Step& step, Int a, Int b) {
  using enum Modifier;
  if (!step.source_type.is_f32_or_f64()) return std::nullopt;
  const double x = Widen(step, a);
  const double y = Widen(step, b);
  const bool unordered = std::isunordered(x, y);
  const std::tuple<Modifier, Modifier, bool> tests[] = {{kEq, kEqu, x == y}, {kNe, kNeu, x != y},
                                                        {kLt, kLtu, x < y},  {kLe, kLeu, x <= y},
                                                        {kGt, kGtu, x > y},  {kGe, kGeu, x >= y}};
  for (const auto& [ordered, or_unordered, holds] : tests) {
    if (step.Has(ordered)) return holds && !unordered;
    if (step.Has(or_unordered)) return holds || unordered;
  }
  if (step.HasAny(kNum, kNan)) return unordered == step.Has(kNan);
  return std::nullopt;
}

}  // namespace racecheck::footprint
