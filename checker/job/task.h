// An op as the rules see it: one run of it, with job-wide names and absolute regions.
#pragma once

#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checker/geometry/region.h"
#include "checker/job/catalog.h"
#include "checker/order/shared.h"
#include "trace/op.h"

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
  Address base = 0;  // In its space.
  std::optional<uint32_t> device;
  std::optional<SiteId> allocated_at;
};

struct Buffer : Counted {
  // What a rule knows about a buffer lives in it, and so goes when the trace releases it.
  struct State {
    virtual ~State() = default;
  };
  enum class Topic : uint8_t { kLifetime, kInitialization, kCount };

  template <class T>
  T& Get() {
    std::unique_ptr<State>& state = states[static_cast<size_t>(T::kTopic)];
    if (!state) state = std::make_unique<T>();
    return static_cast<T&>(*state);
  }

  BufferInfo info;
  SpaceId space;
  bool placeless = false;
  bool uninitialized = false;
  std::optional<uint32_t> layer;
  std::array<std::unique_ptr<State>, static_cast<size_t>(Topic::kCount)> states;
};

// Who touches bytes and how. Accesses with equal users race with the same things.
struct User {
  SiteId site{};
  trace::Mode mode = trace::Mode::kRead;
  bool approximate = false;
  // Atomics commute if they have the same value here, other than 0.
  uint16_t commutes_as = 0;

  bool writes() const { return mode != trace::Mode::kRead; }
  uint64_t bits() const { return std::bit_cast<uint64_t>(*this); }
  friend bool operator==(const User&, const User&) = default;
};
static_assert(sizeof(User) == 8);

// An access that touches at least one byte, or one piece of a clipped one.
struct Footprint {
  Region region;
  SpaceId space;
  User user;
  uint64_t tag = 0;
  Shared<Buffer> buffer;       // Null for a raw address.
  uint32_t float_addends = 0;  // For a floating-point atomic ADD.
};

// Where an op stands in its file.
struct OpId {
  uint32_t process = 0;  // The place in the job, from 0 in order of process number.
  uint64_t position = 0;
  // For an op of a graph, from 1 among all the ops that this top-level launch runs; otherwise 0.
  uint32_t inner = 0;

  friend auto operator<=>(const OpId&, const OpId&) = default;
};

// A graph that is being run, and the launch that runs it.
struct GraphRun : Counted {
  uint64_t graph_id = 0;
  std::string name;
  SiteId launch_site{};
  Shared<GraphRun> parent;          // Null for a top-level launch.
  uint32_t position_in_parent = 0;  // Of the launch.
};

struct OpInfo {
  OpId id;
  SiteId site{};
  std::optional<QueueId> queue;  // For an op of a graph, its launch's.
  std::optional<uint32_t> device;
  std::optional<uint32_t> layer;
  std::optional<uint64_t> step;
  Shared<GraphRun> graph;  // Null outside a graph.
  uint32_t position_in_graph = 0;
};

struct LayerUse {
  uint32_t layer = 0;
  SiteId site{};

  friend auto operator<=>(const LayerUse&, const LayerUse&) = default;
};

struct Task {
  // A wait that turned out to order nothing.
  enum class Defect : uint8_t { kNone, kUnrecordedEvent, kAmbiguousSignal };

  OpInfo op;
  std::vector<Footprint> footprints;
  trace::Action action = trace::Action::kNone;
  bool opaque = false;
  Defect defect = Defect::kNone;
  Shared<Buffer> buffer;  // The one it allocates or frees.
  std::string channel;    // The key it awaits, or the communicator of its first call.

  // A folded launch stands for all its graph's ops, and `footprints` are theirs.
  bool folded = false;
  std::vector<LayerUse> folded_layers;  // Sorted.
};

}  // namespace racecheck::checker
