// Products of f64, which sum from C with one fused multiply-add for each k in rising order.
#pragma once

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

// On the instruction's four operands, which are laid out as for `mma`.
void EmitProductOfDoubles(Decoder& d, ptx::MatrixShape shape);

}  // namespace racecheck::execute
