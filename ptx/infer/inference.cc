#include "ptx/infer/inference.h"

#include <algorithm>
#include <utility>

#include "common/dcheck.h"
#include "common/status.h"

namespace racecheck::footprint {
namespace {

constexpr size_t kMaxOutlinesPerKey = 32;
// A server adds outlines for as long as its sequences grow, and seldom needs the old ones again.
constexpr size_t kMaxCachedRegions = 1 << 16;

template <typename T>
void Append(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// All that an outline depends on, but for its pointers. Bytes that no address or branch reads are
// left out: a learning rate, or the padding of a struct.
std::string KeyOf(const Program& kernel, const Launch& launch, const Memory& memory,
                  PointerWords& pointers) {
  std::string key;
  Append(key, reinterpret_cast<uintptr_t>(&kernel));
  Append(key, launch.grid);
  Append(key, launch.block);
  Append(key, launch.dynamic_shared_bytes);
  Append(key, launch.part.value_or(Launch::Part{.axis = UINT32_MAX}));
  for (size_t ordinal = 0; ordinal < kernel.parameter_bytes.size(); ++ordinal) {
    const std::vector<bool>& matters = kernel.parameter_bytes[ordinal];
    std::vector<bool>& words = pointers.emplace_back();
    for (size_t offset = 0; offset < matters.size(); offset += sizeof(uint64_t)) {
      uint64_t word = 0;
      size_t used = 0;
      for (size_t i = 0; i < sizeof(word) && offset + i < matters.size(); ++i) {
        if (!matters[offset + i]) continue;
        word |= uint64_t{static_cast<uint8_t>(launch.arguments[ordinal][offset + i])} << 8 * i;
        ++used;
      }
      const bool is_pointer = used == sizeof(word) && word >= kLowestAddress &&
                              (memory.AllocationAt(word) || memory.AllocationAt(word - 1));
      words.push_back(is_pointer);
      key.push_back(is_pointer ? 'p' : 'v');
      if (!is_pointer && used != 0) Append(key, word);
    }
  }
  return key;
}

absl::Status CheckArguments(const Program& kernel, const Launch& launch) {
  if (!kernel.function.is_kernel) return InvalidInput("it is not a kernel");
  if (launch.part && kernel.function.required_cluster != std::array<uint32_t, 3>{1, 1, 1}) {
    return InvalidInput("its blocks form clusters, so they cannot be taken apart");
  }
  if (launch.arguments.size() != kernel.parameter_bytes.size()) {
    return InvalidInput("it takes ", kernel.parameter_bytes.size(), " arguments, and ",
                        launch.arguments.size(), " were recorded");
  }
  for (size_t ordinal = 0; ordinal < launch.arguments.size(); ++ordinal) {
    if (launch.arguments[ordinal].size() < kernel.parameter_bytes[ordinal].size()) {
      return InvalidInput("its argument ", ordinal, " was not recorded in full");
    }
  }
  return absl::OkStatus();
}

// The launch as the kernel's threads see it.
Launch WithDeclaredSizes(const ptx::Function& kernel, Launch launch) {
  launch.block = kernel.required_block.value_or(launch.block);
  if (!kernel.blocks_are_clusters) return launch;
  for (size_t axis = 0; axis < launch.grid.size(); ++axis) {
    const uint64_t blocks = uint64_t{launch.grid[axis]} * kernel.required_cluster[axis];
    launch.grid[axis] = std::min<uint64_t>(blocks, INT32_MAX);
  }
  return launch;
}

}  // namespace

absl::StatusOr<Footprint> Inference::Infer(Library& library, Library::Code kernel, Launch launch,
                                           const Memory& memory) {
  DCHECK(std::ranges::count(launch.grid, 0) + std::ranges::count(launch.block, 0) == 0);
  RETURN_IF_ERROR(CheckArguments(*kernel.program, launch));
  launch = WithDeclaredSizes(kernel.program->function, std::move(launch));
  PointerWords pointers;
  std::string key = KeyOf(*kernel.program, launch, memory, pointers);
  if (const auto found = outlines_.find(key); found != outlines_.end()) {
    for (const Outline& outline : found->second) {
      if (Serves(outline, launch, memory)) return Locate(outline, launch, memory);
    }
  }
  Outline outline = Sketch(library, kernel, launch, pointers, memory);
  ++statistics_.evaluations;
  statistics_.steps += outline.steps;
  Footprint footprint = Locate(outline, launch, memory);
  if (!outline.read_memory) Keep(std::move(key), std::move(outline));
  return footprint;
}

void Inference::Keep(std::string key, Outline outline) {
  cached_regions_ += outline.pointers.size();
  for (const Outline::Group& group : outline.groups) cached_regions_ += group.regions.size();
  if (cached_regions_ > kMaxCachedRegions) {
    outlines_.clear();
    cached_regions_ = 0;
  }
  std::vector<Outline>& alike = outlines_[std::move(key)];
  if (alike.size() == kMaxOutlinesPerKey) alike.erase(alike.begin());
  alike.push_back(std::move(outline));
}

}  // namespace racecheck::footprint
