// An op on its way into a trace, and the call that makes it.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "capture/recorder/op.h"
#include "geometry/range_map.h"

namespace racecheck::lower {

using capture::Access;
using capture::BufferId;
using capture::EventId;
using capture::GraphId;
using capture::Mode;
using capture::OpId;
using capture::QueueId;
using capture::Shared;  // Bytes of an object that the whole job can name.
using geometry::kEverywhere;
using geometry::Range;
using geometry::RangeMap;

enum class SiteId : uint32_t {};

struct Labels {
  std::optional<uint64_t> step;
  std::optional<uint32_t> layer;
};

// Unlike capture::Op it owns its lists, and a queue of 0 is none. Keys are the Job's.
struct Op {
  SiteId site{};
  QueueId queue{};
  QueueId issuer{};
  std::vector<Access> accesses;
  capture::Action action;
  std::vector<QueueId> join;         // In place of `action`.
  std::vector<capture::Call> calls;  // Likewise.
  OpId id{};
  std::vector<OpId> after;
  Labels labels;
  bool opaque = false;
  bool incidental = false;
  bool observed = false;  // Never in a graph.
};

// Whether an order is the vendor's promise, or only holds in practice.
enum class Order : uint8_t { kNone, kIncidental, kPromised };

// What one piece of device work becomes, before it has a place in a stream or a graph.
struct Task {
  // What it does ahead of its place: before a dependency wait, or out of stream order.
  std::optional<Op> early;
  std::vector<Op> ops;       // One after another. They follow `early`.
  std::vector<Range> flags;  // What a kernel was seen to store for others to poll.
  bool is_kernel = false;
  // Its dependents may start before its own predecessor has finished.
  bool triggers_early = false;
};

// Who makes a call.
struct Caller {
  uint32_t thread = 0;  // As the log numbers it.
  QueueId queue{};
  SiteId site{};
};

}  // namespace racecheck::lower
