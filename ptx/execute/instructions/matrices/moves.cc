#include "ptx/execute/instructions/matrices/moves.h"

#include <cstring>

#include "common/dcheck.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/matrices/tiles.h"
#include "ptx/execute/instructions/places.h"
#include "ptx/execute/instructions/watching.h"

namespace racecheck::execute {
namespace {

// A tile as 8 by 8 elements of 16 bits.
using TileRow [[gnu::vector_size(kTileRowBytes)]] = uint16_t;
struct Rows {
  TileRow at[kTileRows];
};

// Three perfect shuffles exchange the bits of an element's row with those of its column.
Rows Transposed(Rows rows) {
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const Rows old = rows;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; ++i) {
      rows.at[2 * i] = __builtin_shufflevector(old.at[i], old.at[i + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      rows.at[2 * i + 1] =
          __builtin_shufflevector(old.at[i], old.at[i + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  return rows;
}

Tile Transposed(const Tile& tile) {
  return std::bit_cast<Tile>(Transposed(std::bit_cast<Rows>(tile)));
}

// In these two, `size` counts the tiles, and an `immediate` of 1 transposes them. Each lane has
// located one row.
const Op* LoadTiles(Warp& warp, const Op* op) {
  for (uint32_t i = 0; i < op->size; ++i) {
    Rows rows;
#pragma GCC unroll 8
    for (uint32_t row = 0; row < kTileRows; ++row) {
      std::memcpy(&rows.at[row], warp.places.Of(i * kTileRows + row, kTileRowBytes), kTileRowBytes);
    }
    if (op->immediate != 0) rows = Transposed(rows);
    // Row by row, since the host stalls if it reads several that it has just written apart. A warp
    // that gets here has no lanes but the active ones, so no others can be harmed.
    auto* const lanes = warp.At<std::byte>(op->slots[i]);
#pragma GCC unroll 8
    for (size_t row = 0; row < kTileRows; ++row) {
      std::memcpy(lanes + row * kTileRowBytes, &rows.at[row], kTileRowBytes);
    }
    ++warp.extra_steps;
  }
  return op + 1;
}

const Op* StoreTiles(Warp& warp, const Op* op) {
  for (uint32_t i = 0; i < op->size; ++i) {
    Tile tile = TileAt(warp, op->slots[i]);
    if (op->immediate != 0) tile = Transposed(tile);
    ++warp.extra_steps;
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

using Bytes = std::array<uint8_t, sizeof(Tile)>;

// Each row starts with 16 packed elements of `immediate` bits, and they get a byte each.
const Op* SpreadIntoBytes(Warp& warp, const Op* op) {
  const auto packed = std::bit_cast<Bytes>(TileAt(warp, op->slots[0]));
  Bytes spread;
  for (size_t i = 0; i < spread.size(); ++i) {
    const size_t bit = i / kTileRowBytes * kTileRowBits + i % kTileRowBytes * op->immediate;
    const uint32_t window = packed[bit / 8] | packed[bit / 8 + 1] << 8;
    spread[i] = window >> bit % 8 & ((1U << op->immediate) - 1);
  }
  Commit(warp, op->slots[0], std::bit_cast<Tile>(spread));
  warp.extra_steps += 16;
  return op + 1;
}

// The two tiles are 16 by 16 bytes.
const Op* TransposeBytes(Warp& warp, const Op* op) {
  const std::array<Bytes, 2> from = {std::bit_cast<Bytes>(TileAt(warp, op->slots[0])),
                                     std::bit_cast<Bytes>(TileAt(warp, op->slots[1]))};
  for (size_t half = 0; half < 2; ++half) {
    Bytes to;
    for (size_t i = 0; i < to.size(); ++i) to[i] = from[i / 8 % 2][i % 8 * 16 + 8 * half + i / 16];
    Commit(warp, op->slots[half], std::bit_cast<Tile>(to));
  }
  warp.extra_steps += 16;
  return op + 1;
}

// From 16 by 8 bytes, laid out as the sums of mma.m16n8 are, to a tile of its columns.
const Op* TransposeStripOfBytes(Warp& warp, const Op* op) {
  const auto from = std::bit_cast<Bytes>(TileAt(warp, op->slots[1]));
  Bytes to;
  for (size_t i = 0; i < from.size(); ++i) {
    const size_t row = i / 16 + i / 2 % 2 * 8;
    const size_t column = i / 4 % 4 * 2 + i % 2;
    to[column * kTileRowBytes + row] = from[i];
  }
  Commit(warp, op->slots[0], std::bit_cast<Tile>(to));
  warp.extra_steps += 16;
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

void EmitTransfer(Decoder& d, AccessKind::Mode mode, const Pointer& pointer,
                  std::span<const Slot> tiles, bool transposes) {
  DCHECK(tiles.size() <= kTilesOfAMove);
  EmitLocateRows(d, pointer, tiles.size() * kTileRows, mode);
  Op& op = mode == AccessKind::Mode::kRead ? d.EmitFast<LoadTiles>() : d.Emit(StoreTiles);
  std::ranges::copy(tiles, op.slots.begin());
  op.size = tiles.size();
  op.immediate = transposes;
  EmitWatch(d, pointer.space, kTileRowBytes, {mode});
}

// Takes what both directions have in common, and returns the number of matrices.
uint32_t BeginTransfer(Decoder& d) {
  const std::string_view number = d.TakeOneOf({"x1", "x2", "x4"});
  d.Require(d.Take("sync") && d.Take("aligned") && !number.empty() && d.operand_count() == 2);
  EmitWaitForWarp(d);
  return number[1] - '0';
}

void DecodeLoad(Decoder& d) {
  const uint32_t count = BeginTransfer(d);
  const Pointer pointer = d.AddressOf(d.operand(1), d.TakeSpace());
  const std::string_view shape = d.TakeOneOf({"m8n8", "m8n16", "m16n16"});
  if (shape == "m8n8") {
    d.Require(d.Take("b16"));
    return EmitLoadTiles(d, pointer, Results(d, 0, count), d.Take("trans"));
  }
  const bool is_square = shape == "m16n16";
  const std::string_view packing = d.TakeOneOf({"b4x16_p64", "b6x16_p32"});
  d.Require(is_square ? d.Take("trans") && count <= 2 : !shape.empty() && !packing.empty());
  d.Require(d.Take(packing.empty() ? "b8" : "b8x16"));
  const std::vector<Slot> tiles = Results(d, 0, is_square ? 2 * count : count);
  EmitLoadTiles(d, pointer, tiles, /*transposes=*/false);
  for (size_t i = 0; i < tiles.size(); ++i) {
    if (!packing.empty()) d.Emit(SpreadIntoBytes, {tiles[i]}, packing[1] - '0');
    if (is_square && i % 2 == 1) d.Emit(TransposeBytes, {tiles[i - 1], tiles[i]});
  }
}

void DecodeStore(Decoder& d) {
  std::vector<Slot> tiles = Sources(d, 1, BeginTransfer(d));
  const bool has_bytes = d.Take("m16n8");
  d.Require(has_bytes ? d.Take("b8") && d.Take("trans") : d.Take("m8n8") && d.Take("b16"));
  for (Slot& tile : tiles) {
    if (has_bytes) tile = d.Emit(TransposeStripOfBytes, {d.Temporary(32), tile}).slots[0];
  }
  const Pointer pointer = d.AddressOf(d.operand(0), d.TakeSpace());
  EmitTransfer(d, AccessKind::Mode::kWrite, pointer, tiles, !has_bytes && d.Take("trans"));
}

void DecodeTranspose(Decoder& d) {
  d.Require(d.Take("sync") && d.Take("aligned") && d.Take("m8n8") && d.Take("trans"));
  d.Require(d.Take("b16") && d.operand_count() == 2);
  EmitWaitForWarp(d);
  d.EmitFast<Transpose>({d.Out(0, 32), d.In(1, 32)});
}

constexpr Row kRows[] = {
    {"ldmatrix", DecodeLoad},
    {"stmatrix", DecodeStore},
    {"movmatrix", DecodeTranspose},
};

}  // namespace

void EmitLoadTiles(Decoder& d, const Pointer& pointer, std::span<const Slot> tiles,
                   bool transposes) {
  EmitTransfer(d, AccessKind::Mode::kRead, pointer, tiles, transposes);
}

std::span<const Row> MatrixMoveInstructions() { return kRows; }

}  // namespace racecheck::execute
