// Matrices in a warp's registers are made of tiles.
//
// A register of 32 bits is a tile of 8 rows of 16 bytes, in which each lane holds a quarter of a
// row. Its lanes lie in order, so in the host's memory the rows simply follow each other.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

using Tile = std::array<uint32_t, kLanes>;
inline constexpr uint32_t kTileRows = 8;
inline constexpr uint32_t kTileRowBytes = 16;
inline constexpr uint32_t kTileRowBits = 8 * kTileRowBytes;

inline Tile TileAt(const Warp& warp, Slot slot) {
  Tile tile;
  std::memcpy(&tile, warp.At<uint32_t>(slot), sizeof tile);
  return tile;
}

// The slots of an operand that is a vector of `count` registers.
inline std::vector<Slot> Sources(Decoder& d, size_t index, size_t count, uint32_t bits = 32) {
  std::vector<Slot> slots;
  for (const ptx::Operand* each : d.Elements(index, count)) slots.push_back(d.In(*each, bits));
  return slots;
}
inline std::vector<Slot> Results(Decoder& d, size_t index, size_t count, uint32_t bits = 32) {
  std::vector<Slot> slots;
  for (const ptx::Operand* each : d.Elements(index, count)) slots.push_back(d.Out(*each, bits));
  return slots;
}

inline std::vector<Slot> Temporaries(Decoder& d, size_t count, uint32_t bits = 32) {
  std::vector<Slot> slots(count);
  for (Slot& slot : slots) slot = d.Temporary(bits);
  return slots;
}

// A modifier such as m16n8k16. It refuses if there is none.
inline ptx::MatrixShape TakeShape(Decoder& d) {
  const ptx::MatrixShape shape = d.instruction().shape;
  std::string name;
  for (const auto& [letter, side] : {std::pair('m', shape.m), {'n', shape.n}, {'k', shape.k}}) {
    name.append(1, letter).append(std::to_string(side));
  }
  d.Require(shape.m != 0 && d.Take(name));
  return shape;
}

}  // namespace racecheck::execute
