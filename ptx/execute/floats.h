// The formats of floats, and rounding into them.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string_view>

namespace racecheck::execute {

struct FloatFormat {
  enum class Specials : uint8_t { kInfinityAndNan, kNan, kNone };

  uint32_t bits() const { return 1 + exponent_bits + fraction_bits; }

  uint32_t exponent_bits = 0;
  uint32_t fraction_bits = 0;
  Specials specials = Specials::kInfinityAndNan;
};

inline constexpr FloatFormat kF16 = {5, 10};
inline constexpr FloatFormat kBf16 = {8, 7};
inline constexpr FloatFormat kTf32 = {8, 10};  // A register holds it in its upper bits.
inline constexpr FloatFormat kF32 = {8, 23};
inline constexpr FloatFormat kF64 = {11, 52};
inline constexpr FloatFormat kE4m3 = {4, 3, FloatFormat::Specials::kNan};
inline constexpr FloatFormat kE5m2 = {5, 2};

// By a type's name, such as "e4m3" or "f16x2". A pair has the format of its halves.
std::optional<FloatFormat> FormatOf(std::string_view type);

enum class Rounding : uint8_t { kNearestEven, kNearestAway, kTowardZero, kDown, kUp };

// These are exact and slow. A long double holds every value of every type, integers too.
long double ValueOf(uint64_t bits, FloatFormat format);
long double RoundToWhole(long double value, Rounding rounding);
// A NaN has all bits but the sign. With `saturates`, no result is infinite.
uint64_t Encode(long double value, FloatFormat format, Rounding rounding = Rounding::kNearestEven,
                bool saturates = false);

// The rest is quick, rounds to the nearest, and has no branch that would stop vectorising.

// Hosts differ in which NaN an operation gives.
inline float Canonical(float value) {
  return value == value ? value : std::bit_cast<float>(0x7fffffffU);
}
inline double Canonical(double value) {
  return value == value ? value : std::bit_cast<double>(0xfff8'0000'0000'0000U);
}

// A subnormal becomes a zero of its sign.
inline float Flushed(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
}

// These two read the lower 16 bits.
inline float FromF16(uint32_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  const uint32_t rebased = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  const auto subnormal = std::bit_cast<uint32_t>(static_cast<int32_t>(magnitude) * 0x1p-24f);
  return std::bit_cast<float>((magnitude < 0x400 ? subnormal : rebased) | (bits & 0x8000) << 16);
}
inline float FromBf16(uint32_t bits) { return std::bit_cast<float>(bits << 16); }

inline uint32_t ToF16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats from a half up are as far apart as subnormal halves, so the addition rounds.
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5f) & 0x7ff;
  const uint32_t finite = magnitude < 113U << 23 ? subnormal : normal;
  const uint32_t rounded = (magnitude >= 143U << 23 ? 0x7c00 : finite) | (bits >> 16 & 0x8000);
  return magnitude > 0x7f800000 ? 0x7fff : rounded;
}

inline uint32_t ToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return value == value ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fff;
}

}  // namespace racecheck::execute
