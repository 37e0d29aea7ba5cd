// A launch's accesses as offsets from its pointers, so that they serve any launch that differs only
// in where those point.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "geometry/region.h"
#include "ptx/infer/algebra/expr.h"
#include "ptx/infer/evaluate/evaluate.h"
#include "ptx/infer/footprint.h"
#include "ptx/infer/library.h"

namespace racecheck::footprint {

struct Outline {
  struct Group {
    std::optional<size_t> pointer;  // Into `pointers`. Without one, the regions are at addresses.
    Access kind;                    // All but its bytes and origin.
    std::vector<geometry::Region> regions;
  };

  std::vector<Pointer> pointers;
  std::vector<Group> groups;
  std::vector<uint64_t> table_entries;
  bool missed_table_entry = false;
  bool waits = false;
  bool triggers_before_wait = false;
  bool read_memory = false;  // So it holds for one launch only.
  std::string opaque;
  uint64_t steps = 0;
};

// The launch has at least one thread, and an argument of the right size for each parameter.
Outline Sketch(Library& library, Library::Code kernel, const Launch& launch,
               const PointerWords& pointers, const Memory& memory);

// Whether the outline also holds for a launch that differs from its own only in its pointers.
bool Serves(const Outline& outline, const Launch& launch, const Memory& memory);

// Puts it at the launch's addresses, and keeps each bound inside its allocation.
Footprint Locate(const Outline& outline, const Launch& launch, const Memory& memory);

}  // namespace racecheck::footprint
