// The bytes that items of an MPI datatype cover, as strided pieces.
//
// A type is taken apart by asking the library how it was made. One that would need too many pieces,
// or that cannot be taken apart, becomes one approximate piece from its first byte to its last.
#pragma once

#include <cstdint>
#include <vector>

#include "capture/api/mpi/library.h"
#include "capture/log/mpi_records.h"

namespace racecheck::mpi {

// Addresses are offsets from the buffer, and may wrap below it.
using Layout = std::vector<log::MpiPiece>;

// `count` items, of which the first lies `displacement` bytes into the buffer.
Layout Items(const Library& library, Word type, std::int64_t count, std::int64_t displacement = 0);

Layout Bytes(std::int64_t displacement, std::int64_t size);

// From one item to the next.
std::int64_t ExtentOf(const Library& library, Word type);

struct Bounds {
  std::int64_t size() const { return end - begin; }

  std::int64_t begin = 0;
  std::int64_t end = 0;
};

// From the first byte to just past the last.
Bounds BoundsOf(const Layout& layout);

// Copies the bytes of a piece from one buffer to the same places in another.
void Copy(const log::MpiPiece& piece, Word from, Word to);

}  // namespace racecheck::mpi
