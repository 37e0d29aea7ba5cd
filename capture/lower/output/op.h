// An op on its way into a trace, and the call that makes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "capture/log/execution_records.h"
#include "capture/log/reader.h"
#include "capture/lower/origins.h"
#include "capture/recorder/op.h"
#include "common/dcheck.h"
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

// As trace.proto has it.
struct Effect {
  enum class Kind : uint8_t { kNone, kComputes, kCopies, kFills };

  void Set(const log::Execution& run, std::string its_values) {
    flags = run.flags;
    values = std::move(its_values);
  }

  Kind kind = Kind::kNone;
  uint16_t flags = 0;  // Those of a log::Execution.
  std::string values;  // As its tail has them.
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
  OpOrigin origin;
  bool opaque = false;
  bool incidental = false;
  bool observed = false;
  uint64_t part_of = 0;
  std::string part;
  std::string config;
  Effect effect;
};

inline OpOrigin OriginOf(const log::Record& record) {
  const log::RecordHeader& header = record.header;
  return {{header.thread, record.turn}, header.time_ns, header.type == log::Type::kHostAccess};
}

// Whether an order is the vendor's promise, or only holds in practice.
enum class Order : uint8_t { kNone, kIncidental, kPromised };

// As trace.proto has it.
struct Hazard {
  struct Thread {
    SiteId site{};
    std::optional<Mode> mode;
    std::string name;
  };

  std::vector<Thread> threads;
  Access bytes;
  std::string detail;
  std::string advice;
};

// What one piece of device work becomes, before it has a place in a stream or a graph.
struct Task {
  // What it does ahead of its place: before a dependency wait, or out of stream order.
  std::optional<Op> early;
  std::vector<Op> ops;  // One after another. They follow `early`.
  // The phases of a kernel, and their waits and signals, all between its first two `ops`. Each
  // one's `after` holds places of earlier ones in this list, from 1.
  std::vector<Op> parts;
  std::vector<Range> flags;                  // What a kernel was seen to store for others to poll.
  std::vector<log::FlagPost> posts_to_host;  // Those of them that have signals.
  std::vector<Hazard> hazards;
  bool waits_for_host = false;
  bool is_kernel = false;
  // Its dependents may start before its own predecessor has finished.
  bool triggers_early = false;
};

// Writes a task's parts after the op `start`, through a function that gives each its id. Returns
// those.
template <typename Write>
std::vector<OpId> WriteParts(std::vector<Op> parts, OpId start, const Write& write) {
  std::vector<OpId> ids;
  for (Op& part : parts) {
    for (OpId& other : part.after) {
      DCHECK(static_cast<size_t>(other) - 1 < ids.size());
      other = ids[static_cast<size_t>(other) - 1];
    }
    if (part.after.empty()) part.after = {start};
    ids.push_back(write(std::move(part)));
  }
  return ids;
}

// Who makes a call.
struct Caller {
  uint32_t thread = 0;  // As the log numbers it.
  QueueId queue{};
  SiteId site{};
};

}  // namespace racecheck::lower
