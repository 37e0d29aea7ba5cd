#include "ptx/execute/instructions/matrices/descriptors.h"

#include <algorithm>
#include <span>

#include "ptx/execute/instructions/matrices/moves.h"
#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

// Its addresses and offsets are in units of a tile's row, which is 16 bytes.
struct Descriptor {
  explicit Descriptor(uint64_t bits)
      : start(bits & 0x3fff),
        leading_offset(bits >> 16 & 0x3fff),
        stride_offset(bits >> 32 & 0x3fff),
        base_offset(bits >> 49 & 7),
        width(bits >> 62 == 0 ? 1 : 16 >> (bits >> 62)) {}

  // Before swizzling. `group` counts eights along M or N, and `tile` counts along K.
  uint32_t StartOfTile(uint32_t group, uint32_t tile, bool is_transposed) const {
    if (width == 1) return start + group * stride_offset + tile * leading_offset;
    if (!is_transposed) return start + group * stride_offset + tile;
    return start + group % width + group / width * leading_offset + tile * stride_offset;
  }

  // The pattern follows the address itself, in steps of 128 bytes from `base_offset`.
  uint32_t Swizzled(uint32_t address) const {
    return address ^ ((address / 8 - base_offset) & (width - 1));
  }

  uint32_t start;
  uint32_t leading_offset;
  uint32_t stride_offset;
  uint32_t base_offset;
  uint32_t width;  // Of the swizzle, which is also the distance between a tile's rows.
};

// Gives each lane the address of one row, of the tiles from `immediate` on.
const Op* FindRows(Warp& warp, const Op* op) {
  const auto& matrix = op->details<Described>();
  const int first_lane = std::countr_zero(warp.active);
  const Descriptor descriptor(warp.At<uint64_t>(matrix.descriptor)[first_lane]);
  if (!matrix.is_transposed && descriptor.width > 1 && descriptor.width < matrix.tiles) {
    warp.Fail(Ending::kUnsupported,
              "racecheck does not interpret a swizzle that is narrower than K", op, first_lane);
  }
  Tile addresses;
  for (uint32_t i = 0; i < kTilesOfAMove; ++i) {
    const uint32_t index = op->immediate + i;
    const uint32_t group = matrix.is_a ? warp.index % 4 * 2 + index % 2 : index / matrix.tiles;
    const uint32_t tile = matrix.is_a ? index / 2 : index % matrix.tiles;
    const uint32_t start = descriptor.StartOfTile(group, tile, matrix.is_transposed);
    for (uint32_t row = 0; row < kTileRows; ++row) {
      addresses[i * kTileRows + row] =
          descriptor.Swizzled(start + row * descriptor.width) * kTileRowBytes;
    }
  }
  Commit(warp, op->slots[0], addresses);
  return op + 1;
}

}  // namespace

std::vector<Slot> EmitLoadDescribed(Decoder& d, const Described& matrix) {
  std::vector<Slot> tiles = Temporaries(d, size_t{matrix.lines} / kTileRows * matrix.tiles);
  const Slot addresses = d.Temporary(32);
  const Described* kept = d.Keep(matrix);
  for (size_t first = 0; first < tiles.size(); first += kTilesOfAMove) {
    d.Emit(FindRows, {addresses}, first).more = kept;
    const size_t count = std::min(tiles.size() - first, kTilesOfAMove);
    EmitLoadTiles(d, {ptx::Space::kShared, addresses}, std::span(tiles).subspan(first, count),
                  matrix.is_transposed);
  }
  return tiles;
}

}  // namespace racecheck::execute
