// Logs when the program frees pageable memory that a copy has used.
//
// A copy that reads late can come after the free. And an address that is given out again is a new
// block, whose copies do not race with the old one's. Only the addresses where copies start are
// kept, so a `free` of any other block costs a look at a bit or two.
#pragma once

#include "capture/host/address_range.h"
#include "capture/log/records.h"

namespace racecheck::probe {

// The lock is held.
void FollowPageable(const log::Copy& copy);

// Before the bytes can be given out again.
void LogFree(AddressRange bytes);

}  // namespace racecheck::probe
