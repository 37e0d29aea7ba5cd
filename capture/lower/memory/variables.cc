#include "capture/lower/memory/variables.h"

#include "capture/log/records.h"
#include "common/cpp_name.h"

namespace racecheck::lower {

void Variables::Add(const log::Record& record, uint32_t device) {
  const auto variable = record.As<log::Variable>();
  const Id id(variable.module, record.tail);
  if (variable.address == 0) {
    constants_.insert(id);
    return;
  }
  const Range range = Range::Sized(variable.address, variable.size);
  placed_[id][variable.managed ? kEveryDevice : record.header.device] = range;
  const Allocation* allocation = space_.At(range.begin);
  if (allocation == nullptr || allocation->origin != Allocation::Origin::kVariable) {
    const Allocation fresh = {
        .range = range,
        .memory = variable.managed ? log::Memory::kManaged : log::Memory::kDevice,
        .origin = Allocation::Origin::kVariable,
        .device = variable.managed ? std::nullopt : std::optional(device)};
    allocation = space_.Add(fresh, {.given = CppName(record.tail).instance}).get();
  }
  for (const auto& [user, buffer] : unplaced_[id]) {
    if (!variable.managed && user != record.header.device) continue;
    BufferInfo& alias = out_.declarations().Revise(buffer);
    alias.place = space_.MakeShared(*allocation);
    alias.size = allocation->range.size();
  }
}

std::optional<Range> Variables::Find(const Id& id, uint32_t device) const {
  const auto copies = placed_.find(id);
  if (copies == placed_.end()) return std::nullopt;
  auto copy = copies->second.find(device);
  if (copy == copies->second.end()) copy = copies->second.find(kEveryDevice);
  return copy == copies->second.end() ? std::nullopt : std::optional(copy->second);
}

// Its size is not known, so nothing is out of bounds.
BufferId Variables::UnplacedBuffer(const Id& id, uint32_t device) {
  BufferId& buffer = unplaced_[id][device];
  if (buffer == BufferId{}) {
    buffer = out_.AddBuffer({{.given = CppName(id.second).instance}, INT64_MAX});
  }
  return buffer;
}

}  // namespace racecheck::lower
