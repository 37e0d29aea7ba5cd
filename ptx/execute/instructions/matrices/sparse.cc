#include "ptx/execute/instructions/matrices/sparse.h"

#include <cstring>
#include <utility>
#include <vector>

#include "ptx/execute/instructions/matrices/tiles.h"

namespace racecheck::execute {
namespace {

// From the packed tile in slot 2 to the two in slots 0 and 1. Every type keeps two units out of
// four, and a unit has `size` bytes. Each kept unit has an index of two bits in slot 3. Those of a
// row start at bit `immediate` of its four lanes, taken together.
const Op* Expand(Warp& warp, const Op* op) {
  const auto* packed = warp.At<std::byte>(op->slots[2]);
  const auto* metadata = warp.At<uint32_t>(op->slots[3]) + op->immediate / 32;
  std::array<std::array<std::byte, sizeof(Tile)>, 2> dense = {};
  for (size_t row = 0; row < kTileRows; ++row) {
    uint32_t indices = metadata[4 * row] >> op->immediate % 32;
    for (size_t unit = 0; unit < kTileRowBytes / op->size; ++unit, indices >>= 2) {
      const size_t to = (unit / 2 * 4 + indices % 4) * op->size;
      std::memcpy(&dense[to / kTileRowBytes][row * kTileRowBytes + to % kTileRowBytes],
                  &packed[row * kTileRowBytes + unit * op->size], op->size);
    }
  }
  for (size_t i = 0; i < 2; ++i) Commit(warp, op->slots[i], std::bit_cast<Tile>(dense[i]));
  warp.extra_steps += 32;
  return op + 1;
}

}  // namespace

void EmitExpansion(Decoder& d, size_t metadata, Product& product) {
  d.Require(product.a_type.bits != 1);
  const Slot indices = d.In(metadata, 32);
  const int64_t selector = d.Immediate(metadata + 1);
  const uint32_t unit_bytes = product.a_type.bits >= 16 ? 2 : 1;
  const auto count = static_cast<int64_t>(product.a.size());
  const int64_t bits_of_a_row = 32 / unit_bytes;
  d.Require(selector >= 0 && selector < 128 / (count * bits_of_a_row));
  std::vector<Slot> dense = Temporaries(d, 2 * count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i / 2 * 4 + i % 2;
    const int64_t bit = (selector * count + i) * bits_of_a_row;
    d.Emit(Expand, {dense[first], dense[first + 2], product.a[i], indices}, bit).size = unit_bytes;
  }
  product.a = std::move(dense);
}

}  // namespace racecheck::execute
