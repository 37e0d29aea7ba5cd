// Floats of every format, by their definition. This shares no code with the interpreter.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace racecheck::execute::forms {

// It holds every value of every type exactly.
using Real = long double;

enum class Toward : uint8_t { kEven, kAway, kZero, kBelow, kAbove };

struct Format {
  // Of a pair, that of each half. Nothing for an integer, and for a scale, which has no sign.
  static std::optional<Format> Of(std::string_view type);

  uint64_t sign() const { return uint64_t{1} << (exponent_bits + fraction_bits); }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t one() const { return static_cast<uint64_t>(bias()) << fraction_bits; }
  uint64_t least_normal() const { return uint64_t{1} << fraction_bits; }
  uint64_t nan() const { return sign() - 1; }

  Real Decode(uint64_t code) const;
  // It searches the codes for the neighbours of the value.
  uint64_t Round(Real value, Toward toward = Toward::kEven) const;
  uint64_t Flush(uint64_t code) const {
    return (code & nan()) < least_normal() ? code & sign() : code;
  }

  int exponent_bits = 0;
  int fraction_bits = 0;
  uint64_t largest =
      0;  // The last finite code. The next is infinite, unless it is the last of all.
};

// The one or two numbers that a type packs into a register.
struct Halves {
  explicit Halves(std::string_view type);

  uint64_t Get(uint64_t whole, uint32_t index) const {
    return whole >> (index * bits) & ~uint64_t{0} >> (64 - bits);
  }

  uint32_t count;
  uint32_t bits;
};

}  // namespace racecheck::execute::forms
