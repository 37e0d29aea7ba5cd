// Conversions between numbers. One slow op can make them all, and the common ones have quick ops.
#include <algorithm>
#include <cmath>

#include "ptx/execute/instructions/extremes.h"
#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

// One side of a conversion. Of a pair, it describes one half.
struct Number {
  explicit Number(std::string_view type)
      : name(type),
        format(FormatOf(type)),
        is_pair(type.ends_with("x2")),
        bits(BitsOfType(type) >> is_pair) {}

  bool is_signed() const { return name.starts_with('s'); }
  bool is_scale() const { return name == "ue8m0x2"; }
  bool is_integer() const { return !format && !is_scale(); }
  uint32_t whole_bits() const { return bits << is_pair; }
  long double least() const { return is_signed() ? -std::ldexp(1.0L, bits - 1) : 0; }
  long double most() const { return std::ldexp(1.0L, bits - is_signed()) - 1; }

  long double Read(uint64_t lane) const {
    if (format) return ValueOf(lane, *format);
    if (is_scale())
      return lane % 256 == 255 ? NAN : std::ldexp(1.0L, static_cast<int>(lane % 256) - 127);
    lane <<= 64 - bits;
    if (is_signed()) return static_cast<int64_t>(lane) >> (64 - bits);
    return lane >> (64 - bits);
  }

  std::string_view name;
  std::optional<FloatFormat> format;
  bool is_pair;
  uint32_t bits;
};

struct Conversion {
  explicit Conversion(Decoder& d)
      : to(d.TakeType()),
        from(d.TakeType()),
        mode(d.TakeOneOf({"rn", "rna", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"})),
        flushes(d.Take("ftz")),
        saturates(d.Take("sat")),
        stays_finite(d.Take("satfinite")),
        stays_positive(d.Take("relu")) {}

  bool is_plain() const { return !saturates && !stays_finite && !stays_positive; }
  bool is_to_whole() const { return mode.ends_with('i'); }

  Rounding rounding() const {
    if (mode == "rna") return Rounding::kNearestAway;
    if (mode.starts_with("rz")) return Rounding::kTowardZero;
    if (mode.starts_with("rm")) return Rounding::kDown;
    return mode.starts_with("rp") ? Rounding::kUp : Rounding::kNearestEven;
  }

  uint64_t ToInteger(long double value) const {
    // A NaN gives zero, or only the highest bit if either side has 64.
    if (std::isnan(value) && from.bits != 64 && to.bits != 64) return 0;
    if (std::isnan(value)) value = to.is_signed() ? to.least() : (to.most() + 1) / 2;
    value = std::clamp(value, to.least(), to.most());
    return value < 0 ? static_cast<int64_t>(value) : static_cast<uint64_t>(value);
  }

  // A scale is a power of two, and has no sign.
  uint64_t ToScale(long double value) const {
    if (std::isnan(value)) return 255;
    value = std::clamp(std::fabs(value), 0x1p-127L, 0x1p128L);
    const int exponent = std::ilogb(value);
    const bool rounds_up = rounding() == Rounding::kUp && value > std::ldexp(1.0L, exponent);
    return std::min(exponent + 127 + rounds_up, stays_finite ? 254 : 255);
  }

  uint64_t Convert(uint64_t lane) const {
    if (flushes && from.name == "f32") lane = ToLane(Flushed(FromLane<float>(lane)));
    long double value = from.Read(lane);
    if (is_to_whole()) value = RoundToWhole(value, rounding());
    if (to.is_integer()) return ToInteger(value);
    if (to.is_scale()) return ToScale(value);
    if (saturates) value = Saturated(value);
    if (stays_positive && value <= 0) value = 0;
    const uint64_t bits = Encode(value, *to.format, rounding(), stays_finite);
    if (flushes && to.name == "f32") return ToLane(Flushed(FromLane<float>(bits)));
    return to.name == "tf32" ? bits << 13 : bits;
  }

  Number to;
  Number from;
  std::string_view mode;
  bool flushes;
  bool saturates;
  bool stays_finite;
  bool stays_positive;
};

// A pair comes from one pair, or else from two sources, of which the first gives its upper half.
template <typename To>
const Op* ConvertSlowly(Warp& warp, const Op* op) {
  const auto& conversion = op->details<Conversion>();
  const auto convert = [&](uint64_t a, uint64_t b) -> To {
    if (!conversion.to.is_pair) return conversion.Convert(a);
    const uint64_t upper = conversion.from.is_pair ? a >> conversion.from.bits : a;
    return conversion.Convert(upper) << conversion.to.bits | conversion.Convert(b);
  };
  ForEachLane(warp.active, [&](int lane) {
    warp.At<To>(op->slots[0])[lane] =
        convert(warp.At<uint64_t>(op->slots[1])[lane], warp.At<uint64_t>(op->slots[2])[lane]);
  });
  warp.extra_steps += 2 * kLanes;
  return op + 1;
}

template <typename To, typename From>
To Cast(From value) {
  if constexpr (std::is_floating_point_v<To> && std::is_floating_point_v<From>) {
    return Canonical(static_cast<To>(value));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

template <auto kWiden>
float Widen(uint32_t half) {
  return Canonical(kWiden(half));
}

template <auto kNarrow>
uint32_t NarrowPair(float upper, float lower) {
  return kNarrow(upper) << 16 | kNarrow(lower);
}

// Adding a power of two that leaves no bits for a fraction rounds to the nearest whole number.
float Nearest(float value) {
  const float magnitude = std::fabs(value);
  return Canonical(
      std::copysign(magnitude < 0x1p23f ? magnitude + 0x1p23f - 0x1p23f : magnitude, value));
}

float Truncated(float value) {
  const float nearest = std::fabs(Nearest(value));
  return Canonical(std::copysign(nearest > std::fabs(value) ? nearest - 1 : nearest, value));
}

float Floor(float value) {
  const float nearest = Nearest(value);
  return nearest > value ? nearest - 1 : nearest;
}

float Ceiling(float value) { return Canonical(-Floor(-value)); }

int32_t ToInt32(float value) {
  const float bounded = std::fabs(value) < 0x1p31f ? value : 0;
  const int32_t beyond = value > 0 ? INT32_MAX : INT32_MIN;
  return std::fabs(value) >= 0x1p31f ? beyond : static_cast<int32_t>(bounded);
}

// Keeps the lowest `32 - unused` bits, and extends them.
template <typename Word>
Word Reextend(uint32_t value, uint32_t unused) {
  return static_cast<Word>(value << unused % 32) >> unused % 32;
}

void EmitBetweenIntegers(Decoder& d, const Number& to, const Number& from) {
  const auto reextend = [&](Slot result, Slot source, const Number& as) {
    const std::initializer_list<Slot> slots = {result, source, d.Constant(32 - as.bits, 32)};
    return (as.is_signed() ? d.Apply<Reextend<int32_t>>(slots) : d.Apply<Reextend<uint32_t>>(slots))
        .slots[0];
  };
  const Slot result = d.Out(d.operand(0), to.bits, to.is_signed());
  if (to.bits == 64 && from.bits == 64) return d.Move(result, d.In(1, 64), 64);
  Slot source = d.In(1, 32);
  if (from.bits < std::min(to.bits, 32U))
    source = reextend(to.bits == 64 ? d.Temporary(32) : result, source, from);
  if (to.bits < 32) return void(reextend(result, source, to));
  if (to.bits == 32) return source == result ? void() : d.Move(result, source, 32);
  from.is_signed() ? d.Apply<Cast<int64_t, int32_t>>({result, source})
                   : d.Apply<Cast<uint64_t, uint32_t>>({result, source});
}

// False if it has no quick op. Flushing changes none of these, except where that is tested.
bool EmitQuick(Decoder& d, const Conversion& conversion) {
  const auto is = [&](std::string_view mode, std::string_view to, std::string_view from) {
    return conversion.mode == mode && conversion.to.name == to && conversion.from.name == from;
  };
  const bool keeps = !conversion.flushes;
  // clang-format off
  if (is("", "f32", "f16"))                    d.Map<Widen<FromF16>>();
  else if (is("", "f32", "bf16") && keeps)     d.Map<Widen<FromBf16>>();
  else if (is("rn", "f16", "f32"))             d.Map<ToF16>();
  else if (is("rn", "bf16", "f32") && keeps)   d.Map<ToBf16>();
  else if (is("rn", "f16x2", "f32"))           d.Map<NarrowPair<ToF16>>();
  else if (is("rn", "bf16x2", "f32") && keeps) d.Map<NarrowPair<ToBf16>>();
  else if (is("rn", "f32", "s32"))             d.Map<Cast<float, int32_t>>();
  else if (is("rn", "f32", "u32"))             d.Map<Cast<float, uint32_t>>();
  else if (is("rn", "f32", "s16"))             d.Map<Cast<float, int16_t>>();
  else if (is("rn", "f32", "u16"))             d.Map<Cast<float, uint16_t>>();
  else if (is("rn", "f32", "s64"))             d.MapRare(Cast<float, int64_t>);
  else if (is("rn", "f32", "u64"))             d.MapRare(Cast<float, uint64_t>);
  else if (is("rn", "f64", "s32"))             d.Map<Cast<double, int32_t>>();
  else if (is("rn", "f32", "f64") && keeps)    d.Map<Cast<float, double>>();
  else if (is("", "f64", "f32") && keeps)      d.Map<Cast<double, float>>();
  else if (is("rzi", "s32", "f32"))            d.Map<ToInt32>();
  else return false;
  // clang-format on
  return true;
}

// For a float that stays one or becomes an s32. False for any other conversion.
bool EmitQuickFromFloat(Decoder& d, const Conversion& conversion) {
  const bool is_to_float = conversion.to.name == "f32";
  const bool is_known = is_to_float ? conversion.is_to_whole() != conversion.saturates
                                    : conversion.to.name == "s32" && conversion.is_to_whole();
  if (conversion.from.name != "f32" || !is_known || conversion.stays_finite ||
      conversion.stays_positive)
    return false;
  Slot source = d.In(1, 32);
  if (conversion.flushes) source = d.Apply<Flushed>({d.Temporary(32), source}).slots[0];
  const std::initializer_list<Slot> slots = {is_to_float ? d.Out(0, 32) : d.Temporary(32), source};
  if (!conversion.is_to_whole()) d.Apply<Saturated<float>>(slots);
  if (conversion.mode == "rni") d.Apply<Nearest>(slots);
  if (conversion.mode == "rzi") d.Apply<Truncated>(slots);
  if (conversion.mode == "rmi") d.Apply<Floor>(slots);
  if (conversion.mode == "rpi") d.Apply<Ceiling>(slots);
  if (!is_to_float) d.Apply<ToInt32>({d.Out(d.operand(0), 32, /*is_signed=*/true), *slots.begin()});
  return true;
}

// It clamps two integers to a narrow type, and shifts them into a third operand.
void DecodePack(Decoder& d) {
  const std::string_view type = d.TakeOneOf({"u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2"});
  d.Require(!type.empty() && d.Take("sat") && d.Take("s32"));
  const auto pack = +[](int32_t a, int32_t b, uint32_t rest, uint32_t bits, bool is_signed) {
    bits = std::clamp(bits, 2U, 16U);
    const int32_t least = is_signed ? -(1 << (bits - 1)) : 0;
    const uint32_t mask = (1U << bits) - 1;
    const auto field = [&](int32_t value) {
      return std::clamp<int32_t>(value, least, least + mask) & mask;
    };
    return (rest << bits | field(a)) << bits | field(b);
  };
  const uint32_t bits = type.ends_with('2') ? 2 : BitsOfType(type);
  const Slot rest = d.Take("b32") ? d.In(3, 32) : d.Constant(0, 32);
  d.ApplyRare(pack, {d.Out(0, 32), d.In(1, 32), d.In(2, 32), rest, d.Constant(bits, 32),
                     d.Constant(type[0] == 's', 1)});
}

void DecodeConversion(Decoder& d) {
  if (d.Take("pack")) return DecodePack(d);
  const Conversion conversion(d);
  const Number& to = conversion.to;
  const Number& from = conversion.from;
  for (const Number* side : {&to, &from}) {
    d.Require(side->whole_bits() >= 8 && side->whole_bits() <= 64);
    d.Require(!side->is_integer() || ptx::TypeOf(side->name).is_integer());
  }
  const bool has_two_sources = to.is_pair && !from.is_pair;
  d.Require(d.operand_count() == (has_two_sources ? 3 : 2) && (to.is_pair || !from.is_pair));
  if (conversion.is_plain() && to.is_integer() && from.is_integer())
    return EmitBetweenIntegers(d, to, from);
  if (conversion.is_plain() && EmitQuick(d, conversion)) return;
  if (EmitQuickFromFloat(d, conversion)) return;
  const auto source = [&](size_t index) {
    const Slot slot = d.In(index, from.whole_bits());
    return from.whole_bits() == 64
               ? slot
               : d.Apply<Cast<uint64_t, uint32_t>>({d.Temporary(64), slot}).slots[0];
  };
  const Slot a = source(1);
  const Slot b = has_two_sources ? source(2) : a;
  const Slot result = d.Out(d.operand(0), to.whole_bits(), to.is_signed());
  d.Emit(to.whole_bits() == 64 ? ConvertSlowly<uint64_t> : ConvertSlowly<uint32_t>, {result, a, b})
      .more = d.Keep(conversion);
}

constexpr Row kRows[] = {{"cvt", DecodeConversion}};

}  // namespace

std::span<const Row> ConversionInstructions() { return kRows; }

}  // namespace racecheck::execute
