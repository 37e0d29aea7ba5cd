// A sparse A leaves out half of each row. Its metadata says where the rest belongs.
#pragma once

#include <cstddef>

#include "ptx/execute/decoder.h"
#include "ptx/execute/instructions/matrices/product.h"

namespace racecheck::execute {

// Replaces Product::a by a dense matrix, with twice the tiles. `metadata` is the index of that
// operand, and the selector follows it. The gaps become zeros that are multiplied like any value,
// so an infinity or NaN in B shows even in rows that leave it out.
void EmitExpansion(Decoder& d, size_t metadata, Product& product);

}  // namespace racecheck::execute
