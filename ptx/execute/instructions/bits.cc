// Logic, shifts, and fields of bits.
#include <algorithm>
#include <functional>

#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

template <typename Operator, typename T>
T Combine(T a, T b) {
  return Operator()(a, b);
}

template <typename Operator>
const Op* CombinePredicates(Warp& warp, const Op* op) {
  const Mask holds = Operator()(warp.Predicate(op->slots[1]), warp.Predicate(op->slots[2]));
  Commit(warp, op->slots[0], holds);
  return op + 1;
}

template <typename Operator>
void EmitLogic(Decoder& d, Slot result, Slot a, Slot b, uint32_t bits) {
  if (bits == 1) d.Emit(CombinePredicates<Operator>, {result, a, b});
  if (LaneBits(bits) == 32) d.Apply<Combine<Operator, uint32_t>>({result, a, b});
  if (bits == 64) d.Apply<Combine<Operator, uint64_t>>({result, a, b});
}

void DecodeLogic(Decoder& d) {
  const std::string_view opcode = d.instruction().opcode;
  const uint32_t bits = BitsOfType(d.TakeOneOf({"pred", "b16", "b32", "b64"}));
  d.Require(bits != 0);
  const Slot a = d.In(1, bits);
  const Slot b = opcode == "not" ? d.Constant(UINT64_MAX, bits) : d.In(2, bits);
  EmitLogic(d, opcode == "not" ? "xor" : opcode, d.Out(0, bits), a, b, bits);
}

// Bit 4a + 2b + c of the table is the result.
uint32_t LookUp(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  const auto entry = [&](int index) { return -(table >> index & 1); };
  const auto pick = [](uint32_t by, uint32_t clear, uint32_t set) {
    return (~by & clear) | (by & set);
  };
  const auto pair = [&](int first) { return pick(c, entry(first), entry(first + 1)); };
  return pick(a, pick(b, pair(0), pair(2)), pick(b, pair(4), pair(6)));
}

void DecodeLookUp(Decoder& d) {
  d.Require(d.Take("b32"));
  const std::string_view logic = d.TakeOneOf({"and", "or"});
  if (logic.empty()) return void(d.Map<LookUp>());
  const std::vector<const ptx::Operand*> results = d.Elements(0, 2);
  const Slot value = d.Out(*results[0], 32);
  d.Apply<LookUp>({value, d.In(1, 32), d.In(2, 32), d.In(3, 32), d.In(4, 32)});
  const Slot has_bits =
      d.ApplyRare(+[](uint32_t bits) { return bits != 0; }, {d.Temporary(1), value}).slots[0];
  EmitLogic(d, logic, d.Out(*results[1], 1), has_bits, d.In(5, 1), 1);
}

template <typename T>
T ShiftLeft(T a, uint32_t by) {
  const LaneOf<T> count = by;
  const LaneOf<T> shifted = ToLane(a) << count % kBitsOf<T>;
  return count < kBitsOf<T> ? shifted : 0;
}

template <typename T>
T ShiftRight(T a, uint32_t by) {
  const LaneOf<T> count = by;
  const T shifted = a >> (count < kBitsOf<T> ? count : kBitsOf<T> - 1);
  return std::is_signed_v<T> || count < kBitsOf<T> ? shifted : 0;
}

template <bool kIsLeft, bool kWraps>
uint32_t Funnel(uint32_t low, uint32_t high, uint32_t by) {
  by = kWraps ? by % 32 : std::min(by, 32U);
  return kIsLeft ? ShiftLeft(high, by) | ShiftRight(low, 32 - by)
                 : ShiftRight(low, by) | ShiftLeft(high, 32 - by);
}

// The lowest `count` bits.
template <typename T>
T Ones(uint32_t count) {
  return ~ShiftLeft<T>(~T{0}, count);
}

template <typename T>
T ExtractField(T a, uint32_t position, uint32_t length) {
  using Bits = std::make_unsigned_t<T>;
  position &= 0xff;
  length &= 0xff;
  const Bits field = ShiftRight(a, position) & Ones<Bits>(length);
  const bool is_negative =
      std::is_signed_v<T> && length != 0 && (ShiftRight(a, position + length - 1) & 1) != 0;
  return is_negative ? field | ~Ones<Bits>(length) : field;
}

template <typename T>
T InsertField(T field, T into, uint32_t position, uint32_t length) {
  const T mask = ShiftLeft(Ones<T>(length & 0xff), position & 0xff);
  return (into & ~mask) | (ShiftLeft(field, position & 0xff) & mask);
}

template <typename T, bool kGivesShift>
uint32_t FindHighest(T a) {
  const std::make_unsigned_t<T> bits = std::cmp_less(a, 0) ? ~a : a;
  if (bits == 0) return UINT32_MAX;
  return kGivesShift ? std::countl_zero(bits) : std::bit_width(bits) - 1;
}

template <typename T>
T Reverse(T a) {
  T reversed = 0;
  for (uint32_t bit = 0; bit < kBitsOf<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
  return reversed;
}

// The position of the nth set bit from `base`, upward or downward as the sign of `nth` says.
uint32_t FindNth(uint32_t mask, uint32_t base, int32_t nth) {
  const uint32_t step = nth < 0 ? UINT32_MAX : 1;
  uint32_t left = nth == 0 ? 1 : nth * step;
  for (uint32_t at = base; at < 32; at = nth == 0 ? 32 : at + step) {
    if ((mask >> at & 1) != 0 && --left == 0) return at;
  }
  return UINT32_MAX;
}

// Each of four selectors picks one of eight bytes, or with its highest bit, that byte's sign.
uint32_t Permute(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const uint32_t selector = selectors >> 4 * i;
    const uint32_t byte = ((selector & 4) != 0 ? high : low) >> 8 * (selector & 3);
    result |= (((selector & 8) != 0 ? -(byte >> 7 & 1) : byte) & 0xff) << 8 * i;
  }
  return result;
}

void DecodePermute(Decoder& d) {
  // The selectors that each mode means by 0, 1, 2 and 3, from the lowest 16 bits up.
  constexpr std::pair<std::string_view, uint64_t> kModes[] = {
      {"f4e", 0x6543'5432'4321'3210}, {"b4e", 0x0123'7012'6701'5670},
      {"rc8", 0x3333'2222'1111'0000}, {"ecl", 0x3333'3222'3211'3210},
      {"ecr", 0x3210'2210'1110'0000}, {"rc16", 0x3232'1010'3232'1010}};
  d.Require(d.Take("b32"));
  Slot selectors = d.In(3, 32);
  for (const auto& [mode, table] : kModes) {
    if (!d.Take(mode)) continue;
    const auto look_up =
        +[](uint64_t all, uint32_t index) { return uint32_t(all >> 16 * (index % 4)); };
    selectors = d.ApplyRare(look_up, {d.Temporary(32), d.Constant(table, 64), selectors}).slots[0];
  }
  d.Apply<Permute>({d.Out(0, 32), d.In(1, 32), d.In(2, 32), selectors});
}

void DecodeFunnel(Decoder& d) {
  const std::string_view direction = d.TakeOneOf({"l", "r"});
  const std::string_view mode = d.TakeOneOf({"wrap", "clamp"});
  d.Require(d.Take("b32") && !direction.empty() && !mode.empty());
  if (direction == "l") mode == "wrap" ? d.Map<Funnel<true, true>>() : d.Map<Funnel<true, false>>();
  if (direction == "r")
    mode == "wrap" ? d.Map<Funnel<false, true>>() : d.Map<Funnel<false, false>>();
}

// These two take counts of bits, which wrap or are clamped at 32.
template <bool kWraps>
uint32_t MakeMask(uint32_t position, uint32_t width) {
  return ShiftLeft(Ones<uint32_t>(kWraps ? width % 32 : width), kWraps ? position % 32 : position);
}
template <typename T, bool kWraps>
T Extend(T a, uint32_t width) {
  return ExtractField(a, 0, kWraps ? width % 32 : std::min(width, 32U));
}

bool TakeWrap(Decoder& d) {
  const std::string_view mode = d.TakeOneOf({"wrap", "clamp"});
  d.Require(!mode.empty());
  return mode == "wrap";
}

void DecodeMask(Decoder& d) {
  d.Require(d.Take("b32"));
  d.MapRare(TakeWrap(d) ? MakeMask<true> : MakeMask<false>);
}

void DecodeExtend(Decoder& d) {
  const bool wraps = TakeWrap(d);
  if (d.Take("s32")) return void(d.MapRare(wraps ? Extend<int32_t, true> : Extend<int32_t, false>));
  d.Require(d.Take("u32"));
  d.MapRare(wraps ? Extend<uint32_t, true> : Extend<uint32_t, false>);
}

void DecodeFindHighest(Decoder& d) {
  const bool gives_shift = d.Take("shiftamt");
  WithInteger(d, d.TakeType(), [&]<typename T>(T) {
    d.MapRare(gives_shift ? FindHighest<T, true> : FindHighest<T, false>);
  });
}

template <typename T>
uint32_t CountOnes(T a) {
  return std::popcount(a);
}
template <typename T>
uint32_t CountLeadingZeros(T a) {
  return std::countl_zero(a);
}
template <typename T>
T IsZero(T a) {
  return a == 0;
}

// The decoder of an instruction that is one function, for each type T that `With` allows.
#define RACECHECK_FOR_EACH(With, call) \
  [](Decoder& d) { With(d, d.TakeType(), [&]<typename T>(T) { d.call; }); }

constexpr Row kRows[] = {
    {"and", DecodeLogic},
    {"or", DecodeLogic},
    {"xor", DecodeLogic},
    {"not", DecodeLogic},
    {"shl", RACECHECK_FOR_EACH(WithUnsigned, Map<ShiftLeft<T>>())},
    {"shr", RACECHECK_FOR_EACH(WithInteger, Map<ShiftRight<T>>())},
    {"bfe", RACECHECK_FOR_EACH(WithInteger, Map<ExtractField<T>>())},
    {"bfi", RACECHECK_FOR_EACH(WithUnsigned, Map<InsertField<T>>())},
    {"popc", RACECHECK_FOR_EACH(WithUnsigned, MapRare(CountOnes<T>))},
    {"clz", RACECHECK_FOR_EACH(WithUnsigned, MapRare(CountLeadingZeros<T>))},
    {"brev", RACECHECK_FOR_EACH(WithUnsigned, MapRare(Reverse<T>))},
    {"cnot", RACECHECK_FOR_EACH(WithUnsigned, MapRare(IsZero<T>))},
    {"lop3", DecodeLookUp},
    {"fns", [](Decoder& d) { d.Take("b32") ? void(d.MapRare(FindNth)) : d.Refuse(); }},
    {"prmt", DecodePermute},
    {"shf", DecodeFunnel},
    {"bfind", DecodeFindHighest},
    {"bmsk", DecodeMask},
    {"szext", DecodeExtend},
};

#undef RACECHECK_FOR_EACH

}  // namespace

void EmitLogic(Decoder& d, std::string_view name, Slot result, Slot a, Slot b, uint32_t bits) {
  if (name == "and") return EmitLogic<std::bit_and<>>(d, result, a, b, bits);
  if (name == "or") return EmitLogic<std::bit_or<>>(d, result, a, b, bits);
  EmitLogic<std::bit_xor<>>(d, result, a, b, bits);
}

std::span<const Row> BitInstructions() { return kRows; }

}  // namespace racecheck::execute
