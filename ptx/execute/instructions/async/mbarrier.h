// What copies need of mbarriers.
#pragma once

#include <cstdint>

#include "ptx/execute/instructions/places.h"

namespace racecheck::execute {

// A lane's address in its cluster's shared memory. A generic one that lies elsewhere ends the
// launch.
uint32_t SharedAddressOf(const Access& access, const Pointer& pointer);

std::byte* PlaceOfMbarrier(const Access& access, uint32_t address);

// Tells the mbarrier at that address that `bytes` of a copy have arrived.
void CompleteBytes(const Access& access, uint32_t mbarrier, uint32_t bytes);

// cp.async.mbarrier.arrive.
void DecodeArrivalOfCopies(Decoder& d);

}  // namespace racecheck::execute
