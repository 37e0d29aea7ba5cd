// The ops that show accesses to the monitor, which looks for races.
#pragma once

#include <cstdint>
#include <optional>

#include "ptx/execute/decoder.h"

namespace racecheck::execute {

// For a plain access to Warp::places. A write must have been made.
void WatchPlaces(Warp& warp, const Op* op);

// For EmitLocate.
void EmitBeginStrong(Decoder& d, const Pointer& pointer, uint32_t size, const AccessKind& kind);

// Follows the op that makes an access. `loaded` is the result of a load of one word.
void EmitWatch(Decoder& d, ptx::Space space, uint32_t size, const AccessKind& kind,
               std::optional<Slot> loaded = {});

}  // namespace racecheck::execute
