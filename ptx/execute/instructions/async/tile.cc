#include "ptx/execute/instructions/async/tile.h"

#include <algorithm>
#include <cstring>
#include <string_view>

#include "ptx/execute/instructions/async/bulk.h"

namespace racecheck::execute {
namespace {

using Atom = TensorMap::Atom;
using Element = TensorMap::Element;

constexpr uint32_t kMostBox = 256;
constexpr uint32_t kMostElementStride = 8;
constexpr uint32_t kPieceBytes = 16;
constexpr uint32_t kLineBytes = 128;

}  // namespace

ptx::Type TypeOfElement(Element element) {
  constexpr std::string_view kNames[] = {"u8",  "u16", "u32", "s32", "u64",  "s64",
                                         "f16", "f32", "",    "f64", "bf16", "tf32"};
  const auto number = static_cast<size_t>(element);
  return number < std::size(kNames) ? ptx::TypeOf(kNames[number]) : ptx::Type();
}

Tile::Tile(const Access& access, const TensorMap& map, std::span<const int32_t> corner)
    : access_(access),
      map_(map),
      corner_(corner),
      element_bytes_(TypeOfElement(map.element).bits / 8) {
  constexpr char kInvalid[] = "a thread used a tensor map that is not valid";
  Require(map.is_im2col == 0, "racecheck does not interpret im2col tensor maps");
  Require(map.last_axis + 1U == corner.size(), "a tensor map has another rank than its copy");
  for (size_t axis = 0; axis < corner.size(); ++axis) {
    Require(map.extents[axis] - 1 <= UINT32_MAX && map.box[axis] - 1 < kMostBox, kInvalid);
    if (axis == 0) continue;
    Require(StepOf(axis) <= kMostElementStride && map.stride_bytes[axis - 1] % 16 == 0, kInvalid);
    rows_ *= CountOf(axis);
  }
  Require(map.interleave == 0, "racecheck does not interpret interleaved tensor maps");
  Require(element_bytes_ != 0,
          "racecheck does not interpret tensor maps of packed or flushed elements");
  row_bytes_ = map.box[0] * element_bytes_;
  Require(row_bytes_ % 16 == 0 && map.address % 16 == 0 && map.fills_with_nan <= 1, kInvalid);
  Require(rows_ * row_bytes_ <= kMostBulkBytes, "a tile is larger than shared memory");
  RequireAligned(access, int64_t{corner[0]} * element_bytes_, 16);
  if (map.swizzle == TensorMap::Swizzle::kNone) return;
  Require(map.swizzle <= TensorMap::Swizzle::k128Bytes && map.atom != Atom::k32BytesFlipped,
          "racecheck does not interpret swizzles of 96 bytes, or with a flip of 8");
  Require(map.atom == Atom::k16Bytes || (row_bytes_ == kLineBytes && map.atom <= Atom::k64Bytes),
          kInvalid);
  Require(row_bytes_ == kPieceBytes << static_cast<int>(map.swizzle),
          "racecheck does not interpret a swizzle whose width is not that of its tile");
}

void Tile::Require(bool holds, const char* otherwise) const {
  if (!holds) access_.warp.Fail(Ending::kUnsupported, otherwise, access_.op, access_.lane);
}

// That of the first axis is ignored, as cuTensorMapEncodeTiled says.
uint32_t Tile::StepOf(size_t axis) const {
  return std::max<uint32_t>(map_.element_strides[axis], 1);
}

void Tile::ForEachRun(std::span<std::byte> bytes,
                      const std::function<void(uint64_t, std::span<std::byte>)>& visit) const {
  const int64_t left = corner_[0];
  const int64_t begin = std::max<int64_t>(left, 0);
  const int64_t end = std::min<int64_t>(left + map_.box[0], map_.extents[0]);
  access_.warp.extra_steps += rows_;
  if (begin >= end) return;
  std::array<uint32_t, TensorMap::kMostAxes> offsets = {};  // Of the row, from the corner.
  for (uint64_t row = 0; row < rows_; ++row) {
    uint64_t address = map_.address + begin * element_bytes_;
    bool is_inside = true;
    for (size_t axis = 1; axis < corner_.size(); ++axis) {
      const uint64_t index = int64_t{corner_[axis]} + offsets[axis];
      is_inside &= index < map_.extents[axis];
      address += index * map_.stride_bytes[axis - 1];
    }
    const uint64_t start = row * row_bytes_ + (begin - left) * element_bytes_;
    if (is_inside) visit(address, bytes.subspan(start, (end - begin) * element_bytes_));
    for (size_t axis = 1; axis < corner_.size(); ++axis) {
      offsets[axis] += StepOf(axis);
      if (offsets[axis] < map_.box[axis]) break;
      offsets[axis] = 0;
    }
  }
}

void Tile::Fill(std::span<std::byte> bytes) const {
  // PTX does not say which NaN. Others report this one from GPUs, and it is a NaN of every type.
  constexpr uint16_t kNan = 0x7ff7;
  if (map_.fills_with_nan == 0) return;
  for (size_t at = 0; at < bytes.size(); at += sizeof kNan) {
    std::memcpy(&bytes[at], &kNan, sizeof kNan);
  }
}

void Tile::Round(std::span<std::byte> bytes) const {
  constexpr uint32_t kExponent = 0x7f80'0000;
  constexpr int kDroppedBits = 13;
  constexpr uint32_t kDropped = (1 << kDroppedBits) - 1;
  if (map_.element != Element::kTf32) return;
  for (size_t at = 0; at < bytes.size(); at += sizeof(uint32_t)) {
    uint32_t bits;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    const uint32_t nearest_even = (bits + kDropped / 2 + (bits >> kDroppedBits & 1)) & ~kDropped;
    if ((bits & kExponent) != kExponent) std::memcpy(&bytes[at], &nearest_even, sizeof bits);
  }
  access_.warp.extra_steps += bytes.size() / 32;
}

void Tile::Swizzle(std::span<std::byte> bytes, uint32_t address) const {
  // A GPU wants more in any case, but may lay variables out otherwise than we do.
  const bool is_swizzled = map_.swizzle != TensorMap::Swizzle::kNone;
  RequireAligned(access_, address, is_swizzled ? kLineBytes : kPieceBytes);
  if (!is_swizzled) return;
  const uint32_t atom_bytes = map_.atom == Atom::k16Bytes   ? 16
                              : map_.atom == Atom::k32Bytes ? 32
                                                            : 64;
  for (uint32_t at = 0; at < bytes.size(); at += kPieceBytes) {
    const uint32_t line = (address + at) / kLineBytes;
    const uint32_t other = at ^ (line * atom_bytes & (row_bytes_ - 1));
    if (other <= at) continue;
    std::array<std::byte, kPieceBytes> piece;
    std::memcpy(piece.data(), &bytes[at], kPieceBytes);
    std::memcpy(&bytes[at], &bytes[other], kPieceBytes);
    std::memcpy(&bytes[other], piece.data(), kPieceBytes);
  }
  access_.warp.extra_steps += bytes.size() / 128;
}

}  // namespace racecheck::execute
