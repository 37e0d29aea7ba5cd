// mma.m8n8k4 of f16, which is four products. Each has a quad of lanes in both halves of the warp.
#pragma once

#include "ptx/execute/decoder.h"
#include "ptx/execute/instructions/matrices/product.h"

namespace racecheck::execute {

// On the instruction's four operands. It sums as EmitProduct does.
void EmitProductsOfQuadPairs(Decoder& d, bool a_is_by_rows, bool b_is_by_rows, Accumulator d_type,
                             Accumulator c_type);

}  // namespace racecheck::execute
