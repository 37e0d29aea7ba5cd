// An op as the reader hands it out: valid, and with every id replaced by a small index, so that a
// consumer keeps its state in vectors. trace.proto gives each field's meaning.
//
// Indices count from 0 and belong to one file. Those of queues, buffers, graphs, events and op ids
// are used again after the op that releases them; those of sites are not.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "geometry/dimension.h"

namespace racecheck::trace {

enum class QueueIndex : uint32_t {};
enum class SiteIndex : uint32_t {};
enum class BufferIndex : uint32_t {};
enum class EventIndex : uint32_t {};
enum class GraphIndex : uint32_t {};
enum class OpIndex : uint32_t {};

inline constexpr QueueIndex kNoQueue{UINT32_MAX};
inline constexpr SiteIndex kNoSite{UINT32_MAX};
inline constexpr BufferIndex kNoBuffer{UINT32_MAX};
inline constexpr EventIndex kNoEvent{UINT32_MAX};
inline constexpr OpIndex kNoOp{UINT32_MAX};

// The values are those of Access.Mode.
enum class Mode : uint8_t { kRead = 1, kWrite = 2, kReadWrite = 3, kAtomic = 4 };

struct Atomic {
  int32_t op = 0;    // An Operator, perhaps one that this version does not know.
  int32_t type = 0;  // A DataType, likewise.
  bool returns = false;
  uint32_t addends = 0;
  std::optional<uint32_t> device;  // Below kMaxAtomicDevices.
};

using geometry::Dimension;

// What an access's bytes are. No verdict rests on it.
struct Labels {
  std::optional<uint64_t> digest;
  std::string_view role;
  uint64_t request = 0;
  std::optional<uint64_t> position;
};
inline constexpr Labels kNoLabels;

// Whether a reader hands out `Access::labels`, `Op::config` and `Op::effect`, which only comparing
// runs needs.
enum class Detail : bool { kWithoutLabels, kWithLabels };

struct Access {
  Mode mode = Mode::kRead;
  bool approximate = false;
  BufferIndex buffer = kNoBuffer;  // kNoBuffer: `offset` is an address.
  uint64_t offset = 0;
  uint64_t size = 0;
  std::span<const Dimension> dimensions;
  uint64_t tag = 0;
  Atomic atomic;
  const Labels* labels = &kNoLabels;
};

struct Call {
  int32_t kind = 0;  // A known Collective.Kind.
  std::string_view communicator;
  uint32_t ranks = 0;
  uint32_t rank = 0;
  uint32_t peer = 0;
  uint64_t count = 0;
  int32_t type = 0;
  int32_t reduce = 0;
};

struct Patch {
  uint32_t position = 0;  // In the graph's list of ops. No two patches of a launch share one.
  std::span<const Access> accesses;
};

// Events and op ids that no op has named before are left out.
struct Release {
  std::span<const QueueIndex> queues;
  std::span<const EventIndex> events;
  std::span<const BufferIndex> buffers;
  std::span<const GraphIndex> graphs;
  std::span<const OpIndex> ids;
};

enum class Action : uint8_t {
  kNone,
  kRecord,
  kWait,
  kJoin,
  kSignal,
  kAwait,
  kCollective,
  kLaunch,
  kAlloc,
  kFree,
};

struct Op {
  EventIndex event() const { return EventIndex{target}; }     // Of kRecord and kWait.
  GraphIndex graph() const { return GraphIndex{target}; }     // Of kLaunch.
  BufferIndex buffer() const { return BufferIndex{target}; }  // Of kAlloc and kFree.

  uint64_t position = 0;  // Field::index, or for an op of a graph its place in the graph's list.
  SiteIndex site{};       // Always set: `name`, and no origin at all, become sites too.
  QueueIndex queue = kNoQueue;
  QueueIndex issuer = kNoQueue;
  // Outside a graph these are indices of op ids; an id gets one when it is first named, so `after`
  // may hold that of a later op. Inside a graph `id` is unset and `after` holds positions.
  OpIndex id = kNoOp;
  std::span<const OpIndex> after;
  std::span<const Access> accesses;

  Action action = Action::kNone;
  bool opaque = false;
  bool incidental = false;
  bool observed = false;
  uint32_t target = UINT32_MAX;        // The action's event, graph or buffer.
  std::span<const QueueIndex> joined;  // kJoin: queues.
  std::string_view key;                // kSignal and kAwait.
  uint32_t await_count = 1;            // At least 1.
  uint32_t await_waiters = 0;          // 0: unknown.
  std::span<const Call> calls;         // kCollective.
  std::span<const Patch> patches;      // kLaunch, in order of position.

  uint64_t round = 0;
  std::optional<uint32_t> layer;
  std::optional<uint64_t> step;
  const Release* release = nullptr;  // Inside a graph it is empty: the launch has what it releases.
  std::string_view config;
  uint64_t part_of = 0;
  std::string_view part;
  std::string_view effect;  // An encoded Effect, which has not been validated.
};

}  // namespace racecheck::trace
