// The 128 bytes of a CUtensorMap on the virtual device. A GPU's are opaque, so these are our own.
//
// Kernels build maps by replacing fields in zeroed memory, so each zero is its field's default.
// Lowering knows a map by its bytes, so the struct has no padding.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

namespace racecheck::execute {

struct TensorMap {
  static constexpr uint32_t kMostAxes = 5;

  // The enumerations have the numbers that `tensormap.replace` takes.
  // clang-format off
  enum class Element : uint8_t {
    kU8, kU16, kU32, kS32, kU64, kS64, kF16, kF32, kF32Flushed, kF64, kBf16, kTf32, kTf32Flushed,
    kPacked4, kPadded4, kPadded6,
  };
  // clang-format on
  enum class Swizzle : uint8_t { kNone, k32Bytes, k64Bytes, k128Bytes };
  // The pieces that a swizzle of 128 bytes moves.
  enum class Atom : uint8_t { k16Bytes, k32Bytes, k32BytesFlipped, k64Bytes };

  uint64_t address = 0;  // It is first, for those who look for pointers in arguments.
  uint64_t flags = 0;    // Unused. CUTLASS and Triton clear a bit of this word.
  std::array<uint64_t, kMostAxes> extents = {};
  std::array<uint64_t, kMostAxes - 1> stride_bytes = {};  // Of the axes after the first.
  std::array<uint32_t, kMostAxes> box = {};
  std::array<uint8_t, kMostAxes> element_strides = {};  // 0 counts as 1.
  uint8_t last_axis = 0;
  Element element = Element::kU8;
  uint8_t interleave = 0;
  Swizzle swizzle = Swizzle::kNone;
  Atom atom = Atom::k16Bytes;
  uint8_t fills_with_nan = 0;
  uint8_t is_im2col = 0;
  uint64_t spare = 0;
};

static_assert(sizeof(TensorMap) == 128 && std::has_unique_object_representations_v<TensorMap>);

}  // namespace racecheck::execute
