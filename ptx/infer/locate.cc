// From regions beside pointers to accesses at addresses.
#include <cstring>
#include <iterator>

#include "geometry/coalesce.h"
#include "geometry/overlap.h"
#include "ptx/infer/algebra/solver.h"
#include "ptx/infer/outline.h"

namespace racecheck::footprint {
namespace {

// A bound that is wider than this, with no allocation to keep it in, says nothing.
constexpr Int kMaxLooseBytes = Pow2(40);

// Nothing for a variable that has no known place.
std::optional<uint64_t> AddressOf(const Pointer& pointer, const Launch& launch,
                                  const Memory& memory) {
  if (pointer.indirect || pointer.space != Pointer::Space::kGlobal) return pointer.address;
  if (!pointer.argument) {
    const std::optional<Allocation> place = memory.Variable(pointer.variable);
    return place ? std::optional(place->address) : std::nullopt;
  }
  uint64_t address = 0;
  std::memcpy(&address, launch.arguments[*pointer.argument].data() + pointer.argument_offset,
              sizeof(address));
  return address;
}

Range BytesOf(const Allocation& allocation) {
  return {allocation.address, Int{allocation.address} + allocation.size - 1};
}

// Where a bound from this pointer is taken to stay.
std::optional<Range> WindowOf(const Pointer& pointer, std::optional<uint64_t> address,
                              const Memory& memory) {
  if (!address) return pointer.size == 0 ? std::nullopt : std::optional(Range{0, pointer.size - 1});
  std::optional<Allocation> allocation = memory.AllocationAt(*address);
  if (!allocation && !pointer.indirect && !pointer.argument)
    allocation = memory.Variable(pointer.variable);
  if (!allocation) allocation = memory.AllocationAt(*address - 1);
  return allocation ? std::optional(BytesOf(*allocation)) : std::nullopt;
}

// The bytes that a region comes to. False if it could be anywhere.
bool Confine(Region region, bool exact, std::optional<Range> window, std::vector<Region>& regions) {
  if (!exact && window) {
    std::ranges::move(ClipBound(region, *window), std::back_inserter(regions));
    return true;
  }
  if (ExtentOf(region).count() > (exact ? Pow2(62) : kMaxLooseBytes)) return false;
  // No thread goes through a null pointer, or the launch would fail.
  if (exact || region.start >= kLowestAddress) regions.push_back(std::move(region));
  return true;
}

// An offset may be the distance to another pointer. If a region leaves its own allocation,
// this adds its bytes in those of the pointers whose addresses were used in calculations.
void AddStrays(const Region& region, Range own, const Outline& outline, const Launch& launch,
               const Memory& memory, std::vector<Region>& regions) {
  if (ExtentOf(region).Within(own)) return;
  for (const Pointer& pointer : outline.pointers) {
    if (pointer.examined != UINT64_MAX || pointer.space != Pointer::Space::kGlobal) continue;
    const std::optional<uint64_t> address = AddressOf(pointer, launch, memory);
    const std::optional<Range> window = address ? WindowOf(pointer, address, memory) : std::nullopt;
    if (window) std::ranges::move(ClipBound(region, *window), std::back_inserter(regions));
  }
}

bool WritesTo(const Footprint& footprint, const std::vector<uint64_t>& addresses) {
  for (const Access& access : footprint.accesses) {
    if (access.mode == Mode::kRead) continue;
    for (const uint64_t address : addresses) {
      const geometry::ByteSearch search = FindSharedByte(access.region, {address, 8, {}});
      if (search.outcome != geometry::ByteSearch::Outcome::kNone) return true;
    }
  }
  return false;
}

}  // namespace

bool Serves(const Outline& outline, const Launch& launch, const Memory& memory) {
  return std::ranges::all_of(outline.pointers, [&](const Pointer& pointer) {
    if (pointer.examined == 0) return true;
    const uint64_t address = AddressOf(pointer, launch, memory).value_or(pointer.address);
    return ((address ^ pointer.address) & pointer.examined) == 0;
  });
}

Footprint Locate(const Outline& outline, const Launch& launch, const Memory& memory) {
  Footprint footprint = {.waits = outline.waits,
                         .triggers_before_wait = outline.triggers_before_wait,
                         .opaque = outline.opaque};
  const auto give_up = [&](const char* reason) {
    if (footprint.opaque.empty() || footprint.opaque == kUntracedPointer) footprint.opaque = reason;
  };
  for (const Outline::Group& group : outline.groups) {
    Access access = group.kind;
    std::optional<uint64_t> base = 0;
    std::optional<Range> window;
    if (group.pointer) {
      const Pointer& pointer = outline.pointers[*group.pointer];
      access.argument = pointer.argument;
      access.argument_offset = pointer.argument_offset;
      access.variable = pointer.variable;
      base = AddressOf(pointer, launch, memory);
      if (!access.exact()) window = WindowOf(pointer, base, memory);
    }
    std::vector<Region> regions;
    for (Region region : group.regions) {
      region.start += base.value_or(0);
      if (window && base) AddStrays(region, *window, outline, launch, memory, regions);
      if (Confine(std::move(region), access.exact(), window, regions)) continue;
      give_up(outline.missed_table_entry
                  ? "it takes a pointer from a table that the host did not fill"
                  : kUntracedPointer);
    }
    if (!access.exact()) regions = geometry::CoalesceFully(std::move(regions));
    for (Region& region : regions) {
      region.start = static_cast<uint64_t>(region.start);
      (base ? footprint.accesses : footprint.unplaced).emplace_back(access).region =
          std::move(region);
    }
  }
  if (WritesTo(footprint, outline.table_entries))
    give_up("it may write to a table that it takes pointers from");
  return footprint;
}

}  // namespace racecheck::footprint
