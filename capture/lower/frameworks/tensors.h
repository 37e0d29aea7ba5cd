// What a kernel with no PTX touches, going by the tensors of the op that launched it.
//
// All that is known of such a kernel is which blocks its arguments point into. A pointer into one
// of the op's tensors stands for that strided view, in the mode that the op's schema gives it:
//
//   torch.mul(x[:32], 2, out=y)     the pointer into x's block reads x[:32], and y's writes y
//   cache[slots] = keys             it writes the rows that `slots` lists, if its values are known
#pragma once

#include <optional>

#include "capture/lower/input/executions.h"
#include "capture/lower/input/operations.h"
#include "capture/lower/memory/memory.h"
#include "ptx/infer/footprint.h"

namespace racecheck::lower {

// Whether `found` is only such bounds.
bool IsBoundedByArguments(const footprint::Footprint& found);

// Replaces those bounds. Without a `run` that has them, indices are known only if the host copied
// them in. If it has touches, those are what the whole op used of its tensors.
void NarrowToTensors(const Operation& operation, const footprint::Launch& launch,
                     const std::optional<Run>& run, const Memory& memory,
                     footprint::Footprint& found);

}  // namespace racecheck::lower
