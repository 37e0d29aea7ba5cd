// An allocation, and the space that its bytes lie in.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checker/job/catalog.h"
#include "checker/order/shared.h"
#include "geometry/region.h"

namespace racecheck::checker {

// Bytes alias only within a space: a process's addresses, a shared object, or a placeless buffer.
struct SpaceId {
  static constexpr uint32_t kJobWide = UINT32_MAX;

  uint64_t number = 0;  // Unique in the job.
  uint32_t owner = 0;   // The place in the job of the only process that can touch it, or kJobWide.
};

struct BufferInfo {
  std::string name;
  uint64_t size = 0;
  geometry::Address base = 0;  // In its space.
  std::optional<uint32_t> device;
  std::optional<SiteId> allocated_at;
  std::string unit;
  uint64_t unit_bytes = 0;  // 0 if it has no unit.
  std::vector<uint64_t> shape;
};

struct Buffer : Counted {
  // What a rule knows about a buffer lives in it, and so goes when the trace releases it.
  struct State {
    virtual ~State() = default;
  };
  enum class Topic : uint8_t { kLifetime, kInitialization, kAllocation, kCount };

  template <class T>
  T& Get() {
    std::unique_ptr<State>& state = states[static_cast<size_t>(T::kTopic)];
    if (!state) state = std::make_unique<T>();
    return static_cast<T&>(*state);
  }

  uint64_t place_hash = 0;  // Of its space and base, which a block that replaces it has too.
  BufferInfo info;
  SpaceId space;
  const SharedObject* object = nullptr;  // The one that it lies in, if any.
  uint64_t declared_before = 0;          // The position of the next op in its file.
  bool placeless = false;
  bool uninitialized = false;
  std::optional<uint32_t> layer;
  std::array<std::unique_ptr<State>, static_cast<size_t>(Topic::kCount)> states;
};

}  // namespace racecheck::checker
