#include "tests/footprint/coverage/precision.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include "absl/strings/str_format.h"
#include "tests/footprint/reference/reference.h"

namespace racecheck::footprint {
namespace {

constexpr uint64_t kTagUnit = uint64_t{1} << 48;
// Memory that no host copy explains may hold indices, so its numbers must be small enough for any.
constexpr reference::Options kOptions = {.data_below = 1, .max_steps = 3'000'000'000};

class UntaggingMemory : public Memory {
 public:
  explicit UntaggingMemory(const Memory& memory) : memory_(memory) {}

  bool Read(uint64_t address, std::span<char> bytes) const override {
    return memory_.Read(address % kTagUnit, bytes);
  }
  std::optional<Allocation> Variable(std::string_view name) const override {
    return memory_.Variable(name);
  }
  std::optional<TensorMap> FindTensorMap(std::string_view descriptor) const override {
    return memory_.FindTensorMap(descriptor);
  }

 private:
  const Memory& memory_;
};

// Tags each pointer, and the accesses that it leads to.
std::vector<std::string> Tag(const Launch& launch, const Memory& memory, Footprint& footprint) {
  std::vector<std::string> arguments(launch.arguments.begin(), launch.arguments.end());
  uint64_t tag = 0;
  for (uint32_t i = 0; i < arguments.size(); ++i) {
    for (uint32_t at = 0; at + sizeof(uint64_t) <= arguments[i].size(); at += sizeof(uint64_t)) {
      uint64_t pointer = 0;
      std::memcpy(&pointer, &arguments[i][at], sizeof pointer);
      const std::optional<Allocation> allocation = memory.AllocationAt(pointer);
      if (!allocation) continue;
      tag += kTagUnit;
      pointer += tag;
      std::memcpy(&arguments[i][at], &pointer, sizeof pointer);
      for (Access& access : footprint.accesses) {
        if (access.argument == i && access.argument_offset == at) access.region.start += tag;
      }
    }
  }
  return arguments;
}

uint64_t BytesListed(const Access& access) {
  uint64_t bytes = access.region.run_bytes;
  for (const geometry::Axis& axis : access.region.axes) bytes *= axis.count;
  return bytes;
}

const reference::ByteSet& BytesOf(const reference::Touched& touched, Mode mode) {
  if (mode == Mode::kRead) return touched.all[reference::kRead];
  return touched.all[mode == Mode::kAtomic ? reference::kAtomic : reference::kWrite];
}

bool IsClose(const Access& access, const reference::ByteSet& touched) {
  uint64_t hit = 0;
  reference::ForEachRun(access,
                        [&](uint64_t at, uint64_t size) { hit += touched.Count(at, size); });
  return BytesListed(access) <= 2 * hit;
}

bool AreClose(const std::vector<Access>& accesses, uint64_t touched_bytes) {
  reference::ByteSet listed;
  for (const Access& access : accesses) {
    if (access.region.run_bytes > 2 * touched_bytes) return false;
    reference::ForEachRun(access, [&](uint64_t at, uint64_t size) { listed.Add(at, size); });
  }
  return listed.Count() <= 2 * touched_bytes;
}

}  // namespace

void Precision::operator+=(const Precision& other) {
  accesses += other.accesses;
  exact_accesses += other.exact_accesses;
  close_accesses += other.close_accesses;
  pointers += other.pointers;
  close_pointers += other.close_pointers;
  unjudged += other.unjudged;
  unsound += other.unsound;
}

Precision MeasurePrecision(std::span<const ptx::Module> units, Launch launch, const Memory& memory,
                           Footprint footprint) {
  const std::vector<std::string> arguments = Tag(launch, memory, footprint);
  launch.arguments = {arguments.begin(), arguments.end()};
  auto touched = reference::RunEveryThread(units, launch, UntaggingMemory(memory), kOptions);
  Precision precision;
  if (!touched.ok()) {
    precision.unjudged = 1;
    precision.remarks = "  not interpreted: " + touched.status().ToString() + "\n";
    touched.emplace();
  } else if (const std::string fault = Disagreement(footprint, *touched); !fault.empty()) {
    precision.unsound = 1;
    precision.remarks = "  UNSOUND: " + fault + "\n" + reference::Show(footprint);
  }

  std::map<std::pair<uint64_t, Mode>, std::vector<Access>> by_pointer;
  for (const Access& access : footprint.accesses) {
    ++precision.accesses;
    if (access.exact()) ++precision.exact_accesses;
    if (access.exact() || IsClose(access, BytesOf(*touched, access.mode)))
      ++precision.close_accesses;
    by_pointer[{access.address() / kTagUnit * kTagUnit, access.mode}].push_back(access);
  }
  for (const auto& [pointer, accesses] : by_pointer) {
    const uint64_t bytes = BytesOf(*touched, pointer.second).Count(pointer.first, kTagUnit);
    ++precision.pointers;
    if (std::ranges::all_of(accesses, &Access::exact) || AreClose(accesses, bytes)) {
      ++precision.close_pointers;
    } else {
      absl::StrAppendFormat(&precision.remarks, "  arg%d touches %d bytes of:\n%s",
                            accesses[0].argument.value_or(0), bytes,
                            reference::Show({.accesses = accesses}));
    }
  }
  return precision;
}

}  // namespace racecheck::footprint
