// Arithmetic on floats of 16 bits, alone or in pairs. One that is alone is treated as a pair, since
// nothing reads the upper half of its lane.
#include <cmath>

#include "ptx/execute/approximate.h"
#include "ptx/execute/instructions/extremes.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

// a + b, rounded to the odd neighbour if it is inexact. Rounding that to a format of at least two
// bits fewer gives what rounding the exact sum would.
template <typename Float>
Float SumToOdd(Float a, Float b) {
  const Float sum = a + b;
  const Float of_b = sum - a;
  const Float error = (a - (sum - of_b)) + (b - of_b);
  const bool is_inexact = (error < 0) | (error > 0);
  const LaneOf<Float> is_too_large = (ToLane(error) ^ ToLane(sum)) >> (kBitsOf<Float> - 1);
  return is_inexact ? FromLane<Float>((ToLane(sum) - is_too_large) | 1) : sum;
}

struct F16 {
  static float Widen(uint32_t bits) { return FromF16(bits); }
  static uint32_t Narrow(float value) { return ToF16(value); }
  // A float holds the product of two exactly.
  static uint32_t MultiplyAdd(float a, float b, float c) { return ToF16(SumToOdd(a * b, c)); }
};

struct Bf16 {
  static float Widen(uint32_t bits) { return FromBf16(bits); }
  static uint32_t Narrow(float value) { return ToBf16(value); }
  // A product can leave the range of floats, so this goes by doubles, and rounds to odd twice.
  static uint32_t MultiplyAdd(float a, float b, float c) {
    const double sum = SumToOdd<double>(double{a} * b, c);
    const auto nearest = static_cast<float>(sum);
    const uint32_t is_too_large = std::fabs(nearest) > std::fabs(sum);
    const bool is_inexact = (nearest < sum) | (nearest > sum);
    return ToBf16(is_inexact ? FromLane<float>((ToLane(nearest) - is_too_large) | 1) : nearest);
  }
};

template <typename Half>
uint32_t MultiplyAdd(uint32_t a, uint32_t b, uint32_t c) {
  const auto at = [&](int shift) {
    return Half::MultiplyAdd(Half::Widen(a >> shift), Half::Widen(b >> shift),
                             Half::Widen(c >> shift));
  };
  return at(0) | at(16) << 16;
}

// For a function whose result needs no more care than rounding a float.
template <typename Half, auto kFunction, typename... Pairs>
uint32_t OnPairs(Pairs... pairs) {
  const auto at = [&](int shift) {
    return Half::Narrow(kFunction(Half::Widen(pairs >> shift)...));
  };
  return at(0) | at(16) << 16;
}

template <typename Half, bool kIsLeast>
uint32_t ExtremeOfPairs(uint32_t a, uint32_t b, bool keeps_nan, bool joins_signs) {
  const auto at = [&](int shift) {
    return Half::Narrow(ExtremeWith<kIsLeast>(Half::Widen(a >> shift), Half::Widen(b >> shift),
                                              keeps_nan, joins_signs));
  };
  return at(0) | at(16) << 16;
}

template <typename Half>
uint32_t FlushPair(uint32_t pair) {
  constexpr uint32_t kExponent = std::is_same_v<Half, F16> ? 0x7c00 : 0x7f80;
  const auto keep = [&](int shift) {
    return ((pair >> shift & kExponent) == 0 ? 0x8000U : 0xffffU) << shift;
  };
  return pair & (keep(0) | keep(16));
}

float Positive(float value) { return value < 0 || value == 0 ? 0 : value; }
float Exp2(float value) { return static_cast<float>(approximate::Exp2(value)); }
float Tanh(float value) { return static_cast<float>(approximate::Tanh(value)); }
float Sum(float a, float b) { return a + b; }
float Difference(float a, float b) { return a - b; }

template <typename Half>
void EmitOperation(Decoder& d, Slot result, std::span<const Slot> sources) {
  constexpr uint32_t kSigns = 0x8000'8000;
  const std::string_view opcode = d.instruction().opcode;
  const Slot a = sources.front();
  const Slot b = sources.back();
  if (sources.size() == 3) {
    d.Require(opcode == "fma");
    d.Apply<MultiplyAdd<Half>>({result, a, sources[1], b});
  } else if (sources.size() == 1 && (opcode == "neg" || opcode == "abs")) {
    const bool negates = opcode == "neg";
    EmitLogic(d, negates ? "xor" : "and", result, a, d.Constant(negates ? kSigns : ~kSigns, 32),
              32);
  } else if (sources.size() == 1) {
    d.Require((opcode == "ex2" || opcode == "tanh") && d.Take("approx"));
    d.ApplyRare(opcode == "ex2" ? OnPairs<Half, Exp2, uint32_t> : OnPairs<Half, Tanh, uint32_t>,
                {result, a});
  } else if (opcode == "add") {
    d.Apply<OnPairs<Half, Sum, uint32_t, uint32_t>>({result, a, b});
  } else if (opcode == "sub") {
    d.Apply<OnPairs<Half, Difference, uint32_t, uint32_t>>({result, a, b});
  } else if (opcode == "mul") {
    d.Apply<MultiplyAdd<Half>>({result, a, b, d.Constant(kSigns, 32)});  // It adds a negative zero.
  } else {
    const bool joins_signs = d.Take("xorsign");
    d.Require((opcode == "min" || opcode == "max") && (!joins_signs || d.Take("abs")));
    d.ApplyRare(opcode == "min" ? ExtremeOfPairs<Half, true> : ExtremeOfPairs<Half, false>,
                {result, a, b, d.Constant(d.Take("NaN"), 1), d.Constant(joins_signs, 1)});
  }
}

template <typename Half>
void Decode(Decoder& d) {
  d.Take("rn");
  const bool flushes = d.Take("ftz");
  d.Require(d.operand_count() >= 2 && d.operand_count() <= 4);
  std::vector<Slot> sources;
  for (size_t index = 1; index < d.operand_count(); ++index) {
    const Slot source = d.In(index, 32);
    sources.push_back(flushes ? d.Apply<FlushPair<Half>>({d.Temporary(32), source}).slots[0]
                              : source);
  }
  const Slot result = d.Out(0, 32);
  EmitOperation<Half>(d, result, sources);
  if (flushes) d.Apply<FlushPair<Half>>({result, result});
  if (d.Take("sat")) d.ApplyRare(OnPairs<Half, Saturated<float>, uint32_t>, {result, result});
  if (d.Take("relu")) d.ApplyRare(OnPairs<Half, Positive, uint32_t>, {result, result});
}

}  // namespace

void DecodeHalfArithmetic(Decoder& d, std::string_view type) {
  if (type == "f16" || type == "f16x2") return Decode<F16>(d);
  d.Require(type == "bf16" || type == "bf16x2");
  Decode<Bf16>(d);
}

}  // namespace racecheck::execute
