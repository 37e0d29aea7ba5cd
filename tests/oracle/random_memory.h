// Random buffers and accesses, small and regular enough that they often meet, nest or just miss.
#pragma once

#include "tests/oracle/generate.h"
#include "tests/oracle/random.h"
#include "tests/oracle/traits.h"
#include "trace/trace.pb.h"

namespace racecheck::oracle {

// Leaves the id, device and layer to the caller.
void DrawBuffer(const Traits& traits, Random& random, v1::Buffer& buffer);

void DrawAccess(const Traits& traits, const v1::Buffer& buffer, Random& random, v1::Access& access);

// Removes the accesses that give findings, sparing each with the given chance.
void RemoveCulprits(Sample& sample, int spare_percent, Random& random);

}  // namespace racecheck::oracle
