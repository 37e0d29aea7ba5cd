// The footprint of a launch that a virtual device has run.
//
// It is the bytes that were observed. Inference adds what one run cannot show: where atomics might
// have sent it, what it may do before its dependency wait, and whether flags that the device
// has not followed may order it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "capture/footprint/collisions.h"
#include "capture/lower/input/executions.h"
#include "capture/lower/memory/address_space.h"
#include "ptx/infer/footprint.h"

namespace racecheck::lower {

struct Circumstances {
  bool starts_early = false;
  bool device_runs_this_ptx = true;  // Or else machine code that was built from other PTX.
  bool checks_initialization = false;
  bool has_phases = false;
};

struct PhasedFootprint : footprint::Footprint {
  // Where each phase's accesses end. The rest are the whole launch's.
  std::vector<size_t> phase_ends;
  std::optional<footprint::Collision> collision;  // Of a launch that has not been run.
};

// Appends its bytes. If the device `follows_flags`, a touch that sets a flag is in no doubt.
void AddTouch(const log::Touch& touch, bool follows_flags, const AddressSpace& space,
              footprint::Footprint& found);

// It calls `infer` at most once, and for most launches not at all.
PhasedFootprint ObservedFootprint(const Run& run, const Circumstances& circumstances,
                                  const AddressSpace& space,
                                  const std::function<footprint::Footprint()>& infer);

// Whether one run of bytes leads from a block that the arguments point into, straight into a cached
// block that they do not. That is an overrun, unless the kernel found the second through a table.
bool MayOverrunIntoNeighbour(const Run& run, const footprint::Launch& launch,
                             const footprint::Memory& memory, const AddressSpace& space);

}  // namespace racecheck::lower
