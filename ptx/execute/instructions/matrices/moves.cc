// Moves tiles between registers and shared memory, and transposes them.
#include <cstring>

#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/matrices/tiles.h"
#include "ptx/execute/instructions/places.h"

namespace racecheck::execute {
namespace {

// As 8 by 8 elements of 16 bits.
Tile Transposed(const Tile& tile) {
  using Elements = std::array<uint16_t, 64>;
  const auto from = std::bit_cast<Elements>(tile);
  Elements to;
  for (uint32_t row = 0; row < 8; ++row) {
#pragma GCC unroll 8
    for (uint32_t column = 0; column < 8; ++column) to[column * 8 + row] = from[row * 8 + column];
  }
  return std::bit_cast<Tile>(to);
}

// In these two, `size` counts the tiles, and an `immediate` of 1 transposes them. Each lane has
// located one row.
const Op* LoadTiles(Warp& warp, const Op* op) {
  for (uint32_t i = 0; i < op->size; ++i) {
    Tile tile;
    for (uint32_t row = 0; row < kTileRows; ++row) {
      std::memcpy(&tile[4 * row], warp.places.Of(i * kTileRows + row, kTileRowBytes),
                  kTileRowBytes);
    }
    if (op->immediate != 0) tile = Transposed(tile);
    Commit(warp, op->slots[i], tile);
  }
  return op + 1;
}

const Op* StoreTiles(Warp& warp, const Op* op) {
  for (uint32_t i = 0; i < op->size; ++i) {
    Tile tile = TileAt(warp, op->slots[i]);
    if (op->immediate != 0) tile = Transposed(tile);
    ForEachLane(warp.active >> i * kTileRows & 0xff, [&](size_t row) {
      std::memcpy(warp.places.Of(i * kTileRows + row, kTileRowBytes), &tile[4 * row],
                  kTileRowBytes);
    });
  }
  return op + 1;
}

const Op* Transpose(Warp& warp, const Op* op) {
  Commit(warp, op->slots[0], Transposed(TileAt(warp, op->slots[1])));
  return op + 1;
}

// The first `immediate` lanes keep their values, and the others get the first lane's.
template <typename Lane>
const Op* KeepFirstLanes(Warp& warp, const Op* op) {
  std::array<Lane, kLanes> values;
  std::memcpy(&values, warp.At<Lane>(op->slots[1]), sizeof values);
  const Lane first = values[0];
  const auto count = static_cast<Lane>(op->immediate);
  for (Lane lane = 0; lane < kLanes; ++lane) values[lane] = lane < count ? values[lane] : first;
  Commit(warp, op->slots[0], values);
  return op + 1;
}

// The addresses of lanes beyond the rows may be anything, and so must not be checked.
void EmitLocateRows(Decoder& d, Pointer pointer, uint32_t rows, AccessKind::Mode mode) {
  d.Require(pointer.space == ptx::Space::kShared || pointer.space == ptx::Space::kGeneric);
  if (rows < kLanes) {
    const Op& op = pointer.space == ptx::Space::kShared
                       ? d.EmitFast<KeepFirstLanes<uint32_t>>({d.Temporary(32), pointer.base}, rows)
                       : d.Emit(KeepFirstLanes<uint64_t>, {d.Temporary(64), pointer.base}, rows);
    pointer.base = op.slots[0];
  }
  EmitLocate(d, pointer, kTileRowBytes, {mode});
}

template <bool kLoads>
void DecodeTransfer(Decoder& d) {
  const std::string_view number = d.TakeOneOf({"x1", "x2", "x4"});
  d.Require(d.Take("sync") && d.Take("aligned") && d.Take("m8n8") && d.Take("b16"));
  d.Require(!number.empty() && d.operand_count() == 2);
  const uint32_t count = number[1] - '0';
  EmitWaitForWarp(d);
  const std::vector<Slot> slots = kLoads ? Results(d, 0, count) : Sources(d, 1, count);
  EmitLocateRows(d, d.AddressOf(d.operand(kLoads ? 1 : 0), d.TakeSpace()), count * kTileRows,
                 kLoads ? AccessKind::Mode::kRead : AccessKind::Mode::kWrite);
  Op& op = kLoads ? d.EmitFast<LoadTiles>() : d.Emit(StoreTiles);
  std::ranges::copy(slots, op.slots.begin());
  op.size = count;
  op.immediate = d.Take("trans");
}

void DecodeTranspose(Decoder& d) {
  d.Require(d.Take("sync") && d.Take("aligned") && d.Take("m8n8") && d.Take("trans"));
  d.Require(d.Take("b16") && d.operand_count() == 2);
  EmitWaitForWarp(d);
  d.EmitFast<Transpose>({d.Out(0, 32), d.In(1, 32)});
}

constexpr Row kRows[] = {
    {"ldmatrix", DecodeTransfer<true>},
    {"stmatrix", DecodeTransfer<false>},
    {"movmatrix", DecodeTranspose},
};

}  // namespace

std::span<const Row> MatrixMoveInstructions() { return kRows; }

}  // namespace racecheck::execute
