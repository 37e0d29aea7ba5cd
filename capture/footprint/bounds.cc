#include "capture/footprint/bounds.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

namespace racecheck::footprint {

std::vector<Access> ScanArguments(const Launch& launch, const Memory& memory, Doubt doubt,
                                  const std::vector<Mode>& modes) {
  std::vector<Access> accesses;
  for (uint32_t ordinal = 0; ordinal < launch.arguments.size(); ++ordinal) {
    const Mode mode = ordinal < modes.size() ? modes[ordinal] : Mode::kReadWrite;
    const std::string_view bytes = launch.arguments[ordinal];
    for (uint32_t offset = 0; offset + sizeof(uint64_t) <= bytes.size();
         offset += sizeof(uint64_t)) {
      uint64_t pointer = 0;
      std::memcpy(&pointer, bytes.data() + offset, sizeof(pointer));
      if (offset + kTensorMapBytes <= bytes.size()) {
        const auto map = memory.FindTensorMap(bytes.substr(offset, kTensorMapBytes));
        if (map) pointer = map->address;
      }
      const std::optional<Allocation> allocation = memory.AllocationAt(pointer);
      if (!allocation) continue;
      accesses.push_back({.mode = mode,
                          .region = allocation->region(),
                          .doubt = doubt,
                          .argument = ordinal,
                          .argument_offset = offset});
    }
  }
  return accesses;
}

void AddVariables(const std::vector<image::Variable>& variables, const Memory& memory, Doubt doubt,
                  Footprint& footprint) {
  for (const image::Variable& variable : variables) {
    const std::optional<Allocation> place = memory.Variable(variable.name);
    const Allocation whole = place.value_or(Allocation{0, variable.size});
    if (whole.size == 0) continue;
    const bool read_only = variable.read_only || memory.IsConstant(variable.name);
    std::vector<Access>& accesses = place ? footprint.accesses : footprint.unplaced;
    accesses.push_back({.mode = read_only ? Mode::kRead : Mode::kReadWrite,
                        .region = whole.region(),
                        .doubt = doubt,
                        .variable = variable.name});
  }
}

void AddPointees(const Memory& memory, std::vector<Access>& accesses) {
  std::set<uint64_t> written;
  for (const Access& access : accesses) {
    if (access.mode == Mode::kReadWrite) written.insert(access.address());
  }
  for (size_t i = 0; i < accesses.size(); ++i) {
    const Allocation holder = {accesses[i].address(),
                               static_cast<uint64_t>(accesses[i].region.run_bytes)};
    for (const Allocation& target : memory.PointedToFrom(holder)) {
      if (!written.insert(target.address).second) continue;
      Access access = accesses[i];
      access.mode = Mode::kReadWrite;
      access.region = target.region();
      accesses.push_back(std::move(access));
    }
  }
}

void BoundByArguments(const Launch& launch, const Memory& memory, Footprint& observed) {
  if (observed.opaque != kUntracedPointer) return;
  std::vector<Access> bounds = ScanArguments(launch, memory, Doubt::kTooComplex);
  const auto is_bounded = [&](const Access& access) {
    return std::ranges::any_of(bounds, [&](const Access& bound) {
      return bound.region.start <= access.region.start && access.region.end() <= bound.region.end();
    });
  };
  if (bounds.empty() || !std::ranges::all_of(observed.accesses, is_bounded)) return;
  AddPointees(memory, bounds);
  observed.accesses.insert(observed.accesses.end(), bounds.begin(), bounds.end());
  observed.opaque.clear();
}

void PlaceAroundWait(const image::DependencyWait& wait, Footprint& footprint) {
  footprint.waits = wait.waits;
  footprint.triggers_before_wait = wait.triggers_before;
  footprint.hoisting = Doubt::kWaitWithoutPtx;
  Hoisted hoisted = Hoisted::kNothing;
  if (wait.loads_before) hoisted = Hoisted::kReads;
  if (wait.stores_before) hoisted = Hoisted::kAll;
  for (std::vector<Access>* accesses : {&footprint.accesses, &footprint.unplaced}) {
    for (Access& access : *accesses) {
      access.before_wait = !wait.waits;
      access.hoisted = hoisted;
    }
  }
}

}  // namespace racecheck::footprint
