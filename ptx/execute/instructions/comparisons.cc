// Comparisons and selections.
#include <algorithm>
#include <cmath>
#include <functional>

#include "ptx/execute/floats.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

template <typename Relation, typename T>
bool Holds(T a, T b) {
  return Relation()(a, b);
}
template <typename Float>
bool Differ(Float a, Float b) {
  return (a < b) | (a > b);
}
template <typename Float>
bool AreNumbers(Float a, Float b) {
  return (a == a) & (b == b);  // NOLINT(misc-redundant-expression)
}

template <typename T>
T Select(T yes, T no, bool condition) {
  return condition ? yes : no;
}

// One of a pair of halves, as a float.
template <bool kIsBfloat, bool kFlushes>
float HalfAt(uint32_t pair, uint32_t shift) {
  const uint32_t bits = pair >> shift % 32;
  return kIsBfloat ? FromBf16(bits) : FromF16(kFlushes && (bits & 0x7c00) == 0 ? 0 : bits);
}

// Every comparison is one of a few, with its sides swapped or its result flipped.
struct Comparison {
  enum class Test : uint8_t { kEqual, kLess, kAtMost, kDiffer, kAreNumbers };

  std::string_view name;
  Test test;
  bool swaps;
  bool flips;
};

// clang-format off
using enum Comparison::Test;
constexpr Comparison kOfIntegers[] = {
    {"eq", kEqual, false, false}, {"ne", kEqual, false, true},
    {"lt", kLess, false, false},  {"lo", kLess, false, false},
    {"gt", kLess, true, false},   {"hi", kLess, true, false},
    {"le", kLess, true, true},    {"ls", kLess, true, true},
    {"ge", kLess, false, true},   {"hs", kLess, false, true},
};
constexpr Comparison kOfFloats[] = {
    {"eq", kEqual, false, false},       {"neu", kEqual, false, true},
    {"ne", kDiffer, false, false},      {"equ", kDiffer, false, true},
    {"lt", kLess, false, false},        {"geu", kLess, false, true},
    {"gt", kLess, true, false},         {"leu", kLess, true, true},
    {"le", kAtMost, false, false},      {"gtu", kAtMost, false, true},
    {"ge", kAtMost, true, false},       {"ltu", kAtMost, true, true},
    {"num", kAreNumbers, false, false}, {"nan", kAreNumbers, false, true},
};
// clang-format on

template <typename T>
void EmitTest(Decoder& d, const Comparison& comparison, Slot result, Slot a, Slot b) {
  if (comparison.swaps) std::swap(a, b);
  if (comparison.test == kEqual) d.Apply<Holds<std::equal_to<>, T>>({result, a, b});
  if (comparison.test == kLess) d.Apply<Holds<std::less<>, T>>({result, a, b});
  if constexpr (std::is_floating_point_v<T>) {
    if (comparison.test == kAtMost) d.Apply<Holds<std::less_equal<>, T>>({result, a, b});
    if (comparison.test == kDiffer) d.Apply<Differ<T>>({result, a, b});
    if (comparison.test == kAreNumbers) d.Apply<AreNumbers<T>>({result, a, b});
  }
  if (comparison.flips) d.program.ops.back().immediate = kAllLanes;
}

// The part of `set` and `setp` that gives predicates from the second and later operands.
class Comparer {
 public:
  Comparer(Decoder& d, std::string_view type)
      : d_(d), type_(type), flushes_(d.Take("ftz")), logic_(d.TakeOneOf({"and", "or", "xor"})) {
    for (const Comparison& row :
         FormatOf(type) ? std::span<const Comparison>(kOfFloats) : kOfIntegers) {
      if (comparison_.name.empty() && d.Take(row.name)) comparison_ = row;
    }
    d.Require(!comparison_.name.empty() && d.operand_count() == (logic_.empty() ? 3 : 4));
  }

  bool is_of_pairs() const { return type_.ends_with("x2"); }

  // The second result is for the upper halves of pairs, and otherwise for the opposite comparison.
  void Emit(Slot result, bool is_second = false) {
    Comparison comparison = comparison_;
    comparison.flips ^= is_second && !is_of_pairs();
    const Slot compared = logic_.empty() ? result : d_.Temporary(1);
    if (type_ == "f64") {
      EmitTest<double>(d_, comparison, compared, d_.In(1, 64), d_.In(2, 64));
    } else if (FormatOf(type_)) {
      const uint32_t shift = is_second && is_of_pairs() ? 16 : 0;
      const Slot a = AsFloat(1, shift);
      EmitTest<float>(d_, comparison, compared, a, AsFloat(2, shift));
    } else {
      WithInteger(d_, type_, [&]<typename T>(T) {
        const Slot a = d_.In(1, kBitsOf<T>);
        EmitTest<T>(d_, comparison, compared, a, d_.In(2, kBitsOf<T>));
      });
    }
    if (!logic_.empty()) EmitLogic(d_, logic_, result, compared, d_.In(3, 1), 1);
  }

 private:
  Slot AsFloat(size_t index, uint32_t shift) {
    const Slot source = d_.In(index, 32);
    if (type_ == "f32")
      return flushes_ ? d_.Apply<Flushed>({d_.Temporary(32), source}).slots[0] : source;
    d_.Require(type_.starts_with("f16") || type_.starts_with("bf16"));
    const std::initializer_list<Slot> slots = {d_.Temporary(32), source, d_.Constant(shift, 32)};
    if (type_.starts_with('b')) return d_.Apply<HalfAt<true, false>>(slots).slots[0];
    return (flushes_ ? d_.ApplyRare(HalfAt<false, true>, slots)
                     : d_.Apply<HalfAt<false, false>>(slots))
        .slots[0];
  }

  Decoder& d_;
  const std::string_view type_;
  const bool flushes_;
  const std::string_view logic_;
  Comparison comparison_ = {};
};

void EmitSelect(Decoder& d, Slot result, Slot yes, Slot no, Slot condition, uint32_t bits) {
  d.Require(bits >= 16 && bits <= 64);
  if (bits == 64) d.Apply<Select<uint64_t>>({result, yes, no, condition});
  if (bits != 64) d.Apply<Select<uint32_t>>({result, yes, no, condition});
}

void DecodeSetPredicate(Decoder& d) {
  Comparer comparer(d, d.TakeType());
  if (d.operand(0).kind != ptx::Operand::Kind::kVector) return comparer.Emit(d.Out(0, 1));
  // Either result may be the last source too.
  const std::vector<const ptx::Operand*> results = d.Elements(0, 2);
  const Slot first = d.Temporary(1);
  comparer.Emit(first);
  comparer.Emit(d.Out(*results[1], 1), /*is_second=*/true);
  d.Move(d.Out(*results[0], 1), first, 1);
}

void DecodeSet(Decoder& d) {
  const std::string_view type = d.TakeType();
  Comparer comparer(d, d.TakeType());
  d.Require(LaneBits(BitsOfType(type)) == 32);
  const std::optional<FloatFormat> format = FormatOf(type);
  const uint32_t truth = format ? Encode(1, *format) : comparer.is_of_pairs() ? 0xffff : UINT32_MAX;
  const auto set = [&](bool is_upper) {
    const Slot holds = d.Temporary(1);
    const Slot value = d.Temporary(32);
    comparer.Emit(holds, is_upper);
    EmitSelect(d, value, d.Constant(truth << 16 * is_upper, 32), d.Constant(0, 32), holds, 32);
    return value;
  };
  const Slot lower = set(false);
  const Slot upper = comparer.is_of_pairs() ? set(true) : lower;
  EmitLogic(d, "or", d.Out(0, 32), lower, upper, 32);
}

void DecodeSelect(Decoder& d) {
  const uint32_t bits = BitsOfType(d.TakeType());
  EmitSelect(d, d.Out(0, bits), d.In(1, bits), d.In(2, bits), d.In(3, 1), bits);
}

void DecodeSelectBySign(Decoder& d) {
  const uint32_t bits = BitsOfType(d.TakeType());
  const std::initializer_list<Slot> slots = {d.Temporary(1), d.In(3, 32)};
  if (d.Take("s32")) {
    d.ApplyRare(+[](int32_t c) { return c >= 0; }, slots);
  } else {
    d.Require(d.Take("f32"));
    d.ApplyRare(
        d.Take("ftz") ? +[](float c) { return Flushed(c) >= 0; } : +[](float c) { return c >= 0; },
        slots);
  }
  EmitSelect(d, d.Out(0, bits), d.In(1, bits), d.In(2, bits), *slots.begin(), bits);
}

// `classes` has a bit for each value of std::fpclassify.
template <typename Float>
bool IsInClass(Float value, uint32_t classes) {
  return (classes >> std::fpclassify(value) & 1) != 0;
}

void DecodeTest(Decoder& d) {
  constexpr uint32_t kNormal = 1 << FP_NORMAL | 1 << FP_ZERO;  // PTX counts zeros as normal.
  constexpr std::pair<std::string_view, uint32_t> kClasses[] = {
      {"finite", kNormal | 1 << FP_SUBNORMAL},
      {"infinite", 1 << FP_INFINITE},
      {"number", ~(1U << FP_NAN)},
      {"notanumber", 1 << FP_NAN},
      {"normal", kNormal},
      {"subnormal", 1 << FP_SUBNORMAL}};
  const auto* row =
      std::ranges::find_if(kClasses, [&](const auto& one) { return d.Take(one.first); });
  const uint32_t bits = BitsOfType(d.TakeOneOf({"f32", "f64"}));
  d.Require(row != std::end(kClasses) && bits != 0);
  const std::initializer_list<Slot> slots = {d.Out(0, 1), d.In(1, bits),
                                             d.Constant(row->second, 32)};
  bits == 32 ? d.ApplyRare(IsInClass<float>, slots) : d.ApplyRare(IsInClass<double>, slots);
}

constexpr Row kRows[] = {
    {"setp", DecodeSetPredicate}, {"set", DecodeSet},    {"selp", DecodeSelect},
    {"slct", DecodeSelectBySign}, {"testp", DecodeTest},
};

}  // namespace

std::span<const Row> ComparisonInstructions() { return kRows; }

}  // namespace racecheck::execute
