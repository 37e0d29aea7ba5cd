// The types that tensor cores multiply, other than f64. A float holds each of their values.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "ptx/execute/decoder.h"
#include "ptx/execute/floats.h"

namespace racecheck::execute {

struct Element {
  enum class Coding : uint8_t { kF16, kBf16, kTf32, kSigned, kUnsigned, kListed };

  // Each refuses any other type. This one is for instructions without a `.kind`.
  static Element Named(Decoder& d, std::string_view type);
  // A float of up to 8 bits, in a byte. One of four bits is in the middle of the lower six.
  static Element InByte(Decoder& d, std::string_view type);
  // An e2m1 with no padding.
  static Element InNibble(Decoder& d, std::string_view type);

  bool is_integer() const { return coding == Coding::kSigned || coding == Coding::kUnsigned; }
  uint32_t per_word() const { return 32 / bits; }

  // Reads the element at `position` in each of the words.
  template <size_t kCount>
  void Widen(const uint32_t* __restrict words, uint32_t position, float* __restrict values) const {
    const uint32_t shift = position * bits;
    const uint32_t mask = ~0U >> (32 - bits);
    const int32_t sign = coding == Coding::kSigned ? 1 << (bits - 1) : 0;
    const auto each = [&](const auto& value_of) {
      for (size_t i = 0; i < kCount; ++i) values[i] = value_of(words[i] >> shift);
    };
    switch (coding) {
      case Coding::kF16:
        return each([](uint32_t word) { return FromF16(word); });
      case Coding::kBf16:
        return each([](uint32_t word) { return FromBf16(word); });
      case Coding::kTf32:
        return each([](uint32_t word) { return std::bit_cast<float>(word & 0xffffe000); });
      case Coding::kSigned:
      case Coding::kUnsigned:
        return each([&](uint32_t word) {
          return static_cast<float>((static_cast<int32_t>(word & mask) ^ sign) - sign);
        });
      case Coding::kListed:
        return each([&](uint32_t word) { return list[word & mask]; });
    }
  }

  Coding coding = Coding::kF16;
  uint32_t bits = 16;
  std::vector<float> list;  // By an element's bits.
};

}  // namespace racecheck::execute
