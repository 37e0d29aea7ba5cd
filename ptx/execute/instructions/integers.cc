// Arithmetic on integers. All of it wraps, unless it saturates.
#include <algorithm>

#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

// An integer of twice the bits and the same sign.
template <typename T>
using Wide = std::conditional_t<
    sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>,
    std::conditional_t<sizeof(T) == 4, std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>,
                       std::conditional_t<std::is_signed_v<T>, int32_t, uint32_t>>>;

// Arithmetic on lanes is unsigned, so it cannot overflow.
template <typename T>
T Add(T a, T b) {
  return ToLane(a) + ToLane(b);
}
template <typename T>
T Subtract(T a, T b) {
  return ToLane(a) - ToLane(b);
}
template <typename T>
T Negate(T a) {
  return -ToLane(a);
}
template <typename T>
T Absolute(T a) {
  return a > 0 ? a : Negate(a);
}
template <typename T>
T Low(T a, T b) {
  return ToLane(a) * ToLane(b);
}
template <typename T>
Wide<T> Whole(T a, T b) {
  return Wide<T>{a} * b;
}
template <typename T>
T High(T a, T b) {
  return Whole(a, b) >> kBitsOf<T>;
}
template <auto kMultiply, typename T, typename Sum = T>
Sum MultiplyAdd(T a, T b, Sum c) {
  return Add<Sum>(kMultiply(a, b), c);
}
template <typename T>
T Least(T a, T b) {
  return a < b ? a : b;
}
template <typename T>
T Most(T a, T b) {
  return a > b ? a : b;
}

// PTX leaves division by zero open. Here it gives all ones, and the remainder is the dividend.
template <typename T>
T Divide(T a, T b) {
  const bool negates = std::is_signed_v<T> && b == T(-1);
  const T divisor = b == 0 || negates ? 1 : b;
  // A double divides numbers of 32 bits exactly enough, and unlike an integer does so in vectors.
  const T quotient = sizeof(T) < 8 ? static_cast<T>(static_cast<double>(a) / divisor) : a / divisor;
  return b == 0 ? T(-1) : negates ? Negate(a) : quotient;
}
template <typename T>
T Remainder(T a, T b) {
  return Subtract(a, Low(Divide(a, b), b));
}

int32_t Saturate(int64_t value) { return std::clamp<int64_t>(value, INT32_MIN, INT32_MAX); }

template <auto kFunction, typename Half>
uint32_t OnPairs(uint32_t a, uint32_t b) {
  const auto half = [&](int shift) {
    return uint16_t(kFunction(Half(a >> shift), Half(b >> shift)));
  };
  return half(0) | uint32_t{half(16)} << 16;
}

// The 48 bits of the product of two numbers of 24, from the lowest or from the sixteenth.
template <typename T, int kShift>
T Multiply24(T a, T b) {
  const auto narrow = [](T value) { return T(ToLane(value) << 8) >> 8; };
  return Whole<T>(narrow(a), narrow(b)) >> kShift;
}

// Each part of `a` is multiplied by a byte of `b`, from byte `kFirst`.
template <typename A, typename B, int kFirst>
uint32_t DotProduct(uint32_t a, uint32_t b, uint32_t sum) {
  // Shifts pick the parts, since narrower types would make the compiler repack its vectors.
  const auto part = []<typename Part>(Part, uint32_t word, int index) {
    using Word = std::conditional_t<std::is_signed_v<Part>, int32_t, uint32_t>;
    constexpr int kRest = 32 - kBitsOf<Part>;
    return static_cast<uint32_t>(Word(word << (kRest - index * kBitsOf<Part>)) >> kRest);
  };
#pragma GCC unroll 4
  for (int i = 0; i < int{4 / sizeof(A)}; ++i) sum += part(A{}, a, i) * part(B{}, b, kFirst + i);
  return sum;
}

template <typename T>
T AddWithCarry(T a, T b, bool carry) {
  return a + b + carry;
}
template <typename T>
bool Carries(T a, T b, bool carry) {
  return T(a + b) < a || (carry && T(a + b) == T(-1));
}

// For add.cc, addc, sub.cc, subc, mad.cc and madc. A GPU subtracts by adding the complement, so its
// flag is set if there was no borrow. The ISA says otherwise, but only a chain that mixes additions
// with subtractions can tell, and its author has gone by the GPU.
void DecodeWithCarry(Decoder& d) {
  const std::string_view opcode = d.instruction().opcode;
  const bool subtracts = opcode.starts_with("sub");
  const bool sets_carry = d.Take("cc");
  const Slot carry = opcode.ends_with('c') ? d.routine().carry : d.Constant(subtracts, 1);
  WithInteger(d, d.TakeType(), [&]<typename T>(T) {
    using Bits = std::make_unsigned_t<T>;
    Slot a = d.In(1, kBitsOf<T>);
    Slot b = d.In(2, kBitsOf<T>);
    if (opcode.starts_with("mad")) {
      const std::string_view part = d.TakeOneOf({"lo", "hi"});
      d.Require(!part.empty());
      a = d.ApplyRare(part == "hi" ? High<T> : Low<T>, {d.Temporary(kBitsOf<T>), a, b}).slots[0];
      b = d.In(3, kBitsOf<T>);
    }
    if (subtracts) {
      b = d.ApplyRare(+[](Bits bits) -> Bits { return ~bits; }, {d.Temporary(kBitsOf<T>), b})
              .slots[0];
    }
    const Slot next = d.ApplyRare(Carries<Bits>, {d.Temporary(1), a, b, carry}).slots[0];
    d.ApplyRare(AddWithCarry<Bits>, {d.Out(0, kBitsOf<T>), a, b, carry});
    if (sets_carry) d.Move(d.routine().carry, next, 1);
  });
}

// Gives the instruction to `kDecode`, unless it is on floats or sets the carry.
template <DecodeInstruction kDecode>
void IfPlain(Decoder& d) {
  const ptx::Type::Class type = d.instruction().type.of;
  if (type != ptx::Type::Class::kSigned && type != ptx::Type::Class::kUnsigned) {
    return DecodeFloatArithmetic(d);
  }
  const std::string_view opcode = d.instruction().opcode;
  const bool may_carry = opcode == "add" || opcode == "sub" || opcode == "mad";
  if (may_carry && std::ranges::count(d.instruction().unknown_modifiers, "cc") != 0) {
    return DecodeWithCarry(d);
  }
  kDecode(d);
}

void DecodeAdd(Decoder& d) {
  if (d.Take("u16x2") || d.Take("s16x2")) return void(d.MapRare(OnPairs<Add<uint16_t>, uint16_t>));
  if (!d.Take("sat")) return WithUnsigned(d, d.TakeType(), [&]<typename T>(T) { d.Map<Add<T>>(); });
  d.Require(d.Take("s32"));
  d.MapRare(+[](int32_t a, int32_t b) { return Saturate(int64_t{a} + b); });
}

void DecodeSubtract(Decoder& d) {
  if (!d.Take("sat"))
    return WithUnsigned(d, d.TakeType(), [&]<typename T>(T) { d.Map<Subtract<T>>(); });
  d.Require(d.Take("s32"));
  d.MapRare(+[](int32_t a, int32_t b) { return Saturate(int64_t{a} - b); });
}

void DecodeMultiply(Decoder& d) {
  const std::string_view part = d.TakeOneOf({"lo", "hi", "wide"});
  if (part == "lo") return WithUnsigned(d, d.TakeType(), [&]<typename T>(T) { d.Map<Low<T>>(); });
  WithInteger(d, d.TakeType(), [&]<typename T>(T) {
    if (part == "hi") return void(d.Map<High<T>>());
    d.Require(part == "wide" && sizeof(T) < 8);
    if constexpr (sizeof(T) < 8) d.Map<Whole<T>>();
  });
}

void DecodeMultiplyAdd(Decoder& d) {
  const std::string_view part = d.TakeOneOf({"lo", "hi", "wide"});
  if (part == "lo") {
    return WithUnsigned(d, d.TakeType(), [&]<typename T>(T) { d.Map<MultiplyAdd<Low<T>, T>>(); });
  }
  if (d.Take("sat")) {
    d.Require(part == "hi" && d.Take("s32"));
    return void(d.MapRare(
        +[](int32_t a, int32_t b, int32_t c) { return Saturate(int64_t{High(a, b)} + c); }));
  }
  WithInteger(d, d.TakeType(), [&]<typename T>(T) {
    if (part == "hi") return void(d.MapRare(MultiplyAdd<High<T>, T>));
    d.Require(part == "wide" && sizeof(T) < 8);
    if constexpr (sizeof(T) < 8) d.Map<MultiplyAdd<Whole<T>, T, Wide<T>>>();
  });
}

void DecodeMultiply24(Decoder& d) {
  const std::string_view part = d.TakeOneOf({"lo", "hi"});
  if (d.Take("sat")) {
    d.Require(d.instruction().opcode == "mad24" && part == "hi" && d.Take("s32"));
    return void(d.MapRare(+[](int32_t a, int32_t b, int32_t c) {
      return Saturate(int64_t{Multiply24<int32_t, 16>(a, b)} + c);
    }));
  }
  const auto map = [&]<typename T, int kShift>() {
    if (d.instruction().opcode == "mul24") return void(d.MapRare(Multiply24<T, kShift>));
    d.MapRare(MultiplyAdd<Multiply24<T, kShift>, T>);
  };
  const auto with_type = [&]<typename T>(T) {
    return part == "hi" ? map.template operator()<T, 16>() : map.template operator()<T, 0>();
  };
  const std::string_view type = d.TakeOneOf({"s32", "u32"});
  d.Require(!part.empty() && !type.empty());
  return type == "s32" ? with_type(int32_t{}) : with_type(uint32_t{});
}

template <bool kIsLeast>
void DecodeExtreme(Decoder& d) {
  const bool is_clamped = d.Take("relu");
  const std::string_view type = d.TakeType();
  d.Require(!is_clamped || type == "s32" || type == "s16x2");
  Slot result{};
  if (type == "s16x2") {
    result = d.MapRare(OnPairs < kIsLeast ? Least<int16_t> : Most<int16_t>, int16_t >);
  } else if (type == "u16x2") {
    result = d.MapRare(OnPairs < kIsLeast ? Least<uint16_t> : Most<uint16_t>, uint16_t >);
  } else {
    WithInteger(d, type, [&]<typename T>(T) { result = d.Map<kIsLeast ? Least<T> : Most<T>>(); });
  }
  if (!is_clamped) return;
  if (type == "s32") d.Apply<Most<int32_t>>({result, result, d.Constant(0, 32)});
  if (type != "s32")
    d.ApplyRare(OnPairs<Most<int16_t>, int16_t>, {result, result, d.Constant(0, 32)});
}

void DecodeDivide(Decoder& d) {
  const bool wants_remainder = d.instruction().opcode == "rem";
  WithInteger(d, d.TakeType(), [&]<typename T>(T) {
    if constexpr (sizeof(T) == 4) {
      wants_remainder ? d.Map<Remainder<T>>() : d.Map<Divide<T>>();
    } else {
      d.MapRare(wants_remainder ? Remainder<T> : Divide<T>);
    }
  });
}

void DecodeAbsolute(Decoder& d) {
  WithUnsigned(d, d.TakeType(), [&]<typename T>(T) { d.Map<Absolute<std::make_signed_t<T>>>(); });
}

void DecodeNegate(Decoder& d) {
  WithUnsigned(d, d.TakeType(), [&]<typename T>(T) { d.Map<Negate<T>>(); });
}

void DecodeSumOfDifference(Decoder& d) {
  WithInteger(d, d.TakeType(), [&]<typename T>(T) {
    d.MapRare(+[](T a, T b, T c) { return Add(Subtract(Most(a, b), Least(a, b)), c); });
  });
}

void DecodeDotProduct(Decoder& d) {
  const std::string_view half =
      d.instruction().opcode == "dp2a" ? d.TakeOneOf({"lo", "hi"}) : "all";
  const std::string_view a_type = d.TakeOneOf({"s32", "u32"});
  const std::string_view b_type = d.TakeOneOf({"s32", "u32"});
  d.Require(!half.empty() && !b_type.empty());
  const auto with_both = [&]<typename A, typename B>(A, B) {
    using Short = std::conditional_t<std::is_signed_v<A>, int16_t, uint16_t>;
    if (half == "all") return void(d.Map<DotProduct<A, B, 0>>());
    d.MapRare(half == "lo" ? DotProduct<Short, B, 0> : DotProduct<Short, B, 2>);
  };
  const auto with_a = [&](auto a) {
    b_type == "s32" ? with_both(a, int8_t{}) : with_both(a, uint8_t{});
  };
  a_type == "s32" ? with_a(int8_t{}) : with_a(uint8_t{});
}

constexpr Row kRows[] = {
    {"add", IfPlain<DecodeAdd>},
    {"sub", IfPlain<DecodeSubtract>},
    {"mul", IfPlain<DecodeMultiply>},
    {"mad", IfPlain<DecodeMultiplyAdd>},
    {"min", IfPlain<DecodeExtreme<true>>},
    {"max", IfPlain<DecodeExtreme<false>>},
    {"div", IfPlain<DecodeDivide>},
    {"abs", IfPlain<DecodeAbsolute>},
    {"neg", IfPlain<DecodeNegate>},
    {"rem", DecodeDivide},
    {"addc", DecodeWithCarry},
    {"subc", DecodeWithCarry},
    {"madc", DecodeWithCarry},
    {"mul24", DecodeMultiply24},
    {"mad24", DecodeMultiply24},
    {"sad", DecodeSumOfDifference},
    {"dp4a", DecodeDotProduct},
    {"dp2a", DecodeDotProduct},
};

}  // namespace

std::span<const Row> IntegerInstructions() { return kRows; }

}  // namespace racecheck::execute
