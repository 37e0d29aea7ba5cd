// Evaluates a formula, to the same bits on any host.
#pragma once

#include <cstdint>
#include <functional>

#include "capture/api/blas/formula.h"

namespace racecheck::virtual_gpu {

// What it would cost, in the steps of computing.h. A double, since sizes can be absurd.
double StepsOf(const api::Formula& formula);

// It checks no address. Factors must have their bits, tables must be aligned, and the matrices that
// are left out must be empty. `note_progress` is called every few milliseconds.
void Evaluate(const api::Formula& formula, const std::function<void()>& note_progress);

}  // namespace racecheck::virtual_gpu
